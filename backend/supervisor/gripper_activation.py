"""Activates a gripper whose calibration sweeps its fingers over the whole stroke."""

from backend.collision.closing_check import check_static_closure
from backend.collision.obstacles import build_static_obstacles
from backend.collision.resting_arms import build_arm_obstacles
from backend.common.errors import DeviceError, Refusal, RefusedError, make_refused_error
from backend.common.refusal_codes import RefusalCode
from backend.devices.force_limits import LoadMonitor
from backend.devices.sensor_data import ArmState, GripperState
from backend.planning.segments import require_valid_path
from backend.supervisor.contact_refusals import format_force
from backend.supervisor.execution_context import ExecutionContext
from backend.supervisor.interlock import RESUME_ADVICE, MotionPermit

NOT_ACTIVATED_REFUSAL = Refusal(
    RefusalCode.NOT_ACTIVATED,
    "The gripper is not activated, so the position of its fingers is unknown.",
    "The operator must use Robot > Activate gripper, or type activate in the terminal.",
)
_ACTIVATION_TIME_S = 5.0  # in addition to the timeout of a finger motion
_SEGMENT_NAME = "activation"


def run_gripper_activation(context: ExecutionContext, permit: MotionPermit) -> None:
    """Activate the gripper, and stop it on a contact or a latched stop. Raise `RefusedError` on failure.

    The sweep is not checked against depth: fingers at an unknown width would appear as obstacles.
    """
    world_model = context.proposal_service.world_model
    robot = world_model.robot
    arm_state, _ = context.sensor_reader.get_robot_state()
    snapshot = world_model.obstacle_snapshot
    static_obstacles = build_static_obstacles(robot, snapshot.shapes, include_table=True)
    arm_obstacles = build_arm_obstacles(robot, snapshot.resting_arms)
    T_base_tcp = robot.compute_tcp_pose(arm_state.q)
    require_valid_path(
        _SEGMENT_NAME,
        check_static_closure(robot, static_obstacles, T_base_tcp, robot.gripper.max_width_m, arm_obstacles),
    )
    force_limits = context.load_estimator.build_force_limits()
    load_monitor = LoadMonitor(force_limits, arm_state.wrench)

    def check_sample(arm_state: ArmState, _: GripperState) -> None:
        if permit.revocation_reason:
            raise RefusedError(permit.revocation_reason)
        if load_monitor.check_wrench(arm_state.wrench):
            load_text = format_force((arm_state.wrench - force_limits.baseline).force_n)
            cause = f"The fingers met a load of {load_text} in the activation."
            raise make_refused_error(RefusalCode.CONTACT, cause, "Remove the obstacle, or jog the arm away.")

    try:
        context.command_gate.activate_gripper(permit)
        context.interlock.begin_segment(_SEGMENT_NAME)
        context.wait_for_gripper(check_sample, _ACTIVATION_TIME_S)
    except DeviceError as error:
        refusal = Refusal(RefusalCode.DEVICE, str(error), RESUME_ADVICE)
        context.interlock.latch_stop(refusal, is_safety_stop=True)
        raise RefusedError(refusal) from error
    finally:
        context.command_gate.stop_fingers()
        context.sensor_reader.invalidate_frames()
