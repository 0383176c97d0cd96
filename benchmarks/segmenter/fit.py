"""Train the segmentation network on generated scenes, and write `resources/segmenter.npz`.

Each round segments new scenes with the current network, and trains on the region pairs it evaluated.
"""

import itertools
from pathlib import Path

import click
import numpy as np

from backend.common.serialization import Array, from_json, to_json
from backend.devices.sensor_data import RgbdFrame
from backend.perception.segmentation.merge_features import FEATURE_COUNT
from backend.perception.segmentation.region_merging import (
    WEIGHTS_PATH,
    WEIGHTS_VERSION,
    compute_log_odds,
)
from tests.support.segmenter_scenes import generate_labeled_scene
from tests.support.segmenter_training import collect_training_examples, train_network

FIRST_TRAINING_SEED = 1_000  # lower seeds are reserved for evaluation
_SCENE_FRACTIONS = (0.03, 0.12, 0.35, 0.5)  # per training round
_EPOCH_COUNTS = (4, 4, 4, 14)


def load_or_generate_scene(seed: int, cache_directory: Path) -> tuple[RgbdFrame, Array]:
    """Return the frame and labels for `seed`, generating and caching them on first use."""
    frame_path = cache_directory / f"{seed}.json"
    labels_path = cache_directory / f"{seed}.npy"
    if not labels_path.exists():
        frame, labels = generate_labeled_scene(seed)
        frame_path.write_bytes(to_json(frame))
        np.save(labels_path, labels)
    return from_json(RgbdFrame, frame_path.read_bytes()), np.load(labels_path)


@click.command(help=__doc__)
@click.argument("cache_directory", metavar="DIRECTORY", type=click.Path(file_okay=False, path_type=Path))
@click.option("--scenes", "scene_count", default=3000, help="Generated once, and kept in DIRECTORY.")
@click.option("--out", "output_path", type=click.Path(path_type=Path), default=WEIGHTS_PATH)
def main(cache_directory: Path, scene_count: int, output_path: Path) -> None:
    """Run every training round and save the weights."""
    cache_directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    seeds = itertools.count(FIRST_TRAINING_SEED)
    layers: list[Array] = []
    example_batches: list[Array] = []
    for scene_fraction, epoch_count in zip(_SCENE_FRACTIONS, _EPOCH_COUNTS, strict=True):
        for seed in itertools.islice(seeds, max(1, round(scene_fraction * scene_count))):
            example_batches += collect_training_examples(
                *load_or_generate_scene(seed, cache_directory), layers, rng
            )
        example_batches = [np.concatenate(example_batches)]
        layers = train_network(example_batches[0], epoch_count, rng)
        error_mask = (
            compute_log_odds(layers, example_batches[0][::10, :FEATURE_COUNT]) > 0
        ) != example_batches[0][::10, FEATURE_COUNT]
        click.echo(f"{len(example_batches[0]):,} pairs, {error_mask.mean():.1%} misclassified")
    np.savez(
        output_path,
        version=WEIGHTS_VERSION,
        **{f"layer{layer_index}": layer for layer_index, layer in enumerate(layers)},
    )


if __name__ == "__main__":
    main()
