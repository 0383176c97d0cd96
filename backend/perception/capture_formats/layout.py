"""Finds the frames in a directory, and the files of each, by the words in their names.

The words that give no role, such as the 12 of `rgb/000012.png` and `frame-12.depth.png`, are a file's key.
Files with one key belong to one frame.
"""

import bisect
import functools
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from backend.common.files import translate_os_errors
from backend.common.number_files import parse_number

RECORDING_SUFFIXES = (".bag", ".db3")

_NATIVE_FILE_NAMES = ("color.png", "depth.png", "camera.json")
_MAX_DIRECTORY_DEPTH = 2
_MAX_TIME_DIFFERENCE_S = 0.02
_COLOR_SUFFIXES = (".png", ".jpg", ".jpeg")
_DEPTH_SUFFIXES = (".png", ".npy", ".tif", ".tiff")
_DOCUMENT_SUFFIXES = (".json", ".yaml", ".yml")
_MATRIX_SUFFIXES = (".txt", ".csv", ".npy", ".mat")
_COLOR_WORDS = frozenset({"color", "colour", "rgb", "rgba"})
_IMAGE_WORDS = frozenset({"image", "images", "img"})
_DEPTH_WORDS = frozenset({"depth", "depths", "depthmap"})
_ALIGNMENT_WORDS = frozenset({"aligned", "registered", "to"})
_RECTIFIED_WORDS = frozenset({"rect", "rectified", "undistorted"})
_POSE_WORDS = frozenset({"pose", "poses", "extrinsic", "extrinsics", "base"})
_CAMERA_WORDS = frozenset(
    {"camera", "cam", "camk", "k", "intrinsic", "intrinsics", "calib", "calibration", "meta", "metadata"}
)
_UNIT_WORDS = frozenset({"scale", "unit", "units"})
_ROLE_WORDS = _COLOR_WORDS | _IMAGE_WORDS | _DEPTH_WORDS | _POSE_WORDS | _CAMERA_WORDS
_FILLER_WORDS = _ALIGNMENT_WORDS | _RECTIFIED_WORDS | {"frame", "raw", "map", "input", "info"}
_NUMBERED_WORD_PATTERN = re.compile(rf"\b({'|'.join(sorted(_ROLE_WORDS | _FILLER_WORDS))})(?=\d)")
_CAMEL_CASE_PATTERN = re.compile(r"(?<=[a-z])(?=[A-Z][a-z])")  # splits colorImage

type _Key = tuple[str, ...]


@dataclass(frozen=True)
class _NamedFile:
    path: Path
    words: tuple[str, ...]  # of its stem, and of its directory if that names a role

    @functools.cached_property
    def key(self) -> _Key:
        is_aligned = self.has_word(_ALIGNMENT_WORDS)
        # depth_color.png is a visualization, unlike aligned_depth_to_color.png.
        is_colorized = self.has_word(_DEPTH_WORDS) and self.has_word(_COLOR_WORDS) and not is_aligned
        words = [word for word in self.words if word not in _ROLE_WORDS and word not in _FILLER_WORDS]
        return *(word.lstrip("0") or "0" for word in words), *(["colorized"] if is_colorized else ())

    @property
    def describes_camera(self) -> bool:
        return self.has_word(_CAMERA_WORDS) or (self.has_word(_DEPTH_WORDS) and self.has_word(_UNIT_WORDS))

    def has_word(self, words: frozenset[str]) -> bool:
        return not words.isdisjoint(self.words)

    def has_suffix(self, suffixes: tuple[str, ...]) -> bool:
        return self.path.suffix.lower() in suffixes


