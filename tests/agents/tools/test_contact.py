"""The contact motions, from the tool call to the simulator's ground truth."""

import math
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from backend.devices.capabilities import FULL_CAPABILITIES
from backend.events.robot import MotionStarted, RobotStateSampled
from backend.perception.objects.opening import find_opening
from backend.supervisor.approval import get_automatic_approval
from backend.supervisor.intrusion_monitor import IntrusionMonitor
from tests.support.contact_scenes import open_contact_scene

FORCE_LIMIT_N = 30


@pytest.fixture
def scene():
    with open_contact_scene() as contact_scene:
        yield contact_scene


def get_code(result):
    return result.get("refused", {}).get("code")


def call_during_segment(scene, segment_name, sample_count, callback, occurrence_index=0):
    """Call `callback` once, `sample_count` samples into that occurrence of the segment."""
    counts = []

    def on_event(entry):
        if isinstance(entry.event, MotionStarted) and entry.event.segment_name == segment_name:
            counts.append(0)
        elif isinstance(entry.event, RobotStateSampled) and len(counts) > occurrence_index:
            counts[occurrence_index] += 1
            if counts[occurrence_index] == sample_count:
                callback()

    scene.core.event_bus.subscribe(on_event)


@pytest.mark.slow
def test_plan_rotate_with_misjudged_hinge_is_corrected_from_the_motion(scene):
    scene.load_task("open-door")
    T_base_door = scene.ground_truth.get_object_pose("door")
    wrong_hinge_mm = (T_base_door @ (0, -0.04, 0, 1))[:3] * 1000
    result = scene.run_on("plan_rotate", "red", part="door", angle_deg=20, hinge=str(wrong_hinge_mm.tolist()))
    measured = result["receipt"]["measured"]
    assert math.degrees(scene.get_joint_position("door")) == pytest.approx(20, abs=2)
    assert measured["angle_deg"] == pytest.approx(20, abs=2)
    assert measured["hinge_mm"][:2] == pytest.approx(T_base_door[:2, 3] * 1000, abs=12)


def test_plan_rotate_of_fixed_knob_is_blocked_and_released(scene):
    scene.load_task("turn-wall-knob")  # at its end stop in this direction
    result = scene.run_on("plan_rotate", "orange", angle_deg=45)
    assert get_code(result) == "blocked"
    assert result["robot"]["holding"] is None
    assert scene.core.supervisor.stop_reason is None
    assert scene.true_peak_force_n < FORCE_LIMIT_N


def test_plan_rotate_of_knob_into_its_end_stop_stays_under_the_force_limit(scene):
    hinge = {"axis": (1, 0, 0), "point_m": (0, 0, 0.0275), "range_deg": (-10, 0), "friction_nm": 0.1}
    scene.load_task("turn-wall-knob", 103, orange_knob={"hinge": hinge})
    receipt = scene.run_on("plan_rotate", "orange", angle_deg=-45)["receipt"]
    assert (receipt["measured"]["end_stop"], "error_deg" in receipt) == (True, False)
    assert scene.true_peak_force_n < FORCE_LIMIT_N


def test_plan_rotate_with_obstacle_in_the_swing_of_the_door_is_refused(scene):
    post = {"size_m": (0.02, 0.02, 0.1), "colour": "blue", "fixed": True, "on": "cupboard", "height_m": 0}
    scene.load_task("open-door", post=post | {"position_m": (0.16, 0.03)})
    result = scene.plan_on("plan_rotate", "red", part="door", angle_deg=80)
    assert get_code(result) == "collision"
    assert "the moved part would" in result["refused"]["cause"]


def test_obstacle_that_appears_in_the_swing_of_the_door_stops_the_arm(scene):
    scene.load_task(
        "open-door", post={"size_m": (0.03, 0.03, 0.1), "colour": "blue", "position_m": (0.5, 0.3)}
    )
    goal_m = scene.ground_truth.get_object_pose("cupboard") @ (0.16, 0.03, 0, 1)
    offset_m = (goal_m - scene.ground_truth.get_object_pose("post")[:, 3])[:3]
    call_during_segment(scene, "transit", 5, lambda: scene.ground_truth.displace_object("post", offset_m))
    result = scene.run_on("plan_rotate", "red", part="door", angle_deg=80)
    assert get_code(result) == "intrusion"
    assert "held object" in result["refused"]["cause"]


