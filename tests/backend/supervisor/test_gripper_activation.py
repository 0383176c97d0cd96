"""The supervised activation sweep, and guarded grips, with a simulated Robotiq 2F-85."""

from dataclasses import replace

import pytest

from backend.common.errors import RefusedError
from backend.common.refusal_codes import RefusalCode
from backend.config.cell import CellConfig
from tests.support.contact_harness import LIMIT_N, ContactTestHarness
from tests.support.supervisor_harness import (
    get_low_resolution_cell,
    isolate_user_directories,
    open_supervisor_harness,
)


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    tables = get_low_resolution_cell().model_dump(exclude={"tool"})
    cell = CellConfig.model_validate(tables | {"gripper": {"model": "robotiq_2f85", "mount_angle_deg": -45}})
    with (
        isolate_user_directories(tmp_path_factory.mktemp("user")),
        open_supervisor_harness(cell=cell) as harness,
    ):
        yield ContactTestHarness(harness.core)


def activate_with_refusal(harness, monkeypatch):
    """Activate a gripper whose sweep closes the fingers, and return the refusal."""
    gripper = harness.core.devices.gripper
    get_state = gripper.get_state
    monkeypatch.setattr(gripper, "get_state", lambda: replace(get_state(), needs_activation=True))
    monkeypatch.setattr(gripper, "start_activation", lambda: gripper.move_to_width(0.0, 0.01))
    with pytest.raises(RefusedError) as error_info:
        harness.supervisor.activate_gripper()
    harness.core.devices.clock.sleep(0.3)
    return error_info.value.refusal


def test_activation_whose_pads_would_reach_table_moves_nothing(harness, monkeypatch):
    harness.reset_with_part(position_m=(0.5, 0.2))
    harness.teleport_gripper(0.008, width_m=0.085)
    assert activate_with_refusal(harness, monkeypatch).code == RefusalCode.TABLE
    assert harness.supervisor.get_robot_state()[1].width_m == pytest.approx(0.085, abs=1e-4)


def test_activation_that_meets_fixed_part_stops_fingers(harness, monkeypatch):
    harness.reset_with_part(fixed=True)
    harness.teleport_gripper(0.025, width_m=0.085, y_m=0.015)
    assert activate_with_refusal(harness, monkeypatch).code == RefusalCode.CONTACT
    assert harness.supervisor.get_robot_state()[1].width_m > 0.065
    assert harness.true_peak_n < LIMIT_N


def test_grip_of_wide_fixed_part_off_center_stays_below_force_limit(harness):
    harness.reset_with_part(size_m=(0.04, 0.065, 0.04), fixed=True)
    result = harness.grasp_part(0.004, distance_m=0)
    assert (result.refusal, result.grasp_state) == (None, "held")
    assert result.T_base_tcp[1, 3] == pytest.approx(0, abs=0.001)
    assert harness.true_peak_n < LIMIT_N
