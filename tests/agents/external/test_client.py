"""The files that a workspace ships, which run on the user's own Python."""

import ast
import sys
from pathlib import Path

import pytest

import resources
from agents.external import client

CLIENT_PATH = Path(client.__file__)
SHIPPED_PATHS = [CLIENT_PATH, *sorted((resources.ROOT / "workspace").glob("*.py"))]


@pytest.mark.parametrize("path", SHIPPED_PATHS, ids=lambda path: path.name)
def test_shipped_file_has_python_3_10_syntax(path):
    assert ast.parse(path.read_text("utf-8"), feature_version=(3, 10)).body


def test_client_imports_only_standard_library_and_defers_annotations():
    nodes = list(ast.walk(ast.parse(CLIENT_PATH.read_text("utf-8"))))
    module_names = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    module_names |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert {name.partition(".")[0] for name in module_names} <= sys.stdlib_module_names
    assert "__future__" in module_names  # Before Python 3.14, forward references need it.