@pytest.mark.slow
def test_plan_rotate_closes_a_door_that_hides_the_floor_of_its_cabinet(scene):
    scene.load_task("close-door", 201)
    result = scene.run_on("plan_rotate", "red", part="door", reverse=True)
    assert result["receipt"]["measured"]["end_stop"]
    assert math.degrees(scene.get_joint_position("door")) == pytest.approx(-40, abs=2)


@pytest.mark.slow
def test_plan_rotate_pushes_a_door_without_handle_shut(scene):
    panel = {"size_m": (0.012, 0.18, 0.13), "offset_m": (0, -0.09, 0), "colour": "yellow", "mass_kg": 0.2}
    hinge = {"axis": (0, 0, 1), "range_deg": (-15, 70), "friction_nm": 0.2}
    scene.load_task("close-door", 201, door={"parts": [panel], "yaw_deg": 15, "hinge": hinge})
    scene.call_tool("look")
    point_mm = (scene.ground_truth.get_object_pose("door") @ (0.006, -0.14, 0.1, 1))[:3] * 1000
    pixel = scene.call_tool("project", point=str(point_mm.tolist()))["pixels"]["side"]
    plan = scene.call_tool(
        "plan_rotate", camera="side", u=pixel["u"], v=pixel["v"], part="door", reverse=True
    )
    measured = scene.execute_plan(plan)["receipt"]["measured"]
    assert math.degrees(scene.get_joint_position("door")) == pytest.approx(-15, abs=1)
    assert measured["end_stop"]
    assert measured["angle_deg"] == pytest.approx(-15, abs=3)
    assert scene.true_peak_force_n < FORCE_LIMIT_N


def test_plan_rotate_of_standing_knob_beside_a_box_turns_about_the_vertical(scene):
    placement = {"position_m": (0.5, 0), "random_m": 0, "random_yaw_deg": 0, "yaw_deg": 0}
    knob = {"size_m": (0.04, 0.04, 0.04), "shape": "cylinder"} | placement
    box = {"size_m": (0.15, 0.15, 0.025), "colour": "blue", "position_m": (0.4, 0)}
    scene.load_task("push-block", red_block=knob, box=box)
    scene.plan_on("plan_rotate", "red", angle_deg=20)
    assert scene.proposal.request.rotation.axis == pytest.approx([0, 0, 1])


def test_plan_slide_with_obstacle_before_the_drawer_names_it_first(scene):
    post = {"size_m": (0.02, 0.02, 0.2), "colour": "blue", "fixed": True, "position_m": (0.5, 0.3)}
    scene.load_task("open-drawer", post=post)
    scene.plan_on("plan_slide", "red", distance_mm=120)
    request = scene.proposal.request
    goal_m = (request.T_base_tcp[:3, 3] + request.direction * 0.13) * (1, 1, 0)
    scene.load_task("open-drawer", post=post | {"position_m": tuple(goal_m[:2])})
    assert get_code(scene.plan_on("plan_slide", "red", distance_mm=120)) == "collision"
    assert scene.proposal.refusal.segment_name == "slide"


@pytest.mark.parametrize(("bottom_z_m", "expected_code"), [(0.05, None), (0.0, "collision")])
def test_move_touching_an_object_may_meet_its_handle_but_not_its_neighbor(scene, bottom_z_m, expected_code):
    part = {"size_m": (0.03, 0.04, 0.09 - bottom_z_m), "offset_m": (0, 0.05, bottom_z_m), "colour": "blue"}
    mug = {"size_m": (0.06, 0.06, 0.09), "position_m": (0.45, 0), "random_m": 0, "random_yaw_deg": 0}
    scene.load_task("push-block", red_block=mug | {"yaw_deg": 0, "parts": [part]})
    ref = scene.find_ref("red")
    plan = scene.call_tool("plan_pose", purpose="move", at="[450, 110, 80]", closing="forward", width_mm=0)
    assert scene.execute_plan(plan)["receipt"]["completed"]
    result = scene.call_tool("plan_pose", purpose="pull", at="[450, 70, 80]", touching=ref)
    assert get_code(result) == expected_code


