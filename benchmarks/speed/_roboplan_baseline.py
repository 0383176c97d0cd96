"""The baseline planner: RoboPlan's RRT-Connect and shortcutting, on convex link meshes and exact boxes."""

from pathlib import Path

import numpy as np
from roboplan import core, rrt
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from backend.collision.robot_model import get_collision_model
from backend.collision.self_collision import get_self_collision_links
from backend.common.geometry import invert_transform, make_transform, transform_points
from backend.common.serialization import Array
from backend.robot.model import RobotModel
from benchmarks.planning_problems import Problem

_HULL_DIRECTION_COUNT = 40
_CHECK_STEP_RAD = 0.05
_CONNECTION_DISTANCE_RAD = 1.0
_TIMEOUT_S = 5.0


def write_robot_urdf(robot: RobotModel, directory: Path) -> str:
    """Write a coarse convex mesh of each part to `directory`, and return the URDF that refers to them."""
    joint_count = robot.arm.joint_count
    link_poses = robot.compute_link_poses(np.zeros(joint_count))
    directions = np.random.default_rng(0).normal(size=(_HULL_DIRECTION_COUNT, 3))
    collision_elements = [""] * (joint_count + 1)
    for part_index, part in enumerate(part for part in robot.parts if not part.is_box):
        link = min(part.link_index, joint_count)  # the open gripper is fixed to the last link
        vertices = transform_points(
            invert_transform(link_poses[link]) @ link_poses[part.link_index], part.vertices
        )
        vertices = vertices[np.unique((vertices @ directions.T).argmax(axis=0))]
        lines = [f"v {x} {y} {z}" for x, y, z in vertices]
        lines += [f"f {a} {b} {c}" for a, b, c in ConvexHull(vertices).simplices + 1]
        mesh_path = directory / f"part_{part_index}.obj"
        mesh_path.write_text("\n".join(lines))
        collision_elements[link] += (
            f'<collision><geometry><mesh filename="{mesh_path}"/></geometry></collision>'
        )
    elements = [
        f'<link name="link{link}">{collisions}</link>' for link, collisions in enumerate(collision_elements)
    ]
    limits = robot.joint_limits
    for joint, T in enumerate(robot.arm.T_parent_joint):
        xyz, rpy = (
            " ".join(map(str, values))
            for values in (T[:3, 3], Rotation.from_matrix(T[:3, :3]).as_euler("xyz"))
        )
        elements.append(
            f'<joint name="joint{joint}" type="revolute">'
            f'<parent link="link{joint}"/><child link="link{joint + 1}"/>'
            f'<origin xyz="{xyz}" rpy="{rpy}"/><axis xyz="0 0 1"/>'
            f'<limit lower="{limits.lower[joint]}" upper="{limits.upper[joint]}" effort="1" velocity="1"/>'
            "</joint>"
        )
    return f'<robot name="arm">{"".join(elements)}</robot>'


class RoboplanPlanner:
    """RoboPlan's planner for one problem among boxes."""

    def __init__(self, robot: RobotModel, urdf: str, problem: Problem) -> None:
        joint_count = robot.arm.joint_count
        self._joint_names = [f"joint{joint}" for joint in range(joint_count)]
        self._scene = core.Scene("transit", core.loadUrdfSceneDescriptionFromXml(urdf))
        for index, box in enumerate(problem["obstacles"]):
            T = make_transform(box["position_m"], Rotation.from_quat(box["quaternion_xyzw"]).as_matrix())
            self._scene.addBoxGeometry(
                f"box{index}", "universe", core.Box(*box["dimensions_m"]), np.asfortranarray(T), np.ones(4)
            )
        disabled_pairs = [
            (f"link{other_link}", f"link{link}")
            for link in range(joint_count + 1)
            for other_link in range(link)
            if other_link not in get_self_collision_links(get_collision_model(robot))[link]
        ]
        disabled_pairs += [
            (f"box{other_index}", f"box{index}")
            for index in range(len(problem["obstacles"]))
            for other_index in range(index)
        ]
        self._scene.setCollisions(disabled_pairs, False)
        options = rrt.RRTOptions(
            max_nodes=100_000,
            max_connection_distance=_CONNECTION_DISTANCE_RAD,
            collision_check_step_size=_CHECK_STEP_RAD,
            max_planning_time=_TIMEOUT_S,
            rrt_connect=True,
        )
        self._planner = rrt.RRT(self._scene, options)
        shortcutting_options = core.PathShortcuttingOptions(max_step_size=_CHECK_STEP_RAD)
        self._shortcutter = core.PathShortcutter(self._scene, shortcutting_options)

    def plan_path(self, start_q: Array, goal_q: Array) -> Array | None:
        """Return the (N, J) vertices of a shortened path, or None if the search times out."""
        self._planner.setRngSeed(0)
        try:
            path = self._planner.plan(
                *(core.JointConfiguration(self._joint_names, q) for q in (start_q, goal_q))
            )
        except RuntimeError:
            return None
        return np.array(self._shortcutter.shortcut(path).positions)
