"""Samples top, tilted, side and handle grasps on a measured object."""

import itertools
import math
from collections.abc import Callable, Iterable

import numpy as np

from backend.common.errors import RefusedError, make_refused_error
from backend.common.geometry import make_transform
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.proposal import DEFAULT_GRIP_FORCE_N, MotionRequest
from backend.domain.selection import Selection
from backend.perception.objects.dish import fit_dish
from backend.robot.model import RobotModel
from backend.sampling.antipodal.records import GRASP_DTYPE, SearchCriteria
from backend.sampling.antipodal.search import find_antipodal_grasps, get_finger_geometry
from backend.sampling.dish_grasps import sample_dish_grasps
from backend.sampling.grasp_descriptions import (
    MIN_HEIGHT_M,
    build_holding_refusal,
    build_no_grasp_refusal,
)
from backend.sampling.grasp_evidence import (
    compute_doubtful_mask,
    compute_evidence_mask,
    compute_narrow_mask,
    compute_part_mask,
)
from backend.sampling.grasp_ranking import GraspSet, compute_grasp_costs, select_distinct_grasps
from backend.sampling.grasp_requests import build_grasp_request, get_lift_distance
from backend.sampling.grasp_rotations import (
    build_dense_rotations,
    build_upright_rotations,
    generate_rotation_stages,
)
from backend.sampling.grasp_target import GraspTarget, build_grasp_target, close_narrow_hole, is_flat
from backend.sampling.grip_force import choose_grip_force, compute_holding_forces
from backend.sampling.object_orientations import is_lying
from backend.sampling.options import GraspOptions
from backend.sampling.wall_alignment import compute_misaligned_mask, find_wall_tilt

_GOOD_COST = 0.35
_ACCEPTABLE_COST = 0.8
_MIN_GRASP_COUNT = 8  # with fewer, the search is repeated with a tight margin
_TIGHT_MARGINS = ((0.7, 0.25), (0.2, 0.6))  # fraction of the cell's margin, and the cost that it adds
_PAD_OVERLAP_RANGE_M = (0.0018, 0.014)  # the minimum is a third of the object's height, within this range
_MIN_WALL_OVERLAP_M = 0.009  # keeps a palm that is tilted to a flared wall above its neighbors
_MAX_PART_OFFSET_M = 0.06  # from the center of mass
_OVERLAP_COST = 0.6
_RIM_OVERLAP_COST = 2.0  # the overlap is the only lever against the torque on a rim


def sample_grasp_requests(
    robot: RobotModel,
    selection: Selection,
    obstacles: Array,
    options: GraspOptions | None = None,
) -> list[MotionRequest]:
    """Return distinct grasp requests for selection, best first, or raise `RefusedError`.

    If obstacles block every grasp, they are ignored here, so that the path check reports the collision.
    """
    options = options or GraspOptions()
    if selection.is_surface:
        cause = "Depth shows only a surface there, with no protrusion large enough to grasp."
        advice = (
            "Click an object. For one that is very flat, wire-thin or clear, the operator can draw its shape."
        )
        raise make_refused_error(RefusalCode.NOT_AN_OBJECT, cause, advice)
    if not options.at_click and (requests := _sample_tab_grasps(robot, selection, obstacles, options)):
        return requests
    target = build_grasp_target(selection, obstacles, robot.cell.table_z_m, options.at_click)
    search = _GraspSearch(robot, target, options)
    dish = None if target.handle else fit_dish(selection)
    if dish:
        grasp_set = sample_dish_grasps(robot, target, dish, options)
    elif options.reorientation == "upright" and is_lying(selection):
        grasp_set = search.search_stages([build_upright_rotations(selection)], list)
    else:
        grasp_set = search.search_stages(
            generate_rotation_stages(target, options.approach, options.destination_id is not None),
            lambda: build_dense_rotations(options.approach),
        )
    if not len(grasp_set.grasps) or target.height_m < MIN_HEIGHT_M:
        raise build_no_grasp_refusal(target, options.approach, search.min_width_m, robot.gripper.max_width_m)
    if not (target.handle or target.is_at_click):
        grasp_set = grasp_set.select(~compute_doubtful_mask(selection, grasp_set.grasps, grasp_set.rotations))
    max_force_n = choose_grip_force(robot, options.grip_force_n, math.inf)
    if (can_hold := grasp_set.holding_forces_n <= max_force_n).any():
        grasp_set = grasp_set.select(can_hold)
    elif not options.at_click and grasp_set.holding_forces_n.min() > robot.cell.limits.grip_force_n:
        raise build_holding_refusal(target, float(grasp_set.holding_forces_n.min()), robot)
    ranked_grasps = (
        sorted(zip(grasp_set.costs.tolist(), itertools.count()))
        if dish  # its few grasps are all distinct, and only the path check knows which are obstructed
        else select_distinct_grasps(target, grasp_set, search.is_confined)
    )
    return [
        build_grasp_request(
            robot,
            target,
            options,
            make_transform(target.center_m + grasp_set.offsets_m[index], grasp_set.rotations[index]),
            grasp_set.grasps[index],
            float(grasp_set.holding_forces_n[index]),
            math.exp(-cost),
        )
        for cost, index in ranked_grasps
    ]


