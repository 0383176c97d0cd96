"""Saving a cell file in the forms in which people write it."""

import unicodedata

import pytest

from backend.config.cell import load_cell
from backend.config.cell_document import CellDocument

TABLES_TEXT = """name = "bench"
[arm]
kind = "mujoco"
[cameras."entrée"]
kind = "mujoco"
[cameras.side]
kind = "mujoco"

# Measured in May.
[[keep_out]]
min_m = [0.0, 0.5, 0.0]
max_m = [0.1, 0.6, 0.4]

# The monitor.
[[keep_out]]
min_m = [0.0, 0.5, 0.0]
max_m = [
  0.1,  # its stand
  0.6,
  0.4,
]
"""
BOX_TEXT = "{min_m = [0.0, 0.5, 0.0], max_m = [0.1, 0.6, 0.4]}"
DOTTED_TEXT = f"""name = "bench"  # its label
arm.kind = "mujoco"
cameras."entrée".kind = "mujoco"
cameras.side.kind = "mujoco"
keep_out = [{BOX_TEXT}, {BOX_TEXT}]
"""
INLINE_TEXT = f"""name = "bench"  # its label
arm = {{kind = "mujoco"}}
cameras = {{"entrée" = {{kind = "mujoco"}}, side = {{kind = "mujoco"}}}}
keep_out = [{BOX_TEXT}, {BOX_TEXT}]
"""
TEXTS = {
    "tables": TABLES_TEXT,
    "crlf": TABLES_TEXT.replace("\n", "\r\n"),
    "no final newline": TABLES_TEXT.rstrip(),
    "decomposed accents": unicodedata.normalize("NFD", TABLES_TEXT),
    "dotted keys": DOTTED_TEXT,
    "inline tables": INLINE_TEXT,
}


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_save_changes_applies_edits_and_keeps_comments_and_line_ends(tmp_path, text):
    (path := tmp_path / "bench.toml").write_bytes(text.encode())
    box = {"min_m": [0.0, 0.5, 0.0], "max_m": [0.1, 0.6, 0.4]}
    old_values = {"cameras": {"entrée": {"mount": "fixed"}, "side": {}}, "keep_out": {0: box, 1: box}}
    new_values = {
        "table_z_m": -0.01,
        "tool": {"load_kg": 0.2},
        "cameras": {"entrée": {"mount": "wrist"}},
        "keep_out": {1: box | {"max_m": [0.2, 0.6, 0.5]}, -1: box},
    }
    CellDocument.load_file(path).save_changes(old_values, new_values, path)
    cell = load_cell(path)
    assert (cell.table_z_m, cell.tool.load_kg) == (-0.01, 0.2)
    assert {name: camera.mount for name, camera in cell.cameras.items()} == {"entrée": "wrist"}
    assert [box.max_m for box in cell.keep_out] == [(0.2, 0.6, 0.5), (0.1, 0.6, 0.4)]
    saved_text = path.read_bytes().decode()
    assert saved_text.count("#") == text.count("#")
    assert saved_text.count("\r\n") == saved_text.count("\n") * ("\r\n" in text)