@dataclass(frozen=True)
class FrameFiles:
    """The candidate files of one frame. More than one image of a kind is ambiguous."""

    name: str  # relative to the directory that was searched; empty if that holds only this frame
    directory: Path
    color_paths: list[Path]
    depth_paths: list[Path]
    _key: _Key
    _sidecars: list[_NamedFile]
    _key_words: frozenset[str]  # of all frames in `directory`
    is_native: bool = False  # It has the three file names that Posedeck writes.

    @property
    def number(self) -> str | None:
        """The last number in the name, without leading zeros."""
        return next((word for word in reversed(self._key) if word.isdecimal()), None)

    def list_camera_paths(self) -> list[list[Path]]:
        """Return groups of files whose names suggest camera parameters. The most specific group is first."""
        files = [file for file in self._sidecars if file.describes_camera and not file.has_word(_POSE_WORDS)]
        native_groups = [[self.directory / _NATIVE_FILE_NAMES[2]]] if self.is_native else []
        return [*native_groups, *self._group_files(files)]

    def list_other_paths(self) -> list[list[Path]]:
        """Return groups of the JSON and YAML files whose names give no role, in the same order."""
        return self._group_files(
            [file for file in self._sidecars if not (file.describes_camera or file.has_word(_POSE_WORDS))]
        )

    def list_pose_paths(self) -> list[Path]:
        """Return the files that may hold the camera pose."""
        return next(
            iter(self._group_files([file for file in self._sidecars if file.has_word(_POSE_WORDS)])), []
        )

    def _group_files(self, files: list[_NamedFile]) -> list[list[Path]]:
        paths_by_word_count = defaultdict(list)
        for file in files:
            # Other words, as in camera_primesense.json, do not select a frame.
            words = {
                word for word in file.key if word in self._key_words or (word.isdecimal() and self.number)
            }
            if words <= set(self._key):
                paths_by_word_count[len(words)].append(file.path)
        return [paths_by_word_count[count] for count in sorted(paths_by_word_count, reverse=True)]


def find_capture_directory(image_path: Path) -> Path:
    """Return the directory that holds the frame of `image_path`, which may lie in `rgb/` or `depth/`."""
    directory = image_path.absolute().parent
    return directory.parent if _is_role_directory(directory) else directory


def find_frames(directory: Path, name_prefix: str = "") -> list[FrameFiles]:
    """Return the frames in `directory`, or if it has none, those in its subdirectories."""
    paths = _list_directory(directory)
    subdirectories = [path for path in paths if path.is_dir()]
    files = [_NamedFile(path, _split_words(path.stem)) for path in paths if path not in subdirectories]
    for subdirectory in filter(_is_role_directory, subdirectories):
        files += [
            _NamedFile(path, _split_words(f"{subdirectory.name} {path.stem}"))
            for path in _list_directory(subdirectory)
        ]
    frames = _pair_images(directory, files, name_prefix)
    if any(frame.color_paths for frame in frames) or name_prefix.count("/") >= _MAX_DIRECTORY_DEPTH:
        return frames
    return [
        frame for path in subdirectories for frame in find_frames(path, f"{name_prefix}{path.name}/")
    ] or frames


def is_rectified_image(path: Path) -> bool:
    """Return whether the name of `path` says that its lens distortion is already removed."""
    return not _RECTIFIED_WORDS.isdisjoint(_split_words(path.stem))


def describe_given_frame(directory: Path, color_path: Path, depth_path: Path) -> FrameFiles:
    """Return the frame of two images with any names, whose other files are in `directory`."""
    files = [_NamedFile(path, _split_words(path.stem)) for path in _list_directory(directory)]
    key = _NamedFile(depth_path, _split_words(depth_path.stem)).key
    return FrameFiles("", directory, [color_path], [depth_path], key, _select_sidecars(files), frozenset(key))


def _list_directory(directory: Path) -> list[Path]:
    with translate_os_errors(directory):
        paths = [path for path in directory.iterdir() if not path.name.startswith(".")]
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name))


def _split_words(text: str) -> tuple[str, ...]:
    spaced_text = " ".join(re.findall(r"[^\W_]+", _CAMEL_CASE_PATTERN.sub(" ", text).lower()))
    return tuple(_NUMBERED_WORD_PATTERN.sub(r"\1 ", spaced_text).split())


def _is_role_directory(directory: Path) -> bool:
    words = set(_split_words(directory.name))
    if not (words & _ROLE_WORDS and words <= _ROLE_WORDS | _FILLER_WORDS):
        return False
    return not _has_native_files(directory)  # It may be the capture of a camera that is named "base".


