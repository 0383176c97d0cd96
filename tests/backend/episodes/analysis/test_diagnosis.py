import dataclasses

import pytest

from backend.common.errors import Refusal
from backend.common.refusal_codes import RefusalCode
from backend.episodes.analysis.diagnosis import diagnose_episode
from backend.episodes.analysis.summary import load_summary_dict
from backend.episodes.notes import add_note
from backend.episodes.reader import EpisodeReader
from backend.events.conversation import (
    AgentResultReported,
    ToolResultReturned,
)
from backend.events.robot import (
    CandidatesGenerated,
    MotionFinished,
    ProposalShown,
    StopLatched,
    StopReleased,
)
from tests.support.episode_builder import (
    EpisodeBuilder,
    build_episode_proposal,
    build_execution_result,
    build_robot_sample,
)

EMPTY_GRASP_FIELDS = {
    "grasp_state": "empty",
    "refusal": Refusal(RefusalCode.EMPTY_GRASP, "Closed to 0.2 mm."),
}

COLLISION_REFUSAL = Refusal(
    RefusalCode.COLLISION, "The gripper hits the shelf by 12 mm.", segment_name="approach"
)


def diagnose_file(path):
    with EpisodeReader(path) as episode:
        return diagnose_episode(episode)


def list_causes(path):
    return [finding.cause for finding in diagnose_file(path).findings]


@pytest.fixture
def builder(tmp_path):
    return EpisodeBuilder(tmp_path)


@pytest.mark.parametrize(
    ("code", "expected_cause"),
    [
        (RefusalCode.EMPTY_GRASP, "empty_grasp"),
        (RefusalCode.SLIPPED, "slip"),
        (RefusalCode.TARGET_MOVED, "target_moved"),
        (RefusalCode.NO_SUPPORT, "missed_placement"),
        (RefusalCode.FINGERS_BLOCKED, "collision"),
        (RefusalCode.CONTACT, "collision"),
        (RefusalCode.EARLY_CONTACT, "missed_placement"),
        (RefusalCode.ATTACHED_CHANGED, "swung_in_grasp"),
    ],
)
def test_diagnosis_with_failed_motion_and_false_claim_reports_motion(builder, code, expected_cause):
    refusal = Refusal(code, "Measured values.")
    builder.record_motion(build_episode_proposal("p1", "move"))
    builder.record_motion(build_episode_proposal("p2"), refusal=refusal)
    builder.emit(AgentResultReported(True, "Done."))
    summary = load_summary_dict(builder.end_episode("failure"))
    assert (summary["cause"], summary["cause_decision"], summary["diagnosis"]) == (
        expected_cause,
        2,
        refusal.cause,
    )


def record_slip_during_move(builder):
    builder.record_motion(build_episode_proposal("p1"))
    refusal = Refusal(RefusalCode.SLIPPED, "The object fell.")
    builder.record_motion(build_episode_proposal("p2", "move"), grasp_state="slipped", refusal=refusal)


def test_diagnosis_with_slip_during_move_points_to_grasp_decision(builder):
    record_slip_during_move(builder)
    finding = diagnose_file(builder.end_episode("failure")).primary_finding
    assert (finding.cause, finding.decision_number) == ("slip", 1)


@pytest.mark.parametrize(("primitive_name", "is_recovered"), [("grasp", True), ("move", False)])
def test_diagnosis_with_slip_is_recovered_only_by_later_grasp(builder, primitive_name, is_recovered):
    record_slip_during_move(builder)
    builder.record_motion(build_episode_proposal("p3", primitive_name))
    finding = diagnose_file(builder.end_episode("failure")).findings[0]
    assert (finding.cause, finding.is_recovered) == ("slip", is_recovered)


@pytest.mark.parametrize(
    ("refusal", "is_safety_stop", "expected_cause"),
    [
        (Refusal(RefusalCode.UNEXPECTED_FORCE, "41 N.", segment_name="transit"), True, "collision"),
        (COLLISION_REFUSAL, True, "intrusion"),
        (Refusal(RefusalCode.LOST, "The connection is lost."), True, "device_fault"),
        (Refusal(RefusalCode.HEARTBEAT, "No heartbeat arrived."), True, "heartbeat"),
        (Refusal(RefusalCode.STOPPED, "The operator pressed Stop."), False, "stopped"),
    ],
)
def test_diagnosis_with_stop_repeated_in_execution_result_has_one_finding(
    builder, refusal, is_safety_stop, expected_cause
):
    proposal = build_episode_proposal("p1")
    builder.record_approval_request(proposal)
    builder.emit(StopLatched(refusal, is_safety_stop))
    builder.emit(MotionFinished(build_execution_result(proposal, refusal=refusal)))
    assert list_causes(builder.end_episode("stopped")) == [expected_cause]


def test_diagnosis_with_intrusion_and_high_force_reports_collision(builder):
    sample = build_robot_sample(0)
    builder.emit(dataclasses.replace(sample, arm=dataclasses.replace(sample.arm, peak_force_n=80)))
    builder.emit(StopLatched(COLLISION_REFUSAL, True))
    finding = diagnose_file(builder.end_episode("stopped")).primary_finding
    assert finding.cause == "collision"
    assert "80 N" in finding.evidence


def test_diagnosis_with_recovered_fault_reports_next_fault(builder):
    builder.record_motion(build_episode_proposal("p1"), **EMPTY_GRASP_FIELDS)
    builder.record_motion(build_episode_proposal("p2"))
    diagnosis = diagnose_file(builder.end_episode("failure", error="Budget exceeded.", error_code="budget"))
    recovery_by_cause = [(finding.cause, finding.is_recovered) for finding in diagnosis.findings]
    assert recovery_by_cause == [("empty_grasp", True), ("budget", False)]
    assert diagnosis.primary_finding.cause == "budget"


