"""Adapts the intrusion monitor, which covers a whole path, to the monitor protocol of one trajectory."""

from backend.common.refusal_codes import RefusalCode
from backend.supervisor.intrusion_monitor import IntrusionMonitor
from backend.supervisor.monitors.protocol import Hazard, HazardResponse, MotionSample
from backend.world.model import WorldModel


class IntrusionMonitorAdapter:
    """Latches a stop when new frames show an obstacle in the remaining path.

    It only brakes if nothing has intruded, as when the attached object has moved in the grasp.
    """

    def __init__(
        self, intrusion_monitor: IntrusionMonitor, world_model: WorldModel, segment_index: int
    ) -> None:
        self._intrusion_monitor = intrusion_monitor
        self._world_model = world_model
        self._segment_index = segment_index

    def check_sample(self, sample: MotionSample) -> Hazard | None:
        """Return a hazard if the frames of `sample` show an intrusion ahead of the arm."""
        if not sample.is_following_path or sample.frame_batch is None:
            return None
        refusal = self._intrusion_monitor.check_frames(
            sample.frame_batch.calibrated_frames,
            self._segment_index,
            sample.waypoint_index,
            self._world_model.attached_object,
        )
        if refusal is None:
            return None
        is_intrusion = refusal.code == RefusalCode.INTRUSION
        return Hazard(refusal, HazardResponse.LATCH if is_intrusion else HazardResponse.BRAKE)
