"""Assembles one RGB-D frame from its files, and refuses contradictions between them."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from backend.common.errors import InputError
from backend.common.pose_formats import NotAPoseError, read_pose_file
from backend.common.serialization import Array
from backend.config.cell import CellConfig
from backend.devices.sensor_data import CameraIntrinsics, RgbdFrame
from backend.perception.capture_formats import frame_settings, images
from backend.perception.capture_formats.camera_documents import (
    CameraDocument,
    parse_intrinsics_option,
    read_camera_documents,
)
from backend.perception.capture_formats.camera_file import describe_camera, is_version_1_document
from backend.perception.capture_formats.intrinsics import select_camera
from backend.perception.capture_formats.layout import FrameFiles, is_rectified_image
from backend.perception.capture_formats.options import CaptureOptions
from backend.perception.pose_conventions import PoseEvidence, SupportFit

_MAX_ASPECT_DIFFERENCE = 0.01


@dataclass(frozen=True)
class LoadedCapture:
    """A frame, and a sentence for each assumption or conversion that the user should know of."""

    frame: RgbdFrame
    notes: tuple[str, ...] = ()


def load_frame(files: FrameFiles, options: CaptureOptions, cell: CellConfig) -> LoadedCapture:
    """Load and validate the frame of `files`. Raise `InputError` if it is invalid or ambiguous."""
    color_path = options.color_path or _select_path(files, files.color_paths, "color")
    depth_path = options.depth_path or _select_path(files, files.depth_paths, "depth")
    document_groups, notes = _read_document_groups(files, options)
    cameras = [
        describe_camera(document, is_rectified_image(depth_path))
        for document in next(filter(_has_intrinsics, document_groups))
        if document.has_intrinsics
    ]
    settings = frame_settings.collect_frame_settings(document_groups, None if options.ignores_pose else cell)
    color = images.read_color_image(color_path)
    raw_depth = images.read_depth_image(depth_path)
    color_size, depth_size = ((image.shape[1], image.shape[0]) for image in (color, raw_depth))
    if abs(color_size[0] * depth_size[1] / (color_size[1] * depth_size[0]) - 1) > _MAX_ASPECT_DIFFERENCE:
        raise InputError(
            f"{color_path} is {color_size[0]}×{color_size[1]} and {depth_path.name} is {depth_size[0]}×"
            f"{depth_size[1]}, so they do not show one view. Save depth aligned to color."
        )
    camera, intrinsics = select_camera(cameras, color_size, depth_size)
    stated_unit = _find_stated_unit(document_groups, options)
    raw_unit_m = images.determine_depth_unit(
        raw_depth, depth_path, stated_unit, intrinsics.fx / depth_size[0]
    )
    if not stated_unit or stated_unit[0] != raw_unit_m:
        notes.append(f"Depth is read in {'meters' if raw_unit_m == 1 else 'millimeters'}.")
    depth, depth_unit_m = images.quantize_depth(raw_depth, raw_unit_m)
    if color_size != depth_size:
        color = _resize_color(color, depth_size)
        notes.append(
            f"Pixels refer to the {depth_size[0]}×{depth_size[1]} depth image, to which color is scaled."
        )
    if camera.distortion is not None:
        color, depth = _undistort_images(color, depth, intrinsics, camera.distortion)
        notes.append("Pixels refer to the undistorted image.")
    frame = RgbdFrame(
        "capture",
        0.0,
        color,
        depth,
        depth_unit_m,
        intrinsics,
        q=None if settings.joints is None else np.array(settings.joints),
        width_m=settings.width_m,
        depth_noise_m=settings.depth_noise_m,
    )
    if options.ignores_pose or options.pose_path:
        return LoadedCapture(apply_pose_option(frame, options, cell), tuple(notes))
    if stated_pose := frame_settings.find_stated_pose(document_groups):
        source, T_base_camera = stated_pose
        frame = _apply_pose(frame, T_base_camera, f"{source}: T_base_camera", cell)
        return LoadedCapture(frame, tuple(notes))
    frame, pose_notes = _apply_unnamed_pose(frame, files.list_pose_paths(), cell)
    if frame.T_base_camera is None and (pose_key := frame_settings.find_unused_pose_key(document_groups)):
        pose_notes.append(f"{pose_key[:40]} is not used, because only T_base_camera names the robot's base.")
    return LoadedCapture(frame, (*notes, *pose_notes))


def apply_pose_option(frame: RgbdFrame, options: CaptureOptions, cell: CellConfig) -> RgbdFrame:
    """Return `frame` with the pose of `--pose`, or else without a pose and joint angles."""
    if options.pose_path is None:
        return dataclasses.replace(frame, q=None)
    return _apply_pose(frame, read_pose_file(options.pose_path), f"{options.pose_path}: the pose", cell)


def _select_path(files: FrameFiles, paths: list[Path], kind: str) -> Path:
    if kind == "depth" and len(paths) > 1:
        paths = [path for path in paths if not images.is_visualization(path)] or paths
    if len(paths) == 1:
        return paths[0]
    names = " and ".join(str(path.relative_to(files.directory)) for path in paths[:3])
    problem = (
        f"{names} may each be the {kind} image"
        if paths
        else f"no {kind} image, such as {kind}.png, was found"
    )
    raise InputError(f"{files.directory}: {problem}. Name it with --{kind} FILE.")


def _has_intrinsics(documents: list[CameraDocument]) -> bool:
    return any(document.has_intrinsics for document in documents)


def _read_document_groups(
    files: FrameFiles, options: CaptureOptions
) -> tuple[list[list[CameraDocument]], list[str]]:
    """Return the camera documents by precedence, and notes. Raise `InputError` if none has intrinsics."""
    groups = [parse_intrinsics_option(options.intrinsics, files.number)] if options.intrinsics else []
    notes = {}
    for paths in files.list_camera_paths():
        documents = []
        for path in paths:
            try:
                documents += read_camera_documents(path, files.number)
            except InputError as error:
                if not any(map(_has_intrinsics, groups)):
                    raise InputError(f"{error} Correct it, or pass --intrinsics FILE.") from error
                notes[path] = f"{error} It is not used."
        groups.append(documents)
        if files.is_native and any(map(is_version_1_document, documents)):  # It is complete.
            break
    for paths in files.list_other_paths():
        if not any(map(_has_intrinsics, groups)):
            documents = [document for path in paths for document in read_camera_documents(path, files.number)]
            groups.append([document for document in documents if document.has_intrinsics])
    if any(map(_has_intrinsics, groups)):
        return groups, list(notes.values())
    path_groups = [*files.list_camera_paths(), *files.list_other_paths()]
    names = ", ".join(dict.fromkeys(path.name for paths in path_groups for path in paths[:3]))
    problem = (
        f"{names}: neither fx, fy, cx and cy nor a camera matrix"
        if names
        else "no camera.json or other intrinsics"
    )
    raise InputError(
        f"{files.directory}: {problem} found. Pass --intrinsics FILE or --intrinsics FX,FY,CX,CY."
    )


def _find_stated_unit(
    groups: frame_settings.DocumentGroups, options: CaptureOptions
) -> tuple[float, str] | None:
    if options.depth_unit_m:
        return options.depth_unit_m, f"--depth-unit {options.depth_unit_m:g}"
    if stated_unit := frame_settings.find_depth_unit(groups):
        source, unit_m = stated_unit
        return unit_m, f"{source}: depth_unit_m or the depth scale, {unit_m:g} m per count,"
    return None


def _resize_color(color: Array, size: tuple[int, int]) -> Array:
    import cv2

    return cv2.resize(color, size, interpolation=cv2.INTER_AREA)


def _undistort_images(
    color: Array, depth: Array, intrinsics: CameraIntrinsics, distortion: Array
) -> tuple[Array, Array]:
    import cv2

    K = np.array([[intrinsics.fx, 0, intrinsics.cx], [0, intrinsics.fy, intrinsics.cy], [0, 0, 1]])
    maps = cv2.initUndistortRectifyMap(K, distortion, None, K, depth.shape[::-1], cv2.CV_32FC1)
    return cv2.remap(color, *maps, cv2.INTER_LINEAR), cv2.remap(depth, *maps, cv2.INTER_NEAREST)


def _apply_pose(frame: RgbdFrame, T_base_camera: Array, subject: str, cell: CellConfig) -> RgbdFrame:
    # A frame with joint angles may come from a wrist camera, which need not see a level surface.
    if cause := PoseEvidence(frame, cell).find_contradiction(T_base_camera, expects_table=frame.q is None):
        raise InputError(f"{subject} contradicts the depth image: {cause}. Correct it, or pass --no-pose.")
    return dataclasses.replace(frame, T_base_camera=T_base_camera)


def _apply_unnamed_pose(frame: RgbdFrame, paths: list[Path], cell: CellConfig) -> tuple[RgbdFrame, list[str]]:
    """Use a pose file only if it fits the cell, since a data set's world frame is rarely the robot's base."""
    unposed_frame = dataclasses.replace(frame, q=None)
    if len(paths) != 1:
        names = " and ".join(path.name for path in paths[:3])
        return unposed_frame, [f"{names} are not used. Choose one with --pose FILE."] if paths else []
    try:
        T_base_camera = read_pose_file(paths[0])
    except NotAPoseError as error:
        return unposed_frame, [f"{error} It is not used."]
    except InputError as error:
        raise InputError(f"{error} Correct it, or pass --no-pose.") from error
    evidence = PoseEvidence(frame, cell)
    cause = evidence.find_contradiction(T_base_camera, expects_table=False)
    if (
        cause
        or evidence.rate_pose(T_base_camera)[0] == SupportFit.IN_WORKSPACE
        or "base" in paths[0].stem.lower()
    ):
        return _apply_pose(frame, T_base_camera, f"{paths[0]}: the pose", cell), []
    note = (
        f"{paths[0].name} is not used, because it puts no table in the cell's workspace. --pose FILE uses it."
    )
    return unposed_frame, [note]
