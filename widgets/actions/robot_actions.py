"""Actions that stop, arm and move the robot and control the agent. Hazardous ones need confirmation."""

from collections.abc import Callable, Iterable
from functools import partial

from PySide6.QtWidgets import QWidget

from backend.events import commands
from backend.events.robot import ApprovalMode
from backend.robot.named_poses import load_named_poses
from widgets.actions.registry import ActionSpec
from widgets.common.background_tasks import run_file_task
from widgets.common.dialogs import show_confirmation_dialog, show_text_dialog
from widgets.common.theme import load_settings
from widgets.state.console_state import ConsoleState
from widgets.state.status_text import ARM_FAULT_MODES
from widgets.state.topics import StateTopic

_STOP_WARNING_SHOWN_KEY = "warned_about_stop"
STOP_WARNING = (
    "Stop in this window is software. It is no substitute for the robot's hardware stop: keep that in your "
    "hand.\n\nFingers that are already closing may finish closing after Stop.\n\n"
    "Esc works only while Posedeck has the keyboard. `posedeck stop` works from any terminal."
)
_APPROVAL_MODE_DESCRIPTIONS: dict[ApprovalMode, str] = {
    "ask": "Ask before every motion",
    "safe": "Safe: slow moves through free space pass",
    "auto": "Auto: nothing waits",
}


