"""The shared memory through which the physics process publishes the scene to the camera process."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from hardware.ipc.ring_buffer import SharedRingBuffer

if TYPE_CHECKING:  # The parent process does not import MuJoCo.
    from hardware.sim.physics import SceneLayout, SceneSample


@dataclass(frozen=True)
class SceneFeed:
    """Shared ring buffers from the physics process to the camera process.

    Each scene sample is paired with the number of layouts written at its time.
    """

    layouts: SharedRingBuffer[SceneLayout]
    scene_samples: SharedRingBuffer[tuple[int, SceneSample]]
