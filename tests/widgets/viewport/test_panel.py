"""Rendering and gizmo drags in the 3D viewport."""

import numpy as np
import pytest
from PySide6.QtCore import QPointF, QSize
from PySide6.QtGui import QOffscreenSurface, QOpenGLContext
from vispy.gloo import gl

from backend.common.errors import Refusal
from backend.common.geometry import Nudge
from backend.common.refusal_codes import RefusalCode
from backend.devices.sensor_data import ArmState, GripperState
from backend.events.robot import (
    ProposalShown,
    RobotStateSampled,
)
from tests.support.scripted_window import (
    build_move_proposal,
    build_uniform_frame,
)
from tests.support.widget_pixels import count_color_pixels
from tests.support.window_driver import compute_translation_mm
from widgets.viewport.framebuffers import ViewportFramebuffers


@pytest.fixture
def rendered_viewport(console):
    viewport = console.window.viewport_panel
    console.window.docks["scene"].show()
    console.press_keys("Shift+Z")
    console.inject_events(
        RobotStateSampled(
            ArmState(0, console.state.cell_status.robot.arm.home_q, np.zeros(7), np.zeros(3)),
            GripperState(0.08),
        )
    )
    console.show_frame(build_uniform_frame())
    console.wait_until(
        lambda: (
            viewport.render_result
            and viewport.render_result.render_request.frames
            and viewport.render_result.render_request.size_px == viewport.size().toTuple()
        )
    )
    return viewport


def project_points(viewport, points_m):
    return viewport.render_result.render_request.view_camera.project_points(points_m)


@pytest.mark.parametrize("use_multisampling", [False, True])
def test_framebuffer_is_read_as_qt_reads_it(qapp, use_multisampling):
    surface, context = QOffscreenSurface(), QOpenGLContext()
    surface.create()
    assert context.create()
    assert context.makeCurrent(surface)
    framebuffers = ViewportFramebuffers(context)
    framebuffer = framebuffers.bind_framebuffer(QSize(7, 5), use_multisampling)
    gl.glEnable(gl.GL_SCISSOR_TEST)
    for height_px, rgba in ((5, (0, 0, 0, 0)), (2, (0.6, 0.4, 0.2, 0.8))):
        gl.glScissor(0, 0, 7, height_px)
        gl.glClearColor(*rgba)
        gl.glClear(gl.GL_COLOR_BUFFER_BIT)
    gl.glDisable(gl.GL_SCISSOR_TEST)
    image = framebuffers.read_image(framebuffer)
    expected_image = framebuffer.toImage(False).convertToFormat(image.format())
    del framebuffer
    framebuffers.close()
    context.doneCurrent()
    assert (image.pixel(6, 1), image.pixel(6, 2)) == (0xCC996633, 0)
    assert image == expected_image


def test_viewport_draws_arm_on_transparent_background(rendered_viewport):
    image = rendered_viewport.render_result.image
    shoulder_px = project_points(rendered_viewport, (0, 0, 0.333))
    assert image.pixelColor(*shoulder_px.astype(int)).alpha() == 255
    assert image.pixelColor(2, 2).alpha() == 0


@pytest.mark.parametrize("is_unobserved", [False, True])
def test_viewport_highlights_path_only_in_unobserved_space(console, rendered_viewport, is_unobserved):
    path_px = project_points(rendered_viewport, (0.36, 0, 0.366))
    console.request_approval(build_move_proposal(is_unobserved=is_unobserved))
    assert (count_color_pixels(rendered_viewport, "warn", path_px) > 0) == is_unobserved


def test_viewport_on_refusal_marks_its_position(console, rendered_viewport):
    position_m = np.array([0.6, 0.3, 0.4])
    position_px = project_points(rendered_viewport, position_m)
    console.request_approval(build_move_proposal())
    assert count_color_pixels(rendered_viewport, "bad", position_px) == 0
    refusal = Refusal(RefusalCode.COLLISION, "Hit.", position_m=position_m)
    console.inject_events(ProposalShown(build_move_proposal("p2", path=None, refusal=refusal), "agent"))
    assert count_color_pixels(rendered_viewport, "bad", position_px) > 30


@pytest.fixture
def viewport(sim_console):
    """The viewport, after its camera has settled on a grasp proposal."""
    viewport = sim_console.window.viewport_panel
    sim_console.window.docks["scene"].show()
    sim_console.propose_grasp()
    sim_console.press_keys("Z")
    sim_console.wait_until(
        lambda: (
            viewport.render_result
            and viewport.render_result.render_request.use_multisampling
            and not viewport.render_thread.is_busy
        )
    )
    sim_console.wait_until(
        lambda: np.allclose(
            viewport.render_result.render_request.view_camera.position_m,
            viewport.orbit_controller.orbit.build_view_camera(9, 9).position_m,
        )
    )
    return viewport


def map_to_widget(viewport, point_m):
    return QPointF(*project_points(viewport, point_m))


def test_translation_handle_drag_previews_then_creates_one_revision(sim_console, viewport):
    state = sim_console.state
    T_base_initial = sim_console.proposal_pose
    card = sim_console.window.pose_card_panel.card_view
    tip_m = next(handle for handle in viewport.get_gizmo_handles() if handle.name == "z").outline_m[-1]
    with (
        sim_console.expect_revision(),
        sim_console.drag_mouse(
            viewport, map_to_widget(viewport, tip_m), map_to_widget(viewport, tip_m + np.array([0, 0, 0.01]))
        ),
    ):
        sim_console.wait_until(
            lambda: (
                state.proposals.preview_event
                and compute_translation_mm(T_base_initial, sim_console.proposal_pose)[2] > 8
            )
        )
        assert card.card is state.proposals.preview_event.card
        assert not sim_console.window.nudge_panel.approve_button.isEnabled()
    assert compute_translation_mm(T_base_initial, sim_console.proposal_pose) == pytest.approx(
        [0, 0, 10], abs=1.5
    )
    sim_console.nudge_with_keys("Ctrl+Z")
    assert compute_translation_mm(T_base_initial, sim_console.proposal_pose) == [0, 0, 0]


def test_rotation_ring_drag_rotates_about_its_axis(sim_console, viewport):
    T_base_initial = sim_console.proposal_pose
    view_camera = viewport.render_result.render_request.view_camera
    ring_m = next(handle for handle in viewport.get_gizmo_handles() if handle.name == "yaw").outline_m
    clearances_px = [
        min(
            np.linalg.norm(
                view_camera.project_points(handle.outline_m) - view_camera.project_points(point), axis=1
            ).min()
            for handle in viewport.get_gizmo_handles()
            if handle.name != "yaw"
        )
        for point in ring_m[:-4]
    ]
    start_index = int(np.argmax(clearances_px))
    with (
        sim_console.expect_revision(),
        sim_console.drag_mouse(
            viewport,
            map_to_widget(viewport, ring_m[start_index]),
            map_to_widget(viewport, ring_m[start_index + 4]),
        ),
    ):
        pass
    assert Nudge.from_poses(T_base_initial, sim_console.proposal_pose).components == pytest.approx(
        [0, 0, 0, 0, 0, 30], abs=3
    )
