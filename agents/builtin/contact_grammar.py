"""Recognizes the clauses that ask for a contact motion, or for a motion of both arms."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from backend.common.serialization import Array

ContactSkill = Literal[
    "push",
    "slide",
    "turn",
    "swing",
    "fit",
    "wipe",
    "pour",
    "carry",
    "handover",
    "two-handed lift",
    "two-handed carry",
]

_DIRECTIONS = {"left": (0, 1, 0), "right": (0, -1, 0), "forward": (1, 0, 0), "back": (-1, 0, 0)}
_OFFSET_PATTERN = (
    rf"(?:by )?(?P<distance>\d{{1,4}}) mm (?:to the )?(?P<direction>{'|'.join(_DIRECTIONS)})(?:wards?)?"
)
_ANGLE_PATTERN = r"(?:by )?(?P<angle>\d{1,3})(?: degrees|°)"
_SENSE_PATTERN = r"(?P<sense>clockwise|counterclockwise|anticlockwise)"
_STATE_PATTERN = r"(?P<state>open|shut|closed)"
_HANDLE_PATTERN = r"(?: by (?P<object>.+))?"
_BOTH_ARMS_PATTERN = "with both (?:arms|hands)"
_RECEIVER_PATTERN = r"(?:the other (?:arm|hand)|(?:the )?(?P<arm>[^\s,]+)(?: arm| hand)?)"
_HOLD_PATTERN = (
    r",? which must hold (?:it|(?P<handle>its handle|it by (?:its|the) handle))"
    r"(?: at least (?P<height>\d{1,3}) mm above the table)?"
)
_PATTERNS: tuple[tuple[ContactSkill, str], ...] = (
    (
        "handover",
        rf"(?:hand|pass) (?:over )?(?P<object>.+?)(?: over)?(?: to {_RECEIVER_PATTERN}(?:{_HOLD_PATTERN})?)?",
    ),
    (
        "two-handed lift",
        rf"(?:lift|raise) (?P<object>.+?)(?: by (?P<height>\d{{1,3}}) mm)? {_BOTH_ARMS_PATTERN}",
    ),
    ("two-handed carry", rf"(?:carry|move) (?P<object>.+?) {_OFFSET_PATTERN} {_BOTH_ARMS_PATTERN}"),
    (
        "two-handed carry",
        rf"(?:carry|move|put|place) (?P<object>.+?) (?:onto|on) (?P<other>.+) {_BOTH_ARMS_PATTERN}",
    ),
    ("push", rf"(?:push|drag|slide) (?P<object>.+?) {_OFFSET_PATTERN}"),
    ("carry", rf"carry (?P<object>.+?) {_OFFSET_PATTERN} at a height of (?P<height>\d{{1,3}}) mm"),
    ("slide", rf"(?:slide|push|pull) (?P<part>.*?drawer) {_STATE_PATTERN}{_HANDLE_PATTERN}"),
    ("slide", rf"(?P<state>close|shut) (?P<part>.*?drawer){_HANDLE_PATTERN}"),
    ("swing", rf"swing (?P<part>.+?) {_STATE_PATTERN}(?: {_ANGLE_PATTERN})?{_HANDLE_PATTERN}"),
    ("swing", rf"(?P<state>open|close|shut) (?P<part>.*?door)(?: {_ANGLE_PATTERN})?{_HANDLE_PATTERN}"),
    ("turn", rf"turn (?P<object>.+?) {_ANGLE_PATTERN} {_SENSE_PATTERN}(?: about (?P<other>.+))?"),
    ("turn", rf"turn (?P<object>.+?) {_SENSE_PATTERN} to its (?:end )?stop(?: about (?P<other>.+))?"),
    ("fit", r"fit (?P<object>.+?) (?:into|in) (?P<other>.+)"),
    ("wipe", r"wipe (?P<other>.+?) with (?P<object>.+)"),
    ("pour", r"(?:pour|empty) (?P<object>.+?) into (?P<other>.+)"),
)


@dataclass(frozen=True, eq=False)
class ContactClause:
    """A clause that asks for a contact motion. Its noun phrases are not yet parsed."""

    skill: ContactSkill
    object_text: str  # What the fingers touch.
    other_text: str | None  # What that is applied to, or turns about.
    is_reversed: bool  # Closing, or clockwise.
    angle_deg: int | None
    offset_mm: Array | None
    height_mm: int | None
    arm_name: str | None  # That receives a handover.
    is_handle_received: bool  # That arm must grip the object's handle.


def match_contact_clause(clause: str) -> ContactClause | None:
    """Return the meaning of the lowercase `clause`, or None if it asks for no contact motion."""
    for skill, pattern in _PATTERNS:
        if pattern_match := re.fullmatch(pattern, clause):
            groups = pattern_match.groupdict()
            return ContactClause(
                skill,
                groups["object"] or ("handle" if skill == "swing" else groups["part"]),
                groups.get("other"),
                groups.get("sense") == "clockwise" or groups.get("state", "open") != "open",
                int(angle) if (angle := groups.get("angle")) else None,
                np.multiply(_DIRECTIONS[groups["direction"]], int(groups["distance"]))
                if "direction" in groups
                else None,
                int(height) if (height := groups.get("height")) else None,
                groups.get("arm"),
                bool(groups.get("handle")),
            )
    return None
