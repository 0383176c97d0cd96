import numpy as np
import pytest

from backend.sampling.outline_chords import compute_corner_mask
from tests.support.box_scenes import build_box_selection

DIAGONAL = np.sqrt(0.5)


@pytest.mark.parametrize(
    ("half_width_m", "offset_m", "closing_axis", "contact_width_m", "is_corner"),
    [
        pytest.param(0.05, (0.03, 0.03), (DIAGONAL, -DIAGONAL), 0.07, True, id="corner"),
        pytest.param(0.03, (0, 0), (0, 1), 0.06, False, id="middle"),
        pytest.param(0.03, (0.047, 0), (0, 1), 0.06, False, id="end"),
    ],
)
def test_corner_mask_of_box_is_set_only_across_a_corner(
    half_width_m, offset_m, closing_axis, contact_width_m, is_corner
):
    selection = build_box_selection(((0.45, -half_width_m, 0), (0.55, half_width_m, 0.08)))
    position_m = np.array([(0.5 + offset_m[0], offset_m[1], 0.07)])
    mask = compute_corner_mask(
        selection, np.array([contact_width_m]), position_m, np.array([(*closing_axis, 0)]), 0.009
    )
    assert mask.tolist() == [is_corner]
