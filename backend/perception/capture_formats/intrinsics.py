"""Fits a file's intrinsics to the depth image, or refuses those of another resolution."""

from collections.abc import Sequence
from dataclasses import astuple

import numpy as np

from backend.common.errors import InputError
from backend.devices.sensor_data import CameraIntrinsics
from backend.perception.capture_formats.camera_file import CameraDescription

type ImageSize = tuple[int, int]  # width and height

_COMMON_SIZES = (
    *((320, 180), (320, 240), (424, 240), (480, 270), (512, 424), (640, 360), (640, 480), (640, 576)),
    *((848, 480), (960, 540), (1024, 768), (1280, 720), (1280, 800), (1280, 960), (1920, 1080)),
)
_MAX_CENTER_OFFSET = 0.09  # of a principal point from the center of an uncropped image, relative to its side
_MAX_CROPPED_CENTER_OFFSET = 0.2  # Intrinsics for half the resolution have 0.25.
_MAX_RELATIVE_DIFFERENCE = 0.005  # between two descriptions of one camera


def select_camera(
    cameras: Sequence[CameraDescription], color_size: ImageSize, depth_size: ImageSize
) -> tuple[CameraDescription, CameraIntrinsics]:
    """Return the camera that fits the images, and its intrinsics at `depth_size`. Raises `InputError`."""
    fitted_cameras = []
    errors = []
    for camera in cameras:
        try:
            fitted_cameras.append((camera, _fit_intrinsics(camera, color_size, depth_size)))
        except InputError as error:
            errors.append(error)
    if not fitted_cameras:
        raise errors[0]
    parameters = np.array([astuple(intrinsics) for _, intrinsics in fitted_cameras])
    if np.ptp(parameters, axis=0).max() > _MAX_RELATIVE_DIFFERENCE * parameters[0, 0]:
        choices = " and ".join(
            f"{camera.source} gives {','.join(f'{number:g}' for number in row)}"
            for (camera, _), row in zip(fitted_cameras[:3], parameters, strict=False)
        )
        raise InputError(
            f"The intrinsics are ambiguous: {choices}. Depth must be aligned to color. Pass the intrinsics "
            "of the aligned images as --intrinsics FILE or --intrinsics FX,FY,CX,CY."
        )
    # The files agree, but a bare matrix omits the distortion.
    return max(fitted_cameras, key=lambda entry: entry[0].distortion is not None)


def _fit_intrinsics(
    camera: CameraDescription, color_size: ImageSize, depth_size: ImageSize
) -> CameraIntrinsics:
    pinhole = camera.pinhole
    center = np.array([pinhole.cx, pinhole.cy])
    size = min(depth_size, color_size, key=lambda size: np.abs(center / size - 0.5).max())
    advice = f"but the depth image is {depth_size[0]}×{depth_size[1]}. Give the intrinsics of this resolution"
    if pinhole.width and pinhole.height:
        size = pinhole.width, pinhole.height
        if size not in (depth_size, color_size):
            raise InputError(f"{camera.source}: the intrinsics are for {size[0]}×{size[1]}, {advice}.")
    elif other_size := _find_other_size(center, size, camera.may_be_cropped):
        raise InputError(
            f"{camera.source}: cx, cy = {pinhole.cx:g}, {pinhole.cy:g} is the center of about "
            f"{other_size[0]}×{other_size[1]}, {advice}. If the image was cropped, add its width and height."
        )
    if not (camera.may_be_cropped or ((center > 0) & (center < size)).all()):
        raise InputError(
            f"{camera.source}: cx, cy = {pinhole.cx:g}, {pinhole.cy:g} lies outside the image. "
            f"Give the intrinsics of the {size[0]}×{size[1]} image, in pixels."
        )
    if size == depth_size:
        return CameraIntrinsics(pinhole.fx, pinhole.fy, pinhole.cx, pinhole.cy)
    scale = np.divide(depth_size, size)
    return CameraIntrinsics(
        *np.multiply((pinhole.fx, pinhole.fy), scale).tolist(), *((center + 0.5) * scale - 0.5).tolist()
    )


def _find_other_size(center: np.ndarray, size: ImageSize, may_be_cropped: bool) -> ImageSize | None:
    """Return the resolution whose center is the principal point `center`, unless that is `size`."""
    offsets = center / size - 0.5
    if np.abs(offsets).max() <= (_MAX_CROPPED_CENTER_OFFSET if may_be_cropped else _MAX_CENTER_OFFSET):
        return None
    common_size = min(_COMMON_SIZES, key=lambda other_size: np.abs(center / other_size - 0.5).max())
    if np.abs(center / common_size - 0.5).max() <= _MAX_CENTER_OFFSET / 3:
        return common_size
    is_scaled = np.ptp(offsets) <= _MAX_CENTER_OFFSET / 3
    return (round(2 * center[0]), round(2 * center[1])) if is_scaled else None
