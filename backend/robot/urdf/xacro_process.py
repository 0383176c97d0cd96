"""Child process that expands one xacro file. It reads a JSON job on stdin and writes JSON to stdout.

Xacro evaluates Python expressions, and its own filter can be bypassed. Here an expression cannot name a
private attribute or a builtin that exposes one, and an audit hook denies everything but reading the
description's packages. The parent passes only the search paths of its environment.
"""

import ast
import json
import os
import re
import resource
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import xacro
from xacro import substitution_args

from backend.robot.urdf.packages import PackageResolver

_MAX_MEMORY_BYTES = 2**30
# Frames, generators, code and tracebacks lead to the interpreter's globals.
_PRIVATE_ATTRIBUTE_PATTERN = re.compile(
    r"_.*|(f|gi|cr|ag|tb)_(frame|code|back|globals|locals|builtins|generator|yieldfrom|await|next|trace)"
)
_DENIED_EVENT_PREFIXES = ("subprocess.", "socket.", "ctypes.", "shutil.", "os.", "pty.", "mmap.", "resource.")
_PACKAGE_ENTRIES = ("package.xml", "urdf", "robots", "xacro", "meshes", "models")
_DIRECTORY_READ_EVENTS = ("os.listdir", "os.scandir")


class _TrackedArguments(dict[str, str]):
    """Records the arguments that a file declares or reads. Xacro itself ignores a misspelled one."""

    def __init__(self, arguments: dict[str, str]) -> None:
        super().__init__(arguments)
        self.used_names: set[str] = set()

    def __contains__(self, name: object) -> bool:
        self.used_names.add(str(name))
        return super().__contains__(name)

    def __getitem__(self, name: str) -> str:
        argument = super().__getitem__(name)
        self.used_names.add(name)
        return argument


def _evaluate_expression(expression: str, symbols: Any, local_symbols: Any = None) -> Any:
    tree = ast.parse(expression.strip(), mode="eval")
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and _PRIVATE_ATTRIBUTE_PATTERN.fullmatch(node.attr):
            raise ValueError(f"the attribute {node.attr} is not allowed")
        if isinstance(node, ast.Name) and node.id.startswith("__"):
            raise ValueError(f"the name {node.id} is not allowed")
    symbols.update(__builtins__={})
    return eval(compile(tree, "<expression>", "eval"), symbols, local_symbols)


def _is_readable(path: Path, root: Path) -> bool:
    """Return whether `path` is in `root` and not hidden. A link may leave `root`, as in a ROS workspace."""
    if not path.is_relative_to(root):
        return False
    target_path, real_root = path.resolve(), root.resolve()
    target_parts = target_path.relative_to(real_root if target_path.is_relative_to(real_root) else "/").parts
    is_hidden = any(part.startswith(".") for part in (*path.relative_to(root).parts, *target_parts))
    return not is_hidden and not target_path.is_relative_to("/proc")


def _create_audit_hook(readable_paths: list[Path]) -> Callable[[str, tuple[Any, ...]], None]:
    def check_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" or event in _DIRECTORY_READ_EVENTS:
            path = Path(os.path.abspath(os.fsdecode(arguments[0])))
            is_readable = any(_is_readable(path, root) for root in readable_paths)
            if not is_readable or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
                raise ValueError(
                    f"{path} is hidden, or outside the description's packages. Add its directory to "
                    "arm.package_paths in the cell file"
                )
        elif event.startswith(_DENIED_EVENT_PREFIXES):
            raise ValueError(f"{event} is not allowed")

    return check_event


def _expand_file(job: dict[str, Any]) -> str:
    resolver = PackageResolver(**job["resolver"])
    readable_paths = [
        Path(os.path.abspath(path))
        for path in (
            resolver.find_own_package(),
            *resolver.package_paths,
            *filter(os.path.isabs, job["arguments"].values()),
            os.path.dirname(os.__file__),  # modules that Python imports on first use
        )
        if path
    ]
    is_resolving = False

    def find_package(name: str) -> str:
        nonlocal is_resolving
        is_resolving = True
        try:
            directory = Path(os.path.abspath(resolver.resolve_package(name)))
        finally:
            is_resolving = False
        # The resolver also finds any directory beside one above the file, such as /etc.
        if any(os.path.exists(directory / entry) for entry in _PACKAGE_ENTRIES):
            readable_paths.append(directory)
        return str(directory)

    def get_variable(name: str, default: str | None = None) -> str:
        if default is None or name in job["variable_names"]:
            raise ValueError(f"the environment variable {name} is not available. Use arm.xacro_arguments")
        return default

    xacro.safe_eval = _evaluate_expression
    del xacro._global_symbols["python"]["vars"]
    substitution_args._eval_find = find_package
    substitution_args._eval_env = substitution_args._eval_optenv = get_variable
    functions = substitution_args._eval_dict
    functions |= functions["__builtins__"] | {
        "find": find_package,
        "env": get_variable,
        "optenv": get_variable,
    }
    vars(substitution_args)["eval"] = _evaluate_expression
    check_event = _create_audit_hook(readable_paths)
    sys.addaudithook(lambda event, arguments: None if is_resolving else check_event(event, arguments))
    xacro.substitution_args_context["filename"] = job["path"]
    xacro.init_stacks(job["path"])
    document = xacro.parse(job["text"])
    arguments = _TrackedArguments(job["arguments"])
    xacro.process_doc(document, mappings=arguments)
    if unused_names := job["arguments"].keys() - arguments.used_names:
        raise ValueError(
            f"it has no argument {min(unused_names)!r}, which arm.xacro_arguments names. "
            f"Its arguments are {sorted(arguments.used_names)}"
        )
    return str(document.toxml())


def _run_job() -> None:
    job = json.load(sys.stdin)
    resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (job["max_cpu_s"], job["max_cpu_s"]))
    result_stream, sys.stdout = sys.stdout, sys.stderr
    try:
        text = _expand_file(job)
        if len(text) > job["max_length"]:
            raise ValueError(f"it expands to more than {job['max_length']:,} characters")
        result = {"urdf": text}
    except Exception as error:  # noqa: BLE001 - an expression can raise any error
        is_include = xacro.filestack and xacro.filestack[-1] != job["path"]
        location = f" (in {xacro.filestack[-1]})" if is_include else ""
        is_out_of_memory = isinstance(getattr(error, "exc", error), MemoryError)
        message = " ".join(f"{'out of memory' * is_out_of_memory} {error}".split())
        result = {"error": message[:600] + location}
    json.dump(result, result_stream)


if __name__ == "__main__":
    _run_job()
