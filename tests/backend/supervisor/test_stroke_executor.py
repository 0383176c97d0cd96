import numpy as np
import pytest

from backend.common.geometry import make_transform
from backend.supervisor.stroke_executor import compute_raised_poses

PLANNED_POSES = np.array([make_transform((0.5, 0, 0.02)), make_transform((0.4, 0, 0.02))])


def test_compute_raised_poses_after_upward_creep_ends_above_the_planned_end():
    poses = compute_raised_poses(make_transform((0.46, 0, 0.025)), PLANNED_POSES)
    assert poses[[0, -1], :3, 3] == pytest.approx(np.array([(0.46, 0, 0.025), (0.4, 0, 0.025)]))


@pytest.mark.parametrize(
    "position_m",
    [(0.46, 0, 0.015), (0.46, 0.005, 0.02), (0.46, 0.005, 0.025), (0.401, 0, 0.025)],
    ids=["below", "beside", "above_and_beside", "at_the_end"],
)
def test_compute_raised_poses_after_another_deviation_is_none(position_m):
    assert compute_raised_poses(make_transform(position_m), PLANNED_POSES) is None
