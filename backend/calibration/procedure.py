"""Interactive calibration. The planned moves of an arm are one proposal, which the supervisor executes."""

import queue
import threading
from typing import Literal

import cv2
import numpy as np

from backend.calibration.board import BoardDetection
from backend.calibration.store import (
    check_table_height,
    load_calibration,
    save_calibration,
)
from backend.calibration.targets import BasesTarget, CalibrationResult, CalibrationTarget
from backend.calibration.tour import CalibrationTour, format_segment_name, plan_tour
from backend.calibration.view_sampler import SETTLE_TIME_S, ViewSampler
from backend.common.errors import Refusal, RefusedError
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.events.calibration import CalibrationChanged, CalibrationState
from backend.events.robot import NoticePosted
from backend.supervisor.supervisor import Supervisor

_DETECTION_PERIOD_S = 0.2
_ARRIVAL_TOLERANCE_RAD = 0.025
_PREVIEW_WIDTH_PX = 480
_NEXT_POSE_INSTRUCTION = "Move the hand to another part of the view, and tilt it a new way by about 25°."
_GUIDING_INSTRUCTIONS = {
    "panda": "Keep the user stop pressed, guide it by its buttons, and let go for each view.",
    "fr3": "Guide it in Desk's Programming mode, and choose Execution mode for each view.",
}
_FREEDRIVE_INSTRUCTION = "Guide it in its own hand-guiding mode, and let go for each view."
_JOGGING_INSTRUCTION = "Arm the cell, hold a nudge key to jog, and release it for each view."


