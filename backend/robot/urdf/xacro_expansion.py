"""Expands a xacro file, which is untrusted text, in a restricted child process."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import asdict

from backend.robot.urdf.document import MAX_URDF_BYTES, UrdfError
from backend.robot.urdf.packages import PackageResolver

MAX_CPU_S = 10
_TIMEOUT_S = 60  # for a file that blocks, such as a named pipe


def expand_xacro(text: str, path: str, arguments: Mapping[str, str | bool], resolver: PackageResolver) -> str:
    """Return the URDF for the xacro `text` of the file `path`. Raise `UrdfError` if there is none."""
    job = {
        "text": text,
        "path": path,
        "arguments": {
            name: str(argument).lower() if isinstance(argument, bool) else argument
            for name, argument in arguments.items()
        },
        "resolver": asdict(resolver),
        "variable_names": list(os.environ),
        "max_length": MAX_URDF_BYTES,
        "max_cpu_s": MAX_CPU_S,
    }
    try:
        process = subprocess.run(
            [sys.executable, "-B", "-P", "-X", "utf8", "-m", "backend.robot.urdf.xacro_process"],
            input=json.dumps(job).encode(),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={
                "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
                "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""),  # some builds find libpython by it
            },
            timeout=_TIMEOUT_S,
            check=True,
        )
    except subprocess.SubprocessError as error:
        raise UrdfError(
            f"xacro did not finish within its limits of {MAX_CPU_S} CPU-seconds and 1 GB"
        ) from error
    result = json.loads(process.stdout)
    if "error" in result:
        raise UrdfError(f"xacro failed: {result['error']}")
    return str(result["urdf"])
