"""Refusal of unreliable samples by the hand-eye solver."""

from dataclasses import replace

import pytest

from backend.calibration.hand_eye import solve_hand_eye
from backend.common.errors import RefusedError
from backend.common.geometry import make_axis_rotation, make_transform
from backend.common.refusal_codes import RefusalCode

pytestmark = [
    pytest.mark.xdist_group("calibration_samples"),
    pytest.mark.filterwarnings("error::DeprecationWarning"),
]


@pytest.fixture
def samples(get_samples):
    return get_samples("wrist")


def get_refusal_code(samples):
    with pytest.raises(RefusedError) as error:
        solve_hand_eye(samples)
    return error.value.refusal.code


def displace_sample(sample, T_offset):
    return replace(sample, T_carrier_mount=T_offset @ sample.T_carrier_mount)


def test_solve_hand_eye_with_too_few_samples_is_refused(samples):
    assert get_refusal_code(samples[:11]) == RefusalCode.FEW_VIEWS


def test_solve_hand_eye_with_one_rotation_axis_is_refused(samples):
    T_first = samples[0].T_carrier_mount
    rotated_samples = [
        replace(
            sample,
            T_carrier_mount=T_first @ make_transform(rotation=make_axis_rotation((0, 0, 1), index / 9)),
        )
        for index, sample in enumerate(samples)
    ]
    assert get_refusal_code(rotated_samples) == RefusalCode.LITTLE_ROTATION


def test_solve_hand_eye_with_slipped_board_is_refused(samples):
    T_slip = make_transform((0.03, 0, 0), make_axis_rotation((0, 0, 1), 0.3))
    slipped_samples = samples[:8] + [displace_sample(sample, T_slip) for sample in samples[8:]]
    assert get_refusal_code(slipped_samples) == RefusalCode.SOLVERS_DISAGREE


def test_solve_hand_eye_with_loose_mount_is_refused(samples):
    noisy_samples = [
        displace_sample(sample, make_transform((0, 0.006 * (-1) ** index, 0)))
        for index, sample in enumerate(samples)
    ]
    assert get_refusal_code(noisy_samples) == RefusalCode.HELD_OUT_ERROR