def build_robot_actions(window: QWidget, state: ConsoleState) -> list[ActionSpec]:
    """Return the actions of the Robot menu. `window` is the parent of their dialogs."""

    def is_robot_ready() -> bool:
        return state.cell_status.has_robot and state.cell_status.status is not None

    def is_real_robot() -> bool:
        return is_robot_ready() and state.cell_status.cell is not None and state.cell_status.cell.is_real

    def is_armed() -> bool:
        return state.cell_status.status is not None and state.cell_status.status.armed

    def has_fault() -> bool:
        status = state.cell_status.status
        return (
            is_robot_ready()
            and status is not None
            and (status.arm_mode in ARM_FAULT_MODES or bool(status.hand_fault))
        )

    def can_start_motion() -> bool:
        return state.cell_status.can_start_motion

    def retry_motion() -> None:
        if state.cell_status.phase == "stopped":
            state.send_command(commands.ReleaseStopCommand())
        assert state.proposals.shown_event is not None
        # An edit without changes plans the same request from where the arm is now.
        state.send_command(commands.EditProposalCommand(state.proposals.shown_event.proposal.id))

    def can_put_back() -> bool:
        status = state.cell_status.status
        own_status = status and status.manipulators.get(get_selection(), status)
        return can_start_motion() and own_status is not None and own_status.holding is not None

    def get_selection() -> str:
        return state.cell_status.selected_manipulator

    def format_title(title: str) -> str:
        return f"{title} of {get_selection()}" if get_selection() else title

    def select_next_manipulator() -> None:
        names = list(state.cell_status.robots)
        state.cell_status.select_manipulator(names[(names.index(get_selection()) + 1) % len(names)])

    def is_mode_active(mode: str) -> bool:
        return state.cell_status.status is not None and state.cell_status.status.mode == mode

    def make_command_sender(command: commands.OperatorCommand) -> Callable[[], None]:
        return lambda: state.send_command(command)

    def make_manipulator_sender(command_type: type[commands.ManipulatorCommand]) -> Callable[[], None]:
        return lambda: state.send_command(command_type(manipulator=get_selection()))

    def toggle_armed() -> None:
        def arm_robot() -> None:
            load_settings().setValue(_STOP_WARNING_SHOWN_KEY, True)
            state.send_command(commands.SetArmedCommand(True))

        if is_armed():
            state.send_command(commands.SetArmedCommand(False))
        else:
            first_use_warning = (
                "" if load_settings().contains(_STOP_WARNING_SHOWN_KEY) else f"\n\n{STOP_WARNING}"
            )
            show_confirmation_dialog(
                window,
                "Arm the real robot",
                f"Approved motions will move the real arm.{first_use_warning}",
                "Arm",
                arm_robot,
            )

    def request_approval_mode(mode: ApprovalMode) -> None:
        if mode == "auto" and is_real_robot():
            text = "The agent will move the REAL arm, grasp and release without asking you."
            show_confirmation_dialog(
                window,
                "Auto mode",
                text,
                "Use auto mode",
                make_command_sender(commands.SetApprovalModeCommand(mode, is_confirmed=True)),
            )
        else:
            state.send_command(commands.SetApprovalModeCommand(mode))
        # Show the active mode again until the core confirms the change.
        state.publish_changes(StateTopic.STATUS)

    def confirm_open_gripper() -> None:
        show_confirmation_dialog(
            window,
            format_title("Open the gripper"),
            f"Whatever {format_title('the gripper')} holds will fall.",
            "Open",
            make_command_sender(commands.OpenGripperCommand(manipulator=get_selection())),
        )

    def can_activate_gripper() -> bool:
        gripper_state = state.cell_status.gripper_state
        return can_start_motion() and gripper_state is not None and gripper_state.needs_activation

    def confirm_activate_gripper() -> None:
        show_confirmation_dialog(
            window,
            format_title("Activate the gripper"),
            f"{format_title('The fingers')} will close and open fully. "
            "Remove anything between and around them.",
            "Activate",
            make_command_sender(commands.ActivateGripperCommand(manipulator=get_selection())),
        )

    def go_to_named_pose() -> None:
        robot = state.cell_status.selected_robot
        assert robot is not None
        title = format_title("Go to a named pose")

        def prompt_pose_name(pose_names: Iterable[str]) -> None:
            show_text_dialog(
                window,
                title,
                "Pose",
                lambda pose_name: state.send_command(
                    commands.GoToPoseCommand(pose_name, manipulator=robot.name)
                ),
                list(pose_names),
            )

        run_file_task(
            window,
            lambda: [name for name, pose in load_named_poses(robot).items() if pose.refusal is None],
            prompt_pose_name,
            partial(state.notices.show_notice, "warning"),
        )

    def save_named_pose() -> None:
        manipulator = get_selection()
        show_text_dialog(
            window,
            format_title("Save this pose"),
            "Name",
            lambda pose_name: state.send_command(
                commands.SavePoseCommand(pose_name, manipulator=manipulator)
            ),
        )

    return [
        ActionSpec(
            "stop",
            "Robot",
            "Stop",
            make_command_sender(commands.StopMotionCommand()),
            "Esc",
            lambda: state.cell_status.has_robot,
            is_shortcut_display_only=True,
        ),
        ActionSpec(
            "resume",
            "Robot",
            "Reset stop",
            make_command_sender(commands.ReleaseStopCommand()),
            "F9",
            lambda: is_robot_ready() and state.cell_status.phase == "stopped" and not has_fault(),
            tooltip="Resetting the stop moves nothing",
        ),
        ActionSpec(
            "recover",
            "Robot",
            "Clear fault",
            make_command_sender(commands.RecoverRobotCommand()),
            "Shift+F9",
            has_fault,
        ),
        ActionSpec("arm", "Robot", "Arm or disarm", toggle_armed, "Ctrl+Shift+A", is_real_robot),
        *(
            ActionSpec(
                f"mode.{mode}",
                "Robot/Approval",
                text,
                partial(request_approval_mode, mode),
                "",
                is_robot_ready,
                partial(is_mode_active, mode),
            )
            for mode, text in _APPROVAL_MODE_DESCRIPTIONS.items()
        ),
        ActionSpec(
            "next_manipulator",
            "Robot",
            "Select the other arm",
            select_next_manipulator,
            "E",
            lambda: state.cell_status.has_several_manipulators,
            starts_group=True,
        ),
        ActionSpec(
            "home",
            "Robot",
            "Go home",
            make_manipulator_sender(commands.GoToPoseCommand),
            "H",
            can_start_motion,
        ),
        ActionSpec("go_to", "Robot", "Go to a named pose…", go_to_named_pose, "Shift+H", can_start_motion),
        ActionSpec(
            "retract",
            "Robot",
            "Retract",
            make_manipulator_sender(commands.RetractCommand),
            "Shift+R",
            can_start_motion,
            tooltip="Propose a move back along the path by which the arm came",
        ),
        ActionSpec(
            "retry",
            "Robot",
            "Retry the motion",
            retry_motion,
            "Ctrl+G",
            lambda: state.proposals.is_interrupted and not has_fault(),
            tooltip="Reset the stop, check the interrupted motion again, and offer it for approval",
        ),
        ActionSpec(
            "put_back",
            "Robot",
            "Put the object back",
            make_manipulator_sender(commands.PutBackCommand),
            "Ctrl+Shift+G",
            can_put_back,
        ),
        ActionSpec("save_pose", "Robot", "Save this pose…", save_named_pose, "", is_robot_ready),
        ActionSpec(
            "jog",
            "Robot",
            "Jog while a key is held",
            lambda: state.controls.is_jogging.set_value(not state.controls.is_jogging.value),
            "Ctrl+J",
            lambda: state.controls.is_jogging.value or can_start_motion(),
            lambda: state.controls.is_jogging.value,
        ),
        ActionSpec(
            "open_hand", "Robot", "Open the gripper…", confirm_open_gripper, "Ctrl+Shift+O", is_robot_ready
        ),
        ActionSpec(
            "activate_gripper",
            "Robot",
            "Activate gripper…",
            confirm_activate_gripper,
            "",
            can_activate_gripper,
        ),
        ActionSpec(
            "about_stop",
            "Help",
            "What Stop can do",
            lambda: show_confirmation_dialog(window, "Stop", STOP_WARNING),
        ),
    ]


