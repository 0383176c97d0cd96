"""The device protocols, implemented by the stepped simulation."""

import math
import threading
from typing import TYPE_CHECKING

from backend.config.arm import ArmModel
from backend.config.cell import CellConfig
from backend.devices.capabilities import FULL_CAPABILITIES
from backend.devices.protocols import CellDevices, ForceLimits, JointTrajectory, ManipulatorDevices
from backend.devices.sensor_data import ArmState, GripperState, RgbdFrame
from backend.robot.model import RobotModel
from hardware.sim.physics import MujocoPhysics, SceneSample
from hardware.sim.world import SimulatedWorld

if TYPE_CHECKING:
    from hardware.sim.rendering.camera_rig import SimulatedCameraRig


class SimulatedArm:
    """The arm interface of a simulated world."""

    def __init__(self, world: SimulatedWorld, manipulator: str) -> None:
        self._world = world
        self._manipulator = manipulator

    @property
    def model(self) -> ArmModel:
        """The simulated arm model."""
        return self._world.robot.cell_robots[self._manipulator].model

    def get_state(self) -> ArmState:
        """Return the arm state at the current simulation time."""
        with self._world.lock:
            return self._world.arm_controllers[self._manipulator].get_state(self._world.get_time())

    def execute_trajectory(self, trajectory: JointTrajectory, limits: ForceLimits) -> None:
        """Start `trajectory`, stopping early on one of `limits`."""
        with self._world.lock:
            self._world.arm_controllers[self._manipulator].execute_trajectory(trajectory, limits)

    def start_peak_measurement(self, limits: ForceLimits) -> None:
        """Restart the peak force and torque from `limits.baseline`."""
        with self._world.lock:
            self._world.arm_controllers[self._manipulator].start_peak_measurement(limits)

    def stop_motion(self) -> None:
        """Decelerate to rest along the current trajectory."""
        with self._world.lock:
            self._world.arm_controllers[self._manipulator].stop_motion()

    def send_heartbeat(self, sent_at_s: float | None = None) -> None:
        """Do nothing; stepped time advances only with its caller, so no watchdog is needed."""

    def recover_from_fault(self) -> None:
        """Do nothing; the simulated arm has no reflex or connection errors."""


class SimulatedGripper:
    """The gripper interface of a simulated world."""

    def __init__(self, world: SimulatedWorld, manipulator: str) -> None:
        self._world = world
        self._manipulator = manipulator

    def get_state(self) -> GripperState:
        """Return the gripper width and whether the fingers are moving."""
        with self._world.lock:
            return self._world.gripper_controllers[self._manipulator].get_state()

    def move_to_width(self, width_m: float, speed_m_s: float = math.inf) -> None:
        """Start moving the fingers to `width_m`."""
        with self._world.lock:
            self._world.gripper_controllers[self._manipulator].move_to_width(width_m, speed_m_s)

    def start_grasp(self, force_n: float, speed_m_s: float = math.inf) -> None:
        """Close the fingers and hold `force_n`."""
        with self._world.lock:
            self._world.gripper_controllers[self._manipulator].start_grasp(force_n, speed_m_s)

    def stop_motion(self) -> None:
        """Stop moving fingers where they are."""
        with self._world.lock:
            self._world.gripper_controllers[self._manipulator].stop_motion()

    def start_activation(self) -> None:
        """Do nothing; the simulated gripper is always calibrated."""

    def recover_from_fault(self) -> None:
        """Do nothing; the simulated gripper has no faults."""


class LazyFrameRenderer:
    """A frame cache that renders each scene sample on first request, on the calling thread."""

    def __init__(self, world: SimulatedWorld) -> None:
        self._world = world
        self.lock = threading.RLock()
        self.disconnected_cameras: set[str] = set()
        self._physics: MujocoPhysics | None = None
        self._frame_cache: dict[str, tuple[SceneSample, RgbdFrame]] = {}

    def get_rig_and_sample(self) -> tuple[SimulatedCameraRig, SceneSample]:
        """Return the camera rig and the scene sample to render. Hold `lock` while using the rig."""
        # Deferred so that the real-time physics process does not import numba.
        from hardware.sim.rendering.camera_rig import SimulatedCameraRig

        world = self._world
        with self.lock, world.lock:
            if self._physics is not world.physics:
                self._physics = world.physics
                self._camera_rig = SimulatedCameraRig(world.robot, world.physics.model, world.layout.seed)
            return self._camera_rig, world.scene_samples[0]

    def get_latest_frame(self, camera_name: str) -> RgbdFrame | None:
        """Return the latest frame of `camera_name`, or None if disconnected before its first frame."""
        with self.lock:
            camera_rig, scene_sample = self.get_rig_and_sample()
            rendered_sample, frame = self._frame_cache.get(camera_name, (None, None))
            if rendered_sample is not scene_sample and camera_name not in self.disconnected_cameras:
                frame = camera_rig.render_frame(camera_name, scene_sample)
                self._frame_cache[camera_name] = scene_sample, frame
            return frame


class SteppedCamera:
    """One camera of a stepped simulation."""

    def __init__(self, frame_renderer: LazyFrameRenderer, camera_name: str) -> None:
        self.frame_renderer = frame_renderer
        self._camera_name = camera_name

    def get_latest_frame(self) -> RgbdFrame | None:
        """Return the latest frame, rendering it if it is not cached."""
        return self.frame_renderer.get_latest_frame(self._camera_name)


def open_stepped_simulation(cell: CellConfig, arm_type: type[SimulatedArm] = SimulatedArm) -> CellDevices:
    """Open a deterministic simulation whose time advances only when its clock sleeps."""
    world = SimulatedWorld(RobotModel(cell))
    frame_renderer = LazyFrameRenderer(world)
    cameras = {camera_name: SteppedCamera(frame_renderer, camera_name) for camera_name in cell.cameras}
    manipulators = {
        name: ManipulatorDevices(arm_type(world, name), SimulatedGripper(world, name), FULL_CAPABILITIES)
        for name in cell.manipulator_names
    }
    return CellDevices.from_manipulators(manipulators, cameras, world, lambda: None, world, is_stepped=True)
