"""Immutable playbook versions: Markdown text in sections, taught poses and routines."""

import difflib
import functools
import hashlib
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, ClassVar, Literal, get_args

from backend.common.errors import InputError
from backend.common.serialization import StoredName, to_digest_json, value_type
from backend.teaching.routine import Routine, find_routine, format_routine_lines
from backend.teaching.taught_pose import TaughtPose

MAX_TEXT_BYTES = 48_000
MAX_TAUGHT_POSES = 200
MAX_ROUTINES = 50
MAX_FILE_BYTES = 16_000_000

SectionName = Literal["common", "main", "locate", "grasp", "place", "move", "press"]
SECTION_NAMES: tuple[str, ...] = get_args(SectionName)

_HEADING_PATTERN = re.compile(r" {0,3}#{1,2}\s")


@value_type
class Playbook:
    """One immutable playbook version, identified by the hash of its content."""

    text: str
    taught_poses: Annotated[tuple[TaughtPose, ...], StoredName("taught")] = ()
    # File format version: the lowest that has its content, so that hashes stay. 2 adds routines, 3 robots.
    version: Literal[1, 2, 3] = 1
    routines: tuple[Routine, ...] = ()

    version_1_keys: ClassVar = ("taught", "version")

    @functools.cached_property
    def content(self) -> bytes:
        """Serialized playbook, as stored and exported."""
        return to_digest_json(replace(self))  # a copy, without the cached properties

    @functools.cached_property
    def sha256(self) -> str:
        """Hexadecimal SHA-256 digest of `content`."""
        return hashlib.sha256(self.content).hexdigest()

    @functools.cached_property
    def sections(self) -> Mapping[str, str]:
        """Text of each section by name. Text before the first heading belongs to `common`."""
        lines_by_section: dict[str, list[str]] = {name: [] for name in SECTION_NAMES}
        for section, line in _label_lines(self.text):
            if section:
                lines_by_section[section].append(line)
        return {name: "\n".join(section_lines).strip() for name, section_lines in lines_by_section.items()}

    def with_changes(
        self,
        text: str | None = None,
        taught_poses: tuple[TaughtPose, ...] | None = None,
        routines: tuple[Routine, ...] | None = None,
    ) -> Playbook:
        """Return a validated copy in which each argument that is not None replaces its field."""
        return build_playbook(
            self.text if text is None else text,
            self.taught_poses if taught_poses is None else taught_poses,
            self.routines if routines is None else routines,
        )

    def get_routine(self, name: str) -> Routine:
        """Return the routine called `name`. Raise `InputError` if there is none."""
        if routine := find_routine(self.routines, name):
            return routine
        names = ", ".join(repr(routine.name) for routine in self.routines) or "none"
        raise InputError(f"The playbook has no routine {name[:90]!r}. Its routines: {names}.")

    def add_routine(self, routine: Routine, replaced_name: str | None = None) -> Playbook:
        """Return a copy with `routine`, at the position of the routine `replaced_name` if that exists."""
        replaced_routine = find_routine(self.routines, replaced_name) if replaced_name else None
        routines = tuple(routine if other is replaced_routine else other for other in self.routines)
        return self.with_changes(routines=routines if replaced_routine else (*routines, routine))

    def remove_routine(self, name: str) -> Playbook:
        """Return a copy without a routine. Raise `InputError` if `name` is unknown."""
        routine = self.get_routine(name)
        return self.with_changes(routines=tuple(other for other in self.routines if other is not routine))

    def add_taught_pose(self, taught_pose: TaughtPose, replaced_id: str | None = None) -> Playbook:
        """Return a copy with `taught_pose`, which replaces any pose with its id or `replaced_id`.

        It inherits the name of the replaced pose.
        """
        other_poses = []
        for pose in self.taught_poses:
            if pose.id not in (taught_pose.id, replaced_id):
                other_poses.append(pose)
            elif pose.name and not taught_pose.name:
                taught_pose = replace(taught_pose, name=pose.name)
        return self.with_changes(taught_poses=(*other_poses, taught_pose))

    def get_taught_pose(self, id_or_name: str) -> TaughtPose:
        """Return the taught pose with this id or name. Raise `InputError` unless there is exactly one."""
        poses = [pose for pose in self.taught_poses if pose.id == id_or_name] or [
            pose for pose in self.taught_poses if pose.display_name.casefold() == id_or_name.casefold()
        ]
        if len(poses) != 1:
            problem = "several taught poses called" if poses else "no taught pose"
            raise InputError(f"The playbook has {problem} {id_or_name[:70]!r}.")
        return poses[0]

    def remove_taught_pose(self, id_or_name: str) -> Playbook:
        """Return a copy without a taught pose. Raise `InputError` if it is unknown."""
        removed_pose = self.get_taught_pose(id_or_name)
        return self.with_changes(
            taught_poses=tuple(pose for pose in self.taught_poses if pose is not removed_pose)
        )

    def rename_taught_pose(self, id_or_name: str, name: str) -> Playbook:
        """Return a copy in which a taught pose has `name`. Raise `InputError` if that is invalid or taken."""
        old_pose = self.get_taught_pose(id_or_name)
        try:
            renamed_pose = replace(old_pose, name=" ".join(name.split()))
        except ValueError as error:
            raise InputError(f"The {error}.") from error
        folded_name = renamed_pose.display_name.casefold()
        if any(
            pose is not old_pose and pose.display_name.casefold() == folded_name for pose in self.taught_poses
        ):
            raise InputError(f"Another taught pose is already called {renamed_pose.name!r}.")
        return self.with_changes(
            taught_poses=tuple(renamed_pose if pose is old_pose else pose for pose in self.taught_poses)
        )

    def add_lesson(self, section: str, lesson: str) -> Playbook:
        """Return a copy with `lesson` appended to `section` as a bullet, creating the section if needed."""
        bullet = f"- {' '.join(lesson.split())}"
        labeled_lines = _label_lines(self.text)
        line_numbers = [
            line_number
            for line_number, (line_section, line) in enumerate(labeled_lines, 1)
            if line_section == section and line.strip()
        ]
        line_numbers = line_numbers or [
            line_number
            for line_number, (line_section, line) in enumerate(labeled_lines, 1)
            if not line_section and _parse_heading(line) == section
        ]
        text_lines = [line for _, line in labeled_lines]
        if line_numbers:
            text_lines.insert(line_numbers[-1], bullet)
        else:
            text_lines += ["", f"## {section.capitalize()}", bullet]
        return self.with_changes("\n".join(text_lines))


