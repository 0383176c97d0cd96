"""Accumulates the measurements of one execution, and builds its `ExecutionResult`."""

from dataclasses import replace

from backend.common.errors import Refusal
from backend.common.geometry import compute_pose_error
from backend.common.serialization import Array
from backend.devices.protocols import ForceGuard
from backend.devices.sensor_data import ArmState, Wrench
from backend.domain.contact_motion import ContactMeasurements
from backend.domain.proposal import AttachedObject, ExecutionResult, GraspState, Proposal

_MIN_REPORTED_SHIFT_M = 0.0005
_MIN_REACHED_FORCE_FRACTION = 0.95


class ExecutionResultBuilder:
    """Measurements of one execution. It reads no device and changes no other state."""

    def __init__(self, proposal: Proposal) -> None:
        self._proposal = proposal
        self._executed_segments: list[str] = []
        self._evidence: list[str] = []
        self._T_base_reached: Array | None = None
        self._has_contact: bool | None = None
        self._peak_force_n = 0.0
        self._peak_torque_nm = 0.0
        self._contact_force_n: Array | None = None
        self._contact_position_m: Array | None = None
        self._side_load_n: float | None = None
        self._motion_duration_s = 0.0
        self._measurements: ContactMeasurements | None = None
        self._stage_manipulator = ""
        self._is_refused_in_pause = False

    def add_evidence(self, sentence: str) -> None:
        """Append `sentence` to the text that explains the grasp state and the contact."""
        self._evidence.append(sentence)

    def add_duration(self, duration_s: float) -> None:
        """Add `duration_s` to the time for which the arm or the gripper has moved."""
        self._motion_duration_s += duration_s

    def record_segment_start(self, segment_name: str) -> None:
        """List a segment as executed. Consecutive segments of one name are listed once."""
        if self._executed_segments[-1:] != [segment_name]:
            self._executed_segments.append(segment_name)

    def record_stage_start(self, manipulator: str) -> None:
        """Note that a stage of a coordinated proposal moves `manipulator`."""
        self._stage_manipulator = manipulator

    def record_pause_refusal(self) -> None:
        """Note that the recheck in the pre-grasp pause has refused the rest of the path."""
        self._is_refused_in_pause = True

    def record_peak_load(self, arm_state: ArmState) -> None:
        """Raise the peak force and torque to at least those that the device reports in `arm_state`."""
        self._peak_force_n = max(self._peak_force_n, arm_state.peak_force_n)
        self._peak_torque_nm = max(self._peak_torque_nm, arm_state.peak_torque_nm)

    def record_load(self, load: Wrench) -> None:
        """Raise the peak force and torque to at least `load`, which was measured at rest."""
        self._peak_force_n = max(self._peak_force_n, load.force_magnitude_n)
        self._peak_torque_nm = max(self._peak_torque_nm, load.torque_magnitude_nm)

    def record_contact(self, force_n: Array, position_m: Array) -> None:
        """Set the (3,) force on the robot and the (3,) TCP position at an unplanned contact."""
        self._contact_force_n = force_n
        self._contact_position_m = position_m

    def record_side_load(self, side_load_n: float, shift_m: float) -> None:
        """Set the side load that remains after a grip, for which the TCP moved by `shift_m`."""
        self._side_load_n = side_load_n
        if shift_m >= _MIN_REPORTED_SHIFT_M:
            self.add_evidence(
                f"The TCP was re-centered by {shift_m * 1000:.1f} mm, to a side load of {side_load_n:.1f} N."
            )

    def record_measurements(self, measurements: ContactMeasurements, sentence: str) -> None:
        """Set what a contact motion achieved, which `sentence` describes."""
        self._measurements = measurements
        self.add_evidence(sentence)

    def record_reached_pose(self, T_base_tcp: Array) -> None:
        """Set the TCP pose at grip, contact or release, which is compared with the requested pose."""
        self._T_base_reached = T_base_tcp

    def record_guarded_move(
        self, guard: ForceGuard, T_base_tcp: Array, travel_m: float, has_contact: bool
    ) -> None:
        """Record a guarded move that ended at `T_base_tcp` after `travel_m`."""
        self._has_contact = has_contact
        self.record_reached_pose(T_base_tcp)
        if not has_contact:
            self.add_evidence(f"Went {travel_m * 1000:.1f} mm without feeling {guard.force_n:.3g} N.")
            return
        overshoot_mm = (T_base_tcp - self._proposal.request.T_base_tcp)[:3, 3] @ guard.direction * 1000
        offset_text = f"{abs(overshoot_mm):.1f} mm {'past' if overshoot_mm > 0 else 'short of'} the pose"
        force_n = min(guard.force_n, self._peak_force_n)
        self.add_evidence(f"Felt {force_n:.3g} N after {travel_m * 1000:.1f} mm, {offset_text}.")
        if force_n < guard.force_n * _MIN_REACHED_FORCE_FRACTION:
            self.add_evidence(
                f"With its friction, {guard.force_n:.3g} N could have exceeded the force limit."
            )

    def build_result(
        self,
        refusal: Refusal | None,
        *,
        T_base_tcp: Array,
        width_m: float,
        grasp_state: GraspState,
        attached_object: AttachedObject | None,
    ) -> ExecutionResult:
        """Combine the measurements with the final robot state. `refusal` is None on completion."""
        request = self._proposal.request
        T_base_reached = self._T_base_reached
        if T_base_reached is None and refusal is None:
            T_base_reached = T_base_tcp
        error_m = error_rad = None
        # The pose of one arm's contact motion is not where it ends; its measurements replace the error.
        if T_base_reached is not None and (self._measurements is None or request.partner):
            error_m, error_rad = compute_pose_error(T_base_reached, request.T_base_tcp)
        return ExecutionResult(
            proposal_id=self._proposal.id,
            primitive_name=request.primitive_name,
            is_completed=refusal is None,
            refusal=refusal and replace(refusal, has_moved=bool(self._executed_segments)),
            executed_segments=tuple(self._executed_segments),
            T_base_tcp=T_base_tcp,
            T_base_reached=T_base_reached,
            error_m=error_m,
            error_rad=error_rad,
            peak_force_n=self._peak_force_n,
            width_m=width_m,
            grasp_state=grasp_state,
            evidence=" ".join(self._evidence),
            has_contact=self._has_contact,
            motion_duration_s=self._motion_duration_s,
            attached_object=attached_object,
            peak_torque_nm=self._peak_torque_nm,
            contact_force_n=self._contact_force_n,
            contact_position_m=self._contact_position_m,
            side_load_n=self._side_load_n,
            measurements=self._measurements,
            manipulator=request.manipulator,
            stage_manipulator=self._stage_manipulator,
            is_refused_in_pause=self._is_refused_in_pause,
        )
