"""Commands and events of the routine editor. Step indices start at 0."""

from dataclasses import field
from typing import Literal

from backend.common.serialization import value_type
from backend.events.bus import Event
from backend.events.commands import OperatorCommand

StepSource = Literal["card", "tcp", "open", "close", "copy"]


@value_type
class StepSummary:
    """One step, for display."""

    name: str
    details: str
    has_pose: bool
    reference_name: str | None  # None: the cell
    target_name: str | None
    problem: str = ""  # why the latest preview or run refused it


@value_type
class RoutineEditorChanged(Event):
    """Complete state of the routine editor, emitted after each change."""

    is_recorded = False

    saved_names: tuple[str, ...] = ()  # the routines of the active playbook
    saved_name: str | None = None  # the one that the draft replaces when it is saved
    name: str = ""
    description: str = ""
    steps: tuple[StepSummary, ...] = ()
    objects: dict[str, str] = field(default_factory=dict)  # name -> appearance
    is_modified: bool = False
    can_undo: bool = False
    recorded_motion_count: int | None = None  # None unless recording
    card_index: int | None = None  # the step that is previewed on the pose card
    running_index: int | None = None
    selected_index: int | None = None  # set once, for a step that an edit or a stop concerns
    message: str = ""
    severity: Literal["muted", "good", "warn"] = "muted"


@value_type
class RoutineCardChanged(Event):
    """A pose card event of a previewed step, or None when the card no longer shows one."""

    is_recorded = False

    card_event: Event | None


class RoutineCommand(OperatorCommand):
    """Base class of routine commands."""


@value_type
class ListRoutinesCommand(RoutineCommand):
    """Read the active playbook's routines again, and restore an unsaved draft."""


@value_type
class OpenRoutineCommand(RoutineCommand):
    """Replace the draft with the saved routine `name`, or with an empty one if that is None."""

    name: str | None


@value_type
class ImportRoutineCommand(RoutineCommand):
    """Replace the draft with a routine file, or with the motions of an episode file."""

    path: str
    is_episode: bool


@value_type
class ExportRoutineCommand(RoutineCommand):
    """Write the draft to a routine file."""

    path: str


@value_type
class SaveRoutineCommand(RoutineCommand):
    """Store the draft in a new playbook version."""


@value_type
class DeleteRoutineCommand(RoutineCommand):
    """Remove the open routine in a new playbook version."""


@value_type
class RecordRoutineCommand(RoutineCommand):
    """Start recording steps that will be inserted at `insert_index`, or finish if that is None."""

    insert_index: int | None


@value_type
class DescribeRoutineCommand(RoutineCommand):
    """Set the name and the description of the draft."""

    name: str
    description: str


@value_type
class RenameStepCommand(RoutineCommand):
    """Rename a step."""

    index: int
    name: str


@value_type
class RenameObjectCommand(RoutineCommand):
    """Rename an object."""

    name: str
    new_name: str


@value_type
class InsertStepCommand(RoutineCommand):
    """Insert one step at `index`, without moving. "copy" duplicates the step before it."""

    index: int
    source: StepSource
    manipulator: str = ""  # whose state is inserted; by default the first


@value_type
class MoveStepCommand(RoutineCommand):
    """Move a step to `new_index`, or delete it if that is None."""

    index: int
    new_index: int | None


@value_type
class SetStepObjectCommand(RoutineCommand):
    """Set a step's reference or target to an object of the routine, or to a selection.

    With neither, the reference is the cell.
    """

    index: int
    role: Literal["reference", "target"]
    object_name: str | None = None
    selection_id: str | None = None


@value_type
class UndoRoutineEditCommand(RoutineCommand):
    """Restore the draft from before its last change."""


@value_type
class ShowStepCommand(RoutineCommand):
    """Preview a step on the pose card, where edits change it. An `index` of None ends the preview."""

    index: int | None
    arguments: dict[str, str] = field(default_factory=dict)  # object name -> selection id
    is_refreshed: bool = False  # plan on a new observation, even if the draft is unchanged


@value_type
class RunRoutineCommand(RoutineCommand):
    """Run the draft from a step on."""

    first_index: int = 0
    arguments: dict[str, str] = field(default_factory=dict)
    is_single_step: bool = False