def test_plan_slide_against_spring_and_end_stop_stays_under_the_force_limit(scene):
    slide = {"axis": (1, 0, 0), "travel_m": 0.02, "spring_n": 5, "friction_n": 6}
    scene.load_task("open-drawer", drawer={"slide": slide, "mass_kg": 3})
    measured = scene.run_on("plan_slide", "red", force_n=15)["receipt"]["measured"]
    assert measured == {"travel_mm": pytest.approx(20, abs=2), "end_stop": True}
    assert scene.true_peak_force_n < FORCE_LIMIT_N


def test_stop_during_a_slide_halts_the_arm_and_keeps_the_grip(scene):
    scene.load_task("open-drawer")
    call_during_segment(scene, "slide", 50, lambda: scene.core.supervisor.latch_stop("Stopped by the test."))
    result = scene.run_on("plan_slide", "red")
    assert get_code(result) == "stopped"
    assert result["receipt"]["grip"] == "held"
    assert scene.get_joint_position("drawer") < 0.012


def test_plan_push_reports_the_true_displacement(scene):
    scene.load_task("push-block", red_block={"random_yaw_deg": 0})
    start_m = scene.ground_truth.get_object_pose("red block")[:3, 3]
    ref = scene.find_ref("red")
    result = scene.execute_plan(scene.call_tool("plan_push", ref=ref, to=f"{ref} + 25*left"))
    true_offset_mm = (scene.ground_truth.get_object_pose("red block")[:3, 3] - start_m) * 1000
    assert true_offset_mm == pytest.approx([0, 25, 0], abs=5)
    assert result["receipt"]["measured"]["travel_mm"] == pytest.approx(true_offset_mm[1], abs=4)


@pytest.mark.slow
def test_plan_push_toward_a_corner_takes_two_legs_without_turning_the_block(scene):
    scene.load_task("push-block", red_block={"random_yaw_deg": 0, "yaw_deg": 42})
    T_base_start = scene.ground_truth.get_object_pose("red block")
    ref = scene.find_ref("red")
    result = scene.execute_plan(scene.call_tool("plan_push", ref=ref, to=f"{ref} + 25*left"))
    T_base_end = scene.ground_truth.get_object_pose("red block")
    assert get_code(result) is None
    assert (T_base_end - T_base_start)[:3, 3] * 1000 == pytest.approx([0, 25, 0], abs=6)
    assert T_base_end[:3, :3] == pytest.approx(T_base_start[:3, :3], abs=0.06)
    assert scene.true_peak_force_n < FORCE_LIMIT_N / 2


def test_plan_push_blocked_in_its_first_leg_omits_the_second(scene):
    scene.load_task("push-block", red_block={"random_yaw_deg": 0, "yaw_deg": 42, "fixed": True})
    segment_names = []
    scene.core.event_bus.subscribe(
        lambda entry: (
            isinstance(entry.event, MotionStarted) and segment_names.append(entry.event.segment_name)
        )
    )
    ref = scene.find_ref("red")
    plan = scene.call_tool("plan_push", ref=ref, to=f"{ref} + 50*left")
    planner = scene.core.proposal_service.planner
    with mock.patch.object(planner, "recheck_proposal", wraps=planner.recheck_proposal) as recheck:
        result = scene.execute_plan(plan)
    assert get_code(result) == "blocked"
    # A violation in the omitted leg must not prevent the retreat.
    rechecked_proposal, _, _, first_index = recheck.call_args.args
    assert [segment.name for segment in rechecked_proposal.path.segments[first_index:]] == ["retreat"]
    assert segment_names[-3:] == ["approach", "push", "retreat"]
    assert segment_names.count("push") == 1


@pytest.mark.slow
def test_plan_push_blocked_in_its_second_descent_retreats(scene):
    scene.load_task("push-block", red_block={"random_yaw_deg": 0, "yaw_deg": 42})
    ref = scene.find_ref("red")
    plan = scene.call_tool("plan_push", ref=ref, to=f"{ref} + 20*left")
    *_, descent, _, _ = scene.proposal.path.segments

    def move_block_under_fingers():
        offset_m = descent.tcp_positions_m[-1] - scene.ground_truth.get_object_pose("red block")[:3, 3]
        scene.ground_truth.displace_object("red block", offset_m * (1, 1, 0))

    call_during_segment(scene, "approach", 1, move_block_under_fingers, occurrence_index=1)
    with mock.patch.object(IntrusionMonitor, "check_frames", return_value=None):
        result = scene.execute_plan(plan)
    assert get_code(result) == "blocked"
    block_top_mm = scene.ground_truth.get_object_vertices("red block")[:, 2].max() * 1000
    assert result["robot"]["tcp_mm"][2] > block_top_mm + 30