def _has_native_files(directory: Path) -> bool:
    return all((directory / name).exists() for name in _NATIVE_FILE_NAMES)


def _select_sidecars(files: list[_NamedFile]) -> list[_NamedFile]:
    return [
        file
        for file in files
        if file.has_suffix(_DOCUMENT_SUFFIXES)
        or (
            file.has_suffix(_MATRIX_SUFFIXES)
            and (file.describes_camera or file.has_word(_POSE_WORDS))
            and not _is_depth_image(file)
        )
    ]


def _is_depth_image(file: _NamedFile) -> bool:
    is_matrix = file.has_suffix((".npy",)) and file.has_word(
        frozenset({"k", "intrinsic", "intrinsics", "scale"})
    )
    return file.has_suffix(_DEPTH_SUFFIXES) and file.has_word(_DEPTH_WORDS) and not is_matrix


def _pair_images(directory: Path, files: list[_NamedFile], name_prefix: str) -> list[FrameFiles]:
    """Return a frame for each key of depth images. If none has a color image, return those without."""
    depth_files: dict[_Key, list[_NamedFile]] = defaultdict(list)
    color_files: dict[_Key, list[_NamedFile]] = defaultdict(list)
    for file in files:
        if _is_depth_image(file):
            depth_files[file.key].append(file)
        elif file.has_suffix(_COLOR_SUFFIXES) and not file.has_word(_DEPTH_WORDS):
            color_files[file.key].append(file)
    pairs = {key: color_files[key] for key in depth_files if key in color_files}
    if len(pairs) < len(depth_files):
        pairs = _pair_by_time(depth_files, color_files) | pairs
    if not pairs:
        named_files = [
            file for group in color_files.values() for file in group if file.has_word(_COLOR_WORDS)
        ]
        pairs = dict.fromkeys(depth_files, named_files if len(depth_files) == 1 else [])
    if is_native := _has_native_files(directory):
        pairs[()], depth_files[()] = ([_NamedFile(directory / name, ())] for name in _NATIVE_FILE_NAMES[:2])
    sidecars = _select_sidecars(files)
    key_words = frozenset(word for key in pairs for word in key)
    return [
        FrameFiles(
            (name_prefix + (_format_frame_name(group[0].path) if len(pairs) > 1 else "")).rstrip("/"),
            directory,
            _prefer_files(pairs[key], _COLOR_WORDS, _IMAGE_WORDS),
            _prefer_files(group, _ALIGNMENT_WORDS),
            key,
            sidecars,
            key_words,
            is_native and not key,
        )
        for key, group in depth_files.items()
        if key in pairs
    ]


def _pair_by_time(
    depth_files: dict[_Key, list[_NamedFile]], color_files: dict[_Key, list[_NamedFile]]
) -> dict[_Key, list[_NamedFile]]:
    """Pair images whose names are times in seconds, which differ between the two sensors."""
    timed_groups = sorted(
        ((time_s, group) for group in color_files.values() if (time_s := _parse_time(group[0].path))),
        key=lambda entry: entry[0],
    )
    pairs = {}
    for key, depth_group in depth_files.items():
        if depth_time_s := _parse_time(depth_group[0].path):
            index = bisect.bisect(timed_groups, depth_time_s, key=lambda entry: entry[0])
            neighbors = timed_groups[max(index - 1, 0) : index + 1]
            for time_s, group in sorted(neighbors, key=lambda entry: abs(entry[0] - depth_time_s))[:1]:
                if abs(time_s - depth_time_s) <= _MAX_TIME_DIFFERENCE_S:
                    pairs[key] = group
    return pairs


def _parse_time(path: Path) -> float | None:
    return parse_number(path.stem) if "." in path.stem else None


def _prefer_files(files: list[_NamedFile], *preferred_words: frozenset[str]) -> list[Path]:
    groups = ([file for file in files if file.has_word(words)] for words in preferred_words)
    return [file.path for file in next(filter(None, groups), files)]


def _format_frame_name(depth_path: Path) -> str:
    name = re.sub(r"(?i)(aligned.)?depth(.to.color)?", "", depth_path.stem).strip("-_. ")
    return name or depth_path.stem
