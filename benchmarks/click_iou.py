"""Measure single-click segmentation IoU on labeled captures and on generated scenes.

Each object of at least 500 pixels is clicked at the pixel farthest from its outline, and the mask is
compared with its label over the pixels that have depth. A refused click scores 0.
"""

from pathlib import Path

import click
import numpy as np

from tests.support.click_iou import compute_click_ious, load_labeled_captures
from tests.support.segmenter_scenes import generate_labeled_scene


def _print_mean_iou(dataset_name: str, ious_by_scene: list[list[float]]) -> None:
    if ious := [iou for scene_ious in ious_by_scene for iou in scene_ious]:
        click.echo(
            f"{dataset_name:<12}{len(ious_by_scene):>4} scenes {len(ious):>5} objects   "
            f"mean IoU {np.mean(ious):.3f}"
        )


@click.command(help=__doc__)
@click.argument(
    "captures_directory",
    metavar="[CAPTURES]",
    required=False,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
)
@click.option(
    "--generated", "generated_count", default=100, help="Number of generated scenes, none used in training."
)
def main(captures_directory: Path | None, generated_count: int) -> None:
    """Print the mean IoU of each dataset."""
    if captures_directory:
        ious_by_capture = {
            capture_name: compute_click_ious(frame, labels)
            for capture_name, frame, labels in load_labeled_captures(captures_directory)
        }
        _print_mean_iou("captures", list(ious_by_capture.values()))
        _print_mean_iou(
            "cluttered",
            [scene_ious for capture_name, scene_ious in ious_by_capture.items() if "test" in capture_name],
        )
    _print_mean_iou(
        "generated", [compute_click_ious(*generate_labeled_scene(seed)) for seed in range(generated_count)]
    )


if __name__ == "__main__":
    main()
