import os
import time

import pytest

from app.doctor import probes
from backend.common.errors import DeviceError


def test_subprocess_probe_hanging_function_raises_with_timeout(monkeypatch):
    monkeypatch.setattr(probes, "PROBE_TIMEOUT_S", 0.1)
    with pytest.raises(DeviceError, match=r"0\.1 s"):
        probes.SubprocessProbe(time.sleep, 60).wait_for_result()


def test_subprocess_probe_crashing_function_raises_device_error():
    with pytest.raises(DeviceError) as error_info:
        probes.SubprocessProbe(os._exit, 9).wait_for_result()
    assert isinstance(error_info.value.__cause__, EOFError)
