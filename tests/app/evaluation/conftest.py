import pytest

from agents.playbook.store import PlaybookStore
from agents.settings import load_settings
from app.evaluation.trial import EvaluationConfig
from tests.support.supervisor_harness import get_low_resolution_cell


@pytest.fixture
def evaluation_config():
    playbook = PlaybookStore().get_active_playbook()
    return EvaluationConfig(get_low_resolution_cell(), "builtin", playbook, load_settings())
