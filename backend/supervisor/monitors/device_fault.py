"""Detects an arm fault, or a trajectory that the device ended for an unplanned reason."""

from dataclasses import replace

from backend.common.errors import Refusal
from backend.common.refusal_codes import RefusalCode
from backend.devices.protocols import MAX_TRACKING_ERROR_M
from backend.devices.sensor_data import ArmState
from backend.robot.model import RobotModel
from backend.supervisor.contact_refusals import build_limit_refusal
from backend.supervisor.interlock import HEARTBEAT_TIMEOUT_REFUSAL, RESUME_ADVICE, check_arm_fault
from backend.supervisor.monitors.protocol import Hazard, HazardResponse, MotionSample


class DeviceFaultMonitor:
    """Latches a stop unless the trajectory ended by arrival, by contact or on request."""

    def __init__(self, robot: RobotModel, segment_name: str) -> None:
        self._robot = robot
        self._segment_name = segment_name

    def check_sample(self, sample: MotionSample) -> Hazard | None:
        """Return a hazard, located at the TCP, if the arm has come to rest for an unplanned reason."""
        if sample.is_moving:
            return None
        arm_state = sample.arm_state
        refusal = check_arm_fault(arm_state) or self._check_end_reason(arm_state, sample.is_stop_requested)
        if refusal is None:
            return None
        position_m = self._robot.compute_tcp_pose(arm_state.q)[:3, 3]
        return Hazard(replace(refusal, position_m=position_m), HazardResponse.LATCH)

    def _check_end_reason(self, arm_state: ArmState, is_stop_requested: bool) -> Refusal | None:
        match arm_state.end_reason:
            case "arrived" | "guard" | "contact":
                return None
            case "stopped" if is_stop_requested:
                return None
            case "heartbeat":
                return HEARTBEAT_TIMEOUT_REFUSAL
            case "force":
                return build_limit_refusal(self._robot.cell.limits, arm_state, self._segment_name)
            case "strayed":
                code = RefusalCode.STRAYED
                cause = f"The arm's tracking error exceeded {MAX_TRACKING_ERROR_M * 1000:g} mm"
            case _:
                code = RefusalCode.DEVICE
                cause = "The arm stopped by itself"
        message = f"{cause} in the {self._segment_name}. {arm_state.detail}".strip()
        return Refusal(code, message, RESUME_ADVICE, segment_name=self._segment_name)