def test_plan_slide_on_one_of_stacked_drawers_takes_only_its_level(scene):
    handles = [
        {"size_m": (0.03, 0.08, 0.014), "offset_m": (0.095, 0, z_m), "colour": "red"}
        for z_m in (0.06, 0.13, 0.2)
    ]
    cabinet = {"size_m": (0.16, 0.22, 0.24), "colour": "brown", "position_m": (0.5, -0.25), "yaw_deg": 90}
    scene.load_task(
        "push-block",
        red_block=cabinet | {"random_m": 0, "random_yaw_deg": 0, "fixed": True, "parts": handles},
    )
    scene.call_tool("look")
    pixel = scene.call_tool("project", point="[500, -140, 138]")["pixels"]["side"]
    scene.call_tool("plan_slide", camera="side", u=pixel["u"], v=pixel["v"])
    drawer = scene.core.proposal_service.get_target(scene.proposal.request)
    assert scene.proposal.is_valid
    assert scene.proposal.request.T_base_tcp[2, 3] == pytest.approx(0.137, abs=0.008)
    assert np.percentile(drawer.points[:, 2], [0, 100]) == pytest.approx([0.1, 0.17], abs=0.012)


@pytest.mark.parametrize("angle_deg", [30, -30])
def test_plan_rotate_of_thick_blade_leads_with_the_pads(scene, angle_deg):
    blade = {"size_m": (0.07, 0.024, 0.03), "offset_m": (0, 0, 0.015), "colour": "red"}
    knob = {"shape": "cylinder", "size_m": (0.075, 0.075, 0.015), "parts": [blade], "fixed": True}
    scene.load_task("push-block", red_block=knob | {"random_yaw_deg": 0})
    scene.plan_on("plan_rotate", "red", angle_deg=angle_deg)
    closing_x, closing_y, _ = scene.proposal.request.T_base_tcp[:3, 1]
    lead_deg = math.degrees(math.atan(-closing_x / closing_y))
    assert 2 < lead_deg * np.sign(angle_deg) < 12


@pytest.mark.slow
@pytest.mark.parametrize("angle_deg", [20, -20])
def test_plan_rotate_of_thick_blade_includes_rotation_by_closing_fingers(scene, angle_deg):
    hinge = {"axis": (0, 0, 1), "point_m": (0, 0, 0), "range_deg": (-90, 90), "friction_nm": 0.15}
    blade = {"size_m": (0.06, 0.024, 0.038), "random_yaw_deg": 0, "height_m": 0.001, "hinge": hinge}
    scene.load_task("push-block", red_block=blade)
    measured = scene.run_on("plan_rotate", "red", angle_deg=angle_deg)["receipt"]["measured"]
    assert math.degrees(scene.proposal.request.rotation.grip_angle_rad) == pytest.approx(
        math.copysign(3.5, angle_deg)
    )
    assert measured["angle_deg"] == pytest.approx(angle_deg, abs=1)
    assert math.degrees(scene.get_joint_position("red block")) == pytest.approx(angle_deg, abs=4)
    assert scene.true_peak_force_n < FORCE_LIMIT_N


def test_find_opening_in_distant_side_is_within_the_search_radius(scene):
    scene.load_task("insert-sideways", 401)  # a D435 at 1 m blurs this hole shut in some other layouts
    target = scene.core.proposal_service.world_model.get_selection(scene.find_ref("blue"))
    true_mouth_m = (scene.ground_truth.get_object_pose("blue block") @ (0, 0, 0.046, 1))[:3]
    assert math.dist(find_opening(target, None, None, 0.024).mouth_m, true_mouth_m) < 0.0075


