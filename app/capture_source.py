"""The frames that a path on the command line stands for: a capture, a directory of them, or a recording."""

import dataclasses
import importlib.util
from pathlib import Path

from backend.common.errors import InputError
from backend.common.install_command import format_install_command
from backend.config.cell import CellConfig
from backend.perception.capture_formats.layout import (
    RECORDING_SUFFIXES,
    FrameFiles,
    describe_given_frame,
    find_capture_directory,
    find_frames,
)
from backend.perception.capture_formats.loader import LoadedCapture, apply_pose_option, load_frame
from backend.perception.capture_formats.options import CaptureOptions


class CaptureSource:
    """The frames of one path. Construction and loading raise `InputError`."""

    def __init__(self, path: Path, options: CaptureOptions, cell: CellConfig) -> None:
        if not path.exists():
            raise InputError(f"{path}: no such file or directory.")
        if options.pose_path and options.ignores_pose:
            raise InputError("--pose and --no-pose are mutually exclusive.")
        self._path = path
        self._directory = path if path.is_dir() else find_capture_directory(path)
        self._options = options
        self._cell = cell
        self._frames: list[FrameFiles] = []  # empty for a recording
        self.selected_index: int | None = None  # None: the user chose none of several frames
        if path.is_file() and path.suffix.lower() in RECORDING_SUFFIXES:
            if not (options.frame_name or "0").isdecimal():
                raise InputError(
                    f"--frame must be a number from 0 for a recording, got {options.frame_name!r}."
                )
            self.selected_index = int(options.frame_name or 0)
        else:
            self._find_frames()

    @property
    def frame_count(self) -> int | None:
        """The number of frames. None for a recording, which would have to be read to its end."""
        return len(self._frames) or None

    def get_frame_name(self, index: int) -> str:
        """Return the name of a frame, for display."""
        if not self._frames:
            return f"{self._path.name}, frame {index}"
        files = self._frames[index]
        is_in_subdirectory = files.directory.absolute() != self._directory.absolute()
        return (
            files.name if is_in_subdirectory else f"{self._directory.resolve().name}/{files.name}".rstrip("/")
        )

    def load_selected_frame(self) -> LoadedCapture:
        """Load the only frame, or the one that the options select."""
        if self.selected_index is None:
            raise InputError(f"{self._path}: {self._format_frame_names()}. Choose one with --frame NAME.")
        return self.load_frame(self.selected_index)

    def load_frame(self, index: int) -> LoadedCapture:
        """Load the frame at `index`."""
        if self._frames:
            return load_frame(self._frames[index], self._options, self._cell)
        if importlib.util.find_spec("pyrealsense2") is None:
            raise InputError(f"{self._path}: a recording needs: {format_install_command('pyrealsense2')}")
        from hardware.realsense.recording import read_recorded_frame

        return LoadedCapture(
            apply_pose_option(read_recorded_frame(self._path, index), self._options, self._cell)
        )

    def _find_frames(self) -> None:
        options = self._options
        directory = self._directory
        # A relative path of an image may also start at the capture.
        color_path, depth_path = (
            path if path is None or path.exists() else directory / path
            for path in (options.color_path, options.depth_path)
        )
        self._options = dataclasses.replace(options, color_path=color_path, depth_path=depth_path)
        self._frames = find_frames(directory)
        given_paths = [path for path in (depth_path, color_path, self._path) if path and path.is_file()]
        if given_paths:
            self._select_by_file(directory, given_paths[0].absolute())
        if not self._frames:
            raise InputError(
                f"{directory}: no depth image, such as depth.png or depth.npy, was found. A capture also has "
                "a color image and camera.json. Name other files with --color FILE and --depth FILE."
            )
        if options.frame_name:
            self.selected_index = self._find_named_frame(options.frame_name)
        elif len(self._frames) == 1:
            self.selected_index = 0
        elif self.selected_index is None:
            self.selected_index = next(
                (index for index, files in enumerate(self._frames) if files.is_native), None
            )

    def _select_by_file(self, directory: Path, path: Path) -> None:
        options = self._options
        for index, files in enumerate(self._frames):
            color_paths, depth_paths = (
                [other for other in paths if other.absolute() == path]
                for paths in (files.color_paths, files.depth_paths)
            )
            if color_paths or depth_paths:
                files = dataclasses.replace(
                    files,
                    color_paths=color_paths or files.color_paths,
                    depth_paths=depth_paths or files.depth_paths,
                )
                self._frames[index] = files
                self.selected_index = index
        if options.color_path or options.depth_path:  # A given image must not be combined with other frames.
            if self.selected_index is not None:
                self._frames = [self._frames[self.selected_index]]
            elif options.color_path and options.depth_path:
                self._frames = [describe_given_frame(directory, options.color_path, options.depth_path)]
        elif self.selected_index is None and path.suffix.lower() != ".json":
            raise InputError(
                f"{path}: not an image of a frame, nor a RealSense recording (.bag or .db3). "
                "Pass its directory, and name images with --color FILE and --depth FILE."
            )

    def _find_named_frame(self, name: str) -> int:
        indices = [index for index, files in enumerate(self._frames) if files.name == name] or [
            index for index, files in enumerate(self._frames) if files.number == (name.lstrip("0") or "0")
        ]
        if len(indices) != 1:
            raise InputError(
                f"{self._path}: {self._format_frame_names()}. --frame {name!r} matches {len(indices)}."
            )
        return indices[0]

    def _format_frame_names(self) -> str:
        names = [files.name or self._directory.resolve().name for files in self._frames]
        listed_names = names if len(names) <= 6 else [*names[:3], "…", names[-1]]
        return f"has {len(names)} frames: {', '.join(listed_names)}"
