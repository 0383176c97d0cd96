"""Operator commands. The GUI and the terminal send them to the core; agents cannot."""

import time
from dataclasses import field
from typing import Literal

from backend.common.geometry import Nudge
from backend.common.serialization import Array, value_type
from backend.domain.proposal import MotionRequest
from backend.domain.selection import DrawnShape, ImageClick, Selection
from backend.events.contact_click import ContactClick
from backend.events.robot import ApprovalMode

PlacementRelation = Literal["on", "in", "at", "left", "right", "front", "behind", "beside"]
SnapMode = Literal["centre", "square", "down", "passing", "original", "guided"]


class OperatorCommand:
    """Base class of all operator commands."""


@value_type
class ManipulatorCommand(OperatorCommand):
    """Base class of the commands for one manipulator.

    Without `manipulator`, the core infers it where the command allows that, and refuses it otherwise.
    """

    manipulator: str = field(default="", kw_only=True)


# Safety commands. The core handles these immediately, before any queued command.


@value_type
class SendHeartbeatCommand(OperatorCommand):
    """Signal that the console is responsive. Sent from the GUI event loop."""

    # The watchdog counts from this time, so a relay that delivers a backlog keeps no arm moving.
    sent_at_s: float = field(default_factory=time.monotonic)


@value_type
class StopMotionCommand(OperatorCommand):
    """Stop the arm and latch the stop."""

    reason: str = "The operator pressed Stop."


@value_type
class ReleaseStopCommand(OperatorCommand):
    """Release the stop latch. Causes no motion."""


@value_type
class RecoverRobotCommand(OperatorCommand):
    """Clear a reflex of a real arm, or reconnect. Causes no motion."""


@value_type
class SetArmedCommand(OperatorCommand):
    """Arm or disarm the cell."""

    is_armed: bool


@value_type
class SetApprovalModeCommand(OperatorCommand):
    """Set the approval mode."""

    mode: ApprovalMode
    is_confirmed: bool = False  # required for auto mode on a real cell


@value_type
class SetSpeedCommand(OperatorCommand):
    """Set the speed as a fraction of the joint limits."""

    speed: float


@value_type
class OpenGripperCommand(ManipulatorCommand):
    """Open the gripper, even while stopped. The sender must obtain the operator's confirmation."""


@value_type
class ActivateGripperCommand(ManipulatorCommand):
    """Activate the gripper, which opens and closes it. The sender must obtain the operator's confirmation."""


@value_type
class JointJog:
    """Direction of a jog that turns one joint."""

    joint_index: int
    sign: int


@value_type
class JogArmCommand(ManipulatorCommand):
    """Jog in the direction of `step`, whose magnitude is ignored.

    Sent at 10 Hz while a key is pressed. `step` is None when the key is released.
    """

    step: Nudge | JointJog | None


# Commands on the current proposal. `proposal_id` is the revision that was displayed.


@value_type
class ApproveProposalCommand(OperatorCommand):
    """Approve the proposal on the pose card."""

    proposal_id: str
    reason: str = ""  # reason for an edit, sent to the agent and recorded


@value_type
class RejectProposalCommand(OperatorCommand):
    """Reject the proposal on the pose card."""

    proposal_id: str
    reason: str = ""


@value_type
class ChooseCandidateCommand(OperatorCommand):
    """Show another candidate on the pose card."""

    proposal_id: str


@value_type
class EditProposalCommand(OperatorCommand):
    """Create a revision. Consecutive edits accumulate, even if `proposal_id` is an earlier revision."""

    proposal_id: str
    nudge: Nudge | None = None
    T_base_tcp: Array | None = None
    snap: SnapMode | None = None
    width_m: float | None = None
    grip_force_n: float | None = None
    contact_force_n: float | None = None
    is_preview: bool = False  # drag in progress: checked and rendered, but not stored
    reason: str = ""


@value_type
class UndoEditCommand(OperatorCommand):
    """Restore the previous revision on the pose card."""


@value_type
class RedoEditCommand(OperatorCommand):
    """Restore the most recently undone revision on the pose card."""


@value_type
class TeachPoseCommand(OperatorCommand):
    """Store the pose on the card as a taught pose, in a new playbook version."""

    proposal_id: str
    reason: str = ""


# Manual operation.


@value_type
class PrepareClickCommand(OperatorCommand):
    """The mouse button is down on a camera image: start the perception that a click will need."""


@value_type
class SelectPixelCommand(ManipulatorCommand):
    """Select by a click on a camera image, and offer grasps, or placements if an object is attached."""

    click: ImageClick
    extends_selection: bool = False  # add to or subtract from the last selection
    use_model: bool = False  # use the optional segmentation model instead of depth alone
    grasp_at_click: bool = False  # grasp at the clicked point, such as a handle or a rim
    action: Literal["auto", "grip", "press", "move"] = "auto"  # "grip" is a grasp with no lift
    contact: ContactClick | None = None  # replaces `action`
    approach: Literal["any", "top", "tilted", "side"] = "any"
    relation: PlacementRelation | None = None  # None: "in" if hollow, "on" if solid, "at" for a surface


@value_type
class FindObjectsCommand(OperatorCommand):
    """List all objects, or select the one that `text` describes, which needs the optional models."""

    text: str = ""


@value_type
class MarkPointCommand(OperatorCommand):
    """Mark the 3D point at a pixel, or clear all marks if `click` is None."""

    click: ImageClick | None


@value_type
class DrawShapeCommand(OperatorCommand):
    """Add a drawn shape, replacing any shape with the same name."""

    shape: DrawnShape


@value_type
class EraseShapeCommand(OperatorCommand):
    """Remove the drawn shape called `name`."""

    name: str


@value_type
class GoToPoseCommand(ManipulatorCommand):
    """Propose a move to `home` or another named pose."""

    name: str = "home"


@value_type
class ProposeMotionCommand(OperatorCommand):
    """Propose `request`, such as a typed pose, joint configuration or gripper width."""

    request: MotionRequest


@value_type
class PutBackCommand(ManipulatorCommand):
    """Propose to place the attached object where it was grasped."""


@value_type
class RetractCommand(ManipulatorCommand):
    """Propose a move back along the executed path."""


@value_type
class SavePoseCommand(ManipulatorCommand):
    """Save the current joint configuration as a named pose."""

    name: str


# Episodes and agents.


@value_type
class LoadTaskCommand(OperatorCommand):
    """Reset the simulator to a task without starting an episode."""

    task: str
    seed: int


@value_type
class RunEpisodeCommand(OperatorCommand):
    """Start an episode."""

    task: str | None
    seed: int = 0
    instruction: str = ""  # empty: the default instruction of the task
    agent: str | None = None  # None: the default agent


@value_type
class ForkEpisodeCommand(OperatorCommand):
    """Restore a simulated episode at a decision and continue it live as a new episode."""

    episode_path: str
    decision_number: int
    request: MotionRequest | None = None  # replaces the recorded request
    target: Selection | None = None  # target of the request, if it was reselected


@value_type
class EndEpisodeCommand(OperatorCommand):
    """End the running episode."""


@value_type
class ControlAgentCommand(OperatorCommand):
    """Pause, step or continue the agent, or transfer control between it and the operator."""

    action: Literal["pause", "step", "continue", "take_over", "hand_back"]


@value_type
class SendMessageCommand(OperatorCommand):
    """Send a message to the running agent, or answer its question."""

    text: str


@value_type
class SetToolServerCommand(OperatorCommand):
    """Enable or disable the tool server for external agents."""

    is_enabled: bool


@value_type
class QuitApplicationCommand(OperatorCommand):
    """Shut down the core."""
