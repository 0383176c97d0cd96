"""Short status texts. Each has a severity for its color, but is understandable without color."""

import itertools
import re

from backend.common.errors import Refusal
from backend.common.refusal_codes import RefusalCode
from backend.supervisor.stall_monitor import format_stall_warning
from widgets.state.console_state import ConsoleState
from widgets.state.transcript import Severity, format_execution_result

ARM_FAULT_MODES = ("reflex", "user_stop", "brakes_locked", "guiding", "lost")
_REFUSAL_LABELS = {
    RefusalCode.NO_IK: "Out of reach by {amount}",
    RefusalCode.WORKSPACE: "Outside the workspace by {amount}",
    RefusalCode.JOINT_LIMIT: "Joint limit: {part}",
    RefusalCode.JOINT_JUMP: "Singularity: {part}",
    RefusalCode.COLLISION: "Collision: {part}",
    RefusalCode.SELF_COLLISION: "Self-collision: {part}",
    RefusalCode.OTHER_ARM: "Too near the other arm: {part}",
    RefusalCode.TABLE: "Too near the table: {part}",
    RefusalCode.KEEP_OUT: "Keep-out box: {part}",
}


def format_refusal_label(refusal: Refusal) -> str:
    """Return a few words for the marker of `refusal` in a camera image or in 3D."""
    if refusal.code in _REFUSAL_LABELS and refusal.part_name and refusal.amount_text:
        return _REFUSAL_LABELS[refusal.code].format(part=refusal.part_name, amount=refusal.amount_text)
    title = refusal.code.replace("_", " ").capitalize()
    return f"{title}: {refusal.amount_text}" if refusal.amount_text else title


def format_headline(state: ConsoleState) -> tuple[str, Severity]:
    """Return the text and severity of the main status badge."""
    agent_state = state.episode.transcript.agent_status.state
    if state.cell_status.has_core_exited:
        return "■ DISCONNECTED", "bad"
    if state.cell_status.is_offline:
        return "CAPTURE" if state.cell_status.capture_event else "WHAT IF", "muted"
    if state.cell_status.status is None:
        return "STARTING…", "muted"
    if state.cell_status.phase == "stopped":
        return "■ STOPPED", "bad"
    if state.cell_status.phase == "moving":
        return "▶ MOVING", "accent"
    if state.cell_status.phase == "looking":
        return "◆ PRE-GRASP PAUSE", "accent"
    if state.cell_status.phase == "waiting" or agent_state == "asking":
        return "◆ WAITING FOR YOU", "warn"
    if (campaign := state.episode.idle_campaign) and not campaign.is_complete:
        return (
            "◆ YOUR VERDICT" if campaign.is_awaiting_result else f"◆ START TRIAL {len(campaign.trials) + 1}",
            "warn",
        )
    if state.episode.is_agent_running and agent_state != "taken_over":
        return "IDLE · agent paused" if agent_state == "paused" else "IDLE · agent running", "muted"
    return "IDLE", "muted"


def format_arm_status(state: ConsoleState) -> tuple[str, Severity]:
    """Return the text and severity of the arm and gripper status."""
    status = state.cell_status.status
    if status is None:
        return "", "muted"
    if status.arm_mode in ARM_FAULT_MODES:
        return f"✗ arm: {status.arm_mode.replace('_', ' ')}", "bad"
    if status.hand_fault:
        return "✗ gripper: fault", "bad"
    if status.segment and status.phase == "moving":
        return f"✓ arm: {status.segment}", "muted"
    return f"✓ holding {status.holding}" if status.holding else "✓ arm ready", "muted"


def format_manipulator_status(state: ConsoleState, name: str) -> tuple[str, Severity]:
    """Return the text and severity of the status of one of several manipulators."""
    status = state.cell_status.status
    if status is None or (own_status := status.manipulators.get(name)) is None:
        return name, "muted"
    if own_status.arm_mode in ARM_FAULT_MODES:
        return f"✗ {name}: {own_status.arm_mode.replace('_', ' ')}", "bad"
    if own_status.hand_fault:
        return f"✗ {name}: gripper fault", "bad"
    if status.phase == "moving" and name in state.preview.moving_manipulators:
        return f"▶ {name}", "muted"
    return f"✓ {name}: {own_status.holding}" if own_status.holding else f"✓ {name}", "muted"


def format_moving_manipulators(state: ConsoleState) -> str:
    """Return a prefix such as "left moves · " for the open proposal, or "" in a cell with one manipulator."""
    names = state.preview.moving_manipulators
    if not (names and state.cell_status.has_several_manipulators):
        return ""
    return f"{' and '.join(names)} move{'s' * (len(names) == 1)} · "


def format_camera_status(state: ConsoleState) -> tuple[str, Severity]:
    """Return the text and severity of the camera status, which for a capture is its name."""
    if capture := state.cell_status.capture_event:
        position_text = f" ({capture.index + 1} of {capture.frame_count})" if capture.frame_count else ""
        step_hint = " · PgUp and PgDown step through the frames"
        return capture.name + ("" if capture.frame_count == 1 else position_text + step_hint), "muted"
    if state.cell_status.status is None:
        return "", "muted"
    if stale_cameras := state.cell_status.status.stale_cameras:
        return f"✗ stale: {', '.join(stale_cameras)}", "bad"
    serving_suffix = "     ⇄ serving outside agents" if state.cell_status.is_serving_tools else ""
    return (
        "✓ cameras ok" if state.cell_status.cell and state.cell_status.cell.cameras else "no cameras"
    ) + serving_suffix, "muted"


