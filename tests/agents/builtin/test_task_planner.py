"""The built-in main agent, driven by scripted tool results."""

from agents.builtin.script import PerceivedScene
from agents.builtin.task_planner import TaskPlanner


def describe_blue_object(x_mm, size_mm, hollow_mm=0):
    pose = {"centre_mm": [x_mm, 0, size_mm[2] / 2], "top_mm": size_mm[2], "yaw_deg": 0}
    return pose | {"colour": "blue", "size_mm": size_mm, "round": 0, "hollow_mm": hollow_mm}


def test_task_planner_overestimated_bin_does_not_hide_remaining_cube():
    oversized_bin = describe_blue_object(440, [300, 160, 40], 35)
    first_cube = describe_blue_object(700, [35, 35, 40])
    initial_message = {
        "task": "Put all the cubes in the bin.",
        "robot": {"holding": None, "tcp_mm": [300, 0, 480]},
    }
    scene = PerceivedScene(initial_message | {"objects": [oversized_bin, first_cube]})
    script = TaskPlanner(initial_message, scene, {"delegate"}).run_task()
    done_result = {"report": {"outcome": "done", "cause": ""}}
    assert next(script).arguments["role"] == "grasp"
    scene.robot_state["holding"] = first_cube
    assert script.send(done_result).arguments["role"] == "place"
    scene.robot_state["holding"] = None

    remeasured_bin = describe_blue_object(370, [160, 160, 40], 35)
    placed_cube = describe_blue_object(370, [35, 35, 40])
    remaining_cube = describe_blue_object(540, [35, 35, 35])
    scene.update_from_result({"objects": [remeasured_bin, placed_cube, remaining_cube]})
    assert "(540, 0, 18)" in script.send(done_result).arguments["goal"]
