"""Tests of `posedeck export` and `posedeck show` on an episode whose text fields contain markup."""

import html.parser
import json

import av
import pytest

from backend.common.errors import InputError, Refusal
from backend.common.refusal_codes import RefusalCode
from backend.config.cell import CellConfig
from backend.episodes.notes import add_note
from backend.events.conversation import (
    AgentMessageSent,
    AgentResultReported,
    ModelImageAttached,
    ToolCalled,
    ToolResultReturned,
)
from backend.events.robot import ApprovalDecided, ProposalShown
from tests.support.command_line import invoke_command, invoke_json_command
from tests.support.episode_builder import EpisodeBuilder, build_episode_proposal, compute_frame_brightness

MARKUP_TEXT = '"><script>alert(1)</script><img src=//example.invalid onerror=x>\x1b]0;title\x07{{ 7 * 7 }}'


@pytest.fixture(scope="module")
def episode_path(tmp_path_factory):
    builder = EpisodeBuilder(
        tmp_path_factory.mktemp("episodes"),
        instruction=MARKUP_TEXT,
        task=MARKUP_TEXT,
        agent_label=MARKUP_TEXT,
    )
    builder.emit(
        AgentMessageSent("c1", MARKUP_TEXT),
        ModelImageAttached(MARKUP_TEXT, MARKUP_TEXT, b"bytes", MARKUP_TEXT),
    )
    builder.emit(
        ToolCalled("c1", "t1", MARKUP_TEXT, {MARKUP_TEXT: 1}),
        ToolResultReturned("c1", "t1", MARKUP_TEXT, (MARKUP_TEXT,)),
    )
    builder.record_observation()
    builder.record_approval_request(build_episode_proposal("p1"))
    for revision, y_m in ((1, 0.002), (2, 0.005)):
        edited_proposal = build_episode_proposal(
            f"p1.{revision}", position_m=(0.5, y_m, 0.02), parent_id="p1", reason=MARKUP_TEXT
        )
        builder.emit(ProposalShown(edited_proposal, "operator"))
    builder.record_execution(
        edited_proposal, grasp_state="empty", refusal=Refusal(RefusalCode.EMPTY_GRASP, MARKUP_TEXT)
    )
    builder.emit(
        ApprovalDecided("p2", "rejected", "operator", MARKUP_TEXT), AgentResultReported(True, MARKUP_TEXT)
    )
    path = builder.end_episode("failure")
    add_note(path, MARKUP_TEXT)
    return path


@pytest.fixture
def parsed_report(episode_path, tmp_path):
    """Export the HTML report into a new directory, and return its start tags and text nodes."""
    report_path = tmp_path / "new" / "report"
    invoke_command("export", episode_path, "--format", "html", "--out", report_path)
    tags = []
    text_nodes = []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = text_nodes.append
    parser.feed(report_path.read_text("utf-8"))
    return tags, text_nodes


def test_show_json_has_documented_keys(episode_path):
    expected_keys = {"episode", "outcome", "assisted", "motions", "model_calls", "input_tokens"}
    expected_keys |= {"output_tokens", "wall_s", "robot_s", "playbook_sha256", "error"}
    assert invoke_json_command("show", episode_path).keys() >= expected_keys


def test_show_json_reports_outcome_cause_and_notes(episode_path):
    summary = invoke_json_command("show", episode_path)
    assert (summary["outcome"], summary["cause"], summary["notes"]) == (
        "failure",
        "empty_grasp",
        [MARKUP_TEXT],
    )


def test_show_text_has_no_control_characters(episode_path):
    lines = invoke_command("show", episode_path).stdout.splitlines()
    assert lines
    assert all(line.isprintable() for line in lines)


def test_show_finished_episode_reads_only_stored_summary(episode_path, monkeypatch):
    monkeypatch.setattr("backend.episodes.analysis.summary.EpisodeReader", None)
    assert invoke_json_command("show", episode_path)["cause"] == "empty_grasp"


def test_export_html_escapes_markup(parsed_report):
    tags, text_nodes = parsed_report
    assert sum(MARKUP_TEXT in text for text in text_nodes) >= 8
    assert [tag for tag, attributes in tags if tag == "script" or "onerror" in attributes] == []


def test_export_html_references_no_external_resource(parsed_report):
    tags, _ = parsed_report
    urls = [attributes[name] for _, attributes in tags for name in ("src", "href") if name in attributes]
    assert {url.partition(";")[0] for url in urls} == {"data:image/jpeg", "data:video/mp4", "#decision-1"}


def test_export_mp4_encodes_frames_in_order(episode_path, tmp_path):
    video_path = tmp_path / "video.mp4"
    invoke_command("export", episode_path, "--out", video_path)
    with av.open(str(video_path)) as container:
        assert container.streams.video[0].cctx.codec.name == "h264"
        intensities = [
            int(frame.to_ndarray(format="rgb24")[240, 320, 0]) for frame in container.decode(video=0)
        ]
    assert intensities == sorted(intensities)
    expected_range = compute_frame_brightness(0.1), compute_frame_brightness(1.0)
    assert (intensities[0], intensities[-1]) == pytest.approx(expected_range, abs=5)


def test_export_mp4_with_four_wide_cameras_fills_two_by_two_grid(tmp_path):
    cameras = {name: {"kind": "mujoco", "width": 320, "height": 180} for name in "abcd"}
    cell = CellConfig(name="wide", arm={"kind": "mujoco"}, cameras=cameras)
    builder = EpisodeBuilder(tmp_path, cameras=tuple(cameras), shape=(180, 320), cell=cell)
    builder.advance_time(0.2)
    video_path = tmp_path / "video.mp4"
    invoke_command("export", builder.end_episode("success"), "--out", video_path)
    with av.open(str(video_path)) as container:
        last_image = [frame.to_ndarray(format="gray") for frame in container.decode(video=0)][-1]
    assert last_image.shape == (2 * 360 + 40, 2 * 640)
    assert last_image[:700].min() == pytest.approx(compute_frame_brightness(0.2), abs=5)


def test_export_jsonl_writes_one_record_per_edited_decision(episode_path, tmp_path):
    invoke_command("export", episode_path, "--format", "jsonl", "--out", tmp_path)
    (record,) = map(json.loads, (tmp_path / "scripted.jsonl").read_bytes().splitlines())
    assert (record["before"]["proposal_id"], record["after"]["proposal_id"]) == ("p1", "p1.2")
    assert (record["nudge"]["dy_mm"], record["reason"]) == (5, MARKUP_TEXT)
    assert (record["grip"], record["outcome"]) == ("empty", "failure")


def test_export_to_existing_file_leaves_it_unchanged(episode_path, tmp_path):
    output_path = tmp_path / "existing.jsonl"
    output_path.write_text("user data")
    with pytest.raises(InputError, match=output_path.name):
        invoke_command("export", episode_path, "--out", output_path)
    assert output_path.read_text() == "user data"


def test_export_with_overwrite_replaces_existing_file(episode_path, tmp_path):
    output_path = tmp_path / "existing.jsonl"
    output_path.write_text("user data")
    invoke_command("export", episode_path, "--out", output_path, "--overwrite")
    assert json.loads(output_path.read_text())["after"]["proposal_id"] == "p1.2"


def test_export_with_overwrite_leaves_episode_file_unchanged(episode_path):
    episode_bytes = episode_path.read_bytes()
    with pytest.raises(InputError, match=episode_path.name):
        invoke_command("export", episode_path, "--format", "jsonl", "--out", episode_path, "--overwrite")
    assert episode_path.read_bytes() == episode_bytes
