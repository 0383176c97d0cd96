"""The part of the world model that all manipulators share: observation, obstacles, selections and marks."""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from backend.collision.obstacle_map import ObstacleMap
from backend.common.identifiers import IdGenerator
from backend.common.serialization import Array
from backend.devices.sensor_data import Observation, RgbdFrame
from backend.devices.sensor_reader import SensorReader
from backend.domain.proposal import AttachedObject, Author
from backend.domain.selection import DrawnShape, ImageClick, Selection
from backend.events.bus import EventBus
from backend.events.robot import (
    DrawnShapesChanged,
    MarkedPointsChanged,
    ObjectSelected,
    ObjectsListed,
    ObservationCaptured,
)
from backend.perception.object_selector import ObjectSelector
from backend.planning.request_validation import validate_range
from backend.robot.model import RobotModel
from backend.world.attachments import AttachmentStore, GraspReference
from backend.world.object_registry import ObjectRegistry, Release
from backend.world.prepared_observation import PreparedObservation


@dataclass(frozen=True)
class SceneState:
    """State of the scene that cannot be rebuilt from recorded events."""

    id_counts: dict[str, int]
    serialized_obstacle_map: bytes
    attached_objects: dict[str, AttachedObject]  # by manipulator
    grasped_selection_ids: tuple[str, ...]
    marked_points: dict[str, Array]
    drawn_shapes: tuple[DrawnShape, ...]
    tracked_poses: dict[str, Array | None] = field(default_factory=dict)  # object id -> `T_carried`


