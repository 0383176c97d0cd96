"""Types for rule scripts: generators that yield a tool call and receive its result."""

import re
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from agents.builtin.vocabulary import PerceivedObject, is_depth_artifact
from agents.tools.result import REQUESTED_DROP_CONSTRAINT, JsonObject
from backend.common.serialization import Array

POINTER_TARGET = "thing pointed at"
_STOPPED_CONSTRAINT = "The operator stopped it, so the same attempt may be repeated."
_REGRASP_CONSTRAINT = "It needs another grasp."
_ROLL_OFF_CONSTRAINT = "It would roll off."
_RIM_CONSTRAINT = "It met the rim of the opening."


@dataclass(frozen=True)
class ScriptedToolCall:
    """A tool call yielded by a script, with optional text for the operator."""

    name: str
    arguments: JsonObject = field(default_factory=dict)
    commentary: str = ""


type Script[T] = Generator[ScriptedToolCall, JsonObject, T]


@dataclass(frozen=True)
class SubgoalOutcome:
    """The result of a subgoal and its cause."""

    status: Literal["done", "failed", "early"]  # "early" means that it must not be retried.
    cause: str
    needs_regrasp: bool = False  # No placement is feasible with the current grasp.
    would_roll_off: bool = False  # The destination cannot hold the object, regardless of the grasp.
    drop_height_mm: int | None = None  # The allowance that a placement requested beyond the cell's.
    role: str = ""  # Of the subagent that reported it.
    was_stopped: bool = False  # By the operator, which says nothing about the attempt.
    has_met_rim: bool = False  # The attached object touched its destination before it had entered.

    @property
    def report_arguments(self) -> JsonObject:
        """The arguments of the `report` call that `from_report` parses."""
        arguments = {"outcome": self.status, "cause": self.cause}
        if self.was_stopped:
            return arguments | {"open_constraints": _STOPPED_CONSTRAINT}
        if self.has_met_rim:
            return arguments | {"open_constraints": _RIM_CONSTRAINT}
        if self.would_roll_off:
            return arguments | {"open_constraints": _ROLL_OFF_CONSTRAINT}
        if self.needs_regrasp:
            return arguments | {"open_constraints": _REGRASP_CONSTRAINT}
        if self.drop_height_mm:
            return arguments | {"open_constraints": REQUESTED_DROP_CONSTRAINT.format(self.drop_height_mm)}
        return arguments

    @staticmethod
    def from_report(report: JsonObject) -> SubgoalOutcome:
        """Create the outcome that a subagent's `report` describes."""
        constraints = report.get("open_constraints", "")
        drop_match = re.match(r"Requested drop: (\d+)", constraints)
        return SubgoalOutcome(
            report["outcome"],
            report["cause"],
            constraints == _REGRASP_CONSTRAINT,
            constraints == _ROLL_OFF_CONSTRAINT,
            int(drop_match[1]) if drop_match else None,
            report.get("role", ""),
            constraints == _STOPPED_CONSTRAINT,
            constraints == _RIM_CONSTRAINT,
        )


class PerceivedScene:
    """The most recent object and robot state reported by tool results."""

    def __init__(self, result_data: JsonObject) -> None:
        self.objects: list[PerceivedObject] = []
        # Both compare fresh depth with the episode's first view.
        self.displaced_objects: list[PerceivedObject] = []  # With their former measurements.
        self.appeared_objects: list[PerceivedObject] = []  # A subset of `objects`.
        self.robot_state: JsonObject = {}  # Of an arm that holds an object, or else of the latest one.
        self.arm_states: dict[str, JsonObject] = {}  # Of every arm, by name.
        self.table_height_mm: float | None = None  # Lowest object bottom observed so far.
        self.update_from_result(result_data)
        self.initial_objects = self.objects  # Of the first view, or of the first after an operator's action.

    def update_from_result(self, result_data: JsonObject) -> None:
        """Update the objects and the robot state from the fields present in `result_data`."""
        if "objects" in result_data:
            self.objects = [
                PerceivedObject.from_json(object_data)
                for object_data in result_data["objects"]
                if "size_mm" in object_data
            ]
            if "meanwhile" in result_data:
                self.initial_objects = self.objects
            self.displaced_objects = [
                former_object
                for former_object in map(PerceivedObject.from_json, result_data.get("displaced", ()))
                if not is_depth_artifact(former_object)
            ]
            self.appeared_objects = [
                scene_object
                for scene_object in self.objects
                if scene_object.ref in result_data.get("appeared", ()) and not is_depth_artifact(scene_object)
            ]
            bottom_heights_mm = [scene_object.bottom_mm for scene_object in self.objects]
            self.table_height_mm = min(
                bottom_heights_mm
                if self.table_height_mm is None
                else [*bottom_heights_mm, self.table_height_mm],
                default=None,
            )
        if robot_state := result_data.get("robot"):
            self.arm_states = {robot_state.get("arm", ""): robot_state, **robot_state.get("other_arms", {})}
            self.robot_state = max(self.arm_states.values(), key=lambda state: bool(state.get("holding")))

    @property
    def is_holding_object(self) -> bool:
        """Whether the gripper holds an object."""
        return self.robot_state["holding"] is not None

    @property
    def grasped_object(self) -> PerceivedObject | None:
        """The attached object at the TCP with its pre-grasp measurements, or None if unavailable."""
        object_data = self.robot_state["holding"]
        tcp_mm = self.robot_state["tcp_mm"]
        if not (isinstance(object_data, dict) and "size_mm" in object_data):
            return None
        return PerceivedObject.from_json(
            object_data | {"centre_mm": tcp_mm, "top_mm": tcp_mm[2], "yaw_deg": 0, "visible": {}}
        )


