"""Keyboard and mouse input that demonstrates each routine task once in the window.

Ground truth tells the script where an operator would click. It reaches nothing else.
"""

import numpy as np

from backend.common.geometry import invert_transform, transform_points
from backend.routines.request_frames import compute_yaw


def click_point(driver, point_m, camera_name):
    """Click the pixel of a base-frame point."""
    frame = driver.core.devices.cameras[camera_name].get_latest_frame()
    camera_point_m = transform_points(invert_transform(frame.T_base_camera), np.array([point_m], float))
    driver.click_pixel(
        camera_name, tuple(frame.intrinsics.project_points(camera_point_m)[0].round().astype(int))
    )


def click_object_point(driver, object_name, offset_m, camera_name="front"):
    """Click the point at `offset_m` in the frame of a simulated object."""
    T_base_object = driver.ground_truth.get_object_pose(object_name)
    click_point(driver, transform_points(T_base_object, np.array(offset_m, float)), camera_name)


def approve_motion(driver, primitive_name):
    """Approve the pending proposal, and wait until it has completed."""
    state = driver.state
    driver.wait_for_approval_request(primitive_name)
    driver.click_widget(driver.window.nudge_panel.approve_button)
    driver.wait_until(
        lambda: state.proposals.execution_result and state.cell_status.phase in ("idle", "stopped")
    )
    assert state.proposals.execution_result.is_completed, state.proposals.execution_result.refusal
    driver.wait_until(lambda: not driver.core.job_runner.is_running("manual-motion"))


def align_held_object(driver, object_name, destination_name, height_mm):
    """Nudge the placement by keyboard, until the held object is centered and square at `height_mm`."""
    driver.wait_for_approval_request("place")
    T_base_tcp = driver.core.proposal_service.robot.compute_tcp_pose(driver.core.devices.arm.get_state().q)
    T_tcp_object = invert_transform(T_base_tcp) @ driver.ground_truth.get_object_pose(object_name)
    T_base_destination = driver.ground_truth.get_object_pose(destination_name)
    driver.window.setFocus()
    yaw_deg = np.degrees(
        compute_yaw(driver.proposal_pose @ T_tcp_object @ invert_transform(T_base_destination))
    )
    yaw_deg = (yaw_deg + 90) % 180 - 90
    driver.nudge_with_keys(*("J" if yaw_deg > 0 else "L") * round(abs(yaw_deg)))
    offsets_mm = (T_base_destination - driver.proposal_pose @ T_tcp_object)[:3, 3] * 1000 + (0, 0, height_mm)
    for keys, offset_mm in zip(("WS", "AD", "RF"), offsets_mm.tolist(), strict=True):
        driver.nudge_with_keys(*keys[offset_mm < 0] * round(abs(offset_mm)))


def set_click_mode(driver, click_mode):
    driver.window.action_registry[f"click.{click_mode}"].trigger()


def demonstrate_drawer(driver):
    handle_m = (0.128, 0, 0.038)
    set_click_mode(driver, "open_drawer")
    click_object_point(driver, "drawer", handle_m)
    approve_motion(driver, "slide")
    set_click_mode(driver, "auto")
    driver.click_object("green block")
    approve_motion(driver, "grasp")
    driver.state.controls.relation.set_value("in")
    click_object_point(driver, "drawer", (0.03, 0.06, 0.008))
    approve_motion(driver, "place")
    set_click_mode(driver, "close_drawer")
    click_object_point(driver, "drawer", handle_m)
    approve_motion(driver, "slide")


def demonstrate_lid(driver):
    knob_m = (0, 0, 0.036)
    click_object_point(driver, "lid", knob_m)
    approve_motion(driver, "grasp")
    click_point(driver, (0.34, 0.06, 0), "front")
    approve_motion(driver, "place")
    go_home(driver)
    driver.click_object("red vial", "side")
    approve_motion(driver, "grasp")
    driver.click_object("blue tray")
    approve_motion(driver, "place")
    click_object_point(driver, "lid", knob_m, "side")
    approve_motion(driver, "grasp")
    driver.state.controls.relation.set_value("on")
    driver.click_object("box")
    align_held_object(driver, "lid", "box", height_mm=60)
    approve_motion(driver, "place")


def demonstrate_socket(driver):
    driver.click_object("cover")
    approve_motion(driver, "grasp")
    driver.click_object("mat")
    approve_motion(driver, "place")
    driver.click_object("red peg")
    approve_motion(driver, "grasp")
    set_click_mode(driver, "insert")
    driver.click_object("blue block")
    approve_motion(driver, "insert")
    set_click_mode(driver, "press")
    driver.click_object("green button")
    approve_motion(driver, "press")


def go_home(driver):
    driver.press_keys("H")
    approve_motion(driver, "joints")


DEMONSTRATIONS = {
    "routine-drawer": demonstrate_drawer,
    "routine-lid": demonstrate_lid,
    "routine-socket": demonstrate_socket,
}


def record_routine(driver, name, demonstrate):
    """Record `demonstrate` as the routine `name`, and save it."""
    panel = driver.window.routine_panel
    routines = driver.state.routines
    driver.press_keys("Ctrl+Shift+M")
    driver.wait_until(lambda: routines.editor.recorded_motion_count == 0)
    demonstrate(driver)
    driver.click_widget(panel.buttons["record"])
    driver.wait_until(lambda: routines.editor.steps)
    driver.click_widget(panel.name_field)
    driver.press_keys("Ctrl+A")
    driver.type_text(name)
    driver.click_widget(panel.buttons["save"])
    driver.wait_until(lambda: routines.editor.saved_name == name)