def test_diagnosis_of_successful_episode_has_no_cause(builder):
    builder.record_motion(build_episode_proposal("p1"), **EMPTY_GRASP_FIELDS)
    assert load_summary_dict(builder.end_episode())["cause"] is None


def test_diagnosis_of_success_marked_as_failure_reports_fault(builder):
    builder.record_motion(build_episode_proposal("p1"), **EMPTY_GRASP_FIELDS)
    path = builder.end_episode()
    add_note(path, verdict="failure")
    assert load_summary_dict(path)["cause"] == "empty_grasp"


@pytest.mark.parametrize(
    ("has_valid_candidate", "expected_cause"), [(False, "refused_paths"), (True, "unknown")]
)
def test_diagnosis_reports_refused_paths_only_without_valid_candidate(
    builder, has_valid_candidate, expected_cause
):
    refused_proposal = build_episode_proposal("p1", refusal=COLLISION_REFUSAL)
    refused_revision = build_episode_proposal("p1.1", refusal=COLLISION_REFUSAL, parent_id="p1")
    valid_candidates = [build_episode_proposal("p2")] if has_valid_candidate else []
    builder.emit(CandidatesGenerated((*valid_candidates, refused_proposal)))
    builder.emit(ProposalShown(refused_proposal, "agent"), ProposalShown(refused_revision, "operator"))
    assert list_causes(builder.end_episode("failure")) == [expected_cause]


@pytest.mark.parametrize(
    ("last_event", "expected_cause"),
    [
        (AgentResultReported(True, "Done."), "false_claim"),
        (AgentResultReported(False, "Not done."), "unknown"),
        (ToolResultReturned("c1", "t1", "It is 95 mm wide.", (), RefusalCode.TOO_WIDE), "refused_request"),
    ],
)
def test_diagnosis_with_completed_motions_uses_agent_events(builder, last_event, expected_cause):
    builder.record_motion(build_episode_proposal("p1"))
    builder.emit(last_event)
    assert diagnose_file(builder.end_episode("failure")).primary_finding.cause == expected_cause


def test_diagnosis_of_refused_call_quotes_only_the_cause(builder):
    result_text = '{"selected":{"ref":"s1"},"refused":{"code":"too_flat","cause":"The \\"card\\" is flat."}}'
    builder.emit(ToolResultReturned("c1", "t1", result_text, (), RefusalCode.TOO_FLAT))
    assert diagnose_file(builder.end_episode("failure")).primary_finding.evidence == 'The "card" is flat.'


FORCE_STOP = StopLatched(Refusal(RefusalCode.UNEXPECTED_FORCE, "41 N.", segment_name="transit"), True)


def record_refused_placement(builder):
    builder.emit(ProposalShown(build_episode_proposal("p9", "place", refusal=COLLISION_REFUSAL), "agent"))


def get_primary_cause(path):
    return diagnose_file(path).primary_finding.cause


def test_diagnosis_with_earlier_refusal_and_empty_grasp_reports_the_latched_stop(builder):
    record_refused_placement(builder)
    builder.record_motion(build_episode_proposal("p1"), **EMPTY_GRASP_FIELDS)
    builder.emit(FORCE_STOP)
    assert get_primary_cause(builder.end_episode("stopped")) == "collision"


def test_diagnosis_with_released_stop_reports_the_earlier_failed_motion(builder):
    builder.record_motion(build_episode_proposal("p1"), **EMPTY_GRASP_FIELDS)
    builder.emit(FORCE_STOP, StopReleased())
    assert get_primary_cause(builder.end_episode("failure")) == "empty_grasp"


def test_diagnosis_with_earlier_refusal_reports_the_failed_motion(builder):
    record_refused_placement(builder)
    builder.record_motion(build_episode_proposal("p1"), **EMPTY_GRASP_FIELDS)
    assert get_primary_cause(builder.end_episode("failure")) == "empty_grasp"


def test_diagnosis_with_earlier_refusal_reports_the_model_fault(builder):
    record_refused_placement(builder)
    path = builder.end_episode("error", error="Overloaded.", error_code="model_fault")
    assert get_primary_cause(path) == "model_fault"


@pytest.mark.parametrize(("has_moved_since", "expected_cause"), [(False, "refused_paths"), (True, "stopped")])
def test_diagnosis_with_operator_stop_reports_a_refusal_only_if_nothing_moved_since(
    builder, has_moved_since, expected_cause
):
    record_refused_placement(builder)
    if has_moved_since:
        builder.record_motion(build_episode_proposal("p1", "move"))
    builder.emit(StopLatched(Refusal(RefusalCode.STOPPED, "The operator pressed Stop."), False))
    assert get_primary_cause(builder.end_episode("stopped")) == expected_cause


@pytest.mark.parametrize(
    ("summary", "expected_cause"),
    [("I gave up. It has no opening.", "refused_request"), ("I gave up.", "unknown")],
)
def test_diagnosis_uses_refusal_before_last_motion_only_if_agent_quotes_it(builder, summary, expected_cause):
    text = '{"refused": {"code": "not_hollow", "cause": "It has no opening."}}'
    builder.emit(ToolResultReturned("c1", "t1", text, (), RefusalCode.NOT_HOLLOW))
    builder.record_motion(build_episode_proposal("p1"))
    builder.emit(AgentResultReported(False, summary))
    assert list_causes(builder.end_episode("failure")) == [expected_cause]
