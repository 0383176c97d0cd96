import numpy as np
import pytest

from backend.common.serialization import from_json, to_json
from backend.events.robot import (
    MarkedPointsChanged,
)


@pytest.mark.parametrize(
    "array", [np.eye(4) / 3, np.arange(600, dtype=np.uint16).reshape(20, 30).T, np.empty((0, 3))]
)
def test_array_round_trip_preserves_dtype_and_values(array):
    loaded_array = from_json(MarkedPointsChanged, to_json(MarkedPointsChanged({"m1": array}))).points_m["m1"]
    assert loaded_array.dtype == array.dtype
    assert np.array_equal(loaded_array, array)


def test_from_json_with_object_dtype_raises_value_error():
    stored_json = '{"points_m": {"m1": {"dtype": "O", "shape": [0], "zlib": "eAEDAAAAAAE="}}}'
    with pytest.raises(ValueError, match="OBJECT"):
        from_json(MarkedPointsChanged, stored_json)
