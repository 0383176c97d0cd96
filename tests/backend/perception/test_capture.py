import dataclasses
import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from app.cli import root_command
from backend.common.errors import InputError
from backend.common.refusal_codes import RefusalCode
from backend.perception.capture import ensure_camera_pose, load_capture, save_capture, write_png
from tests.support.box_scenes import get_default_robot
from tests.support.perception_scenes import compute_mask_iou, observe_scene


@pytest.fixture
def scene():
    return observe_scene(
        cube={}, crate={"size_m": (0.12, 0.12, 0.08), "position_m": (0.5, 0.2), "colour": "blue"}
    )


@pytest.fixture
def frame(scene):
    return scene.selector.observation.get_frame("front")


@pytest.fixture
def capture_directory(frame, tmp_path):
    save_capture(frame, tmp_path / "café 1", get_default_robot())
    return tmp_path / "café 1"


def update_metadata(capture_directory, changes):
    """Apply `changes` to camera.json. A value of None removes the key."""
    path = capture_directory / "camera.json"
    metadata = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in metadata.items() if value is not None}))


def run_inspect(capture_directory, output_directory, *pixels):
    pixel_options = [argument for u, v in pixels for argument in ("--pixel", f"{u},{v}")]
    arguments = ["inspect", str(capture_directory), *pixel_options, "--out", str(output_directory), "--json"]
    return json.loads(CliRunner().invoke(root_command, arguments, catch_exceptions=False).stdout)


def test_capture_round_trip_preserves_frame(frame, capture_directory):
    loaded_frame = load_capture(capture_directory)
    for field_name in ("color", "depth", "T_base_camera", "q", "depth_unit_m"):
        assert np.array_equal(getattr(loaded_frame, field_name), getattr(frame, field_name))
    assert vars(loaded_frame.intrinsics) == vars(frame.intrinsics)


def test_ensure_camera_pose_without_pose_estimates_up_axis_and_height(frame):
    T_base_camera = ensure_camera_pose(dataclasses.replace(frame, T_base_camera=None)).T_base_camera
    assert T_base_camera[2] == pytest.approx(frame.T_base_camera[2], abs=0.008)
    assert np.linalg.det(T_base_camera) == pytest.approx(1)


@pytest.mark.parametrize(
    ("file_name", "corrupt_file", "expected_detail"),
    [
        ("depth.png", lambda path: write_png(path, np.full((480, 848), 700, np.uint16)), "848×480"),
        ("depth.png", lambda path: write_png(path, np.ones((480, 640), np.uint8)), "8-bit"),
        ("depth.png", lambda path: write_png(path, np.ones((480, 640, 3), np.uint16)), "3 channels"),
        ("depth.png", lambda path: write_png(path, np.zeros((480, 640), np.uint16)), "no depth"),
        ("depth.png", Path.unlink, "got 0"),
        ("color.png", lambda path: write_png(path, np.zeros((3000, 3000), np.uint8)), "3000×3000"),
        ("color.png", lambda path: path.write_bytes(path.read_bytes()[:99]), "damaged"),
        ("color.png", lambda path: path.write_text("a JPEG"), "not a PNG"),
    ],
)
def test_load_capture_with_invalid_image_names_file_and_cause(
    capture_directory, file_name, corrupt_file, expected_detail
):
    corrupt_file(capture_directory / file_name)
    with pytest.raises(InputError, match=f"{file_name}.*{expected_detail}"):
        load_capture(capture_directory)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("depth_unit_m", 1),
        ("depth_unit_m", 1e-5),
        ("fx", None),
        ("cx", 960),
        ("version", 3),
        ("T_base_camera", np.diag([2, 1, 1, 1]).tolist()),
    ],
)
def test_load_capture_with_invalid_metadata_names_key(capture_directory, key, value):
    update_metadata(capture_directory, {key: value})
    with pytest.raises(InputError, match=rf"camera\.json: .*{key}"):
        load_capture(capture_directory)


@pytest.mark.parametrize("expected_reach", ["checked", "not checked"])
def test_inspect_with_several_pixels_reports_each_in_order(
    scene, frame, capture_directory, tmp_path, expected_reach
):
    if expected_reach == "not checked":
        update_metadata(capture_directory, {"T_base_camera": None})
    depth = frame.depth.copy()
    depth[400:440, 100:140] = 0
    write_png(capture_directory / "depth.png", depth)
    cube_pixel = scene.ground_truth.find_object_pixel("cube", "front")
    crate_pixel = scene.ground_truth.find_object_pixel("crate", "front")

    result = run_inspect(capture_directory, tmp_path / "output", cube_pixel, (120, 420), crate_pixel)

    cube, hole, crate = result["selections"]
    assert result["reach"] == cube["candidates"][0]["reach"] == expected_reach
    mask = cv2.imread(cube["mask"], 0) > 0
    expected_mask = scene.ground_truth.render_object_mask("cube", "front")
    assert compute_mask_iou(mask, expected_mask, depth) > 0.85
    assert cube["candidates"][0]["ok"]
    assert cube["candidates"][0]["width_mm"] == pytest.approx(40, abs=6)
    assert (hole["mask"], hole["code"]) == (None, RefusalCode.NO_DEPTH)
    assert (crate["candidates"], crate["refusal"]["code"]) == ([], RefusalCode.TOO_WIDE)
    assert all(cv2.imread(selection["card"]).std() > 10 for selection in (cube, crate))


def test_inspect_with_pixel_outside_image_names_image_size(capture_directory, tmp_path):
    with pytest.raises(InputError, match="640×480"):
        run_inspect(capture_directory, tmp_path, (640, 10))


def test_inspect_on_real_capture_grasps_flashlight_across_body(captures, tmp_path):
    best_candidate = run_inspect(captures / "arc-tote0", tmp_path, (312, 312))["selections"][0]["candidates"][
        0
    ]
    assert best_candidate["ok"]
    assert 15 < best_candidate["width_mm"] < 45
