import shutil

import pytest

from backend.common.files import get_config_directory, get_data_directory
from backend.config.cell import load_cell
from tests.formats.fixture_files import FIXTURE_DIRECTORY


@pytest.fixture
def installed_fixtures():
    """Copy the version 1 configuration and data into the test's own user directories."""
    shutil.copytree(FIXTURE_DIRECTORY / "config", get_config_directory(), dirs_exist_ok=True)
    shutil.copytree(FIXTURE_DIRECTORY / "data", get_data_directory(), dirs_exist_ok=True)


@pytest.fixture
def simulated_cell():
    return load_cell(FIXTURE_DIRECTORY / "simulated_cell.toml")


@pytest.fixture
def real_cell():
    return load_cell(FIXTURE_DIRECTORY / "real_cell.toml")
