"""Parses the camera files of Posedeck, RealSense, BOP, Open3D, ROS and MATLAB into keys and values."""

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from backend.common.errors import InputError
from backend.common.files import read_bytes, read_json_content, read_text
from backend.common.number_files import parse_number, read_matrix, read_yaml_content

MIN_FOCAL_LENGTH_PX = 10
# Other tools' names of each value, in lower case.
KEY_ALIASES = {
    "fx": ("fx",),
    "fy": ("fy",),
    "cx": ("cx", "ppx", "x_offset"),
    "cy": ("cy", "ppy", "y_offset"),
    "width": ("width", "image_width", "img_width", "resolution x"),
    "height": ("height", "image_height", "img_height", "resolution y"),
    "matrix": (
        *("cam_k", "k", "camera_matrix", "cameramatrix", "mtx"),
        *("intrinsic_matrix", "intrinsics", "intrinsic", "camera_intrinsics"),
    ),
    "projection": ("p", "projection_matrix"),
    "distortion": (
        *("d", "distortion_coefficients", "distortion_coeffs", "distortion"),
        *("coeffs", "dist_coeffs", "distcoeffs", "dist"),
    ),
    "model": ("distortion_model", "model"),
    "depth_scale": ("depth_scale", "depth_units", "depth_unit", "factor_depth"),
}

_MAX_DOCUMENT_BYTES = 16_000_000  # BOP lists every frame of a scene in one file.
# The text of a pyrealsense2 intrinsics object: [ 640x480  p[320.1 240.2]  f[615.3 615.4]  MODEL [0 0 0 0 0] ]
_REALSENSE_TEXT_PATTERN = re.compile(
    r"(?P<width>\d{1,5})x(?P<height>\d{1,5}) +p\[(?P<ppx>\S+) (?P<ppy>\S+)\] +f\[(?P<fx>\S+) (?P<fy>\S+)\]"
    r" +(?P<model>[\w ]*)\[(?P<coeffs>[^]]*)\]"
)
_KEY_VALUE_PATTERN = re.compile(
    r'^[ \t"]*([A-Za-z][\w ]{0,30}?)"? *[,;:=\t][ \t"]*([-+.,\deE]*\d)', re.MULTILINE
)


@dataclass(frozen=True)
class CameraDocument:
    """The entries of a camera file, or of one camera's section in it."""

    source: Path  # for messages
    entries: Mapping[str, Any]
    is_per_frame: bool = False  # The file has such entries for each frame.

    def find_entry(self, name: str) -> tuple[str, Any]:
        """Return the key and the content of the first of `KEY_ALIASES[name]`, or ("", None)."""
        keys = {str(key).strip().lower(): key for key, content in self.entries.items() if content is not None}
        key = next((keys[alias] for alias in KEY_ALIASES[name] if alias in keys), None)
        return ("", None) if key is None else (key, self.entries[key])

    @property
    def has_intrinsics(self) -> bool:
        """Whether it has a focal length or a camera matrix."""
        _, matrix = self.find_entry("matrix")
        has_matrix = isinstance(matrix, list) or (isinstance(matrix, Mapping) and "data" in matrix)
        return has_matrix or any(self.find_entry(name)[0] for name in ("fx", "fy"))


def read_camera_documents(path: Path, frame_number: str | None) -> list[CameraDocument]:
    """Return each camera in `path`, or else its top-level entries. Raise `InputError` if it is invalid."""
    entries = _read_entries(path)
    if not isinstance(entries, Mapping):
        entries = _name_bare_numbers(path, entries if isinstance(entries, list) else [entries])
    if is_per_frame := bool(entries) and all(str(key).isdecimal() for key in entries):
        frames = {
            key.lstrip("0") or "0": entry for key, entry in entries.items() if isinstance(entry, Mapping)
        }
        if not frames:  # such as BOP's object poses
            return []
        entries = frames.get(frame_number or (next(iter(frames)) if len(frames) == 1 else ""))
        if entries is None:
            raise InputError(f"{path}: has no entry for the number in the name of the depth image.")
    document = CameraDocument(path, entries, is_per_frame)
    if document.has_intrinsics:
        return [document]
    return [
        CameraDocument(Path(f"{path} ({key})"), {**entries, key: None, **section}, is_per_frame)
        for key, section in entries.items()
        if isinstance(section, Mapping) and CameraDocument(path, section).has_intrinsics
    ] or [document]


def parse_intrinsics_option(text: str, frame_number: str | None) -> list[CameraDocument]:
    """Return the cameras of `--intrinsics`, which is a file or "fx,fy,cx,cy"."""
    numbers = [parse_number(word) for word in text.split(",")]
    if len(numbers) == 4 and None not in numbers:
        return [CameraDocument(Path("--intrinsics"), {"k": numbers})]
    documents = read_camera_documents(Path(text), frame_number)
    if not any(document.has_intrinsics for document in documents):
        raise InputError(f"{text}: has neither fx, fy, cx and cy, nor a 3×3 camera matrix.")
    return documents


def _name_bare_numbers(path: Path, numbers: list[Any]) -> dict[str, Any]:
    """Return the entries of a file without keys. A pose or a distortion vector gives none."""
    if len(numbers) == 1 and "depth" in path.stem.lower():
        return {"depth_scale": numbers[0]}
    first_row = numbers[0] if numbers and isinstance(numbers[0], list) else numbers
    has_focal_length = len(first_row) > 1 and (parse_number(str(first_row[0])) or 0) >= MIN_FOCAL_LENGTH_PX
    return {"k": numbers} if has_focal_length or len(numbers) == 9 else {}


def _read_entries(path: Path) -> object:
    suffix = path.suffix.lower()
    if suffix == ".json":
        return read_json_content(path, _MAX_DOCUMENT_BYTES if "scene" in path.stem.lower() else 1_000_000)
    if suffix == ".mat":
        return _read_matlab_file(path)
    text = "" if suffix == ".npy" else read_text(path)
    if suffix in (".yaml", ".yml") or re.search(r"^[kK]:", text, re.MULTILINE):  # or `rostopic echo > FILE`
        return read_yaml_content(path)
    if realsense_match := _REALSENSE_TEXT_PATTERN.search(text[:1000]):
        return realsense_match.groupdict() | {"coeffs": realsense_match["coeffs"].split()}
    pairs = [(key.lower(), parse_number(number)) for key, number in _KEY_VALUE_PATTERN.findall(text)]
    if (camera_count := [key for key, _ in pairs].count("fx")) > 1:
        raise InputError(f"{path}: lists {camera_count} cameras. Pass one as --intrinsics FX,FY,CX,CY.")
    if pairs:
        return dict(pairs)
    try:
        return read_matrix(path).tolist()
    except InputError:
        if "meta" in path.stem.lower():  # It may list other things, such as the objects in view.
            return {}
        raise


def _read_matlab_file(path: Path) -> dict[str, Any]:
    from scipy.io import loadmat

    content = read_bytes(path, _MAX_DOCUMENT_BYTES)
    names = ["intrinsic_matrix", "factor_depth", "K"]
    try:
        variables = loadmat(io.BytesIO(content), variable_names=names)
        return {name: variables[name].ravel()[:17].tolist() for name in names if name in variables}
    except Exception as error:  # SciPy has no error type for a malformed file
        raise InputError(f"{path}: damaged, or not a MATLAB file of version 7 or lower.") from error
