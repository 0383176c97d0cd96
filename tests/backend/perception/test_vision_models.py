"""Loading the optional models, with stand-ins for their packages."""

import numpy as np
import pytest

from backend.common.errors import RefusedError
from backend.common.progress import redirect_progress
from backend.common.refusal_codes import RefusalCode
from backend.perception import vision_models

TRANSFORMERS_SOURCE = """
class Sam2Model:
    @classmethod
    def from_pretrained(cls, name):
        raise OSError(f"{name} is not a valid model identifier")
"""


def test_predict_mask_with_unknown_model_shows_progress_and_is_refused(tmp_path, monkeypatch):
    (tmp_path / "torch.py").touch()
    (tmp_path / "transformers.py").write_text(TRANSFORMERS_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("POSEDECK_MASK_MODEL", "lab/missing")
    updates = []
    with redirect_progress(updates.append), pytest.raises(RefusedError) as error_info:
        vision_models.predict_mask(np.zeros((4, 4, 3), np.uint8))
    vision_models._worker.close()
    assert error_info.value.refusal.code == RefusalCode.NO_MODELS
    assert any(progress.text.startswith("Loading lab/missing") for progress in updates[:-1])
    assert updates[-1] is None
