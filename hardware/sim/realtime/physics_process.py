"""Advances a stepped simulation in sync with the wall clock."""

import math
import threading
import time
from dataclasses import replace

from backend.config.cell import CellConfig
from backend.devices.protocols import HEARTBEAT_TIMEOUT_S, CellDevices, advance_heartbeat_time
from backend.devices.sensor_data import ArmState
from hardware.sim.devices import SimulatedArm, open_stepped_simulation
from hardware.sim.physics import TICK_S, SceneSample
from hardware.sim.realtime.scene_feed import SceneFeed
from hardware.sim.world import SimulatedWorld

_MAX_CATCH_UP_S = 0.1  # Any larger lag is dropped instead of being simulated at a higher speed.
_MOVING_PERIOD_S = 2 * TICK_S
_IDLE_PERIOD_S = 6 * TICK_S


class _RealtimeSimulatedArm(SimulatedArm):
    """A simulated arm with wall-clock timestamps and a heartbeat watchdog."""

    last_heartbeat_s = -math.inf

    def get_state(self) -> ArmState:
        """Return the arm state with a monotonic wall-clock timestamp."""
        return replace(super().get_state(), time_s=time.monotonic())

    def send_heartbeat(self, sent_at_s: float | None = None) -> None:
        """Reset the watchdog timer."""
        self.last_heartbeat_s = advance_heartbeat_time(self.last_heartbeat_s, sent_at_s, time.monotonic())


def start_realtime_physics(cell: CellConfig, feed: SceneFeed) -> CellDevices:
    """Start a thread that steps the physics in real time and publishes the scene to `feed`."""
    devices = open_stepped_simulation(cell, _RealtimeSimulatedArm)
    world = devices.simulator
    assert isinstance(world, SimulatedWorld)
    stop_event = threading.Event()

    def run_physics_loop() -> None:
        layout = None
        simulated_until_s = time.monotonic()
        while not stop_event.wait(_IDLE_PERIOD_S if world.is_at_rest else _MOVING_PERIOD_S):
            with world.lock:
                now_s = time.monotonic()
                for name, manipulator in devices.manipulators.items():
                    assert isinstance(manipulator.arm, _RealtimeSimulatedArm)
                    if now_s - manipulator.arm.last_heartbeat_s > HEARTBEAT_TIMEOUT_S:
                        world.arm_controllers[name].stop_motion("heartbeat")
                simulated_until_s = max(simulated_until_s, now_s - _MAX_CATCH_UP_S)
                step_duration_s = (now_s - simulated_until_s) // TICK_S * TICK_S
                world.sleep(step_duration_s)
                simulated_until_s += step_duration_s
                if world.layout is not layout:
                    feed.layouts.write_item(layout := world.layout)
                scene_sample = SceneSample(
                    feed.scene_samples.write_count, now_s, world.physics.get_scene_positions()
                )
                feed.scene_samples.write_item((feed.layouts.write_count, scene_sample))

    physics_thread = threading.Thread(target=run_physics_loop, name="physics", daemon=True)
    physics_thread.start()

    def stop_physics() -> None:
        stop_event.set()
        physics_thread.join()

    return replace(devices, close=stop_physics)
