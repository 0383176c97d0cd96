"""One view of a 50 mm cube, saved as other tools and data sets save theirs."""

import json
from dataclasses import astuple
from pathlib import Path

import cv2
import numpy as np
import open3d
import pytest
import scipy.io

from app.capture_source import CaptureSource
from backend.common.errors import InputError
from backend.common.geometry import make_axis_rotation, make_look_at_transform, make_transform
from backend.config.cell import load_cell
from backend.perception.capture_formats.options import CaptureOptions
from tests.support.command_line import invoke_json_command

CASE_DIRECTORY = Path(__file__).parents[2] / "support" / "cases" / "capture"
CAMERA = json.loads((CASE_DIRECTORY / "camera.json").read_text())
T_BASE_CAMERA = np.array(CAMERA.pop("T_base_camera"))
DEPTH = cv2.imread(CASE_DIRECTORY / "depth.png", cv2.IMREAD_UNCHANGED)
COLOR = cv2.imread(CASE_DIRECTORY / "color.png")
K = np.array([[615.0, 0, 320], [0, 615, 240], [0, 0, 1]])
IMAGES = {"color.jpg": COLOR, "depth.png": DEPTH}
CAMERA_INFO_YAML = """image_width: 640
image_height: 480
camera_name: front
camera_matrix: {rows: 3, cols: 3, data: [615, 0, 320, 0, 615, 240, 0, 0, 1]}
distortion_model: plumb_bob
distortion_coefficients: {rows: 1, cols: 5, data: [0, 0, 0, 0, 0]}
"""
TOPIC_ECHO_TEXT = """header:
  frame_id: "camera_color_optical_frame"
height: 480
width: 640
D: [0.0, 0.0, 0.0, 0.0, 0e-05]
K: [615.0, 0.0, 320.0, 0.0, 615.0, 240.0, 0.0, 0.0, 1.0]
roi: {x_offset: 0, y_offset: 0, height: 0, width: 0}
---
"""
VIEWER_CSV = (
    "Frame Info: \nType,Color\nResolution x,640\nResolution y,480\n\n"
    "Intrinsic:,\nFx,615.0\nFy,615.0\nPPx,320.0\nPPy,240.0\n"
)
OPEN3D_INTRINSICS = open3d.camera.PinholeCameraIntrinsic(640, 480, K)

