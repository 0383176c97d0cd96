"""The parent-process side of a real-time simulation. Only the two child processes import MuJoCo."""

import contextlib
import functools
import time
from collections.abc import Generator, Mapping

from backend.common.worker_process import WorkerProcess
from backend.config.cell import CellConfig
from backend.devices.capabilities import FULL_CAPABILITIES
from backend.devices.protocols import Camera, CellDevices, ManipulatorDevices, Simulator, TaskResult
from backend.devices.sensor_data import RgbdFrame
from hardware.ipc.arm_client import ArmProcessClient, WallClock
from hardware.ipc.arm_server import HostedDevices
from hardware.ipc.camera_process import CameraProcessManager
from hardware.ipc.ring_buffer import SharedRingBuffer
from hardware.sim.realtime.mesh_preparation import prepare_task_meshes
from hardware.sim.realtime.scene_feed import SceneFeed

_FRAME_TIMEOUT_S = 90.0  # The first frame waits for JIT compilation of the rasterizer.
_CONNECTION_TIMEOUT_S = 5.0  # Long, because a simulator under CPU load is delayed, not disconnected.


class RealtimeWorld:
    """A proxy for the simulated world in the physics process."""

    def __init__(
        self, cell: CellConfig, process_client: ArmProcessClient, cameras: Mapping[str, Camera]
    ) -> None:
        self.mesh_worker = WorkerProcess()
        self._cell = cell
        self.process_client = process_client
        self._cameras = cameras

    def reset_task(self, task: str, seed: int) -> str:
        """Load `task` with `seed`, wait for new frames and return the instruction."""
        prepare_task_meshes(self.mesh_worker, self._cell, task, seed)
        instruction = self.process_client.call_remote(_reset_task, task, seed, timeout_s=None)
        self._wait_for_new_frames()
        return instruction

    def check_success(self) -> TaskResult:
        """Return the current task result."""
        return self.process_client.call_remote(_check_success)

    def save_snapshot(self) -> bytes:
        """Serialize the simulation state."""
        return self.process_client.call_remote(_save_snapshot)

    def restore_snapshot(self, snapshot: bytes) -> None:
        """Restore `snapshot` and wait for new frames."""
        self.process_client.call_remote(_restore_snapshot, snapshot, timeout_s=None)
        self._wait_for_new_frames()

    def _wait_for_new_frames(self) -> None:
        """Wait until every camera has a frame that was captured after this call."""
        change_time_s = time.monotonic()
        for camera in self._cameras.values():
            while not ((frame := camera.get_latest_frame()) and frame.time_s > change_time_s):
                if time.monotonic() > change_time_s + _FRAME_TIMEOUT_S:
                    break  # The camera is reported as stale later.
                time.sleep(0.02)


def open_realtime_simulation(cell: CellConfig) -> CellDevices:
    """Start the physics and camera processes and return their devices."""
    with contextlib.ExitStack() as stack:
        feed = SceneFeed(SharedRingBuffer(slot_bytes=2_000_000), SharedRingBuffer(slot_bytes=65_536))
        stack.callback(feed.layouts.unlink_memory)
        stack.callback(feed.scene_samples.unlink_memory)
        image_sizes = {name: (camera.width, camera.height) for name, camera in cell.cameras.items()}
        camera_process = CameraProcessManager(
            functools.partial(_start_rendering, cell, feed), image_sizes, _FRAME_TIMEOUT_S
        )
        stack.callback(camera_process.close)
        physics_client = ArmProcessClient(
            functools.partial(_start_physics, cell, feed), _CONNECTION_TIMEOUT_S, cell.manipulator_names
        )
        stack.callback(physics_client.close)
        world = RealtimeWorld(cell, physics_client, camera_process.cameras)
        stack.callback(world.mesh_worker.close)
        manipulators = {
            name: ManipulatorDevices(arm, physics_client.grippers[name], FULL_CAPABILITIES)
            for name, arm in physics_client.arms.items()
        }
        return CellDevices.from_manipulators(
            manipulators, camera_process.cameras, WallClock(), stack.pop_all().close, world
        )


# The remaining functions run in the child processes.


def _get_simulator(devices: HostedDevices) -> Simulator:
    assert isinstance(devices, CellDevices)
    assert devices.simulator is not None
    return devices.simulator


def _reset_task(devices: HostedDevices, task: str, seed: int) -> str:
    return _get_simulator(devices).reset_task(task, seed)


def _check_success(devices: HostedDevices) -> TaskResult:
    return _get_simulator(devices).check_success()


def _save_snapshot(devices: HostedDevices) -> bytes:
    return _get_simulator(devices).save_snapshot()


def _restore_snapshot(devices: HostedDevices, snapshot: bytes) -> None:
    _get_simulator(devices).restore_snapshot(snapshot)


def _start_physics(cell: CellConfig, feed: SceneFeed) -> CellDevices:
    from hardware.sim.realtime.physics_process import start_realtime_physics

    return start_realtime_physics(cell, feed)


def _start_rendering(cell: CellConfig, feed: SceneFeed) -> Generator[RgbdFrame | None]:
    from hardware.sim.realtime.camera_process import capture_frames

    return capture_frames(cell, feed)
