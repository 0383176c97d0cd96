"""World model: the shared scene as one manipulator sees it, with its attached object and its obstacles."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from backend.collision.obstacle_snapshot import ObstacleMapSnapshot
from backend.collision.resting_arms import RestingArm
from backend.common.geometry import invert_transform
from backend.common.serialization import Array
from backend.devices.sensor_data import ManipulatorState, Observation, RgbdFrame
from backend.devices.sensor_reader import SensorReader, has_usable_depth
from backend.domain.proposal import AttachedObject, StartState
from backend.domain.selection import DrawnShape, Selection
from backend.events.bus import EventBus
from backend.planning.start_state import is_same_attached_object
from backend.robot.model import RobotModel
from backend.world.attachments import GraspReference
from backend.world.object_registry import Release
from backend.world.scene import SceneModel

# A resting arm is modeled again after this much motion, so that encoder noise invalidates no cache.
_RESTING_TOLERANCE_RAD = 1e-4
_RESTING_TOLERANCE_M = 2e-4


@dataclass(frozen=True)
class PlanningSnapshot:
    """Immutable view of the world model. A plan reads one snapshot, regardless of later updates."""

    observation_id: str
    has_depth: bool
    obstacles: ObstacleMapSnapshot
    start_state: StartState | None  # None for a capture without a robot

    @property
    def other_start_states(self) -> dict[str, StartState]:
        """States of the manipulators that rest during the plan, by name."""
        return {arm.name: arm.state for arm in self.obstacles.resting_arms}


class WorldModel:
    """Thread-safe view of the cell for the manipulator of `robot`. The other manipulators are obstacles.

    All views of one cell share a `scene`. Without a `sensor_reader` it keeps one fixed observation.
    """

    def __init__(
        self,
        robot: RobotModel,
        event_bus: EventBus,
        sensor_reader: SensorReader | None,
        scene: SceneModel | None = None,
    ) -> None:
        self.robot = robot
        self.event_bus = event_bus
        self.sensor_reader = sensor_reader
        self.scene = scene = scene or SceneModel(robot, event_bus, sensor_reader)
        # Each pair is a value of the scene, and this manipulator's view of it.
        self._observations: tuple[Observation, Observation] | None = None
        self._snapshots: tuple[ObstacleMapSnapshot, ObstacleMapSnapshot] | None = None
        # These operations are the same for every manipulator.
        self.clear_references = scene.clear_references
        self.reset_scene = scene.reset_scene
        self.prepare_observation = scene.prepare_observation
        self.set_observation = scene.set_observation
        self.update_obstacles = scene.update_obstacles
        self.select_object = scene.select_object
        self.select_by_text = scene.select_by_text
        self.list_objects = scene.list_objects
        self.import_selection = scene.import_selection
        self.get_selection = scene.get_selection
        self.get_stored_selection = scene.get_stored_selection
        self.was_grasped = scene.was_grasped
        self.mark_point = scene.mark_point
        self.set_marked_points = scene.set_marked_points
        self.add_shape = scene.add_shape
        self.remove_shape = scene.remove_shape
        self.set_shapes = scene.set_shapes

    @classmethod
    def from_observation(
        cls,
        robot: RobotModel,
        event_bus: EventBus,
        observation: Observation,
        attached_object: AttachedObject | None = None,
    ) -> WorldModel:
        """Create an offline world model from a capture or a recorded observation."""
        world_model = cls(robot, event_bus, None)
        world_model.set_attached_object(attached_object)
        world_model.update_obstacles(observation.frames)
        world_model.set_observation(observation)
        return world_model

    def select_manipulator(self, name: str) -> WorldModel:
        """Return the view of the same scene for the manipulator `name`."""
        if name == self.robot.name:
            return self
        sensor_reader = self.sensor_reader.select_manipulator(name) if self.sensor_reader else None
        return WorldModel(self.robot.cell_robots[name], self.event_bus, sensor_reader, self.scene)

    def generate_id(self, prefix: str) -> str:
        """Return the next id for `prefix`."""
        return self.scene.generate_id(prefix)

    @property
    def marked_points(self) -> dict[str, Array]:
        """Base-frame positions of the marked points by id. The dictionary is replaced, never modified."""
        return self.scene.marked_points

    @property
    def drawn_shapes(self) -> tuple[DrawnShape, ...]:
        """Shapes that the operator drew."""
        return self.scene.drawn_shapes

    # Observation and obstacles

    @property
    def observation(self) -> Observation:
        """Latest observation, captured on demand if there is none."""
        return self._select_observation(self.scene.observation)

    @property
    def has_depth(self) -> bool:
        """Whether any frame of the latest observation has usable depth."""
        return _has_depth(self.observation)

    @property
    def obstacle_snapshot(self) -> ObstacleMapSnapshot:
        """Immutable state of the obstacle map, with the other manipulators where they are now."""
        map_snapshot = self.scene.obstacle_map.snapshot
        if not self.robot.other_robots:
            return map_snapshot
        source, view = self._snapshots or (None, map_snapshot)
        is_object_shared = self.is_object_shared
        earlier_arms = {arm.name: arm for arm in view.resting_arms}
        resting_arms = tuple(
            earlier
            if (earlier := earlier_arms.get(name))
            and earlier.is_object_shared == is_object_shared
            and _is_same_state(earlier.state, state)
            else RestingArm(name, state, is_object_shared)
            for name, state in self.get_start_states().items()
            if name != self.robot.name
        )
        if source is not map_snapshot or view.resting_arms != resting_arms:
            view = map_snapshot.select_manipulator(self.robot.name, resting_arms)
            self._snapshots = map_snapshot, view
        return view

    def capture_observation(self, may_use_prepared: bool = False) -> Observation:
        """Return this manipulator's view of `SceneModel.capture_observation`."""
        return self._select_observation(self.scene.capture_observation(may_use_prepared))

    def measure_displacement(self, selection: Selection, frames: Sequence[RgbdFrame]) -> float | None:
        """Return how far `selection` has moved in meters, or None if no move exceeds sensor error."""
        return self.scene.measure_displacement(selection, frames, self.observation)

    def record_swept_path(self, joints: Array) -> None:
        """Record that the arm has passed the (N, J) `joints`."""
        self.scene.record_swept_path(self.robot.name, joints)

    def get_start_state(self) -> StartState | None:
        """Return the state from which a path would start, or None for a capture without a robot."""
        return self.get_start_states().get(self.robot.name)

    def get_start_states(self) -> dict[str, StartState]:
        """Return the current state of each manipulator by name. A capture without a robot has none."""
        if self.sensor_reader:
            states = self.sensor_reader.get_manipulator_states()
        elif (observation := self.observation).arm and observation.gripper:
            states = observation.manipulators or {
                self.robot.name: ManipulatorState(observation.arm, observation.gripper)
            }
        else:
            return {}
        attached_objects = self.scene.attachments.objects
        return {
            name: StartState(state.arm.q, state.gripper.width_m, attached_objects.get(name))
            for name, state in states.items()
        }

    def get_planning_snapshot(self) -> PlanningSnapshot:
        """Return the inputs of a plan. The obstacles are at least as recent as the observation."""
        observation = self.observation
        return PlanningSnapshot(
            observation.id, _has_depth(observation), self.obstacle_snapshot, self.get_start_state()
        )

    def _select_observation(self, observation: Observation) -> Observation:
        """Return the view of `observation`, which is the same object for as long as that is."""
        if (observations := self._observations) is None or observations[0] is not observation:
            self._observations = observations = observation, observation.select_manipulator(self.robot.name)
        return observations[1]

    # Attached object

    @property
    def attached_object(self) -> AttachedObject | None:
        """Object in the gripper, or None if the gripper is empty."""
        return self.scene.attachments.objects.get(self.robot.name)

    @property
    def grasp_reference(self) -> GraspReference | None:
        """State from before the attached object was gripped, or None if the gripper is empty."""
        return self.scene.attachments.grasp_references.get(self.robot.name)

    @property
    def is_held_by_both(self) -> bool:
        """Whether two manipulators hold the same object."""
        attached_objects = self.scene.attachments.objects.values()
        return len(attached_objects) > 1 and is_same_attached_object(*attached_objects)

    @property
    def is_object_shared(self) -> bool:
        """Whether this gripper may touch the attached object of another one."""
        return self.scene.attachments.is_sharing or self.is_held_by_both

    @contextmanager
    def share_attached_objects(self) -> Iterator[None]:
        """Make each gripper's object a target, and not an obstacle, for the other gripper."""
        self.scene.attachments.is_sharing = True
        try:
            yield
        finally:
            self.scene.attachments.is_sharing = False

    def set_attached_object(
        self, attached_object: AttachedObject | None, grasp_reference: GraspReference | None = None
    ) -> None:
        """Set the attached object, as determined by the supervisor. None means that the gripper is empty.

        Without `grasp_reference`, the existing one is kept, or one is made from the current obstacle map.
        """
        released_object = None if attached_object else self.attached_object
        release = self._find_release(released_object) if released_object else None
        self.scene.set_attached_object(self.robot.name, attached_object, grasp_reference, release)

    def _find_release(self, released_object: AttachedObject) -> Release | None:
        """Return the selection of `released_object`, and its motion from the grasp until now."""
        if released_object.selection is None or self.sensor_reader is None:
            return None
        T_base_tcp = self.robot.compute_tcp_pose(self.sensor_reader.get_robot_state()[0].q)
        return released_object.selection, T_base_tcp @ invert_transform(released_object.T_base_tcp)


def _has_depth(observation: Observation) -> bool:
    return any(has_usable_depth(frame) for frame in observation.frames)


def _is_same_state(first: StartState, second: StartState) -> bool:
    return bool(
        np.abs(first.q - second.q).max() <= _RESTING_TOLERANCE_RAD
        and abs(first.width_m - second.width_m) <= _RESTING_TOLERANCE_M
        and first.attached_object is second.attached_object
    )
