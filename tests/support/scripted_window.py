"""A console window without a core: tests inject events and inspect the commands that it sends."""

import contextlib
from dataclasses import replace

import numpy as np

from backend.common.geometry import R_DOWN, make_look_at_transform, make_transform
from backend.config.arm import ArmConfig
from backend.config.cell import CellConfig, load_cell
from backend.devices.sensor_data import ArmState, CameraIntrinsics, GripperState, RgbdFrame
from backend.domain.proposal import MotionRequest, PathSegment, PlannedPath, Proposal, StartState
from backend.events.bus import TimestampedEvent
from backend.events.commands import PrepareClickCommand
from backend.events.robot import (
    ApprovalRequested,
    CellOpened,
    EpisodeStarted,
    ProposalShown,
    RobotStateSampled,
    StatusChanged,
)
from backend.robot.model import RobotModel
from tests.support.window_driver import WindowDriver
from widgets.state.console_state import ConsoleState
from widgets.windows.console_window import ConsoleWindow

FRANKA_CELL = CellConfig(name="bench", arm=ArmConfig(kind="franka", host="127.0.0.7"))


def build_move_proposal(proposal_id="p1", is_unobserved=False, **overrides):
    """Build a valid move proposal, with `overrides` replacing its fields."""
    home_q = RobotModel(load_cell()).arm.home_q
    tcp_m = np.linspace((0.3, 0, 0.48), (0.5, 0, 0.1), 30)
    segment = PathSegment("transit", np.tile(home_q, (30, 1)), tcp_m, np.full(30, is_unobserved), 0.08)
    request = MotionRequest("move", make_transform(tcp_m[-1], R_DOWN))
    proposal = Proposal(
        proposal_id,
        request,
        "agent",
        "o1",
        StartState(home_q, 0.08),
        PlannedPath((segment,), 0.02),
        None,
        0.25,
    )
    return replace(proposal, **overrides)


def build_uniform_frame(camera_name="front", depth_mm=800, image_shape=(240, 320)):
    """Build a frame of constant color and depth. `image_shape` is (height, width)."""
    color = np.full((*image_shape, 3), 200, np.uint8)
    depth = np.full(image_shape, depth_mm, np.uint16)
    intrinsics = CameraIntrinsics(300.0, 300.0, image_shape[1] / 2, image_shape[0] / 2)
    return RgbdFrame(
        camera_name, 0.0, color, depth, 0.001, intrinsics, make_look_at_transform((1.1, 0, 0.6), (0.5, 0, 0))
    )


class ScriptedWindowDriver(WindowDriver):
    """A window driver that injects events and records the commands sent."""

    def __init__(self, qtbot, cell):
        sent_commands = []
        self.prepare_commands = []

        def send_command(command):
            is_preparation = isinstance(command, PrepareClickCommand)
            (self.prepare_commands if is_preparation else sent_commands).append(command)

        super().__init__(qtbot, ConsoleWindow(ConsoleState(send_command)))
        self.sent_commands = sent_commands
        self.window.docks["scene"].hide()
        tasks = {} if cell.is_real else {"pick-place": "Put the cube in the bowl."}
        self.inject_events(
            CellOpened(cell, cell.arm.model, tasks, {"builtin": "built-in planner (no model)"})
        )
        self.inject_events(StatusChanged("idle", "ask", 0.25, not cell.is_real, "ready"))

    def inject_events(self, *events):
        """Apply `events` to the console state, 0.1 s apart, and notify the views."""
        for event in events:
            self.state.apply_entry(TimestampedEvent(self.state.time_s + 0.1, event))
        self.state.publish_changes()

    def update_status(self, **status_overrides):
        """Inject a copy of the current status with `status_overrides` applied."""
        self.inject_events(replace(self.state.cell_status.status, **status_overrides))

    def start_episode(self, instruction="Put the cube in the bowl."):
        """Inject the start of an episode with `instruction`."""
        cell = self.state.cell_status.cell
        self.inject_events(
            EpisodeStarted("e", "", None, 0, instruction, "builtin", "planner", cell, cell.arm.model, "0")
        )

    def request_approval(self, proposal):
        """Inject `proposal` and its approval request."""
        self.inject_events(
            ProposalShown(proposal, "agent"),
            replace(self.state.cell_status.status, phase="waiting"),
            ApprovalRequested(proposal.id, 1),
        )

    def request_approval_and_wait(self, proposal):
        """Inject `proposal` and its approval request, and wait until the debounce interval has elapsed."""
        self.request_approval(proposal)
        self.wait_for_approval_request(proposal.request.primitive_name)

    def inject_home_sample(self):
        """Inject a sample of the robot at home, with its gripper open."""
        arm_state = ArmState(0.0, self.state.cell_status.robot.arm.home_q, np.zeros(7), np.zeros(3))
        self.inject_events(RobotStateSampled(arm_state, GripperState(0.08)))

    def show_frame(self, frame):
        """Display `frame` in its camera's view."""
        self.state.scene.set_frames({frame.camera: frame})
        self.state.publish_changes()


@contextlib.contextmanager
def open_scripted_console(qtbot, cell=None):
    """Yield a `ScriptedWindowDriver` for `cell`, by default the built-in cell."""
    driver = ScriptedWindowDriver(qtbot, cell or load_cell())
    try:
        yield driver
    finally:
        driver.window.close()
        driver.window.deleteLater()
