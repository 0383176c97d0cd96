"""The goals of a LIBERO task, evaluated on the object poses of Posedeck's simulation."""

from typing import Any, NamedTuple

import numpy as np

from backend.common.geometry import make_transform
from backend.common.serialization import Array
from hardware.libero.scene import load_environment
from hardware.sim.physics import MujocoPhysics

# An object's origin is at its bottom, and the region of a compartment may begin above its floor. LIBERO ends
# an episode at the first step that meets the goal, so there the object passes while it descends.
_MAX_DEPTH_BELOW_REGION_M = 0.005


class LiberoGoal(NamedTuple):
    """A predicate of LIBERO, such as `on`, with its arguments."""

    predicate: str
    subject: str  # an object, or the region of a drawer
    reference: str | None = None  # an object or a region

    @property
    def arguments(self) -> list[str]:
        """The goal in LIBERO's form."""
        return [argument for argument in self if argument]


class LiberoRegion(NamedTuple):
    """A box to which a goal refers."""

    T_base_region: Array
    half_size_m: Array  # (3,)
    body_name: str | None  # that carries it; None for a region of the table


class LiberoGoalState:
    """LIBERO's view of the scene at construction. Hold `ROBOSUITE_LOCK` for as long as it is used."""

    def __init__(self, physics: MujocoPhysics, task_name: str, table_z_m: float) -> None:
        self._environment = environment = load_environment(task_name)
        self._problem = environment.problem
        self._origin_m = environment.compute_cell_origin(table_z_m)
        self.goals = [LiberoGoal(*goal) for goal in self._problem.parsed_problem["goal_state"]]
        self.objects: dict[str, Any] = self._problem.objects_dict | self._problem.fixtures_dict
        environment.copy_joint_positions(physics, self._origin_m)

    def passes_libero_check(self) -> bool:
        """Return the result of LIBERO's own success check, with no tolerance."""
        return bool(self._problem._check_success())

    def list_unmet_goals(self) -> list[LiberoGoal]:
        """Return the goals that do not hold, in the task's order. An object may be just below its region."""
        return [goal for goal in self.goals if not self._is_met(goal)]

    def get_owner_name(self, name: str) -> str:
        """Return the name of the object that has the region `name`, or else `name`."""
        return str(self._problem.parsed_problem["regions"].get(name, {}).get("target", name))

    def get_body_name(self, object_name: str) -> str:
        """Return the name of the root body of an object."""
        return str(self.objects[object_name].root_body)

    def is_fixture(self, object_name: str) -> bool:
        """Return whether an object is fixed to the scene."""
        return object_name not in self._problem.objects_dict

    def find_region(self, name: str) -> LiberoRegion | None:
        """Return the region `name`, or None if that is an object."""
        if name in self.objects:
            return None
        model = self._environment.model
        site = self._environment.data.site(name)
        has_owner = self.get_owner_name(name) in self.objects
        return LiberoRegion(
            make_transform(site.xpos - self._origin_m, site.xmat.reshape(3, 3)),
            np.array(model.site(name).size),
            model.body(model.site(name).bodyid[0]).name if has_owner else None,
        )

    def find_joint_name(self, name: str) -> str | None:
        """Return the joint of the drawer whose region is `name`, or the only joint of its fixture."""
        owner_name = self.get_owner_name(name)
        if owner_name not in self.objects or not self.is_fixture(owner_name):
            return None
        model = self._environment.model
        joint_names = list(self.objects[owner_name].joints or ())
        if len(joint_names) > 1 and name != owner_name:
            body_id = model.site(name).bodyid[0]
            joint_names = [
                joint_name for joint_name in joint_names if model.joint(joint_name).bodyid == body_id
            ]
        return next(iter(joint_names), None)

    def _is_met(self, goal: LiberoGoal) -> bool:
        if self._problem._eval_predicate(goal.arguments):
            return True
        if goal.predicate != "in" or goal.reference is None or goal.reference in self.objects:
            return False
        site = self._environment.data.site(goal.reference)
        position_m = self._environment.data.body(self.get_body_name(goal.subject)).xpos
        return bool(
            self._problem.object_sites_dict[goal.reference].in_box(
                site.xpos, site.xmat.reshape(3, 3), position_m + np.array([0, 0, _MAX_DEPTH_BELOW_REGION_M])
            )
        )
