"""Render requests and results of the 3D viewport."""

import math

import numpy as np
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QWidget

from backend.common.serialization import Array, value_type
from backend.devices.sensor_data import RgbdFrame
from backend.primitives.registry import get_primitive
from backend.robot.model import RobotModel
from widgets.common.theme import get_color, get_theme_name
from widgets.state.console_state import ConsoleState
from widgets.viewport.camera import FAR_PLANE_M, OrbitCamera, ViewCamera
from widgets.viewport.overlay import compute_cell_bounds

_POINT_SPACING_M = 0.0032  # Typical spacing of depth samples on the table.
# Software OpenGL on a large screen would take the CPU from the heartbeat.
_MAX_MOVING_PIXEL_COUNT = 600_000
_MAX_MULTISAMPLED_PIXEL_COUNT = 1_500_000
_CELL_PADDING_M = np.array([[-0.05, -0.05, -0.05], [0.1, 0.05, 0.4]])
_ARM_RGBA = (0.95, 0.96, 0.98, 1.0)
_RESTING_ARM_RGBA = (0.5, 0.52, 0.56, 1.0)  # of an arm that the open proposal does not move


class OpenGlUnavailableError(Exception):
    """The display provides no OpenGL context."""


@value_type
class RenderBody:
    """The link poses and color of one rendered instance of a robot or its gripper."""

    robot: RobotModel
    T_base_links: Array  # (L, 4, 4) for the whole robot, or only the last ones, which are the gripper's
    rgba: tuple[float, float, float, float]


@value_type
class RenderRequest:
    """Immutable input for rendering one viewport image."""

    robot: RobotModel  # the first of the cell
    view_camera: ViewCamera
    size_px: tuple[int, int]
    pixel_ratio: float  # of the screen
    render_ratio: float  # rendered pixels for each widget pixel
    theme_name: str
    splat_size_px: float
    use_multisampling: bool  # Too slow in software OpenGL unless the scene is stationary.
    frames: tuple[RgbdFrame, ...]
    bounds_m: Array
    bodies: tuple[RenderBody, ...]  # Opaque bodies first.
    attached_points_m: Array | None = None  # (N, 3) object in the gripper of the previewed arm


@value_type
class RenderResult:
    """A rendered viewport image, with its request and its point cloud z-buffer."""

    render_request: RenderRequest
    image: QImage  # transparent where it shows nothing
    composed_image: QImage  # `image` over the table grid
    z_buffer: Array  # From `splat_clouds`.


def build_render_request(
    state: ConsoleState,
    frames: tuple[RgbdFrame, ...],
    orbit: OrbitCamera,
    view: QWidget,
    is_stationary: bool,
) -> RenderRequest:
    """Build the request that renders `state` and `frames` from `orbit` at the size of `view`."""
    assert state.cell_status.robot is not None
    bounds_m = compute_cell_bounds(state.cell_status.robot.cell) + _CELL_PADDING_M
    if not state.cell_status.manipulator_states:  # A capture is not limited to the workspace.
        bounds_m = np.array([[-FAR_PLANE_M] * 3, [FAR_PLANE_M] * 3])
    size_px = view.width(), view.height()
    view_camera = orbit.build_view_camera(*size_px)
    splat_size_px = max(1.5, _POINT_SPACING_M * view_camera.intrinsics.fy / orbit.distance_m)
    calibrated_frames = tuple(frame for frame in frames if frame.T_base_camera is not None)
    bodies = (*_build_measured_bodies(state), *_build_proposal_bodies(state))
    path = state.preview.find_path()
    pixel_ratio = view.devicePixelRatioF()
    pixel_count = math.prod(size_px) * pixel_ratio**2
    return RenderRequest(
        state.cell_status.robot,
        view_camera,
        size_px,
        pixel_ratio,
        pixel_ratio * (1.0 if is_stationary else min(1.0, math.sqrt(_MAX_MOVING_PIXEL_COUNT / pixel_count))),
        get_theme_name(),
        splat_size_px,
        is_stationary and pixel_count <= _MAX_MULTISAMPLED_PIXEL_COUNT,
        calibrated_frames,
        bounds_m,
        bodies,
        path.find_attached_points(state.preview.waypoint_index) if path else None,
    )


def _build_measured_bodies(state: ConsoleState) -> list[RenderBody]:
    cell_status = state.cell_status
    moving_names = state.preview.moving_manipulators if cell_status.has_several_manipulators else ()
    return [
        RenderBody(
            robot,
            robot.compute_link_poses(measured.arm.q, measured.gripper.width_m),
            _RESTING_ARM_RGBA if moving_names and name not in moving_names else _ARM_RGBA,
        )
        for name, robot in cell_status.robots.items()
        if (measured := cell_status.manipulator_states.get(name))
    ]


def _build_proposal_bodies(state: ConsoleState) -> list[RenderBody]:
    robot = state.preview.robot
    assert robot is not None

    def create_translucent_body(
        T_base_links: Array, color_token: str, alpha: float, name: str = robot.name
    ) -> RenderBody:
        color = get_color(color_token, theme="dark")
        return RenderBody(
            robot.cell_robots[name], T_base_links, (color.redF(), color.greenF(), color.blueF(), alpha)
        )

    bodies: list[RenderBody] = []
    proposal = state.proposals.open
    if proposal is None or not get_primitive(proposal.request.primitive_name).has_goal_pose:
        return bodies
    width_m = state.proposals.arrival_gripper_width_m
    refusal = proposal.refusal
    T_base_gripper_links = robot.compute_gripper_poses(proposal.request.T_base_tcp, width_m)
    bodies.append(create_translucent_body(T_base_gripper_links, "bad" if refusal else "accent", 0.6))
    if proposal.T_base_original is not None:
        bodies.append(
            create_translucent_body(
                robot.compute_gripper_poses(proposal.T_base_original, width_m), "original", 0.4
            )
        )
    if path := state.preview.find_path():
        for name, T_base_links in path.compute_link_poses(state.preview.waypoint_index).items():
            bodies.append(create_translucent_body(T_base_links, "accent", 0.45, name))
    if partner := proposal.request.partner:
        partner_robot = robot.cell_robots[partner.manipulator]
        T_base_links = partner_robot.compute_gripper_poses(partner.T_base_tcp, partner.width_m or width_m)
        bodies.append(
            create_translucent_body(T_base_links, "bad" if refusal else "accent", 0.6, partner.manipulator)
        )
    elif refusal and refusal.q is not None:  # With a partner, `q` may be that of either arm.
        bodies.append(create_translucent_body(robot.compute_link_poses(refusal.q, width_m), "bad", 0.4))
    return bodies
