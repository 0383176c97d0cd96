"""The routine that is being edited, with its undo history and its link to the playbook."""

from typing import Literal

from agents.playbook.store import PlaybookStore
from backend.common.errors import InputError
from backend.common.files import get_data_directory, read_text, rename_to_backup, write_atomically
from backend.common.serialization import from_json, to_json, value_type
from backend.routines.routine_file import MAX_FILE_BYTES
from backend.teaching.playbook import Playbook
from backend.teaching.routine import Routine, compute_routine_digest, find_routine
from backend.teaching.taught_pose import HardwareFingerprint

_MAX_UNDO_COUNT = 100
_EMPTY_ROUTINE = Routine(1, "", "", (), (), HardwareFingerprint("", ""))


@value_type
class _DraftFile:
    """An unsaved draft, which survives the end of the process."""

    routine: Routine
    saved_name: str | None
    version: Literal[1] = 1
    saved_digest: str | None = None  # of the saved routine on which it is based


class RoutineDraft:
    """One editable routine. Each change is written to the data directory until it is saved."""

    def __init__(self, playbook_store: PlaybookStore) -> None:
        self._playbook_store = playbook_store
        self._path = get_data_directory() / "routine_draft.json"
        self.routine = self._unmodified_routine = _EMPTY_ROUTINE
        self.saved_name: str | None = None
        self._saved_digest: str | None = None
        self.saved_names: tuple[str, ...] = ()
        self._undo_stack: list[Routine] = []

    @property
    def is_modified(self) -> bool:
        """Whether the draft differs from what was opened or saved."""
        return self.routine is not self._unmodified_routine

    @property
    def can_undo(self) -> bool:
        """Whether `undo_change` would change the draft."""
        return bool(self._undo_stack)

    def reload_routines(self) -> None:
        """List the saved routines. Restore an unsaved draft, or else follow the active playbook."""
        routines = self._playbook_store.get_active_playbook().routines
        self.saved_names = tuple(routine.name for routine in routines)
        if self.is_modified:
            return
        if self._path.exists():
            try:
                draft_file = from_json(_DraftFile, read_text(self._path, MAX_FILE_BYTES))
            except (InputError, ValueError) as error:
                raise InputError(
                    f"The unsaved routine is damaged, and was moved to {rename_to_backup(self._path)}."
                ) from error
            self.routine = draft_file.routine
            self.saved_name = draft_file.saved_name
            self._saved_digest = draft_file.saved_digest
        elif self.saved_name and (routine := find_routine(routines, self.saved_name)) is not self.routine:
            self.open_routine(routine.name if routine else None)

    def open_routine(self, name: str | None) -> None:
        """Discard the draft, and open the saved routine `name`, or an empty one."""
        routine = (
            _EMPTY_ROUTINE if name is None else self._playbook_store.get_active_playbook().get_routine(name)
        )
        self.saved_name = routine.name or None
        self._saved_digest = compute_routine_digest(routine)
        self._undo_stack = []
        self._unmodified_routine = routine
        self._set_routine(routine)

    def apply_change(self, routine: Routine) -> None:
        """Make `routine` the draft, as one step of the undo history."""
        self._undo_stack = [*self._undo_stack[-_MAX_UNDO_COUNT:], self.routine]
        self._set_routine(routine)

    def undo_change(self) -> None:
        """Restore the draft from before its last change."""
        if self._undo_stack:
            self._set_routine(self._undo_stack.pop())

    def save_routine(self) -> str:
        """Store the draft in a new playbook version, and return that version's name.

        If the saved routine was changed elsewhere, a renamed draft is added beside it, and one with the same
        name raises `InputError`.
        """
        routine = self.routine

        def add_routine(playbook: Playbook) -> Playbook:
            changed_routine = self._find_concurrent_change(playbook)
            if changed_routine and find_routine([changed_routine], routine.name):
                raise InputError(
                    f"The routine {changed_routine.name!r} was changed elsewhere since it was opened. "
                    "Rename your version and save it, which keeps both, or open the routine again."
                )
            return playbook.add_routine(routine, None if changed_routine else self.saved_name)

        playbook = self._playbook_store.change_active_playbook(
            add_routine, f"Saved the routine {routine.name!r}"
        )
        self.saved_name = routine.name
        self._saved_digest = compute_routine_digest(routine)
        self.saved_names = tuple(saved_routine.name for saved_routine in playbook.routines)
        self._unmodified_routine = routine
        self._set_routine(routine)
        return playbook.sha256[:12]

    def delete_routine(self) -> None:
        """Remove the saved routine in a new playbook version, and open an empty draft."""

        def remove_routine(playbook: Playbook) -> Playbook:
            if self._find_concurrent_change(playbook):
                raise InputError(
                    f"The routine {name!r} was changed elsewhere since it was opened. Open it again first."
                )
            return playbook.remove_routine(name)

        if name := self.saved_name or "":
            self._playbook_store.change_active_playbook(remove_routine, f"Deleted the routine {name!r}")
        self.open_routine(None)
        self.reload_routines()

    def _find_concurrent_change(self, playbook: Playbook) -> Routine | None:
        """Return the saved routine in `playbook` if it differs from the one on which the draft is based."""
        routine = find_routine(playbook.routines, self.saved_name) if self.saved_name else None
        return routine if routine and compute_routine_digest(routine) != self._saved_digest else None

    def _set_routine(self, routine: Routine) -> None:
        self.routine = routine
        if self.is_modified:
            write_atomically(
                self._path, to_json(_DraftFile(routine, self.saved_name, saved_digest=self._saved_digest))
            )
        else:
            self._path.unlink(missing_ok=True)