LAYOUTS = {
    "upper case": {"RGB.JPG": COLOR, "Depth.PNG": DEPTH, "Camera.JSON": CAMERA},
    "float meters": {"color.jpg": COLOR, "depth.npy": np.where(DEPTH, DEPTH / 1000, np.nan), "cam_K.txt": K},
    "float meters, sensor's unit": {
        "color.jpg": COLOR,
        "depth.tiff": DEPTH / np.float32(1000),
        "camera.json": CAMERA,
    },
    "float millimeters": {"color.jpg": COLOR, "depth.npy": DEPTH[..., None].astype("f4"), "K.npy": K},
    "visualization": {**IMAGES, "depth.png": COLOR, "depth.npy": DEPTH, "depth_color.png": COLOR, "K.txt": K},
    "BOP": {
        "rgb.jpg": COLOR,
        "depth.png": DEPTH,
        "camera.json": {"cam_K": K.ravel().tolist(), "depth_scale": 1.0},
    },
    "BOP scene": {
        "rgb/000003.jpg": COLOR,
        "depth/000003.png": DEPTH * 10,
        "mask/000003_000000.png": COLOR,
        "scene_gt.json": {},
        "scene_camera.json": {
            "2": {},
            "3": {"cam_K": K.ravel().tolist(), "depth_scale": 0.1, "cam_t_w2c": [0] * 3},
        },
    },
    "Open3D": {
        "image/00000.jpg": COLOR,
        "depth/00000.png": DEPTH,
        "camera_primesense.json": OPEN3D_INTRINSICS,
    },
    "Open3D recorder": IMAGES
    | {"intrinsic.json": {"intrinsic_matrix": K.T.ravel().tolist(), "depth_scale": 1000}},
    "RealSense JSON": IMAGES
    | {"intrinsics.json": {"color": {"fx": 615, "fy": 615, "ppx": 320, "ppy": 240}, "depth_scale": 0.001}},
    "RealSense Viewer": IMAGES | {"Color_metadata.csv": VIEWER_CSV},
    "RealSense text": IMAGES
    | {"intrinsics.txt": "[ 640x480  p[320 240]  f[615 615]  Inverse Brown Conrady [0 0 0 0 0] ]"},
    "ROS file": IMAGES | {"camera_info.yaml": CAMERA_INFO_YAML},
    "other file name": IMAGES | {"ost.yaml": CAMERA_INFO_YAML, "labels.json": {}},
    "version 1 among other files": {
        **{"color.png": COLOR, "depth.png": DEPTH, "camera.json": CAMERA, "K.txt": K * 2},
        **{"depth_aligned.png": DEPTH * 2, "old_color.jpg": COLOR, "old_depth.png": DEPTH * 2},
    },
    "ROS topic": IMAGES | {"camera_info.txt": TOPIC_ECHO_TEXT},
    "OpenCV": IMAGES
    | {"calib.yml": "%YAML:1.0\n---\n" + CAMERA_INFO_YAML.replace("matrix:", "matrix: !!opencv-matrix")},
    "spreadsheet matrix": IMAGES
    | {"K.csv": "\ufeffFront camera\r\n615,0;0;320\r\n0;615,0;240\r\n0;0;1\r\n;;\r\n"},
    "printed matrix": IMAGES | {"K.txt": str(K)},
    "YCB-Video": {
        "000001-color.jpg": COLOR,
        "000001-depth.png": DEPTH * 10,
        "000001-label.png": COLOR,
        "000001-meta.mat": {"intrinsic_matrix": K, "factor_depth": 10_000},
    },
    "UOC": {
        "000000-color.jpg": COLOR,
        "000000-depth.png": DEPTH,
        "camera_params.json": {
            "img_width": 640,
            "img_height": 480,
            "fx": 615,
            "fy": 615,
            "x_offset": 320,
            "y_offset": 240,
        },
    },
    "DexYCB": {"color_000007.jpg": COLOR, "aligned_depth_to_color_000007.png": DEPTH, "intrinsics.txt": K},
    "TUM": {"rgb/1305031102.175304.jpg": COLOR, "depth/1305031102.160407.png": DEPTH, "camera.json": CAMERA},
    "ScanNet": {
        "color/0.jpg": cv2.resize(COLOR, (1280, 960)),
        "depth/0.png": DEPTH,
        "intrinsic/intrinsic_depth.txt": make_transform(rotation=K),
        "intrinsic/intrinsic_color.txt": make_transform(
            rotation=[[1230, 0, 640.5], [0, 1230, 480.5], [0, 0, 1]]
        ),
        "pose/0.txt": make_transform((3, 4, 1)),
    },
    "GraspNet": {
        "rgb/0000.jpg": COLOR,
        "depth/0000.png": DEPTH,
        "meta/0000.mat": {"intrinsic_matrix": K, "factor_depth": 1000},
        "camK.npy": K,
        "cam0_wrt_table.npy": T_BASE_CAMERA,
        "camera_poses.npy": np.zeros((256, 4, 4)),
    },
    "NOCS": {"0_color.jpg": COLOR, "0_depth.png": DEPTH, "0_meta.txt": "1 6 mug\n2 3 can\n", "K.txt": K},
    "LINEMOD": {
        "rgb/0000.jpg": COLOR,
        "depth/0000.png": DEPTH,
        "gt.yml": "0:\n- obj_id: 1\n",
        "info.yml": f"0:\n  cam_K: {K.ravel().tolist()}\n  depth_scale: 1.0\n",
    },
    "maximum count as hole": IMAGES | {"depth.png": np.where(DEPTH, DEPTH, np.uint16(65535)), "K.txt": K},
    "camel case": {
        "colorImage.jpg": COLOR,
        "depthImage.png": DEPTH,
        "cam.json": {"cameraMatrix": K.tolist()},
    },
    "unit in a text file": IMAGES | {"depth.png": DEPTH * 2, "K.txt": K, "depth_scale.txt": "0.0005\n"},
    "unit in another document": IMAGES
    | {"depth.png": DEPTH * 2, "K.txt": K, "meta.json": {"depth_scale": 2000}},
    "unit as a word": IMAGES | {"camera.json": {"K": K.tolist(), "depth_unit": "mm"}},
    "rectified by ROS": {
        "color_rect.jpg": COLOR,
        "depth_rect.png": DEPTH,
        "camera_info.yaml": "K: [660, 0, 318, 0, 650, 243, 0, 0, 1]\nD: [-0.2, 0, 0, 0, 0]\n"
        "P: [615, 0, 320, 0, 0, 615, 240, 0, 0, 0, 1, 0]",
    },
    "color intrinsics": {
        "color.jpg": cv2.resize(COLOR, (1280, 960)),
        "depth.png": DEPTH,
        "camera.json": CAMERA | {"fx": 1230, "fy": 1230, "cx": 640.5, "cy": 480.5},
    },
}


