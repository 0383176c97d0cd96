"""What a calibration procedure measures: the pose of one camera, or the transform between two bases."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple, override

from backend.calibration.base_transform import (
    RESTART_ADVICE,
    ArmCalibration,
    compute_base_calibration,
    format_base_summary,
)
from backend.calibration.drift import check_camera_drift
from backend.calibration.hand_eye import (
    MAX_HELD_OUT_ERROR_M,
    MIN_SAMPLE_COUNT,
    compute_corner_error,
    solve_hand_eye,
)
from backend.calibration.result import (
    build_camera_calibration,
    compute_camera_calibration,
    format_calibration_summary,
)
from backend.calibration.store import BaseCalibration, CameraCalibration, load_calibration
from backend.calibration.view_sampler import ViewSampler
from backend.common.errors import make_refused_error
from backend.common.refusal_codes import RefusalCode
from backend.config.cell import CellConfig
from backend.events.calibration import CalibrateCameraCommand
from backend.proposals.service import ProposalService
from backend.robot.identity import compute_robot_identity

_SIMULATED_CHECK_POSE_COUNT = 6  # some may be out of reach


class CalibrationResult(NamedTuple):
    """The entries that saving adds to the calibration file, and their summary."""

    cameras: dict[str, CameraCalibration]
    bases: BaseCalibration | None
    summary_lines: tuple[str, ...]
    error_mm: float


class CalibrationTarget(ABC):
    """`sampler` collects the next view. `subject` names what is calibrated, for messages."""

    sampler: ViewSampler
    subject: str
    required_sample_count = MIN_SAMPLE_COUNT

    @abstractmethod
    def compute_result(self) -> CalibrationResult | None:
        """Return the result, or None if `sampler` has changed. Raise `RefusedError` if it is unreliable."""


class CameraTarget(CalibrationTarget):
    """The pose of one camera. For a fixed camera, `manipulator` holds the board."""

    def __init__(
        self, service: ProposalService, camera_name: str, replay_poses: bool, manipulator: str = ""
    ) -> None:
        cell = service.robot.cell
        _validate_camera_name(cell, camera_name)
        self.subject = f"the camera {camera_name}"
        name = choose_camera_manipulator(cell, camera_name, manipulator)
        self.sampler = sampler = ViewSampler(service.select_manipulator(name), camera_name)
        if not cell.is_real:
            sampler.set_up_simulation()
        elif replay_poses:
            previous = sampler.previous_calibration
            is_same_arm = previous and previous.get_calibrated_robot(sampler.robot) == sampler.robot
            sampler.queue_joint_poses(previous.poses_q if previous and is_same_arm else ())

    @override
    def compute_result(self) -> CalibrationResult:
        sampler = self.sampler
        calibration = compute_camera_calibration(sampler.robot, sampler.samples)
        summary_lines = format_calibration_summary(calibration, sampler.T_mount_camera)
        return CalibrationResult(
            {sampler.camera_name: calibration}, None, summary_lines, calibration.held_out_mm
        )


class BasesTarget(CalibrationTarget):
    """The transform between two bases, by the fixed camera `camera_name`, or by the wrist cameras for "".

    Each arm takes its views in turn. With wrist cameras, a last view of the first arm confirms that the
    board has not moved. The cameras that are used are calibrated as well.
    """

    subject = "the bases"

    def __init__(self, service: ProposalService, camera_name: str, replay_poses: bool) -> None:
        cell = service.robot.cell
        camera_names = select_base_cameras(cell, camera_name)
        self._samplers = [
            ViewSampler(service.select_manipulator(name), camera_names[name])
            for name in (*cell.manipulator_names, *cell.manipulator_names[: not camera_name])
        ]
        self._arms: list[ArmCalibration] = []  # of the samplers before the current one
        self._cameras: dict[str, CameraCalibration] = {}
        self._previous_bases = load_calibration(cell).bases
        self.sampler, second_sampler, *check_samplers = self._samplers
        second_sampler.board_instruction = (
            "Move the board to this arm's hand, leave the camera as it is, and let it see the board."
            if camera_name
            else "Leave the board as it is. Move the other arm away, and this one until its camera sees it."
        )
        for sampler in check_samplers:
            sampler.board_instruction = "Take one more view, which confirms that the board has not moved."
        if not cell.is_real or replay_poses:
            for sampler in self._samplers:
                self._queue_poses(sampler, camera_name, sampler in check_samplers)

    def _queue_poses(self, sampler: ViewSampler, camera_name: str, is_check: bool) -> None:
        robot = sampler.robot
        bases = self._previous_bases
        if not robot.cell.is_real:
            sampler.set_up_simulation(True, _SIMULATED_CHECK_POSE_COUNT if is_check else None)
        elif (
            bases
            and bases.camera == camera_name
            and sampler.previous_calibration
            and not compute_robot_identity(robot).list_changes(bases.robots.get(robot.name))
        ):
            sampler.queue_joint_poses(bases.poses_q.get(robot.name, ())[: 1 if is_check else None])
        else:
            sampler.queue_joint_poses(())
        # Each arm returns, to make room for the other.
        sampler.queue_joint_poses([sampler.sensor_reader.get_robot_state()[0].q])

    @override
    def compute_result(self) -> CalibrationResult | None:
        sampler = self.sampler
        stage_index = self._samplers.index(sampler)
        if stage_index < 2:
            arm = ArmCalibration(sampler.robot, sampler.samples, *solve_hand_eye(sampler.samples))
            self._arms[stage_index:] = [arm]
            if stage_index == 0 or sampler.mount == "wrist":
                self._cameras[sampler.camera_name] = build_camera_calibration(*arm)
        if stage_index == 0 and sampler.mount == "fixed":
            self._samplers[1].T_mount_camera = self._arms[0].solution.T_mount_camera
        if sampler is not self._samplers[-1]:
            self.sampler = self._samplers[stage_index + 1]
            self.required_sample_count = MIN_SAMPLE_COUNT if stage_index == 0 else 1
            return None
        self._validate_stationary_reference()
        bases = compute_base_calibration(*self._arms)
        cell = sampler.robot.cell
        if self._previous_bases and self._previous_bases.is_applied(cell):  # `cell` may differ from its file
            transforms = self._previous_bases.replaced_transforms + bases.replaced_transforms
            bases = bases.model_copy(update={"replaced_transforms": transforms})
        return CalibrationResult(self._cameras, bases, format_base_summary(bases, cell), bases.error_mm)

    def _validate_stationary_reference(self) -> None:
        """Raise `RefusedError` if what both arms measured has moved since the first arm's views."""
        reference = self._arms[0]
        samples = self.sampler.samples
        if not samples:
            raise make_refused_error(RefusalCode.FEW_VIEWS, "The last view is missing.")
        if self.sampler.mount == "wrist":
            error_m = compute_corner_error((sample, reference.solution) for sample in samples)
            if error_m > MAX_HELD_OUT_ERROR_M:
                cause = f"The board has moved by {error_m * 1000:.0f} mm since the first views."
                raise make_refused_error(RefusalCode.HELD_OUT_ERROR, cause, RESTART_ADVICE)
            return
        calibration = self._cameras[self.sampler.camera_name]
        frame = calibration.apply_to_frame(reference.robot, samples[-1].frame)
        if evidence := check_camera_drift(
            reference.robot, frame.select_manipulator(reference.robot.name), calibration
        ):
            cause = f"Camera {frame.camera} seems to have moved since the first views: {evidence}."
            raise make_refused_error(RefusalCode.CAMERA_BUMPED, cause, RESTART_ADVICE)


