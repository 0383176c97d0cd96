"""Loading and validation of cell files."""

import pytest

from backend.common.errors import InputError
from backend.config.arm import ArmConfig
from backend.config.cameras import CameraConfig
from backend.config.cell import CellConfig, load_cell

FILE_NAME = "la cellule à Zoë.toml"
MINIMAL_TOML = """name = "bench-2"

[arm]
kind = "franka"
host = "127.0.0.7"

[cameras.front]
kind = "realsense"
serial = "123456789012"
mount = "fixed"
"""
SIMULATED_TOML = 'name = "simulated"\narm.kind = "mujoco"\n[cameras.front]\nkind = "mujoco"\n'

# case name -> (file content, pattern of the key, value or line that the error must name)
INVALID_FILES = {
    "unknown key": (MINIMAL_TOML + "colour = 1", r"cameras\.front\.colour"),
    "misspelled key": ("keepout = []\n" + MINIMAL_TOML, "keepout.*keep_out"),
    "invalid name": (MINIMAL_TOML.replace("bench-2", "../bench"), r"name.*\.\./bench"),
    "missing host": (MINIMAL_TOML.replace('host = "127.0.0.7"', ""), "arm.*host.*franka"),
    "missing serial": (MINIMAL_TOML.replace('serial = "123456789012"', ""), "front.*serial.*realsense"),
    "unknown arm kind": (MINIMAL_TOML.replace("franka", "ur5"), r"arm\.kind"),
    "nan limit": (MINIMAL_TOML + "[limits]\nspeed = nan", r"limits\.speed"),
    "boolean limit": (MINIMAL_TOML + "[limits]\nmax_speed = true", r"limits\.max_speed must .*true"),
    "limit out of range": (MINIMAL_TOML + "[limits]\nmax_speed = 1.5", r"limits\.max_speed.*1\.5"),
    "inverted box": (
        MINIMAL_TOML + "[[keep_out]]\nmin_m = [0, 0, 1]\nmax_m = [1, 1, 0]",
        r"keep_out\.0.*min_m = \[0.0, 0.0, 1.0\]",
    ),
    "real camera pose": (MINIMAL_TOML + "look_at_m = [1, 0, 0]", r"front.*look_at_m.*\[1.0, 0.0, 0.0\]"),
    "depth width alone": (MINIMAL_TOML + "depth_width = 848", "front.*depth_width and depth_height"),
    "exposure over frame period": (MINIMAL_TOML + "exposure_ms = 8500", r"front.*exposure_ms.*33\.3.*8500"),
    "boolean exposure": (MINIMAL_TOML + "exposure_ms = true", r"front\.exposure_ms"),
    "unknown preset": (MINIMAL_TOML + 'preset = "accurate"', r"front\.preset.*high_accuracy"),
    "simulated emitter": (SIMULATED_TOML + "emitter = false", "front.*emitter.*mujoco"),
    "real arm, simulated camera": (MINIMAL_TOML.replace("realsense", "mujoco"), r"front\.kind.*mujoco"),
    "simulated arm, real camera": (MINIMAL_TOML.replace("franka", "mujoco"), r"front\.kind.*realsense"),
    "no view direction": (
        SIMULATED_TOML + "position_m = [1, 0, 1]\nlook_at_m = [1, 0, 1]",
        r"front\.position_m.*look_at_m.*\[1.0, 0.0, 1.0\]",
    ),
    "duplicate serial": (
        MINIMAL_TOML + '[cameras.side]\nkind = "realsense"\nserial = "0123456789012"',
        r"front\.serial.*side\.serial.*0123456789012",
    ),
    "unquoted serial": (MINIMAL_TOML.replace('"123456789012"', "012345678901"), "line 9.*serial.*quotes"),
    "unquoted address": (MINIMAL_TOML.replace('"127.0.0.7"', "127.0.0.7"), "line 5.*address.*quotes"),
    "curly quotes": (MINIMAL_TOML.replace('"bench-2"', "“bench-2”"), "line 1.*curly quotes"),
    "decimal comma": (MINIMAL_TOML + "[limits]\nspeed = 0,25", r"line 12.*0\.5"),
    "table for array": (MINIMAL_TOML + "[keep_out]", "keep_out.*double brackets"),
    "newer version": ("version = 2\n" + MINIMAL_TOML, "version 1"),
    "cp1252": ((MINIMAL_TOML + "# côté").encode("cp1252"), "line 11.*UTF-8"),
    "utf-16-le": (MINIMAL_TOML.encode("utf-16-le"), "UTF-8"),
    "utf-16": (MINIMAL_TOML.encode("utf-16"), "UTF-8"),
    "oversized": (MINIMAL_TOML + "#" * 1_000_000, "limit"),
}


@pytest.fixture
def load_content(tmp_path):
    def write_and_load(content):
        path = tmp_path / FILE_NAME
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_cell(path)

    return write_and_load


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + MINIMAL_TOML,
        MINIMAL_TOML.replace("\n", "\r\n"),
        MINIMAL_TOML.replace('"123456789012"', "123456789012"),
    ],
    ids=["byte order mark", "crlf", "numeric serial"],
)
def test_load_cell_with_equivalent_notation_returns_equal_config(load_content, content):
    assert load_content(content) == load_content(MINIMAL_TOML)


@pytest.mark.parametrize(("content", "expected_pattern"), INVALID_FILES.values(), ids=INVALID_FILES)
def test_load_cell_with_invalid_file_names_path_and_location(load_content, content, expected_pattern):
    with pytest.raises(InputError, match=expected_pattern) as error:
        load_content(content)
    assert FILE_NAME in str(error.value)


# `model_construct` skips validation, and so stands for a kind that is added to the schema later.
@pytest.mark.parametrize(("kind", "expected"), [("mujoco", False), ("franka", True), ("ur5", True)])
def test_cell_is_real_unless_arm_kind_is_known_simulator(kind, expected):
    cell = CellConfig.model_construct(name="bench", arm=ArmConfig.model_construct(kind=kind))
    assert cell.is_real is expected


@pytest.mark.parametrize(("kind", "expected"), [("mujoco", False), ("realsense", True), ("zed", True)])
def test_camera_is_real_unless_kind_is_known_simulator(kind, expected):
    assert CameraConfig.model_construct(kind=kind).is_real is expected


@pytest.mark.parametrize(
    ("table_z_m", "expected_z_range_m"), [(0, (0, 0.7)), (-0.1, (-0.1, 0.7)), (0.1, (0.1, 0.8))]
)
def test_tcp_bounds_by_default_follow_the_table(table_z_m, expected_z_range_m):
    stored_cell = load_cell().model_copy(update={"table_z_m": table_z_m}).model_dump_json()
    bounds = CellConfig.model_validate_json(stored_cell).tcp_bounds
    assert (bounds.min_m[2], bounds.max_m[2]) == pytest.approx(expected_z_range_m)


def test_tcp_bounds_with_explicit_workspace_ignore_the_table():
    workspace = {"min_m": (0.2, -0.45, 0.0), "max_m": (0.8, 0.45, 0.7)}
    cell = CellConfig.model_validate(load_cell().model_dump() | {"table_z_m": -0.1, "workspace": workspace})
    assert cell.tcp_bounds.min_m == workspace["min_m"]