def write_files(directory, contents_by_name):
    for name, content in contents_by_name.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_bytes(content.encode())
        elif content is OPEN3D_INTRINSICS:
            open3d.io.write_pinhole_camera_intrinsic(path, content)
        elif path.suffix == ".mat":
            scipy.io.savemat(path, content)
        elif isinstance(content, dict | list):
            path.write_text(json.dumps(content))
        else:
            {".npy": np.save, ".txt": np.savetxt}.get(path.suffix, cv2.imwrite)(path, content)


@pytest.fixture
def load_files(tmp_path):
    def load_frame(contents_by_name, path=".", **options):
        write_files(tmp_path, contents_by_name)
        return (
            CaptureSource(tmp_path / path, CaptureOptions(**options), load_cell()).load_selected_frame().frame
        )

    return load_frame


@pytest.mark.parametrize("layout_name", LAYOUTS)
def test_capture_in_each_layout_equals_native_capture(load_files, layout_name):
    frame = load_files(LAYOUTS[layout_name])
    assert np.abs(frame.depth_m - DEPTH / 1000).max() < 1e-6
    assert astuple(frame.intrinsics) == pytest.approx((615, 615, 320, 240))
    assert np.abs(frame.color - COLOR[..., ::-1].astype(int)).mean() < 3
    assert frame.T_base_camera is None


@pytest.mark.parametrize(
    "camera_files",
    [
        {"camera.json": CAMERA | {"T_base_camera": T_BASE_CAMERA.tolist()}},
        {"camera.json": CAMERA | {"T_base_camera": T_BASE_CAMERA.ravel().tolist()}},
        {"camera.json": CAMERA, "pose.txt": T_BASE_CAMERA},
        {"camera.json": CAMERA, "camera_pose.txt": T_BASE_CAMERA.reshape(1, 16)},
        {"K.txt": K, "T_base_camera.npy": T_BASE_CAMERA},
        {"K.txt": K, "meta.json": {"T_base_camera": T_BASE_CAMERA.tolist()}},
        {
            "camera.json": {"K": K.tolist(), "T_base_camera": T_BASE_CAMERA.tolist()},
            "intrinsics.json": {"K": K.tolist(), "depth_scale": 0.001},
        },
    ],
)
def test_capture_pose_in_each_form_is_used(load_files, camera_files):
    assert load_files(IMAGES | camera_files).T_base_camera == pytest.approx(T_BASE_CAMERA)


def test_capture_with_intrinsics_option_keeps_unit_and_pose_of_camera_file(load_files):
    camera = CAMERA | {"cx": 160, "cy": 120, "depth_unit_m": 0.0005, "T_base_camera": T_BASE_CAMERA.tolist()}
    frame = load_files(IMAGES | {"depth.png": DEPTH * 2, "camera.json": camera}, intrinsics="615,615,320,240")
    assert frame.depth_unit_m == 0.0005
    assert frame.T_base_camera == pytest.approx(T_BASE_CAMERA)


def test_capture_with_per_frame_intrinsics_of_other_resolution_is_refused(load_files):
    cameras = {"0": {"cam_K": [1230, 0, 640, 0, 1230, 480, 0, 0, 1]}}
    with pytest.raises(InputError, match="1280×960"):
        load_files({"rgb/0.jpg": COLOR, "depth/0.png": DEPTH, "scene_camera.json": cameras})


def test_capture_pose_over_table_at_other_height_is_used(load_files):
    T_base_camera = make_transform((0, 0, 0.75)) @ T_BASE_CAMERA
    frame = load_files(IMAGES | {"camera.json": CAMERA | {"T_base_camera": T_base_camera.tolist()}})
    assert frame.T_base_camera == pytest.approx(T_base_camera)


