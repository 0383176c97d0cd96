"""Registry entry of the MuJoCo simulator. Importing it does not load MuJoCo."""

from backend.config.cell import CellConfig
from backend.devices.protocols import CellDevices
from hardware.driver_types import SimulatorDriver


def open_simulation(cell: CellConfig, is_realtime: bool) -> CellDevices:
    """Open simulated devices. The table is empty until the world is reset to a task.

    A stepped simulation runs deterministically in this process. With `is_realtime`, physics and
    cameras each run in their own process at wall-clock speed.
    """
    if is_realtime:
        from hardware.sim.realtime.devices import open_realtime_simulation

        return open_realtime_simulation(cell)
    from hardware.sim.devices import open_stepped_simulation

    return open_stepped_simulation(cell)


MUJOCO_DRIVER = SimulatorDriver("mujoco", open=open_simulation)