@value_type
class PlaybookVersion:
    """One entry of the playbook history."""

    sha256: str
    saved_at: str  # ISO 8601 with UTC offset
    parent: str | None
    note: str
    version: Literal[1] = 1

    @property
    def saved_at_text(self) -> str:
        """Save time formatted as "YYYY-MM-DD HH:MM"."""
        return self.saved_at[:16].replace("T", " ")


@value_type
class PlaybookDraft:
    """Proposed playbook text, and the version on which it is based."""

    base_sha256: str
    text: str
    note: str


def build_playbook(
    text: str, taught_poses: tuple[TaughtPose, ...] = (), routines: tuple[Routine, ...] = ()
) -> Playbook:
    """Validate and build a playbook. Raise `InputError` if it is invalid or too large.

    Line endings are normalized so that the hash is platform independent.
    """
    text = "\n".join(text.splitlines()).rstrip() + "\n"
    # The appended newline does not count toward the limit.
    if (byte_count := len(text.encode(errors="replace")) - 1) > MAX_TEXT_BYTES:
        raise InputError(f"The playbook has {byte_count:,} bytes, and the limit is {MAX_TEXT_BYTES:,}.")
    if len(taught_poses) > MAX_TAUGHT_POSES:
        raise InputError(f"A playbook holds at most {MAX_TAUGHT_POSES} taught poses. Forget some first.")
    if "\0" in text:
        raise InputError("The playbook is not plain text. Save it as UTF-8.")
    _label_lines(text)
    _validate_routines(routines)
    items: tuple[TaughtPose | Routine, ...] = (*taught_poses, *routines)
    has_robots = any(item.fingerprint.robot for item in items)
    return Playbook(text, taught_poses, 3 if has_robots else 2 if routines else 1, routines)


def _validate_routines(routines: tuple[Routine, ...]) -> None:
    if len(routines) > MAX_ROUTINES:
        raise InputError(f"A playbook holds at most {MAX_ROUTINES} routines. Delete some first.")
    for routine in routines:
        if not routine.name.strip():
            raise InputError("A routine needs a name.")
        if not routine.steps:
            raise InputError(f"The routine {routine.name!r} has no steps.")
        if find_routine(routines, routine.name) is not routine:
            raise InputError(f"Another routine is already called {routine.name!r}. Choose another name.")


def compute_playbook_diff(old_playbook: Playbook, new_playbook: Playbook) -> list[str]:
    """Return a unified diff of the text, taught poses and routines, which is empty if they are equal."""
    old_lines, new_lines = (
        [
            *playbook.text.splitlines(),
            *(format_taught_pose(pose) for pose in playbook.taught_poses),
            *(line for routine in playbook.routines for line in format_routine_lines(routine)),
        ]
        for playbook in (old_playbook, new_playbook)
    )
    return list(
        difflib.unified_diff(
            old_lines, new_lines, old_playbook.sha256[:12], new_playbook.sha256[:12], lineterm="", n=2
        )
    )


def format_taught_pose(taught_pose: TaughtPose) -> str:
    """Format the id, name, description and reason of a taught pose on one line."""
    reason_suffix = f": {taught_pose.reason}" if taught_pose.reason else ""
    return " ".join(
        f"[taught {taught_pose.id}] “{taught_pose.display_name}”, {taught_pose}{reason_suffix}".split()
    )


def _parse_heading(line: str) -> str | None:
    return line.strip("#: \t\xa0").lower() if _HEADING_PATTERN.match(line) else None


def _label_lines(text: str) -> list[tuple[str | None, str]]:
    """Return (section, line) for each line. The section is None for a heading."""
    labeled_lines: list[tuple[str | None, str]] = []
    section = "common"
    is_in_code_block = False
    for line_number, line in enumerate(text.splitlines(), 1):
        is_in_code_block ^= line.lstrip().startswith("```")
        heading = None if is_in_code_block else _parse_heading(line)
        if heading in SECTION_NAMES:
            section = heading
        elif heading is not None and line.lstrip().startswith("##"):
            raise InputError(
                f"Line {line_number}: no agent would read the section {heading[:40]!r}. "
                f"Use one of {', '.join(SECTION_NAMES)}, or ### for a heading inside one."
            )
        labeled_lines.append((section if heading is None else None, line))
    return labeled_lines
