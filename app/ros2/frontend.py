"""Owns the front end's rclpy nodes, and connects them to a core."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from app.ros2.names import build_frontend_names
from app.ros2.paced_clock import PacedClock
from backend.common.errors import DeviceError, InputError
from backend.config.cell import CellConfig
from backend.events.robot import NoticePosted
from hardware.ros2.node_process import NODES_DIRECTORY, RosNodeProcess
from hardware.ros2.nodes.channel import ChannelMessage

if TYPE_CHECKING:
    from app.core.application_core import ApplicationCore

# The first is for Humble, and the others for later releases.
LOCALHOST_ENVIRONMENT = {
    "ROS_LOCALHOST_ONLY": "1",
    "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
    "ROS_STATIC_PEERS": "",
    "ROS_DISCOVERY_SERVER": "",
    # A middleware's own configuration could add interfaces and peers.
    "CYCLONEDDS_URI": "",
    "FASTRTPS_DEFAULT_PROFILES_FILE": "",
    "FASTDDS_DEFAULT_PROFILES_FILE": "",
    "FASTDDS_ENVIRONMENT_FILE": "",
    "SKIP_DEFAULT_XML_FILE": "1",
}

_ACTIVE_PERIOD_S = 0.02
_IDLE_PERIOD_S = 0.1
_SILENCE_TIMEOUT_S = 1.0  # a node that hangs cannot pass on a cancel request
_MIN_REAL_TIME_FACTOR = 0.01


class RosFrontend:
    """The ROS 2 interfaces of one cell. The constructor starts a node for each arm, or raises `InputError`.

    With `uses_network`, discovery follows the user's ROS environment. Otherwise it is limited to localhost.
    """

    def __init__(
        self,
        cell: CellConfig,
        namespace: str | None = None,
        uses_network: bool = False,
        real_time_factor: float | None = None,
    ) -> None:
        if real_time_factor is not None and cell.is_real:
            raise InputError("A real cell has no simulator. Omit --real-time-factor.")
        self._real_time_factor = 1.0 if real_time_factor is None else real_time_factor
        if not self._real_time_factor >= _MIN_REAL_TIME_FACTOR:
            raise InputError(
                f"--real-time-factor must be at least {_MIN_REAL_TIME_FACTOR}, got {real_time_factor}."
            )
        self._uses_network = uses_network
        with contextlib.ExitStack() as stack:
            self.endpoints = [
                stack.enter_context(contextlib.closing(ManipulatorEndpoint(view, namespace, uses_network)))
                for view in cell.list_manipulator_cells()
            ]
            self._exit_stack = stack.pop_all()

    def format_status(self) -> str:
        """Tell the operator where the interfaces are, and who can reach them."""
        reach = (
            "the network, so every computer on it can send goals" if self._uses_network else "localhost only"
        )
        namespaces = " and ".join(endpoint.names.namespace for endpoint in self.endpoints)
        return f"Serving ROS 2 topics and actions in {namespaces}, discoverable on {reach}."

    def close(self) -> None:
        """End the nodes."""
        self._exit_stack.close()

    @contextlib.contextmanager
    def serve_core(self, core: ApplicationCore) -> Iterator[None]:
        """Publish `core`, whose tool server must be running, and execute goals. On exit, cancel them."""
        paced_clock = PacedClock(core.devices.clock, self._real_time_factor)
        with contextlib.ExitStack() as stack:
            for service in core.proposal_service.cell_services.values():
                if (sensor_reader := service.world_model.sensor_reader) and sensor_reader.is_stepped:
                    stack.callback(setattr, sensor_reader, "clock", sensor_reader.clock)
                    sensor_reader.clock = paced_clock
            for endpoint in self.endpoints:
                stack.enter_context(endpoint.serve_core(core))
            yield


class ManipulatorEndpoint:
    """The node of the manipulator that `cell` selects. The constructor starts it, or raises `InputError`."""

    def __init__(self, cell: CellConfig, namespace: str | None, uses_network: bool) -> None:
        self._manipulator = cell.manipulator
        self.names = build_frontend_names(cell, namespace)
        self._handlers: dict[str, Callable[[dict[str, Any]], None]] = {}
        self._last_message_s = math.inf
        try:
            self.node = RosNodeProcess(
                cell.ros2.model_copy(update={"namespace": self.names.namespace}),
                NODES_DIRECTORY / "frontend_node.py",
                "posedeck",
                {"is_localhost_only": not uses_network},
                self._handle_message,
                {} if uses_network else LOCALHOST_ENVIRONMENT,
            )
        except InputError as error:
            raise InputError(f"--ros2 needs a working ROS 2 installation. {error}") from None

    def close(self) -> None:
        """End the node."""
        self.node.close()

    @contextlib.contextmanager
    def serve_core(self, core: ApplicationCore) -> Iterator[None]:
        """Publish this manipulator of `core`, and execute its goals. On exit, cancel them."""
        # Deferred, so that a missing ROS installation is reported before the collision kernels load.
        from app.ros2.cell_publisher import CellPublisher, format_description
        from app.ros2.goal_executor import GoalExecutor
        from app.ros2.goal_queue import GoalQueue
        from app.ros2.goals import MAX_POINT_COUNT
        from backend.episodes.robot_description import get_tcp_frame

        robot = core.proposal_service.robot.cell_robots[self._manipulator]
        publisher = CellPublisher(core, self.names, self._send_message, robot.name)
        goal_queue = GoalQueue(robot, GoalExecutor(core, robot.name), self._send_message)
        closed_event = threading.Event()

        def update_subscriptions(fields: dict[str, Any]) -> None:
            publisher.subscribed_keys = frozenset(fields["keys"])

        def run_loop(update: Callable[[], None]) -> None:
            while not (closed_event.is_set() or self.node.failure):
                update()
                is_active = publisher.subscribed_keys or not goal_queue.is_idle
                closed_event.wait(_ACTIVE_PERIOD_S if is_active else _IDLE_PERIOD_S)

        def check_silence() -> None:
            # A stepped simulation endangers nothing, and a loaded computer delays the node.
            if not core.devices.is_stepped and time.monotonic() > self._last_message_s + _SILENCE_TIMEOUT_S:
                goal_queue.cancel_goals("The ROS 2 front end's node does not respond.")

        def update_state() -> None:
            publisher.publish_state()
            goal_queue.send_feedback()

        def supervise_node() -> None:
            """Never send, since a node that hangs blocks every sender."""
            try:
                run_loop(check_silence)
            finally:
                goal_queue.close(self.node.failure or "Posedeck is closing.")
            if self.node.failure:
                text = f"{self.node.failure} Its goals were stopped. Restart `posedeck serve` for ROS 2."
                core.event_bus.emit(NoticePosted("error", text))

        self._handlers = {
            "goal": goal_queue.submit_goal,
            "cancel": lambda fields: goal_queue.cancel_goals(fields["cause"], fields["goal_id"]),
            "subscriptions": update_subscriptions,
            "frame_published": lambda fields: publisher.acknowledge_frame(fields["camera"]),
        }
        capabilities = core.devices.select_manipulator(robot.name).capabilities
        self._send_message(
            "configure",
            names=vars(self.names),
            description=format_description(robot),
            wrench_frame=get_tcp_frame(robot) if capabilities.senses_gripper_force else None,
            max_point_count=MAX_POINT_COUNT,
        )
        publisher.publish_static_transforms()
        jobs = {
            "ros watchdog": supervise_node,
            "ros state": lambda: run_loop(update_state),
            "ros frames": lambda: run_loop(publisher.publish_frames),
            "ros goals": goal_queue.run_goals,
        }
        jobs = {f"{job_name} {robot.name}".strip(): run_job for job_name, run_job in jobs.items()}
        for job_name, run_job in jobs.items():
            core.job_runner.start_job(job_name, run_job)
        try:
            yield
        finally:
            closed_event.set()
            for job_name in jobs:
                core.job_runner.join_job(job_name)
            self._handlers = {}

    def _send_message(self, kind: str, payload: bytes = b"", /, **fields: Any) -> None:
        with contextlib.suppress(DeviceError):  # `supervise_node` reports a node that has ended
            self.node.send_message(kind, payload, **fields)

    def _handle_message(self, message: ChannelMessage) -> None:
        self._last_message_s = time.monotonic()
        if handle_fields := self._handlers.get(message.kind):
            handle_fields(message.fields)
