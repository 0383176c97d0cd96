"""Pose teaching: saves taught poses, counts their uses, and records the operator's corrections."""

import secrets
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from agents.playbook.taught_pose_finder import TaughtPoseFinder
from backend.common.errors import InputError, RefusedError, make_refused_error
from backend.common.files import make_timestamp
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import ExecutionResult
from backend.events.bus import TimestampedEvent
from backend.events.commands import TeachPoseCommand
from backend.events.robot import MotionFinished, NoticePosted
from backend.proposals.service import ProposalService
from backend.teaching.corrections import (
    Correction,
    CorrectionSource,
    CorrectionStore,
    build_correction,
    check_systematic_offset,
)
from backend.teaching.edit_tracker import EditTracker, PoseEdit
from backend.teaching.pose_usage import record_pose_use
from backend.teaching.taught_pose import create_taught_pose


class TeachingService:
    """The link between a proposal service, the playbook store and the correction store.

    `replayed_episode_id` is the recorded episode that an offline what-if service was created from.
    """

    def __init__(
        self,
        proposal_service: ProposalService,
        pose_finder: TaughtPoseFinder,
        replayed_episode_id: str | None = None,
    ) -> None:
        self._proposal_service = proposal_service
        self._pose_finder = pose_finder
        for name, service in proposal_service.cell_services.items():
            service.set_taught_pose_lookup(partial(pose_finder.find_taught_requests, manipulator=name))
        self._replayed_episode_id = replayed_episode_id
        self._correction_store = CorrectionStore()
        self._edit_tracker = EditTracker()
        self._edit_tracker_lock = threading.Lock()  # Events arrive on any thread.
        self._correction_ids_and_times: dict[int, tuple[str, str]] = {}
        self._warned_proposal_id: str | None = None
        # Event subscribers must not block on file I/O.
        self._write_executor = ThreadPoolExecutor(1, "corrections")
        self._write_executor.submit(pose_finder.preload_taught_poses)
        self._unsubscribe = proposal_service.event_bus.subscribe(self._handle_event)

    def save_taught_pose(self, command: TeachPoseCommand) -> None:
        """Save the proposal in `command` as a taught pose, whether or not it has been executed.

        The pose takes effect immediately and replaces the taught pose that it corrects. A pose that was
        adapted to another object stays, because it is still right for its own.
        """
        proposal = self._proposal_service.get_stored_proposal(command.proposal_id)
        proposal_service = self._proposal_service.get_service(proposal.request)
        target = proposal_service.get_target(proposal.request)
        with self._edit_tracker_lock:
            edit = self._edit_tracker.current_edit
        attached_object = (
            proposal.start_state.attached_object
            if proposal.start_state
            else proposal_service.world_model.attached_object
        )
        reason = command.reason
        if edit and edit.edited_proposal.id == proposal.id and edit.has_changes:
            reason = reason or edit.reason
            edit = replace(edit, edited_proposal=replace(proposal, reason=reason), chosen_candidate=None)
            calibration_warning = self._write_executor.submit(self._save_correction, edit).result()
            if calibration_warning and self._warned_proposal_id != proposal.id:
                self._warned_proposal_id = proposal.id
                raise make_refused_error(
                    RefusalCode.CALIBRATION_DOUBT,
                    calibration_warning,
                    "To teach this pose anyway, remember it again.",
                )
        taught_pose = create_taught_pose(
            proposal_service.robot,
            proposal,
            target,
            attached_object,
            self._pose_finder.get_calibration_id(),
            reason,
        )
        replaced_pose_id = None if proposal.request.adaptation else proposal.request.taught_pose_id
        try:
            playbook = self._pose_finder.playbook_store.add_taught_pose(taught_pose, replaced_pose_id)
        except (InputError, OSError) as error:
            raise make_refused_error(RefusalCode.NOT_REMEMBERED, str(error)) from error
        if pinned_playbook := self._pose_finder.pinned_playbook:
            self._pose_finder.pinned_playbook = pinned_playbook.add_taught_pose(taught_pose, replaced_pose_id)
        self._write_executor.submit(self._pose_finder.preload_taught_poses)
        proposal_service.event_bus.emit(
            NoticePosted("info", f"Remembered this {taught_pose}, in playbook {playbook.sha256[:12]}.")
        )

    def close(self) -> None:
        """Unsubscribe from the event bus and wait for pending writes."""
        self._unsubscribe()
        self._write_executor.shutdown()

    def _handle_event(self, entry: TimestampedEvent) -> None:
        if isinstance(entry.event, MotionFinished):
            self._handle_motion_finished(entry.event.execution_result)
        with self._edit_tracker_lock:
            edits = list(self._edit_tracker.handle_event(entry.event))
        for edit in edits:
            # An offline service has no approval decisions, so each edit is saved immediately.
            if edit.decision or self._proposal_service.world_model.sensor_reader is None:
                should_check_calibration = entry.event is edit.decision
                self._write_executor.submit(self._save_correction, edit).add_done_callback(
                    self._emit_calibration_warning if should_check_calibration else self._emit_save_error
                )

    def _handle_motion_finished(self, result: ExecutionResult) -> None:
        if result.refusal and result.refusal.code == RefusalCode.EDITED:
            return  # The edited revision continues the same use.
        try:
            request = self._proposal_service.get_stored_proposal(result.proposal_id).request
        except RefusedError:  # Not every motion has a stored proposal.
            return
        if request.taught_pose_id and (result.executed_segments or result.motion_duration_s):
            is_success = result.is_completed and result.grasp_state in ("held", "released")
            self._write_executor.submit(
                record_pose_use,
                self._pose_finder.playbook_store.directory,
                request.taught_pose_id,
                is_success,
                bool(request.adaptation),
            ).add_done_callback(self._emit_usage_error)

    def _emit_usage_error(self, save_future: Future[None]) -> None:
        if error := save_future.exception():
            self._proposal_service.event_bus.emit(
                NoticePosted("warning", f"The use of the taught pose could not be counted: {error}")
            )

    def _save_correction(self, edit: PoseEdit) -> str | None:
        """Save the current state of `edit`. Return a warning if it suggests a calibration error."""
        id_and_time = f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{secrets.token_hex(2)}", make_timestamp()
        correction_id, created_at = self._correction_ids_and_times.setdefault(edit.edit_number, id_and_time)
        if not edit.is_correction:
            self._correction_store.delete_correction(correction_id)
            return None
        correction = self._build_correction(edit, correction_id, created_at)
        self._correction_store.save_correction(correction)
        return check_systematic_offset(
            [
                correction,
                *(
                    previous_correction
                    for previous_correction in self._correction_store.load_recent_corrections()
                    if previous_correction.id != correction_id
                ),
            ]
        )

    def _build_correction(self, edit: PoseEdit, correction_id: str, created_at: str) -> Correction:
        source: CorrectionSource = "manual" if edit.original_proposal.author == "operator" else "live"
        if self._proposal_service.world_model.sensor_reader is None:
            source = "what-if"
        episode_id = edit.episode_started.episode_id if edit.episode_started else self._replayed_episode_id
        return build_correction(
            edit,
            self._proposal_service.get_service(edit.edited_proposal.request).robot,
            self._pose_finder.get_calibration_id(),
            correction_id,
            created_at,
            source,
            episode_id,
        )

    def _emit_calibration_warning(self, save_future: Future[str | None]) -> None:
        self._emit_save_error(save_future)
        if not save_future.exception() and (calibration_warning := save_future.result()):
            self._proposal_service.event_bus.emit(NoticePosted("warning", calibration_warning))

    def _emit_save_error(self, save_future: Future[str | None]) -> None:
        if error := save_future.exception():
            self._proposal_service.event_bus.emit(
                NoticePosted("error", f"The correction could not be saved: {error}")
            )
