"""The other manipulators of a cell as obstacles, modeled from their joint states and never from depth."""

import functools
from typing import Literal, NamedTuple

import numpy as np

from backend.collision.object_geometry import build_attached_geometry
from backend.collision.robot_model import get_collision_model
from backend.collision.sphere_tree import SphereTree, build_sphere_tree, concatenate_sphere_trees
from backend.common.geometry import transform_points
from backend.common.serialization import Array, value_type
from backend.domain.proposal import StartState
from backend.robot.model import RobotModel

type BodyKind = Literal["arm", "shared_gripper", "shared_object"]


@value_type
class RestingArm:
    """A manipulator that is stationary while another one moves."""

    name: str
    state: StartState
    # Its attached object is the target of the moving manipulator, or attached to that one too.
    is_object_shared: bool = False


class ArmBody(NamedTuple):
    """Surface points of a resting arm that have one set of margins."""

    root: int
    kind: BodyKind
    display_name: str


@value_type
class ArmObstacles:
    """Surfaces of the resting arms in the base frame."""

    sphere_tree: SphereTree
    bodies: tuple[ArmBody, ...]


@functools.lru_cache(maxsize=4)
def build_arm_obstacles(robot: RobotModel, resting_arms: tuple[RestingArm, ...]) -> ArmObstacles | None:
    """Return the obstacles that `resting_arms` are for `robot`, or None if there are none."""
    surfaces = [
        surface for arm in resting_arms for surface in _list_surfaces(robot.cell_robots[arm.name], arm)
    ]
    if not surfaces:
        return None
    sphere_tree = concatenate_sphere_trees([build_sphere_tree(points) for points, _, _ in surfaces])
    bodies = (ArmBody(root, *surface[1:]) for root, surface in zip(sphere_tree.roots, surfaces, strict=True))
    return ArmObstacles(sphere_tree, tuple(bodies))


def add_arm_points(robot: RobotModel, resting_arms: tuple[RestingArm, ...], points: Array) -> Array:
    """Return the measured (N, 3) `points`, followed by those of `resting_arms`, for samplers and cards."""
    if (arm_obstacles := build_arm_obstacles(robot, resting_arms)) is None:
        return points
    arm_points = [
        arm_obstacles.sphere_tree.get_points(body.root)[:, :3]
        for body in arm_obstacles.bodies
        if body.kind != "shared_object"
    ]
    return np.concatenate([points, *arm_points])


def list_shared_object_points(robot: RobotModel, resting_arms: tuple[RestingArm, ...]) -> list[Array]:
    """Return the (N, 3) surface of each object of `resting_arms` that `robot` may grip."""
    if (arm_obstacles := build_arm_obstacles(robot, resting_arms)) is None:
        return []
    roots = [body.root for body in arm_obstacles.bodies if body.kind == "shared_object"]
    return [arm_obstacles.sphere_tree.get_points(root)[:, :3] for root in roots]


def _list_surfaces(robot: RobotModel, arm: RestingArm) -> list[tuple[Array, BodyKind, str]]:
    collision_model = get_collision_model(robot)
    link_poses = robot.compute_link_poses(arm.state.q, arm.state.width_m)
    part_points = [
        transform_points(link_poses[part.link_index], tree.get_points(tree.roots[0])[:, :3])
        for part, (_, tree) in zip(robot.parts, collision_model.part_geometries, strict=True)
    ]
    display_name = robot.format_name("arm")
    if arm.state.attached_object is None:
        return [(np.concatenate(part_points), "arm", display_name)]
    geometry = build_attached_geometry(robot, arm.state.attached_object)
    T_base_solid = link_poses[robot.hand_link_index] @ geometry.T_hand_solid
    object_points = transform_points(T_base_solid, geometry.solid.surface_points_m)
    if not arm.is_object_shared:
        return [(np.concatenate([*part_points, object_points]), "arm", f"{display_name} or its object")]
    return [
        (np.concatenate(part_points[: robot.hand_link_index]), "arm", display_name),
        (np.concatenate(part_points[robot.hand_link_index :]), "shared_gripper", f"{display_name}'s gripper"),
        (object_points, "shared_object", f"{display_name}'s object"),
    ]
