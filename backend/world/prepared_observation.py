"""The perception of a click, computed between the press and the release of the mouse button."""

import copy
from concurrent.futures import ThreadPoolExecutor

from backend.collision.obstacle_map import ObstacleMap
from backend.collision.self_filter import AttachedObjects
from backend.devices.sensor_data import RgbdFrame
from backend.devices.sensor_reader import SensorReader
from backend.perception.object_selector import ObjectSelector

# From the end of the preparation, so that a slow computer does not do the work twice.
MAX_AGE_S = 0.5


class PreparedObservation:
    """The updated obstacles and the segmentation of an observation that has no id yet.

    Constructing it changes nothing else, because the press may begin a drag instead of a click.
    """

    def __init__(
        self,
        frames: tuple[RgbdFrame, ...],
        obstacle_map: ObstacleMap,
        attached_objects: AttachedObjects,
        sensor_reader: SensorReader,
    ) -> None:
        self.observation = observation = sensor_reader.build_observation("", frames)
        self._sensor_reader = sensor_reader
        self._base_snapshot = obstacle_map.snapshot
        self._attached_objects = attached_objects
        self.selector = ObjectSelector(obstacle_map.robot, observation, attached_objects, obstacle_map.shapes)
        updated_map = copy.copy(obstacle_map)
        with ThreadPoolExecutor(1, "obstacle map") as executor:  # The kernels of both release the GIL.
            map_update = executor.submit(updated_map.integrate_frames, frames, attached_objects)
            self.selector.get_all_segmentations()
        map_update.result()
        self.obstacle_snapshot = updated_map.snapshot
        self._expiry_time_s = sensor_reader.clock.get_time() + MAX_AGE_S

    def is_current(self, obstacle_map: ObstacleMap, attached_objects: AttachedObjects) -> bool:
        """Return whether the observation is recent, and no input of its results has changed."""
        return (
            obstacle_map.snapshot is self._base_snapshot
            and attached_objects is self._attached_objects
            and self._sensor_reader.clock.get_time() <= self._expiry_time_s
            and not any(map(self._sensor_reader.is_frame_invalidated, self.observation.frames))
        )
