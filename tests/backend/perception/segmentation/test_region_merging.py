import numpy as np

from backend.perception.segmentation.region_merging import compute_log_odds
from tests.support.segmenter_scenes import generate_labeled_scene
from tests.support.segmenter_training import collect_training_examples, train_network


def test_merge_network_trained_on_generated_scenes_halves_baseline_error():
    rng = np.random.default_rng(0)
    batches = [
        batch
        for seed in (2, 4, 5)
        for batch in collect_training_examples(*generate_labeled_scene(seed), None, rng)
    ]
    examples = np.concatenate(batches)
    features = examples[:, :-2]
    is_same_object = examples[:, -2] > 0
    is_misclassified = (compute_log_odds(train_network(examples, 40, rng), features) > 0) != is_same_object
    baseline_error = min(is_same_object.mean(), 1 - is_same_object.mean())
    assert is_misclassified.mean() < baseline_error / 2