def test_plan_push_of_fixed_object_is_blocked_under_the_force_limit(scene):
    scene.load_task("push-block", red_block={"fixed": True})
    ref = scene.find_ref("red")
    result = scene.execute_plan(scene.call_tool("plan_push", ref=ref, to=f"{ref} + 50*left"))
    assert get_code(result) == "blocked"
    assert scene.true_peak_force_n < FORCE_LIMIT_N


def test_plan_push_through_another_object_is_refused(scene):
    post = {"size_m": (0.02, 0.02, 0.03), "colour": "blue", "position_m": (0.555, 0.03)}
    scene.load_task("push-block", red_block={"random_m": 0, "random_yaw_deg": 0}, post=post)
    ref = scene.find_ref("red")
    assert get_code(scene.call_tool("plan_push", ref=ref, to=f"{ref} + 90*left")) == "collision"


def test_plan_insert_with_mouth_off_by_more_than_the_play_finds_the_hole(scene):
    scene.load_task("insert-peg", 1)
    block_ref = scene.find_ref("blue")
    mouth_mm = scene.ground_truth.get_object_pose("blue block")[:3, 3] * 1000 + (1, 0.5, 52)
    scene.run_on("plan_grasp", "red")
    result = scene.execute_plan(scene.call_tool("plan_insert", ref=block_ref, at=str(mouth_mm.tolist())))
    assert result["receipt"]["measured"] == {"depth_mm": pytest.approx(27, abs=2), "end_stop": True}
    assert scene.core.devices.simulator.check_success().success


def test_plan_wipe_reports_no_more_than_it_has_covered(scene):
    scene.load_task("wipe-board", green_board={"size_m": (0.07, 0.055, 0.02)})
    board_ref = scene.find_ref("green")
    scene.run_on("plan_grasp", "yellow")
    result = scene.execute_plan(scene.call_tool("plan_wipe", ref=board_ref))
    (coverage_map,) = scene.core.devices.simulator.success_checker.coverage_maps.values()
    assert coverage_map.wiped_fraction > 0.95
    assert result["receipt"]["measured"]["coverage"] > 0.95


def test_plan_pour_empties_the_container_into_the_target(scene):
    scene.load_task("pour-beads", 1)
    bin_ref = scene.find_ref("blue")
    scene.run_on("plan_grasp", "red", approach="side")
    plan_result = scene.call_tool("plan_pour", ref=bin_ref)
    max_drop_m = scene.proposal.request.max_drop_m
    assert get_automatic_approval(scene.proposal, "safe") is None
    assert scene.execute_plan(plan_result)["receipt"]["measured"] == {"angle_deg": pytest.approx(120, abs=1)}
    assert scene.core.devices.simulator.success_checker.find_next_goal() is None
    assert max(drop.height_m for drop in scene.ground_truth.get_safety_metrics().drops) < max_drop_m


def test_plan_path_with_gripper_steps_moves_the_object_and_reports_each_step(scene):
    scene.load_task("carry-path")
    ref = scene.find_ref("red")
    steps = [ref, "grip", f"{ref} + 100*up", f"{ref} + [0, 220, 100]", f"{ref} + 220*left", "release"]
    result = scene.execute_plan(
        scene.call_tool("plan_path", steps=steps, touching=ref, closing=f"{ref}.short")
    )
    step_offsets_mm = np.diff(result["receipt"]["measured"]["steps_tcp_mm"], axis=0)
    np.testing.assert_allclose(step_offsets_mm, [[0, 0, 100], [0, 220, 0], [0, 0, -100]], atol=4)
    assert scene.core.devices.simulator.check_success().success


def test_plan_path_that_carries_the_object_through_a_wall_is_refused(scene):
    scene.load_task("carry-path")
    ref = scene.find_ref("red")
    steps = [ref, "grip", f"{ref} + 32*up", f"{ref} + [0, 220, 32]"]
    result = scene.call_tool("plan_path", steps=steps, touching=ref, closing=f"{ref}.short")
    assert get_code(result) == "collision"
    assert scene.proposal.refusal.part_name == "held object"


def test_compliant_motion_on_a_driver_without_compliance_is_refused_before_any_motion(scene):
    scene.load_task("turn-knob")
    scene.core.proposal_service.world_model.sensor_reader.capabilities = replace(
        FULL_CAPABILITIES, has_compliance=False
    )
    result = scene.run_on("plan_rotate", "green")
    assert (get_code(result), result["refused"]["moved"]) == ("no_compliance", False)