def format_warning(state: ConsoleState) -> tuple[str, Severity, tuple[str, ...]]:
    """Return the text, severity and action ids of the highest-priority warning; empty text if none."""
    status = state.cell_status.status
    unlock_actions = ("unlock",) if state.cell_status.has_desk else ()
    if state.cell_status.has_core_exited:
        cause = (
            state.notices.latest.text
            if state.notices.latest and state.notices.latest.level == "error"
            else ""
        )
        return (
            f"The core has ended, and nothing can move. {cause} Robot ▸ Doctor (F12) finds causes.",
            "bad",
            unlock_actions,
        )
    if status is None:  # During startup, a notice explains any delay.
        return (
            state.notices.latest.text if state.notices.latest and state.cell_status.has_robot else "",
            "warn",
            (),
        )
    if status.arm_mode in ARM_FAULT_MODES:
        return (
            f"{status.reason} Clear fault moves nothing.",
            "bad",
            ("recover", *(unlock_actions if status.arm_mode == "brakes_locked" else ())),
        )
    if status.hand_fault:
        return f"The gripper reports a fault: {status.hand_fault}", "bad", ("open_hand", "recover")
    retry_actions = ("retry",) if state.proposals.is_interrupted else ()
    if status.phase == "stopped":
        return (
            f"Stopped. {status.reason} Reset stop moves nothing.",
            "bad",
            ("open_hand", "resume", *retry_actions),
        )
    if not status.scene_checked:
        return "Jogging with the SCENE NOT CHECKED: there is no usable depth. Watch the arm.", "bad", ("jog",)
    if state.controls.is_jogging.value:
        subject = state.cell_status.selected_manipulator or "the arm"
        return (
            f"Jogging: {subject} moves slowly for as long as you hold a nudge key or a jog button.",
            "warn",
            ("jog",),
        )
    if retry_actions:
        text = "The last motion was interrupted. Each way to go on waits for your approval."
        return text, "warn", (*retry_actions, "retract", *(("put_back",) if status.holding else ()))
    if status.envelope_id:
        return (
            f"Envelope {status.envelope_id} is in force: steps inside it run unasked. Stop ends it.",
            "warn",
            (),
        )
    if status.stall_s:
        return format_stall_warning(status.stall_s), "warn", ()
    return "", "muted", ()


def format_proposal_status(state: ConsoleState, title_only: bool = False) -> tuple[str, Severity]:
    """Return the text and severity of the current proposal's check, decision or execution result."""
    proposal = state.proposals.displayed
    decision_event = state.proposals.decision_event
    if state.proposals.execution_result:
        title, text, severity = format_execution_result(state.proposals.execution_result)
        return title if title_only else f"{title}. {text}", severity
    if proposal is None:
        return "", "muted"
    if decision_event:
        severity = "accent" if decision_event.answer == "approved" else "warn"
        decision_text = f"{decision_event.proposal_id} {decision_event.answer} by {decision_event.decided_by}"
        return f"{decision_text}. {decision_event.reason}", severity
    prefix = format_moving_manipulators(state)
    if proposal.refusal:
        name = proposal.request.manipulator
        return f"✗ {name and f'{name}: '}{proposal.refusal}", "bad"
    if proposal.path is None:
        return "✓ The gripper fits. Reach is not checked.", "good"
    if proposal.path.enters_unobserved_space:
        return f"{prefix}✓ Passes, slowly where no camera has seen", "warn"
    return f"{prefix}✓ Passes · {proposal.speed:.0%} speed", "good"


def format_proposal_details(state: ConsoleState) -> tuple[str, Severity]:
    """Return the steps, forces and speed that approval would execute, or else the proposal's status."""
    proposal = state.proposals.open
    if proposal is None or proposal.path is None:
        return format_proposal_status(state)
    request = proposal.request
    segments = sorted(proposal.path.all_segments, key=lambda segment: segment.stage_index)
    if envelope := request.envelope:
        size_text = " × ".join(f"{length_m * 1000:.0f}" for length_m in envelope.max_m - envelope.min_m)
        limits_text = f"{envelope.speed_m_s * 1000:.0f} mm/s and {request.contact_force_n:g} N"
        return (
            f"Lets steps run unasked in {size_text} mm for {envelope.duration_s:g} s, up to {limits_text}.",
            "warn",
        )
    step_descriptions = []
    for segment in segments:
        step_descriptions.append(
            segment.name + (f" until {segment.guard.force_n:g} N" if segment.guard else "")
        )
        if segment.gripper_action == "grip":
            step_descriptions.append(f"grip with {request.grip_force_n:g} N")
        elif segment.gripper_action == "release":
            step_descriptions.append("DROP" if request.allows_drop else "release")
    if request.partner:  # Both arms have each synchronized step.
        step_descriptions = [text for text, _ in itertools.groupby(step_descriptions)]
    steps_text = format_moving_manipulators(state) + _join_steps(step_descriptions)
    return f"{steps_text} · speed\u00a0{proposal.speed:.0%}", "muted"


def _join_steps(step_descriptions: list[str]) -> str:
    """Join steps with arrows, and abbreviate a run of steps that differ only in a final number."""
    texts = []
    for _, group in itertools.groupby(step_descriptions, lambda text: re.sub(r" \d+$", "", text)):
        steps = list(group)
        texts += [steps[0], "…", steps[-1]] if len(steps) > 3 else steps
    return " → ".join(texts)
