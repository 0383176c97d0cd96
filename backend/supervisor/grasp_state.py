"""Estimates what the gripper holds from its width, contacts and depth, and updates the world model."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from backend.common.errors import Refusal
from backend.common.geometry import compute_pose_error
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.devices.sensor_data import RgbdFrame
from backend.devices.sensor_reader import has_usable_depth
from backend.domain.proposal import AttachedObject, GraspState, MotionRequest, PathSegment, RestingGrasp
from backend.domain.selection import Selection, Weighing
from backend.perception.objects.dish import fit_dish
from backend.perception.objects.grip_centering import compute_centered_grasp
from backend.perception.objects.in_hand import InHandMeasurement, measure_hidden_length, measure_in_hand
from backend.perception.objects.support import is_object_supported
from backend.robot.model import RobotModel
from backend.sampling.object_orientations import compensate_swing
from backend.world.attachments import GraspReference
from backend.world.model import WorldModel

EMPTY_GRASP_WIDTH_M = 0.001
_FULLY_OPEN_TOLERANCE_M = 0.003
# A slip narrows the gripper by more than both thresholds.
_SLIP_THRESHOLD_M = 0.005
_SLIP_THRESHOLD_FRACTION = 0.3
_TURN_THRESHOLD_M = 0.003  # a measured object that narrows the gripper this much has turned in it
_MIN_DESCENT_COSINE = 0.7  # of a guarded move whose contact is a support
_MIN_LIFT_M = 0.015  # a smaller displacement is within sensor error
_FULL_LIFT_M = 0.08  # after a shorter lift, the object is measured again after the next move
_MAX_WALL_GRIP_WIDTH_M = 0.02
_MAX_PINCH_WIDTH_M = 0.035  # on the rim of a dish, at an angle to its wall
_MAX_TRUSTED_SHIFT_M = 0.02  # even if such a shift is false, contact comes within the usual slow zone
_MAX_SWING_RAD = np.radians(20)


def infer_attached_object(robot: RobotModel, q: Array, width_m: float) -> AttachedObject | None:
    """Return an unknown attached object if the fingers are partly closed at `width_m`, otherwise None."""
    if EMPTY_GRASP_WIDTH_M <= width_m < robot.gripper.max_width_m - _FULLY_OPEN_TOLERANCE_M:
        return AttachedObject(None, robot.compute_tcp_pose(q), width_m)
    return None


class GraspStateEstimator:
    """Tracks grip, release, slip, support and swing of the attached object during one execution."""

    def __init__(self, world_model: WorldModel, add_evidence: Callable[[str], None]) -> None:
        """`add_evidence` receives one sentence for each measurement that changes the estimate."""
        self._world_model = world_model
        self._add_evidence = add_evidence
        self._grasp_state: GraspState = "held" if world_model.attached_object else "none"
        # What `measure_attached_object` must measure after the latest trajectory.
        self._may_be_supported = False
        self._may_be_lifted = False
        self._may_have_shifted = False  # in the gripper, during any trajectory of this execution

    @property
    def grasp_state(self) -> GraspState:
        """Current estimate."""
        return self._grasp_state

    def record_grip(
        self, request: MotionRequest, target: Selection | None, T_base_tcp: Array, width_m: float
    ) -> Refusal | None:
        """Attach `target` after the fingers closed to `width_m`, or return a refusal if they are empty."""
        summary = f"The fingers closed to {width_m * 1000:.1f} mm at {request.grip_force_n:g} N"
        if request.raised_from_grip_force_n is not None:
            summary += f" (their minimum; {request.raised_from_grip_force_n:g} N was requested)"
        if request.contact_width_m:
            summary += f", where {request.contact_width_m * 1000:.1f} mm was seen"
        self._add_evidence(f"{summary}.")
        if width_m < EMPTY_GRASP_WIDTH_M:
            self._grasp_state = "empty"
            self._world_model.set_attached_object(None)
            cause = f"{summary}. They hold nothing."
            return Refusal(RefusalCode.EMPTY_GRASP, cause, "Look again, and try another grasp.")
        self._grasp_state = "held"
        if self._world_model.attached_object is None:
            robot = self._world_model.robot
            T_base_grasp = (
                compute_centered_grasp(robot, target, T_base_tcp, width_m) if target else T_base_tcp
            )
            self._world_model.set_attached_object(
                AttachedObject(target and target.with_payload, T_base_grasp, width_m, is_supported=True),
                GraspReference(self._world_model.obstacle_snapshot, target, T_base_grip=T_base_tcp),
            )
        grip_force_n = self._world_model.robot.gripper.compute_grip_force(request.grip_force_n)
        self._update_attached_object(grip_force_n=grip_force_n)
        return None

    def record_pivot(self, T_grasp_pivoted: Array, width_m: float) -> None:
        """Note that a dish has pivoted out of its resting grasp or back, to a gripper width of `width_m`."""
        if attached_object := self._world_model.attached_object:
            resting_grasp = RestingGrasp(attached_object.T_base_tcp, attached_object.width_m)
            self._update_attached_object(
                T_base_tcp=attached_object.T_base_tcp @ T_grasp_pivoted,
                width_m=width_m,
                resting_grasp=None if attached_object.resting_grasp else resting_grasp,
            )

    def record_grip_load(self, max_acceleration_m_s2: float | None, weighing: Weighing | None) -> None:
        """Store what the first lift measured. A `weighing` stays with the object after its release."""
        attached_object = self._world_model.attached_object
        if attached_object and (selection := attached_object.selection):
            self._update_attached_object(
                selection=replace(selection, weighing=weighing) if weighing else selection,
                max_acceleration_m_s2=max_acceleration_m_s2,
            )

    def _update_attached_object(self, **fields: Any) -> None:
        assert self._world_model.attached_object is not None
        self._world_model.set_attached_object(replace(self._world_model.attached_object, **fields))

    def record_release(self, width_m: float) -> None:
        """Detach the object after the fingers opened to `width_m`."""
        self._grasp_state = "released"
        self._add_evidence(f"The fingers opened to {width_m * 1000:.1f} mm.")
        self._world_model.set_attached_object(None)

    def record_emptying(self) -> None:
        """Note that the attached container was tipped out, so its payload is no longer expected."""
        attached_object = self._world_model.attached_object
        reference = self._world_model.grasp_reference
        if attached_object and reference and reference.target:
            container = replace(reference.target, payload_points=None)
            self._world_model.set_attached_object(
                replace(attached_object, selection=container), replace(reference, target=container)
            )

    def record_unplanned_contact(self) -> None:
        """Note that a lifted object may have shifted in the gripper, or may be larger than its model."""
        attached_object = self._world_model.attached_object
        if attached_object and not attached_object.is_supported:
            self._distrust_pose(attached_object)

    def _distrust_pose(self, attached_object: AttachedObject) -> None:
        reference = self._world_model.grasp_reference
        self._world_model.set_attached_object(
            replace(attached_object, is_pose_uncertain=True),
            reference and replace(reference, lacks_only_bottom=False),
        )

    def detect_slip(self, width_m: float) -> Refusal | None:
        """Return a refusal, and update or detach the object, if the gripper has narrowed to `width_m`."""
        attached_object = self._world_model.attached_object
        if attached_object is None:
            return None
        grasp_width_m = attached_object.width_m
        is_dropped = width_m < EMPTY_GRASP_WIDTH_M
        threshold_m = max(_SLIP_THRESHOLD_M, _SLIP_THRESHOLD_FRACTION * grasp_width_m)
        if not is_dropped and (
            grasp_width_m - width_m <= threshold_m or self._may_wall_align(attached_object)
        ):
            reference = self._world_model.grasp_reference
            has_turned = reference and reference.is_verified and grasp_width_m - width_m > _TURN_THRESHOLD_M
            if has_turned and not attached_object.is_pose_uncertain:
                self._distrust_pose(attached_object)
            return None
        self._grasp_state = "slipped"
        cause = (
            f"The object slipped: the gripper width fell from {grasp_width_m * 1000:.1f} "
            f"to {width_m * 1000:.1f} mm."
        )
        self._add_evidence(cause)
        if is_dropped:
            self._world_model.set_attached_object(None)
        else:
            self._distrust_pose(replace(attached_object, width_m=width_m))
        advice = "Look where it is now, and grasp it nearer its center or with more force."
        return Refusal(RefusalCode.SLIPPED, cause, advice)

    def update_support(self, segment: PathSegment, has_guard_contact: bool) -> None:
        """Record that the arm has moved along `segment`. Only a measurement makes the object supported."""
        attached_object = self._world_model.attached_object
        if attached_object is None:
            return
        # A sideways move also triggers its guard on a wall or by friction, which proves no support.
        is_sideways = segment.keeps_support and not (
            segment.guard is not None and -segment.guard.direction[2] > _MIN_DESCENT_COSINE
        )
        has_found_support = segment.seeks_support and has_guard_contact and not is_sideways
        self._may_be_supported = (
            segment.keeps_support and attached_object.is_supported and not has_found_support
        )
        self._may_be_lifted = not (self._may_be_supported or has_found_support)
        travel_m = np.linalg.norm(np.ptp(segment.tcp_positions_m, axis=0))
        self._may_have_shifted |= bool(segment.seeks_support or travel_m > _FULL_LIFT_M)
        self._world_model.set_attached_object(replace(attached_object, is_supported=has_found_support))

    def record_support(self, is_supported: bool) -> None:
        """Record whether the object that two arms have moved rests on a support."""
        if self._world_model.attached_object:
            self._update_attached_object(is_supported=is_supported)

    def measure_pose_in_hand(self) -> Refusal | None:
        """Measure the attached object now. Return a refusal if it has swung or lost its payload."""
        state = self._world_model.get_start_state()
        assert state is not None
        return self._measure_in_hand(self._world_model.robot.compute_tcp_pose(state.q), state.width_m, False)

    def measure_attached_object(self, has_remaining_segments: bool) -> Refusal | None:
        """Measure the support after a slide, or the pose and extent after a lift. The arm must be at rest.

        Return a refusal if the object swung or lost its payload, or if its model changed while
        `has_remaining_segments` that were checked with the previous model.
        """
        may_be_supported, may_be_lifted = self._may_be_supported, self._may_be_lifted
        self._may_be_supported = False
        # A verified object is measured once at the end, since each measurement waits for new frames.
        reference = self._world_model.grasp_reference
        if reference and reference.is_verified:
            may_be_lifted &= self._may_have_shifted and not has_remaining_segments
        self._may_be_lifted &= not may_be_lifted
        state = self._world_model.get_start_state() if may_be_supported or may_be_lifted else None
        if state is None or state.attached_object is None:
            return None
        T_base_tcp = self._world_model.robot.compute_tcp_pose(state.q)
        if may_be_supported:
            self._measure_support(state.attached_object, T_base_tcp)
            return None
        if not (reference and reference.is_verified):
            self.update_swing(T_base_tcp, state.width_m)
        return self._measure_in_hand(T_base_tcp, state.width_m, has_remaining_segments)

    def update_swing(self, T_base_tcp: Array, width_m: float) -> None:
        """Correct the grasp pose of a lifted container, whose wall has aligned with the finger pads."""
        attached_object = self._world_model.attached_object
        if attached_object is None:
            return
        rotated_object = compensate_swing(self._world_model.robot, attached_object, T_base_tcp, width_m)
        if rotated_object is not attached_object:
            self._world_model.set_attached_object(rotated_object)
            _, angle_rad = compute_pose_error(attached_object.T_base_tcp, rotated_object.T_base_tcp)
            self._add_evidence(
                f"Its wall slopes, so it is taken to have swung by {np.degrees(angle_rad):.0f}°."
            )

    def _may_wall_align(self, attached_object: AttachedObject) -> bool:
        """Return whether the gripper may narrow because a container's sloping wall aligns with the pads.

        That happens during the first lift, after which depth shows whether the container is still gripped.
        """
        reference = self._world_model.grasp_reference
        selection = attached_object.selection
        is_verified = reference is None or reference.is_verified
        if selection is None or is_verified:
            return False
        if fit_dish(selection):
            return attached_object.width_m < _MAX_PINCH_WIDTH_M
        return selection.measurements.cavity_depth_m > 0 and attached_object.width_m < _MAX_WALL_GRIP_WIDTH_M

    def _measure_support(self, attached_object: AttachedObject, T_base_tcp: Array) -> None:
        reference = self._world_model.grasp_reference
        frames = self._capture_frames()
        is_supported = bool(
            reference
            and frames
            and is_object_supported(
                self._world_model.robot, attached_object, T_base_tcp, frames, reference.obstacles
            )
        )
        self._world_model.set_attached_object(replace(attached_object, is_supported=is_supported))
        if not is_supported:
            self._add_evidence("Depth shows no support under the attached object.")

    def _measure_in_hand(
        self, T_base_tcp: Array, width_m: float, has_remaining_segments: bool
    ) -> Refusal | None:
        attached_object = self._world_model.attached_object
        reference = self._world_model.grasp_reference
        target = reference.target if reference else None
        if attached_object is None or reference is None or target is None or target.shape is not None:
            return None
        T_base_grasp = attached_object.T_base_tcp
        travel_m, _ = compute_pose_error(T_base_tcp, T_base_grasp)
        if travel_m < _MIN_LIFT_M or not (frames := self._capture_frames()):
            return None
        measurement = measure_in_hand(
            self._world_model.robot,
            target,
            T_base_grasp,
            T_base_tcp,
            frames,
            reference.obstacles,
            reference.is_verified,
        )
        # The exposed support is usually visible only from the first lift.
        hidden_length_m = 0.0
        if measurement.added_reach_m or not reference.is_bottom_confirmed:
            hidden_length_m = measure_hidden_length(self._world_model.robot, measurement, T_base_tcp, frames)
        is_bottom_known = hidden_length_m == 0
        is_pose_distrusted = (
            (attached_object.is_pose_uncertain and not reference.lacks_only_bottom)
            or measurement.is_inconsistent
            or measurement.shift_m > _MAX_TRUSTED_SHIFT_M
        )
        self._world_model.set_attached_object(
            replace(
                attached_object,
                selection=measurement.selection.with_payload,
                T_base_tcp=measurement.T_base_grasp,
                width_m=width_m,
                is_pose_uncertain=is_pose_distrusted or not is_bottom_known,
                is_shape_unknown=measurement.is_inconsistent,
                hidden_length_m=hidden_length_m,
            ),
            replace(
                reference,
                target=measurement.selection,
                is_verified=reference.is_verified or (travel_m >= _FULL_LIFT_M and is_bottom_known),
                is_bottom_confirmed=is_bottom_known,
                lacks_only_bottom=not (is_pose_distrusted or is_bottom_known),
            ),
        )
        _, swing_rad = compute_pose_error(measurement.T_base_grasp, T_base_grasp)
        cause = " ".join(_describe_changes(measurement, swing_rad))
        if not cause:
            return None
        if measurement.is_inconsistent or measurement.has_lost_payload:
            advice = "Look at what the gripper holds before moving on."
        elif swing_rad > _MAX_SWING_RAD:
            advice = "Later plans use the measured pose. Place it, or regrasp it nearer its center."
        elif has_remaining_segments and (measurement.shift_m or measurement.added_reach_m):
            advice = "The rest of the path was checked with the previous model. Plan the next motion."
        else:
            self._add_evidence(cause)
            return None
        self._add_evidence(cause)
        return Refusal(RefusalCode.ATTACHED_CHANGED, cause, advice, position_m=T_base_tcp[:3, 3])

    def _capture_frames(self) -> list[RgbdFrame]:
        """Return the frames with usable depth that were exposed after the arm came to rest."""
        sensor_reader = self._world_model.sensor_reader
        if sensor_reader is None:
            return []
        sensor_reader.invalidate_frames()
        return [frame for frame in sensor_reader.wait_for_fresh_frames() if has_usable_depth(frame)]


def _describe_changes(measurement: InHandMeasurement, swing_rad: float) -> Iterator[str]:
    """Yield one sentence for each difference between the model and the measurement."""
    if measurement.shift_m and round(np.degrees(swing_rad)) == 0:
        yield f"The object shifted by {measurement.shift_m * 1000:.0f} mm in the grasp."
    elif measurement.shift_m:
        yield (
            f"The object swung by {np.degrees(swing_rad):.0f}° in the grasp, "
            f"and moved by up to {measurement.shift_m * 1000:.0f} mm."
        )
    if measurement.added_reach_m:
        yield f"A part up to {measurement.added_reach_m * 1000:.0f} mm beyond the selection moves with it."
    if measurement.has_left_payload:
        yield "An object that seemed to rest on or in it stayed behind."
    if measurement.has_lost_payload:
        yield "An object that rested on or in it has fallen off."
    if measurement.is_inconsistent:
        yield "Depth at the gripper matches no pose of the selected object."