def _sample_tab_grasps(
    robot: RobotModel, selection: Selection, obstacles: Array, options: GraspOptions
) -> list[MotionRequest]:
    """Return the grasps on the tab of a wide ring with a narrow hole. Without any, its rim is pinched."""
    if (solid_selection := close_narrow_hole(selection)) is None:
        return []
    try:
        requests = sample_grasp_requests(robot, solid_selection, obstacles, options)
    except RefusedError:
        return []
    # A wider grasp spans from the tab to a corner of the ring.
    max_width_m = selection.measurements.extent_m[1] / 2
    return [request for request in requests if (request.contact_width_m or 0.0) < max_width_m]


class _GraspSearch:
    """The search for grasps of one target, over successive lists of gripper rotations."""

    def __init__(self, robot: RobotModel, target: GraspTarget, options: GraspOptions) -> None:
        self._robot = robot
        self._target = target
        self._is_lifted = get_lift_distance(target, options) != 0
        self.is_confined = False  # whether neighbors leave only a few grasps
        self.min_width_m = math.inf  # of any part of the object, even one without a grasp

    def search_stages(
        self, rotation_stages: Iterable[list[Array]], build_fallback_rotations: Callable[[], list[Array]]
    ) -> GraspSet:
        """Search until a grasp is good enough. If neighbors leave few, relax the margin and add rotations."""
        margin_m = self._robot.cell.limits.margin_m
        obstacles = self._target.obstacle_points
        grasp_set = GraspSet(
            np.empty(0, GRASP_DTYPE), np.empty((0, 3)), np.empty((0, 3, 3)), *np.empty((2, 0))
        )
        searched_stages = []
        for rotations, exit_cost in zip(rotation_stages, self._get_exit_costs(), strict=False):
            searched_stages.append(rotations)
            grasp_set = grasp_set.merge(self._search_rotations(obstacles, rotations, margin_m + 0.001))
            if grasp_set.costs.min(initial=np.inf) < exit_cost:
                return grasp_set
        if not len(obstacles) or len(grasp_set.grasps) >= _MIN_GRASP_COUNT:
            return grasp_set
        unobstructed_set = grasp_set
        for rotations in searched_stages[:2]:
            if not len(unobstructed_set.grasps):
                unobstructed_set = self._search_rotations(obstacles[:0], rotations, margin_m)
        if not len(unobstructed_set.grasps):  # the object itself has no grasp
            return grasp_set
        self.is_confined = True
        rotations = list(itertools.chain(*searched_stages))
        if not len(grasp_set.grasps):
            rotations += build_fallback_rotations()
        # Boxes and depth map cells overestimate the geometry, so the exact path check may pass these grasps.
        for margin_fraction, extra_cost in _TIGHT_MARGINS:
            tight_set = self._search_rotations(obstacles, rotations, margin_m * margin_fraction)
            grasp_set = grasp_set.merge(tight_set._replace(costs=tight_set.costs + extra_cost))
            if len(grasp_set.grasps) >= _MIN_GRASP_COUNT:
                break
        return grasp_set if len(grasp_set.grasps) else unobstructed_set

    def _get_exit_costs(self) -> tuple[float, ...]:
        """Return, for each rotation stage, the cost below which a grasp ends the search."""
        selection = self._target.selection
        if self._target.handle or is_flat(selection):  # its height limits the overlap in every rotation
            return (math.inf,) * 4
        # The last stage has no inclined closing axis, so it cannot improve a grasp on a sloping rim.
        return _GOOD_COST, math.inf if selection.measurements.cavity_depth_m else _ACCEPTABLE_COST, math.inf

    def _search_rotations(self, obstacles: Array, rotations: list[Array], margin_m: float) -> GraspSet:
        """Return the grasps with one of rotations that keep margin_m from obstacles."""
        target = self._target
        selection = target.selection
        obstacles = np.concatenate([obstacles, target.excluded_points])
        min_overlap_m = min(max(target.height_m / 3, _PAD_OVERLAP_RANGE_M[0]), _PAD_OVERLAP_RANGE_M[1])
        criteria = SearchCriteria(
            margin_m,
            min(min_overlap_m, _MIN_WALL_OVERLAP_M) if find_wall_tilt(selection) else min_overlap_m,
            _RIM_OVERLAP_COST if selection.measurements.cavity_depth_m else _OVERLAP_COST,
        )
        rotations = rotations if len(target.points) else []
        batches = []
        for R in rotations:
            grasps, width_m = find_antipodal_grasps(self._robot, target, obstacles, R, criteria)
            batches.append(grasps)
            self.min_width_m = min(self.min_width_m, width_m)
        grasps = np.frombuffer(b"".join(batches), GRASP_DTYPE)  # `np.concatenate` is slow for records
        grasp_rotations = np.reshape(rotations, (-1, 3, 3)).repeat(list(map(len, batches)), axis=0)
        local_offsets_m = np.column_stack([grasps["x_m"], grasps["y_m"], grasps["z_m"]])
        offsets_m = np.einsum("nij,nj->ni", grasp_rotations, local_offsets_m)
        positions_m = target.center_m + offsets_m
        fingers = get_finger_geometry(self._robot)
        holding_forces_n = (
            compute_holding_forces(selection, fingers, grasps, positions_m, grasp_rotations)
            if self._is_lifted
            else np.zeros(len(grasps))
        )
        grasp_set = GraspSet(grasps, offsets_m, grasp_rotations, holding_forces_n, np.zeros(len(grasps)))
        if not target.handle:  # a handle's evidence is the empty space around it
            grasp_set = grasp_set.select(
                compute_evidence_mask(selection, grasps, positions_m, grasp_rotations, fingers)
                & ~compute_misaligned_mask(
                    selection.measurements, grasps["contact_width_m"], positions_m, grasp_rotations[:, :, 1]
                )
            )
        if not (target.handle or target.must_enclose_center or selection.measurements.cavity_depth_m):
            # A thin ridge at the far edge of a large solid is more likely a depth artifact than a grip.
            is_narrow = compute_narrow_mask(selection.measurements, grasp_set.grasps, grasp_set.rotations)
            is_artifact = is_narrow & (grasp_set.holding_forces_n > DEFAULT_GRIP_FORCE_N)
            is_artifact |= (
                np.linalg.norm(grasp_set.offsets_m[:, :2], axis=1) > _MAX_PART_OFFSET_M
            ) & compute_part_mask(
                selection.measurements, grasp_set.grasps["contact_width_m"], grasp_set.rotations[:, :, 1]
            )
            grasp_set = grasp_set.select(~is_artifact)
        return grasp_set._replace(costs=compute_grasp_costs(self._robot, target, grasp_set))
