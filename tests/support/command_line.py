"""Runs `posedeck` commands in the test process."""

import json

from click.testing import CliRunner

from app.cli import root_command


def invoke_command(*arguments):
    """Run `posedeck` with `arguments` and return click's result. `InputError` propagates."""
    return CliRunner().invoke(root_command, list(map(str, arguments)), catch_exceptions=False)


def invoke_json_command(*arguments):
    """Run `posedeck` with `arguments` and `--json`, assert exit status 0, and return the parsed output."""
    result = invoke_command(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)
