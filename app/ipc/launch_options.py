"""The options with which a console starts its core process."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from backend.perception.capture_formats.options import CaptureOptions

if TYPE_CHECKING:
    from backend.config.cell import CellConfig


@dataclass(frozen=True)
class LaunchOptions:
    """The source that the core opens: a cell, or offline, a capture or a recorded decision."""

    cell: Path | CellConfig | None = None
    task: str | None = None
    seed: int = 0
    capture_path: Path | None = None
    recorded_decision: tuple[Path, int] | None = None  # Episode path and decision number.
    refusal_index: int | None = None  # Event index of a refused proposal; overrides the decision number.
    capture_options: CaptureOptions = field(default_factory=CaptureOptions)

    @property
    def is_offline(self) -> bool:
        """Whether the source is a capture or a recorded decision, for which no device is opened."""
        return bool(self.capture_path or self.recorded_decision)

    def load_cell(self) -> CellConfig:
        """Return the cell configuration with its calibrated bases, loading it if `cell` is a path or None."""
        from backend.calibration.store import apply_base_calibration
        from backend.config.cell import CellConfig
        from hardware.sim.tasks.benchmarks import load_task_cell

        cell = self.cell if isinstance(self.cell, CellConfig) else load_task_cell(self.cell, self.task)
        return apply_base_calibration(cell)
