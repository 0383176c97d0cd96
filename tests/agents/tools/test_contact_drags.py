"""Pushes and slides whose fingertips press on the target, from the tool call to the ground truth."""

import pytest

from tests.support.contact_scenes import open_contact_scene

FORCE_LIMIT_N = 30
LOW_HANDLE_Z_M = 0.046


@pytest.fixture(scope="module")
def scene():
    with open_contact_scene() as contact_scene:
        yield contact_scene


def load_drawer_stack(scene):
    """Load a drawer whose handle is 46 mm above the table, and 70 mm below another handle."""
    upper_handle = {"size_m": (0.016, 0.09, 0.016), "offset_m": (0.115, 0, 0.108), "colour": "green"}
    upper_body = {"size_m": (0.18, 0.24, 0.09), "offset_m": (0, 0, 0.092), "colour": "brown"}
    handle_parts = [
        {"size_m": (0.016, 0.09, 0.016), "offset_m": (0.105, 0, LOW_HANDLE_Z_M - 0.016), "colour": "red"},
        {"size_m": (0.02, 0.012, 0.01), "offset_m": (0.09, 0, LOW_HANDLE_Z_M - 0.013), "colour": "red"},
    ]
    scene.load_task(
        "open-drawer",
        cabinet={"size_m": (0.18, 0.24, 0.005), "parts": [upper_body, upper_handle], "random_yaw_deg": 0},
        drawer={
            "height_m": 0.008,
            "parts": handle_parts,
            "slide": {"axis": (1, 0, 0), "travel_m": 0.02, "friction_n": 3},
        },
    )


@pytest.mark.slow
def test_plan_slide_drags_a_low_handle_under_another_to_its_end_stop(scene):
    load_drawer_stack(scene)
    plan = scene.plan_on("plan_slide", "red", distance_mm=50)
    assert scene.proposal.request.presses_top
    measured = scene.execute_plan(plan)["receipt"]["measured"]
    assert scene.get_joint_position("drawer") == pytest.approx(0.02, abs=0.001)
    assert measured == {"travel_mm": pytest.approx(20, abs=5), "end_stop": True}
    assert scene.true_peak_force_n < FORCE_LIMIT_N


def test_plan_push_on_top_of_a_flat_object_presses_ahead_of_its_center(scene):
    scene.load_task("push-block", red_block={"size_m": (0.1, 0.1, 0.015), "mass_kg": 0.03})
    ref = scene.find_ref("red")
    scene.call_tool("plan_push", ref=ref, to=f"{ref} + 25*left", contact="top")
    offset_m = (
        scene.proposal.request.T_base_tcp[:2, 3] - scene.ground_truth.get_object_pose("red block")[:2, 3]
    )
    assert offset_m == pytest.approx((0, 0.01), abs=0.004)
    (stroke,) = (segment.stroke for segment in scene.proposal.path.segments if segment.stroke)
    assert stroke.compliance.force_n == pytest.approx((0, 0, -4))


def test_plan_push_on_top_of_a_tall_object_is_refused(scene):
    scene.load_task("push-block", red_block={"size_m": (0.04, 0.04, 0.08)})
    ref = scene.find_ref("red")
    result = scene.call_tool("plan_push", ref=ref, to=f"{ref} + 25*left", contact="top")
    assert result["refused"]["code"] == "no_candidates"
