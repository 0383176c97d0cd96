"""Turns a grasp into a motion request, with its grip force, lift and label."""

from backend.common.geometry import flip_grasp, make_transform
from backend.common.serialization import Array
from backend.domain.proposal import MotionRequest
from backend.robot.model import RobotModel
from backend.sampling.antipodal.search import get_finger_geometry
from backend.sampling.grasp_assessment import compute_axis_shortfall
from backend.sampling.grasp_descriptions import format_grasp_label
from backend.sampling.grasp_target import GraspTarget
from backend.sampling.grip_force import choose_grip_force
from backend.sampling.options import GraspOptions


def get_lift_distance(target: GraspTarget, options: GraspOptions) -> float | None:
    """Return the requested lift in meters. By default a handle has none, since it is mounted on its panel."""
    return 0.0 if target.handle and options.lift_distance_m is None else options.lift_distance_m


def build_grasp_request(
    robot: RobotModel,
    target: GraspTarget,
    options: GraspOptions,
    T_base_tcp: Array,
    grasp: Array,
    holding_force_n: float,
    score: float,
    label_prefix: str = "",
) -> MotionRequest:
    """Return the request of the `GRASP_DTYPE` record `grasp`, for which gravity needs `holding_force_n`."""
    grip_force_n = choose_grip_force(robot, options.grip_force_n, holding_force_n)
    if holding_force_n > min(grip_force_n, robot.cell.limits.grip_force_n):
        label_prefix += "may slip: "
    # Depth may lack the far half of a round object, which the search then grips in front of its axis.
    T_base_tcp = T_base_tcp @ make_transform(
        (0, 0, compute_axis_shortfall(robot, target.selection, T_base_tcp))
    )
    return MotionRequest(
        "grasp",
        flip_grasp(T_base_tcp) if grasp["is_flipped"] else T_base_tcp,
        width_m=float(grasp["gripper_width_m"]),
        target_id=target.selection.id,
        distance_m=get_lift_distance(target, options),
        grip_force_n=grip_force_n,
        contact_width_m=float(grasp["contact_width_m"]),
        label=label_prefix
        + format_grasp_label(target, T_base_tcp, grasp, get_finger_geometry(robot).face_length_m),
        score=score,
    )