def build_episode_actions(state: ConsoleState, on_run: Callable[[], None]) -> list[ActionSpec]:
    """Return the actions that start, pause, step, take over and end an episode."""

    def get_agent_state() -> str:
        return state.episode.transcript.agent_status.state

    def is_agent_in_control() -> bool:
        return state.episode.is_internal_agent_running and get_agent_state() != "taken_over"

    def can_start_episode() -> bool:
        return (
            state.cell_status.has_robot
            and state.cell_status.status is not None
            and not state.episode.is_agent_running
            and (state.episode.idle_campaign is None or state.episode.idle_campaign.is_complete)
            and state.cell_status.phase in ("idle", "waiting")
        )

    def toggle_tool_server() -> None:
        state.send_command(commands.SetToolServerCommand(not state.cell_status.is_serving_tools))

    return [
        ActionSpec("run", "Episode", "Run", on_run, "F5; Ctrl+R", can_start_episode),
        ActionSpec(
            "pause",
            "Episode",
            "Pause or resume agent",
            lambda: state.send_command(
                commands.ControlAgentCommand("continue" if get_agent_state() == "paused" else "pause")
            ),
            "F7",
            is_agent_in_control,
        ),
        ActionSpec(
            "step",
            "Episode",
            "One step",
            lambda: state.send_command(commands.ControlAgentCommand("step")),
            "F8",
            is_agent_in_control,
            tooltip="Let the agent take one turn, then pause",
        ),
        ActionSpec(
            "take_over",
            "Episode",
            "Take over or hand back",
            lambda: state.send_command(
                commands.ControlAgentCommand(
                    "hand_back" if get_agent_state() == "taken_over" else "take_over"
                )
            ),
            "F4",
            lambda: state.episode.is_internal_agent_running,
        ),
        ActionSpec(
            "end",
            "Episode",
            "End the episode",
            lambda: state.send_command(commands.EndEpisodeCommand()),
            "Shift+F5",
            lambda: state.episode.is_running and state.cell_status.has_robot,
        ),
        ActionSpec(
            "serve",
            "Episode",
            "Serve outside agents",
            toggle_tool_server,
            "",
            lambda: state.cell_status.has_robot,
            lambda: state.cell_status.is_serving_tools,
            "Offer the tools on a local socket",
            starts_group=True,
        ),
    ]
