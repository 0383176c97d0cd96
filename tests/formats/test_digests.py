"""Digests equal those of release 0.1.0, also after a field with a default is added."""

import dataclasses
import hashlib
import json

import numpy as np
import pytest
from pydantic import create_model

from agents.playbook.store import PlaybookStore
from agents.prices import ModelPrice
from agents.settings import AgentSettings, RoleSettings, load_settings
from app.evaluation.result_store import load_manifest, open_result_store
from app.evaluation.trial import EvaluationConfig
from backend.calibration.store import read_calibration_text
from backend.common.geometry import Nudge
from backend.common.serialization import Array, from_json, to_digest_json, value_type
from backend.config.arm import ArmConfig
from backend.config.cameras import CameraConfig
from backend.config.cell import CellConfig
from backend.config.end_effector import EndEffectorConfig
from backend.config.limits import SafetyLimits
from backend.domain.proposal import Proposal
from backend.domain.selection import Selection
from backend.robot.model import RobotModel
from backend.teaching.playbook import Playbook
from backend.teaching.taught_pose import compute_hardware_fingerprint, create_taught_pose
from hardware.sim.tasks.definitions import load_task
from tests.formats.fixture_files import FIXTURE_DIRECTORY, TAUGHT_PLAYBOOK_SHA256, load_fixture_json

pytestmark = pytest.mark.usefixtures("installed_fixtures")

TASK_PATH = FIXTURE_DIRECTORY / "stack.toml"


class ExtendedTool(EndEffectorConfig):
    added_setting: float = 1.5


class ExtendedLimits(SafetyLimits):
    added_setting: float = 1.5


class ExtendedCamera(CameraConfig):
    added_setting: float = 1.5


class ExtendedCell(CellConfig):
    cameras: dict[str, ExtendedCamera]
    tool: ExtendedTool = ExtendedTool()
    limits: ExtendedLimits = ExtendedLimits()
    added_section: ExtendedLimits = ExtendedLimits()


class ExtendedSettings(AgentSettings):
    added_setting: float = 1.5


@value_type
class ExtendedPlaybook(Playbook):
    added_setting: float = 1.5
    added_array: Array = dataclasses.field(default_factory=lambda: np.zeros(3))
    added_value: Nudge = dataclasses.field(default_factory=Nudge)


def compute_sha256(config):
    return hashlib.sha256(to_digest_json(config)).hexdigest()


def add_defaulted_field(instance):
    """Return a copy of the `value` instance as a subclass that has one more field."""

    @value_type
    class Extended(type(instance)):
        added_setting: float = 1.5

    return Extended(*(getattr(instance, field.name) for field in dataclasses.fields(instance)))


@pytest.fixture
def taught_playbook():
    return PlaybookStore().get_playbook(TAUGHT_PLAYBOOK_SHA256)


@pytest.fixture
def extended_cell(simulated_cell):
    return ExtendedCell.model_validate(simulated_cell.model_dump())


def test_cell_digest_with_every_key_set_equals_released_digest(real_cell):
    assert compute_sha256(real_cell) == "ea72af036c95a86061c255fbd7734a8dc47dc8d4a2069629f94dac48d5a7402f"


def test_cell_digest_with_defaults_equals_released_digest():
    cell = CellConfig(
        name="minimal", arm=ArmConfig(kind="mujoco"), cameras={"front": CameraConfig(kind="mujoco")}
    )
    assert compute_sha256(cell) == "adc617226f96ef0999a10889c1bcd948bc3b7080cf3d8770e8b08e3b4643257e"


def test_settings_digest_with_every_key_set_equals_released_digest():
    assert (
        compute_sha256(load_settings()) == "b943fb03018c8ee0bb2c2b6b1534a3d545e84c542d8521172aa27e0465379801"
    )


def test_settings_digest_with_nested_defaults_equals_released_digest():
    settings = AgentSettings(roles={"main": RoleSettings()}, prices={"m": ModelPrice(input=1, output=2)})
    assert compute_sha256(settings) == "3934fd21b8c9c3225d95e9fab172ad33d3bbc0c5ac99c816b20b707d44a2be72"


def test_hardware_fingerprint_of_calibrated_cell_equals_released_digests(real_cell):
    fingerprint = compute_hardware_fingerprint(RobotModel(real_cell), read_calibration_text(real_cell))
    assert (fingerprint.tool, fingerprint.calibration) == ("e4f29c76a325", "39069807bd6c")


def test_playbook_name_recomputed_equals_released_name(taught_playbook):
    assert Playbook(taught_playbook.text, taught_playbook.taught_poses).sha256 == TAUGHT_PLAYBOOK_SHA256


def test_taught_pose_id_recomputed_equals_released_id(simulated_cell):
    proposal = from_json(Proposal, (FIXTURE_DIRECTORY / "teaching_inputs" / "proposal.json").read_bytes())
    selection = from_json(Selection, (FIXTURE_DIRECTORY / "teaching_inputs" / "selection.json").read_bytes())
    assert create_taught_pose(RobotModel(simulated_cell), proposal, selection, None, "").id == "6ff6aa70f1ad"


def test_evaluation_digests_with_added_fields_equal_released_digests(
    extended_cell, taught_playbook, tmp_path
):
    setup = EvaluationConfig(extended_cell, "builtin", taught_playbook, ExtendedSettings())
    with open_result_store(tmp_path, setup, [str(TASK_PATH)]):
        parameters = load_manifest(tmp_path)
    stored = load_fixture_json("evaluation/eval.json")
    assert (parameters.cell, parameters.settings) == (stored["cell"], stored["settings"])


def test_task_digest_with_added_field_equals_released_digest():
    task = load_task(TASK_PATH)
    extended_type = create_model("ExtendedTask", __base__=type(task), added_setting=(float, 1.5))
    extended_task = extended_type.model_validate(task.model_dump())
    assert compute_sha256(extended_task) == load_fixture_json("evaluation/eval.json")["tasks"]["stack"]


def test_tool_fingerprint_with_added_field_equals_released_digest(extended_cell):
    assert compute_hardware_fingerprint(RobotModel(extended_cell), "").tool == "56d65eced954"


def test_playbook_name_with_added_fields_equals_released_name(taught_playbook):
    assert (
        ExtendedPlaybook(taught_playbook.text, taught_playbook.taught_poses).sha256 == TAUGHT_PLAYBOOK_SHA256
    )


def test_playbook_content_with_added_field_set_includes_the_field(taught_playbook):
    playbook = ExtendedPlaybook(taught_playbook.text, added_setting=2.0)
    assert json.loads(playbook.content)["added_setting"] == 2.0


def test_taught_pose_digest_with_added_field_is_unchanged(taught_playbook):
    pose = taught_playbook.taught_poses[0]
    assert compute_sha256(add_defaulted_field(pose)) == compute_sha256(pose)


def test_object_template_digest_with_added_field_is_unchanged(taught_playbook):
    template = taught_playbook.taught_poses[0].target_template
    assert compute_sha256(add_defaulted_field(template)) == compute_sha256(template)


def test_cell_digest_with_added_nested_field_set_changes(extended_cell):
    changed_cell = extended_cell.model_copy(update={"limits": ExtendedLimits(added_setting=2.0)})
    assert compute_sha256(changed_cell) != compute_sha256(extended_cell)
