"""Kernel warm-up at startup."""

from app.core import jit_warmup
from app.core.application_core import open_core
from app.core.kernel_compiler import ALL_PACKAGE_NAMES, SIGNATURES_PATH
from backend.common.kernel_signatures import load_signatures
from tests.support.supervisor_harness import get_low_resolution_cell


def test_warm_up_kernels_on_empty_table_runs_intrusion_monitor(monkeypatch):
    monitor_calls = []
    monkeypatch.setattr(jit_warmup, "limit_gc_pauses", lambda: None)
    monkeypatch.setattr(
        jit_warmup.IntrusionMonitor, "check_frames", lambda *arguments: monitor_calls.append(arguments)
    )
    with open_core(get_low_resolution_cell()) as core:
        assert not core.proposal_service.world_model.list_objects()
        jit_warmup.warm_up_kernels(core.proposal_service)
    assert len(monitor_calls) == 1


def test_listed_signatures_are_those_that_warm_up_calls(monkeypatch):
    monkeypatch.setattr(jit_warmup, "limit_gc_pauses", lambda: None)
    with open_core(get_low_resolution_cell()) as core:
        jit_warmup.warm_up_kernels(core.proposal_service)
    called_count = sum(
        signature.argument_types in signature.kernel.signatures
        for signature in load_signatures(SIGNATURES_PATH, ALL_PACKAGE_NAMES)
    )
    listed_count = len(SIGNATURES_PATH.read_text().splitlines())
    assert called_count >= 0.9 * listed_count, "Run `python -m tests.support.kernel_signatures`."