LINK_POSE = np.column_stack(
    [T_BASE_CAMERA[:, 2], -T_BASE_CAMERA[:, 0], -T_BASE_CAMERA[:, 1], T_BASE_CAMERA[:, 3]]
)
WRONG_POSES = {
    "looks inverted": np.linalg.inv(T_BASE_CAMERA),
    "as a pose with ROS camera_link": LINK_POSE,
    "as a pose with OpenGL": T_BASE_CAMERA * (1, -1, -1, 1),
    "inverted pose with OpenGL": np.linalg.inv(T_BASE_CAMERA * (1, -1, -1, 1)),
    "transposed": T_BASE_CAMERA.T,
    "millimeters": make_transform(T_BASE_CAMERA[:3, 3] * 1000, T_BASE_CAMERA[:3, :3]),
    "reflection": T_BASE_CAMERA * (1, -1, 1, 1),
    "degrees": T_BASE_CAMERA @ make_transform(rotation=make_axis_rotation((1, 0, 0), 0.6)),
}


@pytest.mark.parametrize("expected_cause", WRONG_POSES)
def test_capture_with_wrong_pose_names_likely_cause(load_files, expected_cause):
    files = IMAGES | {"camera.json": CAMERA | {"T_base_camera": WRONG_POSES[expected_cause].tolist()}}
    with pytest.raises(InputError, match=expected_cause):
        load_files(files)


def test_capture_of_overhead_camera_with_inverted_pose_is_refused(load_files):
    T_camera_base = np.linalg.inv(make_look_at_transform((0.6, 0, 0.6), (0.6, 0, 0), up=(0, 1, 0)))
    files = IMAGES | {"depth.png": np.full_like(DEPTH, 600), "K.txt": K, "pose.txt": T_camera_base}
    with pytest.raises(InputError, match="inverted"):
        load_files(files)
    assert load_files(files, ignores_pose=True).T_base_camera is None


@pytest.mark.parametrize(
    ("changes", "expected_detail"),
    [
        ({"t_base_camera": T_BASE_CAMERA.tolist()}, "Did you mean T_base_camera"),
        ({"T_cam_base": T_BASE_CAMERA.tolist()}, "Did you mean T_base_camera"),
        ({"joint_positions": [0] * 7}, "Did you mean joints"),
        ({"width_mm": 40}, "Did you mean width_m"),
        ({"joints": [0, -45, 0, -135, 0, 90, 45]}, "joints.*degrees"),
        ({"width_m": 40}, "width_m.*millimeters"),
        ({"width": 320, "height": 240}, "320×240.*640×480"),
        ({"cx": 160, "cy": 120}, "320×240.*640×480"),
        ({"cx": 424}, "848×480.*640×480"),
    ],
)
def test_capture_with_contradictory_metadata_names_likely_cause(load_files, changes, expected_detail):
    with pytest.raises(InputError, match=expected_detail):
        load_files(IMAGES | {"camera.json": CAMERA | changes})


def test_capture_cropped_off_center_keeps_principal_point(load_files):
    frame = load_files(
        {"color.jpg": COLOR[:, 200:], "depth.png": DEPTH[:, 200:], "camera.json": CAMERA | {"cx": 120}}
    )
    assert frame.intrinsics.cx == 120


@pytest.mark.parametrize(
    "camera_text",
    [
        CAMERA_INFO_YAML.replace("[0, 0, 0, 0, 0]", "[0.2, 0, 0, 0, 0]"),
        f"cameraMatrix: {K.tolist()}\ndistCoeffs: [[0.2, 0, 0, 0, 0]]",
        f"K: {K.tolist()}\nk1: 0.2\np1: 0",
        f"K: {K.tolist()}\ndistortion: {{k1: 0.2}}",
    ],
    ids=range(4),
)
def test_capture_with_lens_distortion_is_undistorted(load_files, camera_text):
    depth = np.full_like(DEPTH, 800)
    distorted_pixel = cv2.projectPoints(
        np.array([[0.4, 0.3, 1]]), np.zeros(3), np.zeros(3), K, np.array([0.2, 0, 0, 0])
    )[0]
    cv2.circle(depth, distorted_pixel.ravel().round().astype(int), 3, 700, -1)
    frame = load_files({"color.jpg": COLOR, "corrected_depth.png": depth, "camera_info.yaml": camera_text})
    assert np.argwhere(frame.depth == 700).mean(axis=0) == pytest.approx(
        (240 + 0.3 * 615, 320 + 0.4 * 615), abs=1
    )