_INSERT_VERB = "Insert it"
_VERBS_BY_ROLE = {"grasp": "Pick up", "place": "Put it", "press": "Press", "move": "Pull"}
_RELATION_PHRASES = {"left": "left of", "right": "right of", "front": "in front of"}
_DROP_SENTENCE = " It may be dropped."
_VECTOR_PATTERN = r"\((-?\d+), (-?\d+), (-?\d+)\)"


@dataclass(frozen=True, eq=False)
class Subgoal:
    """A subgoal. A subagent receives only its `text` and parses that back."""

    role: str
    target_name: str = ""  # For example "red cube" or "table"; empty moves to the home pose.
    position_mm: Array | None = None
    relation: str = ""
    displacement_mm: Array | None = None  # Only for a pull.
    requires_upright: bool = False
    failure_count: int = 0  # Previous failed attempts.
    requires_lying: bool = False
    allows_drop: bool = False
    target_ref: str = ""  # The target as an earlier, less occluded view measured it.
    next_goal: Subgoal | None = None  # Only for a grasp: the placement that follows. Not in `text`.

    @property
    def is_insertion(self) -> bool:
        """Whether the attached object is to enter the target by a contact search."""
        return self.role == "move" and self.relation == "in"

    @property
    def text(self) -> str:
        """The subgoal as an English sentence that `from_text` can parse."""
        if not self.target_name:
            return "Go home, to clear the view."
        parts = [
            _INSERT_VERB if self.is_insertion else _VERBS_BY_ROLE[self.role],
            _RELATION_PHRASES.get(self.relation, self.relation),
            f"the {self.target_name}",
        ]
        for preposition, vector in (("at", self.position_mm), ("by", self.displacement_mm)):
            if vector is not None:
                parts.append(f"{preposition} ({', '.join(str(round(coordinate)) for coordinate in vector)})")
        suffix = (
            ", to stand it upright."
            if self.requires_upright
            else ", to lay it down."
            if self.requires_lying
            else "."
        )
        return (
            " ".join(filter(None, parts))
            + suffix
            + (_DROP_SENTENCE if self.allows_drop else "")
            + (f" Failed tries: {self.failure_count}." if self.failure_count else "")
            + (f" It was measured as {self.target_ref}." if self.target_ref else "")
        )

    @staticmethod
    def from_text(role: str, text: str) -> Subgoal:
        """Parse `text`. Return a subgoal that moves to the home pose if it names no target."""
        verb = _INSERT_VERB if text.startswith(_INSERT_VERB) else _VERBS_BY_ROLE.get(role)
        target_match = re.match(rf"{verb} (?:in (?=front))?(?:(\w+) )?(?:of )?the (.+?)(?: at \(|[,.])", text)
        if target_match is None:
            return Subgoal(role)
        position_mm, displacement_mm = (
            np.array(vector_match.groups(), dtype=float)
            if (vector_match := re.search(f"{preposition} {_VECTOR_PATTERN}", text))
            else None
            for preposition in ("at", "by")
        )
        failure_match = re.search(r"Failed tries: (\d+)", text)
        return Subgoal(
            role,
            target_match[2],
            position_mm,
            target_match[1] or "",
            displacement_mm,
            "upright" in text,
            int(failure_match[1]) if failure_match else 0,
            "lay it down" in text,
            _DROP_SENTENCE in text,
            ref_match[1] if (ref_match := re.search(r"measured as (\w+)", text)) else "",
        )