def create_calibration_target(service: ProposalService, command: CalibrateCameraCommand) -> CalibrationTarget:
    """Return the target that `command` starts. Raise `RefusedError` if the cell cannot calibrate it."""
    replay_poses = command.action == "tour"
    if command.calibrates_bases:
        return BasesTarget(service, command.camera, replay_poses)
    return CameraTarget(service, command.camera, replay_poses, command.manipulator)


def _validate_camera_name(cell: CellConfig, camera_name: str) -> None:
    if camera_name not in cell.cameras:
        cause = f"The cell has no camera {camera_name!r}."
        advice = f"Its cameras: {', '.join(cell.cameras) or 'none'}."
        raise make_refused_error(RefusalCode.NO_CAMERA, cause, advice)


def choose_camera_manipulator(cell: CellConfig, camera_name: str, manipulator: str) -> str:
    """Return the carrier of a wrist camera. For a fixed one, default to the previous or the nearest arm."""
    camera = cell.cameras[camera_name]
    if camera.mount == "wrist":
        return cell.get_camera_manipulator(camera_name)
    if manipulator:
        return manipulator
    previous = load_calibration(cell).cameras.get(camera_name)
    if previous and previous.manipulator in cell.manipulators:
        return previous.manipulator
    if (position_m := camera.position_m) is None:
        return cell.manipulator_names[0]
    views = cell.list_manipulator_cells()
    return min(views, key=lambda view: math.dist(view.base.position_m, position_m)).manipulator


def select_base_cameras(cell: CellConfig, camera_name: str) -> dict[str, str]:
    """Return the camera of each manipulator. Raise `RefusedError` if the cell lacks an arm or a camera."""
    if len(cell.manipulators) < 2:
        raise make_refused_error(RefusalCode.BAD_ARGUMENTS, "The cell has only one base.")
    if camera_name:
        _validate_camera_name(cell, camera_name)
        if cell.cameras[camera_name].mount == "fixed":
            return dict.fromkeys(cell.manipulator_names, camera_name)
    elif all(view.wrist_camera_names for view in cell.list_manipulator_cells()):
        return {view.manipulator: view.wrist_camera_names[0] for view in cell.list_manipulator_cells()}
    cause = "The bases need a wrist camera on each arm, or a fixed camera that sees both."
    fixed_names = ", ".join(name for name, camera in cell.cameras.items() if camera.mount == "fixed")
    raise make_refused_error(RefusalCode.NO_CAMERA, cause, f"Fixed cameras: {fixed_names or 'none'}.")