class CalibrationProcedure:
    """Collects calibration samples at hand-guided, jogged or automatically replayed poses.

    On a simulated cell the board is rendered into the frames and the result is not saved.
    """

    def __init__(self, target: CalibrationTarget, supervisor: Supervisor, uses_jogging: bool = False) -> None:
        self._target = target
        self._supervisor = supervisor
        self._uses_jogging = uses_jogging
        self._event_bus = target.sampler.service.event_bus
        self._clock = target.sampler.sensor_reader.clock
        self._cell = target.sampler.robot.cell
        self._action_queue: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._interrupt_event = threading.Event()
        self._result: CalibrationResult | None = None
        self._error_message = ""

    @property
    def _sampler(self) -> ViewSampler:
        return self._target.sampler

    @property
    def _motion_instruction(self) -> str:
        if self._uses_jogging:
            return _JOGGING_INSTRUCTION
        return _GUIDING_INSTRUCTIONS.get(self._sampler.robot.arm.name, _FREEDRIVE_INSTRUCTION)

    @property
    def _setup_instruction(self) -> str:
        return f"{self._sampler.board_instruction} {self._motion_instruction}"

    def request_action(self, action: str) -> None:
        """Queue "undo", "save" or "cancel", which also ends automatic pose replay. Thread-safe."""
        self._action_queue.put(action)
        self._interrupt_event.set()

    def run_calibration(self) -> None:
        """Run the procedure, blocking until the calibration is saved or canceled."""
        is_saved = False
        try:
            is_saved = self._run_sampling_loop()
        finally:
            self._emit_progress("saved" if is_saved else "cancelled", "")

    def _run_sampling_loop(self) -> bool:
        while True:
            while not self._action_queue.empty():
                if self._sampler.pending_requests:
                    self._sampler.pending_requests.clear()
                    self._update_result()
                match self._action_queue.get():
                    case "undo" if self._sampler.samples:
                        self._sampler.samples.pop()
                        self._update_result()
                    case "save" if self._result:
                        self._save_result(self._result)
                        return True
                    case "cancel":
                        return False
                self._interrupt_event.clear()  # The other arm may have a tour left.
                self._sampler.requires_approval = True
            sampler = self._sampler
            frame, detection = sampler.capture_detection()
            if sampler.pending_requests and not (blocking_reason := self._prepare_replay(frame, detection)):
                self._run_tour()
                continue
            if sampler.pending_requests:
                advice = blocking_reason
            elif sampler.simulated_board:
                advice = self._error_message or "On a real cell, you would now save this result."
            elif sampler.is_arm_stationary(frame):
                advice = self._add_sample(frame, detection)
            else:
                advice = "Hold the arm still."
            state: CalibrationState = "touring" if self._sampler.pending_requests else "guiding"
            self._emit_progress(state, advice, frame, detection)
            self._wait_for_action(_DETECTION_PERIOD_S)

    def _wait_for_action(self, timeout_s: float) -> None:
        deadline_s = self._clock.get_time() + timeout_s
        while self._clock.get_time() < deadline_s and self._action_queue.empty():
            self._supervisor.wait_sample_period()

    def _add_sample(self, frame: RgbdFrame | None, detection: BoardDetection | None) -> str:
        """Store the sample if its pose is new, and return the next instruction for the operator."""
        sampler = self._sampler
        if frame is None:
            for state in sampler.sensor_reader.get_manipulator_states().values():
                if state.arm.mode == "lost":  # a frame needs the joint angles
                    return f"The arm reports no position. {state.arm.detail}"
            return f"There is no fresh frame from {sampler.camera_name}. Run the doctor."
        if detection and sampler.add_sample(frame, detection) and not sampler.pending_requests:
            self._update_result()
        if self._result:
            return "Save this result, or add more views."
        if self._error_message:
            return self._error_message
        if not self._sampler.samples:
            return self._setup_instruction
        return (
            f"{_NEXT_POSE_INSTRUCTION} {self._motion_instruction}"
            if detection
            else "The camera does not see enough of the board. Bring it nearer."
        )

    def _update_result(self) -> None:
        self._result = None
        self._error_message = ""
        if len(self._sampler.samples) >= self._target.required_sample_count or self._sampler.simulated_board:
            try:
                self._result = self._target.compute_result()
            except RefusedError as error:
                self._error_message = str(error.refusal)

    def _prepare_replay(self, frame: RgbdFrame | None, detection: BoardDetection | None) -> str:
        """Attach the board if necessary. Return the instruction that blocks pose replay, or ""."""
        sampler = self._sampler
        if sampler.needs_attached_board:
            if not (sampler.is_arm_stationary(frame) and frame and detection):
                return self._setup_instruction
            sampler.attach_board(frame, detection)
            self._supervisor.report_attached_object()
        instruction = ""
        if self._supervisor.stop_reason:
            instruction = "The arm is stopped. Reset the stop, and approve the remaining poses."
        elif self._supervisor.is_busy:
            instruction = "The remaining poses are proposed when the current motion has ended."
        sampler.requires_approval |= bool(instruction)
        return instruction

    def _run_tour(self) -> None:
        """Propose all pending poses as one path. Poses that an interruption leaves stay pending."""
        sampler = self._sampler
        pending_requests = sampler.pending_requests
        self._emit_progress("touring", f"Checking the path through {len(pending_requests)} poses…")
        sampler.service.world_model.capture_observation()
        tour = plan_tour(sampler.service, pending_requests, self._interrupt_event.is_set)
        # Publishing the tour would replace a proposal that the operator has made meanwhile.
        if self._interrupt_event.is_set() or self._supervisor.is_busy:
            return
        # The banner of a warning would cover the path preview.
        self._skip_poses(tour.refusals, "info" if tour.proposal else "warning")
        if tour.proposal:
            execution_result = self._supervisor.execute_proposal(
                sampler.service.publish_proposal(tour.proposal),
                self._interrupt_event,
                requires_operator=sampler.requires_approval,
                on_segment_end=lambda: self._sample_reached_pose(tour),
            ).execution_result
            sampler.requires_approval = True  # resuming must not start a motion in any mode
            if execution_result is None:  # rejected by the operator
                pending_requests.clear()
            elif execution_result.refusal and not (
                self._supervisor.stop_reason or self._interrupt_event.is_set()
            ):
                # The same path would meet the same hazard.
                self._skip_poses(
                    {
                        pose_number: execution_result.refusal
                        for pose_number in pending_requests
                        if format_segment_name(pose_number) in execution_result.executed_segments
                    },
                    "warning",
                )
        if not pending_requests:
            self._update_result()
            # A tour that ended early must not let the other arm start without the operator.
            is_completed = tour.proposal and execution_result and execution_result.is_completed
            self._sampler.requires_approval |= not is_completed

    def _skip_poses(self, refusals: dict[int, Refusal], level: Literal["info", "warning"]) -> None:
        for pose_number in refusals:
            del self._sampler.pending_requests[pose_number]
        if refusals:
            first_number, first_refusal = next(iter(refusals.items()))
            text = (
                f"Left out {len(refusals)} of {self._sampler.total_pose_count} calibration poses: "
                f"{', '.join(map(str, refusals))}. Pose {first_number}: {first_refusal.cause}"
            )
            self._event_bus.emit(NoticePosted(level, text))

    def _sample_reached_pose(self, tour: CalibrationTour) -> None:
        """Take a view if the arm is at the next pose. The operator may have approved another motion."""
        sampler = self._sampler
        pose_number = next(iter(sampler.pending_requests), None)
        q = sampler.sensor_reader.get_robot_state()[0].q
        if pose_number is None or np.abs(q - tour.goals_q[pose_number]).max() > _ARRIVAL_TOLERANCE_RAD:
            return
        self._wait_for_action(SETTLE_TIME_S / 2)
        sampler.sensor_reader.invalidate_frames()
        frame, detection = sampler.capture_detection()
        self._add_sample(frame, detection)
        del sampler.pending_requests[pose_number]
        self._emit_progress(
            "touring", f"At pose {pose_number} of {sampler.total_pose_count}.", frame, detection
        )

    def _save_result(self, result: CalibrationResult) -> None:
        # The episode records notices, and no `CalibrationChanged`.
        self._event_bus.emit(NoticePosted("info", " ".join(result.summary_lines)))
        if not self._cell.is_real:
            self._event_bus.emit(
                NoticePosted("info", "That was a rehearsal: simulated cameras need no calibration.")
            )
            return
        calibration = load_calibration(self._cell).add_cameras(result.cameras)
        calibration = calibration.model_copy(update={"bases": result.bases or calibration.bases})
        backup_path = save_calibration(self._cell, calibration)
        service = self._sampler.service
        world_models = [arm_service.world_model for arm_service in service.cell_services.values()]
        attached_objects = [world_model.attached_object for world_model in world_models]
        service.reset_scene()  # the obstacle map used the previous camera pose
        for world_model, attached_object in zip(world_models, attached_objects, strict=True):
            world_model.set_attached_object(attached_object)
        backup_note = f" The old calibration is kept as {backup_path}." if backup_path else ""
        self._event_bus.emit(
            NoticePosted("info", f"Saved the calibration of {self._target.subject}.{backup_note}")
        )
        if base_refusal := calibration.check_bases(service.robot):
            self._event_bus.emit(NoticePosted("warning", f"No depth is used yet. {base_refusal}"))
        elif table_error := check_table_height(service.robot, calibration):
            self._event_bus.emit(NoticePosted("warning", " ".join(table_error)))

    def _emit_progress(
        self,
        state: CalibrationState,
        advice: str,
        frame: RgbdFrame | None = None,
        detection: BoardDetection | None = None,
    ) -> None:
        sampler = self._sampler
        name = sampler.robot.name
        self._event_bus.emit(
            CalibrationChanged(
                sampler.camera_name,
                state,
                len(sampler.samples),
                self._target.required_sample_count,
                f"{name}: {advice}" if name and advice else advice,
                self._result.summary_lines if self._result else (),
                _render_preview(frame, detection) if frame else None,
                self._result.error_mm if self._result else None,
                name,
                isinstance(self._target, BasesTarget),
            )
        )


def _render_preview(frame: RgbdFrame, detection: BoardDetection | None) -> Array:
    scale = _PREVIEW_WIDTH_PX / frame.color.shape[1]
    image = cv2.resize(frame.color, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    for u, v in () if detection is None else detection.pixels * scale:
        cv2.circle(image, (round(u), round(v)), 4, (40, 220, 110), 2, cv2.LINE_AA)
    return image
