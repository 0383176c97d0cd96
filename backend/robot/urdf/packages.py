"""Finds ROS packages and the files in them, with or without ROS. The xacro process imports only this."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import unquote

PACKAGE_SCHEME = "package://"

_MAX_MANIFEST_CHARACTERS = 100_000
# A downloaded or repackaged directory often differs from its package's name by one of these.
_NAME_SUFFIX_PATTERN = re.compile(r"([_-](support|descriptions?|main|master))+$")
_DESCRIPTION_DIRECTORY_NAMES = ("urdf", "robots", "xacro")


class PackageError(Exception):
    """A package does not exist, or a URI does not name a local file."""


@dataclass(frozen=True)
class PackageResolver:
    """Resolves the file names of a description that is in `directory`, or in no file if that is None."""

    directory: str | None
    package_paths: Sequence[str]  # from the cell file
    installed_paths: Sequence[str]  # directories of installed packages

    @classmethod
    def from_environment(cls, directory: Path | None, package_paths: Sequence[str]) -> Self:
        """Create a resolver that also searches the sourced ROS workspaces, /opt/ros and Python's packages."""
        installed_paths = [
            *(f"{prefix}/share" for prefix in _split_path_variable("AMENT_PREFIX_PATH")),
            *_split_path_variable("ROS_PACKAGE_PATH"),
            *map(str, sorted(Path("/opt/ros").glob("*/share"), reverse=True)),
            *(f"{path}{suffix}" for suffix in ("/cmeel.prefix/share", "") for path in sys.path if path),
        ]
        return cls(str(directory) if directory else None, package_paths, installed_paths)

    def find_own_package(self) -> Path | None:
        """Return the directory that holds the description with its includes and meshes."""
        if self.directory is None:
            return None
        directory = Path(self.directory)
        ancestors = [directory, *directory.parents]
        package_directories = [path for path in ancestors if os.path.isfile(path / "package.xml")]
        package_directories += [
            path.parent for path in ancestors[:3] if path.name in _DESCRIPTION_DIRECTORY_NAMES
        ]
        return next(iter(package_directories), directory)

    def resolve_package(self, name: str) -> Path:
        """Return the directory of the package `name`. Raise `PackageError` if there is none."""
        candidates = self._iter_candidates(name) if re.fullmatch(r"\w[\w.-]{0,200}", name) else ()
        if directory := next(filter(os.path.isdir, candidates), None):
            return directory
        raise PackageError(
            f"the package {name[:80]!r} was not found. Add the directory that contains it to "
            "arm.package_paths in the cell file"
        )

    def resolve_uri(self, uri: str) -> Path:
        """Return the path for a package:// or file:// URI, or for a path relative to the description."""
        if uri.startswith(PACKAGE_SCHEME):
            name, _, file_name = uri.removeprefix(PACKAGE_SCHEME).replace("\\", "/").partition("/")
            directory = self.resolve_package(name)
        elif re.match(r"(?!file:)\w+://", uri):
            raise PackageError(f"{uri[:200]!r} must be a local path, or a package:// or file:// URI")
        else:
            file_name = uri.removeprefix("file://").replace("\\", "/")
            if self.directory is None and not os.path.isabs(file_name):
                raise PackageError(f"{uri[:200]!r} is relative, but the description is not a file")
            return _decode_if_missing(Path(self.directory or "/"), file_name)
        return _decode_if_missing(directory, file_name.lstrip("/"))

    def _iter_candidates(self, name: str) -> Iterator[Path]:
        directory = self.directory and Path(self.directory)
        ancestors = [directory, *directory.parents] if directory else []
        for directories in ([*map(Path, self.package_paths)], ancestors):
            yield from (path for path in directories if name in (path.name, _read_package_name(path)))
            yield from (
                path / infix / name for path in directories for infix in (f"{name}/share", "share", "")
            )
        short_name = _NAME_SUFFIX_PATTERN.sub("", name)
        for path in filter(None, (*map(Path, self.package_paths), self.find_own_package())):
            if _NAME_SUFFIX_PATTERN.sub("", path.name) == short_name:
                yield path
        yield from (Path(path, name) for path in self.installed_paths)


def _split_path_variable(name: str) -> list[str]:
    return [path for path in os.environ.get(name, "").split(os.pathsep) if path]


def _read_package_name(directory: Path) -> str | None:
    if not os.path.isfile(directory / "package.xml") or not os.access(directory / "package.xml", os.R_OK):
        return None
    with (directory / "package.xml").open(encoding="utf-8", errors="replace") as file:
        match = re.search(r"<name>\s*([\w.-]+)\s*</name>", file.read(_MAX_MANIFEST_CHARACTERS))
    return match and match[1]


def _decode_if_missing(directory: Path, file_name: str) -> Path:
    """Decode escapes such as %20, unless they are part of the file's name."""
    return directory / (file_name if os.path.exists(directory / file_name) else unquote(file_name))