class SceneModel:
    """Thread-safe model of the observed cell, from which every arm and attached object is filtered.

    `robot` and `sensor_reader` are those of the first manipulator. Without a `sensor_reader` the model keeps
    one fixed observation, such as a capture.

    `_perception_lock` serializes capture, segmentation and obstacle map updates, and orders their events.
    `_state_lock` is acquired after it and covers only assignments. Reads and `set_attached_object` need at
    most `_state_lock`, unless there is no observation yet and one must be captured.
    """

    def __init__(self, robot: RobotModel, event_bus: EventBus, sensor_reader: SensorReader | None) -> None:
        self._robot = robot
        self._event_bus = event_bus
        self._sensor_reader = sensor_reader
        self._perception_lock = threading.RLock()
        self._state_lock = threading.Lock()
        self.attachments = AttachmentStore()
        self.obstacle_map = ObstacleMap(robot)
        self._prepared_observation: PreparedObservation | None = None
        self.clear_references()

    def clear_references(self, on_cleared: Callable[[], None] | None = None) -> None:
        """Discard the observation, selections and marks. Keep obstacles and drawn shapes.

        `on_cleared` runs before another thread can capture or select, so it can open a recording.
        """
        with self._perception_lock:
            with self._state_lock:
                self._marked_points: dict[str, Array] = {}
                self._observation: Observation | None = None
                self._object_selector: ObjectSelector | None = None
                attached_selections = self.attachments.list_selections()
                self._objects = ObjectRegistry(self.generate_id, attached_selections)
                if not attached_selections:  # Otherwise the counters continue, so that no id is reused.
                    self._id_generator = IdGenerator()
            if on_cleared:
                on_cleared()

    def reset_scene(self) -> None:
        """Discard obstacles, references and the attached objects after the scene was reset."""
        with self._perception_lock:
            self._detach_all_objects()
            empty_map = ObstacleMap(self._robot)
            empty_map.shapes = self.drawn_shapes
            self.obstacle_map = empty_map
            self.clear_references()
            if self._sensor_reader:
                self._sensor_reader.handle_scene_reset()

    def generate_id(self, prefix: str) -> str:
        """Return the next id for `prefix`. Proposals share these counters, which are saved with the state."""
        with self._state_lock:
            return self._id_generator.generate_id(prefix)

    def save_state(self) -> SceneState:
        """Return the state that `restore_state` needs in addition to recorded events."""
        serialized_obstacle_map = self.obstacle_map.serialize_snapshot()
        tracked_poses = self._objects.compute_tracked_poses()
        with self._state_lock:
            return SceneState(
                dict(self._id_generator.counts),
                serialized_obstacle_map,
                self.attachments.objects,
                tuple(sorted(self._objects.grasped_ids)),
                self._marked_points,
                self.drawn_shapes,
                tracked_poses,
            )

    def restore_state(
        self, state: SceneState, observation: Observation, selections: Iterable[Selection]
    ) -> None:
        """Restore `state` with the recorded `observation` and `selections`.

        Emit the shapes, marks and observation. Raise `InputError` if the obstacle map is corrupt.
        """
        with self._perception_lock:
            self.obstacle_map.restore_snapshot(state.serialized_obstacle_map)
            with self._state_lock:
                self._id_generator = IdGenerator(state.id_counts)
            self._detach_all_objects()  # discards the grasp references of the previous state
            self._objects.restore_state(selections, state.grasped_selection_ids, state.tracked_poses)
            for manipulator, attached_object in state.attached_objects.items():
                self.set_attached_object(manipulator, attached_object)
            self.set_shapes(state.drawn_shapes)
            self.set_marked_points(state.marked_points)
            self.set_observation(observation)

    # Observation and obstacles

    @property
    def observation(self) -> Observation:
        """Latest observation, captured on demand if there is none."""
        return self._observation or self.capture_observation()

    def capture_observation(self, may_use_prepared: bool = False) -> Observation:
        """Capture fresh frames, update the obstacle map, and emit and return the observation.

        With `may_use_prepared`, the frames of `prepare_observation` count as fresh while they are current.
        """
        with self._perception_lock:
            if self._sensor_reader is None:
                assert self._observation is not None
                return self._observation
            prepared = self._prepared_observation
            self._prepared_observation = None
            if (
                may_use_prepared
                and prepared
                and prepared.is_current(self.obstacle_map, self.attachments.objects)
            ):
                return self._adopt_observation(prepared)
            frames = self._sensor_reader.wait_for_fresh_frames()
            if self._observation and _has_frames(self._observation, frames):
                return self._observation
            self.update_obstacles(frames)
            observation = self._sensor_reader.build_observation(self.generate_id("o"), frames)
            self.set_observation(observation)
            return observation

    def prepare_observation(self) -> None:
        """Integrate and segment fresh frames for a click that may follow. It changes and emits nothing."""
        with self._perception_lock:
            self._prepared_observation = None
            reader = self._sensor_reader
            frames = reader.wait_for_fresh_frames() if reader else ()
            if reader is None or (self._observation and _has_frames(self._observation, frames)):
                self._get_object_selector().get_all_segmentations()
            else:
                self._prepared_observation = PreparedObservation(
                    frames, self.obstacle_map, self.attachments.objects, reader
                )

    def _adopt_observation(self, prepared: PreparedObservation) -> Observation:
        self.obstacle_map.snapshot = prepared.obstacle_snapshot
        observation = replace(prepared.observation, id=self.generate_id("o"))
        self.set_observation(observation)
        prepared.selector.observation = observation
        self._object_selector = prepared.selector
        return observation

    def set_observation(self, observation: Observation) -> None:
        """Make `observation` the latest observation and emit it."""
        with self._perception_lock:
            self._observation = observation
            self._object_selector = None
            self._event_bus.emit(ObservationCaptured(observation))

    def update_obstacles(self, frames: Sequence[RgbdFrame]) -> None:
        """Integrate the calibrated `frames` into the obstacle map."""
        with self._perception_lock:
            self.obstacle_map.integrate_frames(frames, self.attachments.objects)

    def record_object_motion(self) -> None:
        """Record that the robot has slid or turned an object, whose mapped points are thus stale."""
        with self._perception_lock:
            self.obstacle_map.discard_ranges()

    def record_swept_path(self, manipulator: str, joints: Array) -> None:
        """Record that the arm of `manipulator` has passed the (N, J) `joints`."""
        with self._perception_lock:
            self.obstacle_map.add_swept_path(joints, manipulator)

    # Attached objects

    def set_attached_object(
        self,
        manipulator: str,
        attached_object: AttachedObject | None,
        grasp_reference: GraspReference | None = None,
        release: Release | None = None,
    ) -> None:
        """Set the object in the gripper of `manipulator`, or empty it with None, possibly by a `release`.

        Without `grasp_reference`, the existing one is kept, or one is made from the current obstacle map.
        """
        with self._state_lock:
            snapshot = self.obstacle_map.snapshot
            self.attachments.set_object(manipulator, attached_object, grasp_reference, snapshot)
            selection = attached_object.selection if attached_object else None
            self._objects.set_attached_selections(self.attachments.list_selections(), selection, release)

    def _detach_all_objects(self) -> None:
        for manipulator in self.attachments.objects:
            self.set_attached_object(manipulator, None)

    def was_grasped(self, selection_id: str) -> bool:
        """Return whether the object has been attached to a gripper since it was last measured."""
        return selection_id in self._objects.grasped_ids

    # Selections

    def select_object(
        self, clicks: Sequence[ImageClick], author: Author, use_model: bool = False
    ) -> Selection:
        """Segment the object at `clicks` in the latest observation, with SAM 2.1 if `use_model` is set."""
        with self._perception_lock:
            selector = self._get_object_selector()
            selection = selector.select_by_clicks("", tuple(clicks), use_model=use_model)
            if use_model or len(clicks) > 1 or selection.is_surface:
                return self.import_selection(selection, author)
            return self._emit_selection(self._objects.add_objects([selection], selector)[0], author)

    def select_by_text(self, text: str, author: Author) -> Selection:
        """Select the object that `text` describes, using the optional models."""
        with self._perception_lock:
            return self.import_selection(self._get_object_selector().select_by_text("", text), author)

    def list_objects(self) -> tuple[Selection, ...]:
        """Segment, store and return all objects that the latest observation shows."""
        with self._perception_lock:
            selector = self._get_object_selector()
            selections = self._objects.add_objects(selector.list_objects(lambda: ""), selector)
            self._event_bus.emit(ObjectsListed(selections))
            return selections

    def import_selection(self, selection: Selection, author: Author) -> Selection:
        """Store, emit and return a selection with a custom mask, or from another world model, under an id."""
        with self._perception_lock:
            return self._emit_selection(self._objects.add_custom_selection(selection), author)

    def _emit_selection(self, selection: Selection, author: Author) -> Selection:
        self._event_bus.emit(ObjectSelected(selection, author))
        return selection

    def get_stored_selection(self, selection_id: str, revision: int = 0) -> Selection:
        """Return a selection, by default the latest, even if it is stale. Raise `RefusedError` if unknown."""
        return self._objects.get_selection(selection_id, revision)

    def get_selection(self, selection_id: str, revision: int = 0) -> Selection:
        """Return a selection, even if occluded. Raise `RefusedError` if it is unknown, grasped or moved."""
        selection = self.get_stored_selection(selection_id, revision)
        self._objects.validate_selection(selection, self.observation)
        return selection

    def measure_displacement(
        self, selection: Selection, frames: Sequence[RgbdFrame], observation: Observation
    ) -> float | None:
        """Return how far `selection` has moved in `frames`, given the latest `observation`, or None."""
        return self._objects.measure_displacement(selection, frames, observation)

    def _get_object_selector(self) -> ObjectSelector:
        """Return the cached selector for the latest observation. The caller holds `_perception_lock`."""
        observation = self.observation
        attached_objects = self.attachments.objects
        if self._object_selector is None or self._object_selector.attached_objects != attached_objects:
            self._object_selector = ObjectSelector(
                self._robot, observation, attached_objects, self.drawn_shapes
            )
        return self._object_selector

    # Marked points and drawn shapes

    @property
    def marked_points(self) -> dict[str, Array]:
        """Base-frame positions of the marked points by id. The dictionary is replaced, never modified."""
        return self._marked_points

    @property
    def drawn_shapes(self) -> tuple[DrawnShape, ...]:
        """Shapes that the operator drew."""
        return self.obstacle_map.shapes

    def mark_point(self, click: ImageClick) -> tuple[str, Array]:
        """Mark the surface point at `click`, and return its id and base-frame position."""
        with self._perception_lock:
            point_m, _ = self._get_object_selector().get_surface_point(click)
            mark_id = self.generate_id("m")
            self.set_marked_points(self._marked_points | {mark_id: point_m})
            return mark_id, point_m

    def set_marked_points(self, marked_points: dict[str, Array]) -> None:
        """Replace all marked points and emit them."""
        with self._perception_lock:
            self._marked_points = marked_points
            self._event_bus.emit(MarkedPointsChanged(marked_points))

    def add_shape(self, shape: DrawnShape) -> None:
        """Validate and add a drawn shape, replacing any shape with the same name."""
        validate_range("The shape's center_m", shape.center_m, -10, 10, " m")
        validate_range("The shape's size_m", shape.size_m, 0.001, 3, " m")
        validate_range("The shape's yaw", shape.yaw, -7, 7, " rad")
        with self._perception_lock:
            self.set_shapes((*self._get_shapes_except(shape.name), shape))

    def remove_shape(self, shape_name: str) -> None:
        """Remove the drawn shape named `shape_name`, if there is one."""
        with self._perception_lock:
            self.set_shapes(self._get_shapes_except(shape_name))

    def set_shapes(self, shapes: tuple[DrawnShape, ...]) -> None:
        """Replace all drawn shapes and emit them."""
        with self._perception_lock:
            if shapes is not self.drawn_shapes:  # A new snapshot would invalidate a prepared observation.
                self.obstacle_map.shapes = shapes
            self._object_selector = None
            self._event_bus.emit(DrawnShapesChanged(shapes))

    def _get_shapes_except(self, shape_name: str) -> tuple[DrawnShape, ...]:
        return tuple(shape for shape in self.drawn_shapes if shape.name != shape_name)


def _has_frames(observation: Observation, frames: Sequence[RgbdFrame]) -> bool:
    """Return whether there are `frames`, and they are exactly those of `observation`."""
    keys = [(frame.camera, frame.time_s) for frame in frames]
    return bool(keys) and keys == [(frame.camera, frame.time_s) for frame in observation.frames]
