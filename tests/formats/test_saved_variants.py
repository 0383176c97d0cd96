"""Cell, task and settings files as editors save them and as people type them."""

import re
import unicodedata

import pytest

from agents.settings import AgentSettings
from backend.common.errors import InputError
from backend.common.files import read_toml
from backend.config.cell import CellConfig
from hardware.sim.tasks.schema import TaskConfig

# Enumerated values are in <angle brackets>.
TEMPLATES = {
    CellConfig: """name = "Café"
[arm]
kind = "<franka>"
host = "Robot-1"
model = "<fr3>"
realtime = "<ignore>"
[cameras.Front]
kind = "<realsense>"
serial = "0123"
mount = "<wrist>"
preset = "<high_accuracy>"
[[clear]]
name = "Overhead"
min_m = [0, 0, 0.4]
max_m = [1, 1, 1]
""",
    TaskConfig: """instruction = "Put the cup in the Bin."
[objects."Café cup"]
shape = "<cylinder>"
colour = "<red>"
parts = [{ shape = "<sphere>" }]
[objects.Bin]
shape = "<bin>"
[[success]]
object = "Café cup"
relation = "<in>"
of = "Bin"
""",
    AgentSettings: """provider = "<openai-chat>"
model = "Qwen3-VL"
effort = "<none>"
api_key_source = "<keyring>"
image_coordinates = "<pixels>"
[roles.<grasp>]
effort = "<high>"
""",
}
TEXT_VARIANTS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "trailing whitespace": lambda text: text.replace("\n", " \t\n"),
    "no final newline": str.rstrip,
    "decomposed accents": lambda text: unicodedata.normalize("NFD", text),
    "upper case": lambda text: re.sub("<.*?>", lambda match: match[0].upper(), text),
    "title case": lambda text: re.sub("<.*?>", lambda match: match[0].title(), text),
}


@pytest.fixture
def load_text(tmp_path):
    def load_model(model_type, text, encoding="utf-8"):
        (tmp_path / "file.toml").write_bytes(re.sub("[<>]", "", text).encode(encoding))
        return read_toml(tmp_path / "file.toml", model_type)

    return load_model


@pytest.mark.parametrize("model_type", TEMPLATES)
@pytest.mark.parametrize("variant_name", TEXT_VARIANTS)
def test_read_toml_variant_equals_clean_file(load_text, model_type, variant_name):
    text = TEMPLATES[model_type]
    assert load_text(model_type, TEXT_VARIANTS[variant_name](text)) == load_text(model_type, text)


def test_read_toml_keeps_letter_case_of_free_text(load_text):
    cell = load_text(CellConfig, TEMPLATES[CellConfig])
    assert (cell.name, cell.arm.host, *cell.cameras) == ("Café", "Robot-1", "Front")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_read_toml_in_other_encoding_names_required_one(load_text, encoding):
    with pytest.raises(InputError, match="UTF-8"):
        load_text(CellConfig, TEMPLATES[CellConfig], encoding)


def test_cell_name_with_marks_that_do_not_compose_is_accepted(load_text):
    assert load_text(CellConfig, TEMPLATES[CellConfig].replace("Café", "प्रयोगशाला")).name == "प्रयोगशाला"


@pytest.mark.parametrize(
    ("model_type", "added_text", "expected_detail"),
    [
        (AgentSettings, "[roles.Grasp]", "roles.*letter case"),
        (AgentSettings, "[budget]\ndollars = true", r"budget\.dollars must be a number"),
        (CellConfig, "[limits]\nmargin_m = 5", r"margin_m.*millimeters"),
        (CellConfig, "[workspace]\nmin_m = [0, -450, 0]\nmax_m = [1, 1, 1]", r"min_m\.1.*millimeters"),
        (TaskConfig, "[objects.cube]\nsize_m = [40, 40, 40]", r"size_m\.0.*millimeters"),
    ],
)
def test_read_toml_with_contradiction_names_cause(load_text, model_type, added_text, expected_detail):
    with pytest.raises(InputError, match=expected_detail):
        load_text(model_type, TEMPLATES[model_type] + added_text)
