"""Checks two arms against each other while both move."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from backend.collision.pair_group import CollisionPair, CollisionPairGroup, pack_pair_group
from backend.collision.robot_model import RobotCollisionModel, WaypointKinematics, get_collision_model
from backend.common.errors import Refusal
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.robot.model import RobotModel


class ArmPath(NamedTuple):
    """Waypoints of one arm. The other arm passes its waypoint of the same index at the same time."""

    robot: RobotModel
    joints: Array  # (N, J)
    width_m: float


def check_moving_arms(first: ArmPath, second: ArmPath, margin_m: float, segment_name: str) -> Refusal | None:
    """Return a refusal if any two parts come within `margin_m`, at a waypoint or between two of them."""
    models = get_collision_model(first.robot), get_collision_model(second.robot)
    first_kinematics, second_kinematics = (
        model.compute_kinematics(path.joints, path.width_m)
        for model, path in zip(models, (first, second), strict=True)
    )
    # Both arms form one kinematic tree, in which the travel of a pair is the sum of its parts' travel.
    path_kinematics = WaypointKinematics(
        first_kinematics.joints,
        np.concatenate([first_kinematics.link_frames, second_kinematics.link_frames], axis=1),
        first_kinematics.tcp_m,
        np.hstack([first_kinematics.travel, second_kinematics.travel]),
    )
    group = _build_pair_group(*models, margin_m)
    if (violation := group.find_violation(path_kinematics, False)) is None:
        return None
    pair_index, waypoint = violation
    pair = group.pairs[pair_index]
    distance_m, _, position_m = group.find_closest_point(pair_index, path_kinematics, waypoint)
    amount_text = f"{max(distance_m, 0) * 1000:.0f} mm"
    return Refusal(
        RefusalCode.OTHER_ARM,
        f"In the {segment_name}, {pair.part_name} of {first.robot.format_name('arm')} comes within "
        f"{amount_text} of {pair.obstacle_name} of {second.robot.format_name('arm')}; "
        f"moving arms need {margin_m * 1000:.0f} mm.",
        "Choose grasps that are farther apart, or another destination.",
        segment_name=segment_name,
        part_name=pair.part_name,
        position_m=position_m,
        amount_text=amount_text,
        q=first.joints[int(waypoint)],
    )


@functools.lru_cache(maxsize=4)
def _build_pair_group(
    first: RobotCollisionModel, second: RobotCollisionModel, margin_m: float
) -> CollisionPairGroup:
    def compute_weights(model: RobotCollisionModel, part_index: int) -> Array:
        return model.compute_world_motion_weights(
            model.parts[part_index].link_index, model.radii_m[part_index]
        )

    pairs = [
        CollisionPair(
            index,
            part.link_index,
            second.sphere_tree.roots[other_index],
            first.attached_link_index + 1 + other_part.link_index,
            margin_m,
            np.concatenate([compute_weights(first, index), compute_weights(second, other_index)]),
            RefusalCode.OTHER_ARM,
            part.name,
            other_part.name,
        )
        for (index, part), (other_index, other_part) in itertools.product(
            enumerate(first.parts), enumerate(second.parts)
        )
        if part.link_index or other_part.link_index
    ]
    return pack_pair_group(first.sdfs, second.sphere_tree, pairs)