def test_recheck_covers_the_allowed_deviation(scene):
    scene.load_task("turn-knob")
    scene.plan_on("plan_rotate", "green")
    service = scene.core.proposal_service
    proposal = scene.proposal

    def recheck_with_axial_deviation(deviation_m):
        segments = list(proposal.path.segments)
        index, stroke = next(
            (index, segment.stroke) for index, segment in enumerate(segments) if segment.stroke
        )
        max_deviation = stroke.compliance.max_deviation.copy()
        max_deviation[2] = deviation_m
        stroke = replace(stroke, compliance=replace(stroke.compliance, max_deviation=max_deviation))
        segments[index] = replace(segments[index], stroke=stroke)
        changed_proposal = replace(proposal, path=replace(proposal.path, segments=tuple(segments)))
        snapshot = service.world_model.obstacle_snapshot
        return service.planner.recheck_proposal(
            changed_proposal, snapshot, service.get_target(proposal.request)
        )

    assert recheck_with_axial_deviation(0.005) is None
    assert recheck_with_axial_deviation(0.02).code == "collision"  # with the panel under the knob


def test_nudge_of_a_door_grip_keeps_the_hinge(scene):
    scene.load_task("open-door")
    scene.plan_on("plan_rotate", "red", part="door", angle_deg=30)
    before = scene.proposal.request
    scene.call_tool("nudge", ref=scene.proposal.id, dz_mm=-2, dx_mm=1)
    after = scene.proposal.request
    hinges_m = [request.T_base_tcp[:3, 3] + request.rotation.offset_m for request in (before, after)]
    assert after.T_base_tcp[2, 3] == pytest.approx(before.T_base_tcp[2, 3] - 0.002)
    np.testing.assert_allclose(*hinges_m)


def test_contact_tools_with_invalid_requests_are_refused_by_code(scene):
    scene.load_task("turn-knob")
    ref = scene.find_ref("green")
    calls = [
        ("plan_rotate", {"ref": ref, "angle_deg": 0}, "bad_number"),
        ("plan_rotate", {"ref": ref, "torque_nm": 5}, "bad_number"),
        ("plan_rotate", {"ref": ref, "torque_nm": 1.5}, "bad_number"),
        ("plan_rotate", {}, "no_target"),
        ("plan_push", {"ref": ref, "to": ref}, "no_distance"),
        ("plan_push", {"ref": ref, "to": f"{ref} + 20*left", "contact": "inside"}, "not_hollow"),
        ("plan_insert", {"ref": ref}, "hand_empty"),
        ("plan_wipe", {"ref": ref}, "hand_empty"),
        ("plan_pour", {"ref": ref}, "hand_empty"),
        ("plan_path", {"steps": [ref, "grip"]}, "bad_request"),
        ("plan_path", {"steps": ["open 500"]}, "bad_number"),
        ("plan_path", {"steps": ["dance"]}, "bad_expression"),
    ]
    codes = [get_code(scene.call_tool(tool_name, **arguments)) for tool_name, arguments, _ in calls]
    assert codes == [code for _, _, code in calls]


def test_plan_push_with_two_legs_keeps_a_reserve_to_the_joint_limits(scene):
    scene.load_task("push-block", 600)
    ref = scene.find_ref("red")
    scene.call_tool("plan_push", ref=ref, to=f"{ref} + 100*left")
    joints = np.vstack([segment.joint_waypoints for segment in scene.proposal.path.segments[-4:]])
    assert np.abs(joints[:, 6]).max() < scene.core.proposal_service.robot.joint_limits.upper[6] - 0.1


def test_plan_pour_keeps_container_without_measured_cavity_upright_in_transit(scene):
    scene.load_task("pour-beads", 600)
    bin_ref = scene.find_ref("blue")
    scene.run_on("plan_grasp", "red", approach="side")
    scene.call_tool("plan_pour", ref=bin_ref)
    robot = scene.core.proposal_service.robot
    poses = [robot.compute_tcp_pose(q) for q in scene.proposal.path.segments[0].joint_waypoints]
    assert min(T[2, :3] @ poses[0][2, :3] for T in poses) > math.cos(math.radians(12))
