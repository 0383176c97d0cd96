"""Cell and task files of about ten times the usual size, for scaling benchmarks."""

import itertools
from pathlib import Path

import resources

_CAMERA_POSITIONS_M = {"front": [1.15, -0.24, 0.6], "side": [0.3, 0.76, 0.58], "right": [0.4, -0.8, 0.6]}


def build_large_cell_toml() -> str:
    """Return the TOML of a cell with four 1280×720 cameras."""
    default_toml = (resources.ROOT / "cell.toml").read_text()
    cell_toml = 'name = "large"\narm.kind = "mujoco"\n' + default_toml[default_toml.index("[[clear]]") :]
    for camera_name in (*_CAMERA_POSITIONS_M, "wrist"):
        position_m = _CAMERA_POSITIONS_M.get(camera_name)
        mount_toml = (
            f"position_m = {position_m}\nlook_at_m = [0.47, 0, 0.18]" if position_m else 'mount = "wrist"'
        )
        cell_toml += f'[cameras.{camera_name}]\nkind = "mujoco"\nwidth = 1280\nheight = 720\n{mount_toml}\n'
    return cell_toml


def build_crowded_task_toml() -> str:
    """Return the TOML of the `pick-place` task with 28 additional objects."""
    task_toml = (
        (resources.ROOT / "tasks/pick-place.toml").read_text().replace("random_m = 0.10", "random_m = 0.01")
    )
    for object_index, (row_index, y) in enumerate(itertools.product(range(7), (-0.4, -0.3, 0.3, 0.4))):
        color = ("green", "yellow", "purple", "orange")[object_index % 4]
        task_toml += (
            f'[objects.o{object_index}]\ncolour = "{color}"\nposition_m = [{0.28 + 0.075 * row_index}, {y}]\n'
        )
    return task_toml


def write_large_inputs(output_directory: Path) -> tuple[Path, str]:
    """Write the large cell and the crowded task, and return their paths."""
    (output_directory / "cell.toml").write_text(build_large_cell_toml())
    (output_directory / "task.toml").write_text(build_crowded_task_toml())
    return output_directory / "cell.toml", str(output_directory / "task.toml")