@pytest.mark.parametrize(
    ("files", "expected_option", "options"),
    [
        (IMAGES | {"depth.png": DEPTH * 5, "K.txt": K}, "--depth-unit", {"depth_unit_m": 0.0002}),
        (IMAGES | {"rgb.jpg": COLOR, "K.txt": K}, "--color", {"color_path": Path("rgb.jpg")}),
        (IMAGES | {"depth.npy": DEPTH * 2, "K.txt": K}, "--depth", {"depth_path": Path("depth.png")}),
        (
            IMAGES | {"camera.json": CAMERA, "meta.json": {"depth_scale": 0.0005}},
            "--depth-unit",
            {"depth_unit_m": 0.001},
        ),
        (IMAGES | {"camera.json": "{"}, "--intrinsics", {"intrinsics": "615,615,320,240"}),
        (IMAGES | {"K.txt": K, "pose.txt": make_transform((12, 0, 1))}, "--no-pose", {"ignores_pose": True}),
        (IMAGES, "--intrinsics", {"intrinsics": "615,615,320,240"}),
        (
            IMAGES | {"K.txt": K, "depth_K.txt": K - np.diag([230, 230, 0])},
            "--intrinsics",
            {"intrinsics": "615,615,320,240"},
        ),
        (
            {"a.jpg": COLOR, "b.png": DEPTH, "K.txt": K},
            "--depth",
            {"color_path": Path("a.jpg"), "depth_path": Path("b.png")},
        ),
        (
            {
                "rgb/01.jpg": COLOR,
                "rgb/02.jpg": COLOR,
                "depth/01.png": DEPTH // 2,
                "depth/02.png": DEPTH,
                "K.txt": K,
            },
            "--frame",
            {"frame_name": "2"},
        ),
    ],
)
def test_ambiguous_capture_names_option_that_settles_it(load_files, files, expected_option, options):
    with pytest.raises(InputError, match=f"{expected_option}[ .]"):
        load_files(files)
    assert np.abs(load_files({}, **options).depth_m - DEPTH / 1000).max() < 1e-6


def test_capture_given_by_image_path_uses_files_of_that_frame(load_files):
    files = {f"frame-{index}.{name}": image for name, image in IMAGES.items() for index in (1, 2)}
    files |= {"frame-1.intrinsics.txt": K - np.diag([99, 99, 0]), "frame-2.intrinsics.txt": K}
    assert load_files(files, "frame-2.color.jpg").intrinsics.fx == 615


def test_capture_given_by_unpaired_image_is_refused(load_files):
    with pytest.raises(InputError, match=r"depth_filtered\.png"):
        load_files(IMAGES | {"depth_filtered.png": DEPTH, "K.txt": K}, "depth_filtered.png")


def test_directory_of_captures_lists_them_in_numeric_order(tmp_path):
    for name in ("depth-test-10/front", "depth-test-9/front"):
        write_files(tmp_path / name, IMAGES)
    source = CaptureSource(tmp_path, CaptureOptions(), load_cell())
    assert [source.get_frame_name(index) for index in range(source.frame_count)] == [
        "depth-test-9/front",
        "depth-test-10/front",
    ]


def test_capture_with_truncated_jpeg_names_file(load_files, tmp_path):
    load_files(IMAGES | {"K.txt": K})
    (tmp_path / "color.jpg").write_bytes((tmp_path / "color.jpg").read_bytes()[:-5000])
    with pytest.raises(InputError, match=r"color\.jpg.*truncated"):
        load_files({})


def test_inspect_with_larger_color_measures_cube_and_keeps_foreign_files(tmp_path):
    camera = CAMERA | {"fx": 307.5, "fy": 307.5, "cx": 160, "cy": 120}
    write_files(
        tmp_path,
        {"color.png": COLOR, "depth.png": DEPTH[::2, ::2], "camera.json": camera, "mask-1.png": "mine"},
    )
    for _ in range(2):
        (selection,) = invoke_json_command("inspect", tmp_path, "--pixel", "160,105", "--out", tmp_path)[
            "selections"
        ]
    assert selection["measurements"]["extent_mm"] == pytest.approx([50] * 3, abs=6)
    assert (tmp_path / "mask-1.png").read_text() == "mine"
    assert [Path(selection[key]).name for key in ("mask", "card")] == ["mask-1-2.png", "card-1.png"]
    assert cv2.imread(selection["mask"]).shape[:2] == (240, 320)
