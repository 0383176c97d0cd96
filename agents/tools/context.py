"""The execution context of one agent's tools: its last observation and the shared operations."""

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from agents.tools import expressions, symbols
from agents.tools.arm_selector import ArmSelector
from agents.tools.formatting import (
    describe_execution_result,
    describe_proposal,
    describe_selection,
    describe_stop,
    to_millimeters,
)
from agents.tools.images import encode_image, render_camera_image, render_mask_image
from agents.tools.pixels import ImageConvention
from agents.tools.press_travel import PressRecorder
from agents.tools.result import JsonObject, ToolResult
from agents.tools.scene_changes import SceneBaseline
from backend.common.errors import Refusal, make_refused_error
from backend.common.geometry import Nudge, invert_transform, normalize_vector, transform_points
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.devices.sensor_data import Observation
from backend.domain.pointer import Pointer
from backend.domain.proposal import Author, Proposal
from backend.domain.selection import ImageClick, Selection
from backend.events.robot import CandidatesGenerated

if TYPE_CHECKING:
    from backend.proposals.service import ProposalService
    from backend.routines.runner import RoutineRunner
    from backend.supervisor.supervisor import Supervisor
    from backend.supervisor.workflow import ProposalOutcome
    from backend.teaching.routine import Routine
    from backend.world.model import WorldModel

CameraSelection = Literal["all", "near", "one", "none"]  # "near": one fixed camera and the arm's own.

_MAX_OBSERVATION_AGE_S = 0.5
_MAX_REPORTED_OBJECTS = 40


class ToolContext:
    """One agent's access to the proposal service and the supervisor. Not thread-safe.

    Another thread may set `cancel_event` to cancel a pending proposal.
    """

    def __init__(
        self,
        proposal_service: ProposalService,
        supervisor: Supervisor,
        author: Author = "agent",
        pointer: Pointer | None = None,
        has_operator: bool = False,
        get_routines: Callable[[], Sequence[Routine]] = tuple,
    ) -> None:
        self.arms = ArmSelector(proposal_service, supervisor)
        self.use_arm = self.arms.use_arm
        self._scene = proposal_service.world_model.scene
        self.arm_names = proposal_service.robot.cell.manipulator_names
        self.supervisor = supervisor
        self.author = author
        self.pointer = pointer
        self.has_operator = has_operator
        self.get_routines = get_routines
        self.routine_runner: RoutineRunner | None = None  # Of the last run, which a call may continue.
        self.is_pause_requested: Callable[[], bool] = lambda: False  # Ends a routine between two steps.
        self.image_convention = ImageConvention()  # Of the model that calls the tools.
        self.pending_plan_data: JsonObject | None = None  # The `plan_data` of the current execution.
        self.cancel_event = threading.Event()
        self.motion_time_s = 0.0
        self._last_observation: Observation | None = None
        self._object_cache: tuple[Observation, tuple[Selection, ...]] | None = None
        self._scene_baseline: SceneBaseline | None = None

    @property
    def proposal_service(self) -> ProposalService:
        """The service of the current manipulator."""
        return self.arms.current_service

    @property
    def world_model(self) -> WorldModel:
        """The world model of `proposal_service`."""
        return self.proposal_service.world_model

    # Perception

    @property
    def listed_objects(self) -> tuple[Selection, ...]:
        """The objects of the last view."""
        return self._object_cache[1][:_MAX_REPORTED_OBJECTS] if self._object_cache else ()

    def capture_observation(self) -> Observation:
        """Capture a new observation and use it for later pixel arguments."""
        self._last_observation = self._scene.capture_observation()
        return self._last_observation

    def invalidate_observation(self) -> None:
        """Discard the last observation and the baseline after an external change to the scene."""
        self._last_observation = None
        self._scene_baseline = None

    def set_scene_baseline(self, objects: Sequence[Selection]) -> None:
        """Compare later views with the world model's latest observation and its `objects`."""
        self._scene_baseline = SceneBaseline(self._scene.observation, objects)

    def wait_for_duration(self, duration_s: float) -> None:
        """Wait for `duration_s` on the cell's clock, or until `cancel_event` is set."""
        assert self.world_model.sensor_reader is not None
        clock = self.world_model.sensor_reader.clock
        end_time_s = clock.get_time() + duration_s
        while clock.get_time() < end_time_s and not self.cancel_event.is_set():
            self.supervisor.wait_sample_period()

    def measure_objects(self) -> tuple[Observation, tuple[Selection, ...]]:
        """Return the last observation and its objects, after a new capture if it is stale."""
        observation = self._last_observation
        now_s = self.supervisor.get_robot_state()[0].time_s
        if (
            not observation
            or observation is not self._scene.observation
            or now_s - observation.time_s > _MAX_OBSERVATION_AGE_S
        ):
            observation = self.capture_observation()
        if self._object_cache is None or self._object_cache[0] is not observation:
            self._object_cache = observation, self.world_model.list_objects()
        return self._object_cache

    def build_scene_view(self, cameras: CameraSelection = "all") -> ToolResult:
        """Return the robot state, objects and camera images, capturing again if they are stale."""
        observation, objects = self.measure_objects()
        scene_data: dict[str, Any] = {
            "objects": [describe_selection(selection) for selection in objects[:_MAX_REPORTED_OBJECTS]]
        }
        if len(objects) > _MAX_REPORTED_OBJECTS:
            scene_data["objects_not_listed"] = len(objects) - _MAX_REPORTED_OBJECTS
        if self._scene_baseline is None:
            self._scene_baseline = SceneBaseline(observation, objects)
        scene_data |= self._scene_baseline.describe_changes(observation, objects[:_MAX_REPORTED_OBJECTS])
        fixed_frames = [frame for frame in observation.frames if frame.mount == "fixed"]
        wrist_frames = [frame for frame in observation.frames if frame.mount == "wrist"]
        cell = self.proposal_service.robot.cell
        own_frames = [frame for frame in wrist_frames if frame.camera in cell.wrist_camera_names]
        frames = {
            "all": fixed_frames + wrist_frames,
            "near": fixed_frames[:1] + own_frames,
            "one": (fixed_frames + wrist_frames)[:1],
            "none": [],
        }[cameras]
        images = tuple(
            render_camera_image(frame, objects[:_MAX_REPORTED_OBJECTS], self.image_convention)
            for frame in frames
        )
        return self.get_robot_state().merge_with(ToolResult(scene_data, images))

    def get_robot_state(self) -> ToolResult:
        """Return the current robot state and any latched stop as a tool result without images."""
        robot_data = self.arms.describe_arms()
        if stop_reason := self.supervisor.stop_reason:
            robot_data["stopped"] = describe_stop(stop_reason, self.has_operator)
        return ToolResult({"robot": robot_data})

    def create_click(self, camera: str, u: int, v: int, include: bool = True) -> ImageClick:
        """Create a click at (`u`, `v`) in the agent's last image from `camera`, in its model's coordinates.

        Raises `RefusedError` if there is no image, the arm has moved or the pixel is out of bounds.
        """
        if self._last_observation is None or self._last_observation.arm is None:
            raise make_refused_error(
                RefusalCode.NO_IMAGE, "No image has been taken yet.", "Call look, then point at its images."
            )
        if self.arms.has_moved_since(self._last_observation):
            raise make_refused_error(
                RefusalCode.STALE_IMAGE, "The arm has moved since that image.", "Call look, and point again."
            )
        camera_size = self._get_camera_size(camera)
        width, height = self.image_convention.compute_coordinate_range(camera_size)
        # Normalized coordinates include the far edge.
        if max(u - width, v - height) >= self.image_convention.is_normalized:
            raise make_refused_error(
                RefusalCode.OUTSIDE_IMAGE, f"({u}, {v}) is outside {camera}'s {width}×{height} image."
            )
        return ImageClick(camera, *self.image_convention.convert_to_camera(camera_size, u, v), include)

    def convert_pixels_to_model(self, result_data: Any) -> Any:
        """Convert each "pixel" entry, [camera, u, v], in `result_data` to the model's coordinates.

        A recalled "result" was converted when it was first sent.
        """
        match result_data:
            case list():
                return [self.convert_pixels_to_model(entry) for entry in result_data]
            case {"result": _}:
                return result_data
            case {"pixel": [camera, u, v]}:
                pixel = self.image_convention.convert_to_model(self._get_camera_size(camera), u, v)
                return result_data | {"pixel": [camera, *pixel]}
            case dict():
                return {key: self.convert_pixels_to_model(entry) for key, entry in result_data.items()}
        return result_data

    def describe_marks(self) -> JsonObject:
        """Return the position in mm of each marked point, by reference."""
        return {ref: to_millimeters(point_m) for ref, point_m in self.world_model.marked_points.items()}

    def _get_camera_size(self, camera: str) -> tuple[int, int]:
        height, width = self.world_model.observation.get_frame(camera).depth.shape
        return width, height

    def build_selection_result(self, selection: Selection) -> ToolResult:
        """Return the measurements of `selection`, and its mask in the clicked or another current image."""
        observation = self.world_model.observation
        description = describe_selection(selection)
        frames = [frame for frame in observation.frames if selection.has_current_mask(frame, observation.id)]
        clicked_frames = [
            frame for frame in frames for click in selection.clicks[:1] if frame.camera == click.camera
        ]
        if not clicked_frames:
            description.pop("pixel", None)
        mask_images = tuple(render_mask_image(frame, selection) for frame in (clicked_frames or frames)[:1])
        return ToolResult({"selected": description}, mask_images)

    # Expressions, with lengths in millimeters

    def evaluate_expression(self, expression: str) -> Any:
        """Evaluate `expression` to a scalar or (3,) vector, with lengths in millimeters."""
        return expressions.evaluate_expression(
            expression, self._resolve_symbol, self._build_expression_functions()
        )

    def evaluate_point_m(self, expression: str) -> Array:
        """Evaluate `expression`, written in millimeters, to a (3,) position in meters."""
        return (
            expressions.evaluate_vector(expression, self._resolve_symbol, self._build_expression_functions())
            / 1000
        )

    def evaluate_direction(self, expression: str) -> Array:
        """Evaluate `expression` to a (3,) unit vector. Raises `RefusedError` if its length is zero."""
        vector = self.evaluate_point_m(expression)
        if np.linalg.norm(vector) < 1e-9:
            raise make_refused_error(
                RefusalCode.BAD_EXPRESSION,
                f"{expression!r} has zero length.",
                "Give a direction, such as down.",
            )
        return normalize_vector(vector)

    def get_tcp_pose(self) -> Array:
        """Return the current (4, 4) TCP pose in the base frame."""
        robot = self.proposal_service.robot
        return robot.compute_tcp_pose(self.supervisor.get_robot_state(robot.name)[0].q)

    def _build_expression_functions(self) -> dict[str, Callable[..., Any]]:
        return expressions.EXPRESSION_FUNCTIONS | {
            "from_tcp": lambda point_mm: transform_points(self.get_tcp_pose(), point_mm / 1000) * 1000,
            "to_tcp": lambda point_mm: (
                transform_points(invert_transform(self.get_tcp_pose()), point_mm / 1000) * 1000
            ),
        }

    def _resolve_symbol(self, name: str) -> expressions.SymbolAttributes:
        if name in self.world_model.marked_points:
            return {"": self.world_model.marked_points[name] * 1000}
        if name == "tcp":
            T_base_tcp = self.get_tcp_pose()
            return {"": T_base_tcp[:3, 3] * 1000, "approach": T_base_tcp[:3, 2], "closing": T_base_tcp[:3, 1]}
        if name == "held":
            return symbols.describe_attached_symbol(self.world_model.attached_object, self.get_tcp_pose())
        if name == "gripper":
            width_mm = np.float64(
                self.supervisor.get_robot_state(self.proposal_service.robot.name)[1].width_m * 1000
            )
            return {"width": width_mm, **symbols.compute_gripper_dimensions(self.proposal_service.robot)}
        if not (name.startswith("s") and name[1:].isdecimal()):
            known_symbols = ", ".join(
                [*expressions.NAMED_DIRECTIONS, "tcp", "held", "gripper", *self.world_model.marked_points]
            )
            raise ValueError(f"unknown name {name}; expected {known_symbols} or a selection such as s1")
        return symbols.describe_selection_symbol(self.world_model.get_selection(name))

    # Proposals and motion

    def build_candidates_result(self, candidates_event: CandidatesGenerated) -> ToolResult:
        """Return all candidates and the pose card of the best one."""
        if not candidates_event.candidates:
            return ToolResult.from_refusal(
                candidates_event.refusal or Refusal(RefusalCode.NO_CANDIDATES, "No pose was found.")
            )
        valid_proposals = [proposal for proposal in candidates_event.candidates if proposal.refusal is None]
        return self.build_card_result(
            (valid_proposals or candidates_event.candidates)[0], candidates_event.candidates
        )

    def build_card_result(self, proposal: Proposal, candidates: Iterable[Proposal] = ()) -> ToolResult:
        """Return the pose card of `proposal` and the descriptions of `candidates`."""
        card = self.proposal_service.get_card(proposal)
        card_data = {
            "candidates": [describe_proposal(candidate) for candidate in candidates or (proposal,)],
            "card": list(card.summary_lines),
        }
        card_result = ToolResult(card_data, (encode_image(card.image, f"card of {proposal.id}"),))
        return (
            card_result
            if proposal.refusal is None
            else _build_refusal_result(proposal).merge_with(card_result)
        )

    def execute_proposal(
        self,
        proposal: Proposal,
        cameras: CameraSelection | None = "near",
        plan_data: JsonObject | None = None,
    ) -> ToolResult:
        """Submit `proposal` to the supervisor and return the decision and the execution result.

        The result ends with a new view from `cameras`, or with only the robot state if that is None.
        `plan_data` is the result of planning `proposal` in the same call, and precedes the other data.
        """
        if proposal.refusal is not None:
            return _build_refusal_result(proposal)
        press_recorder = PressRecorder()
        unsubscribe = self.proposal_service.event_bus.subscribe(press_recorder)
        self.pending_plan_data = plan_data
        try:
            execution = self.supervisor.execute_proposal(proposal, self.cancel_event)
        finally:
            self.pending_plan_data = None
            unsubscribe()
        with self.use_arm(self.arms.record_outcome(execution)):
            return self._build_outcome_result(execution, press_recorder, cameras, plan_data)

    def _build_outcome_result(
        self,
        execution: ProposalOutcome,
        press_recorder: PressRecorder,
        cameras: CameraSelection | None,
        plan_data: JsonObject | None,
    ) -> ToolResult:
        decision = execution.decision
        execution_result = execution.execution_result
        result = ToolResult(dict(plan_data or {}))
        if execution_result:
            result.data.pop("candidates", None)  # They are stale once the arm has moved.
            result.data["ran"] = execution.proposal.id
        if execution.operator_note:
            result = result.merge_with(ToolResult({"operator": execution.operator_note}))
        if execution_result is not None:
            self.motion_time_s += execution_result.motion_duration_s
            request = execution.proposal.request
            robot = self.proposal_service.get_service(request).robot
            press_travel = (
                press_recorder.find_press_travel(robot, execution.proposal.path)
                if execution_result.has_contact and execution.proposal.path
                else None
            )
            receipt = describe_execution_result(execution_result, press_travel)
            if execution_result.grasp_state == "released" and request.allows_drop and request.drop_height_m:
                receipt["drop_mm"] = to_millimeters(request.drop_height_m)
            result = result.merge_with(ToolResult({"receipt": receipt}))
            if execution_result.refusal is not None:
                result = ToolResult.from_refusal(execution_result.refusal).merge_with(result)
        elif decision.answer != "approved":
            cause = f"The {decision.decided_by} {decision.answer} {execution.proposal.id}. {decision.reason}"
            advice = "Take the reason into account and plan again."
            refusal = Refusal(RefusalCode(decision.answer), cause.strip(), advice)
            result = ToolResult.from_refusal(refusal).merge_with(result)
        if result.refusal_code and (stop_reason := self.supervisor.stop_reason) and not self.has_operator:
            result.data["refused"]["next"] = describe_stop(stop_reason, self.has_operator)["next"]
        if cameras is None:
            return result.merge_with(self.get_robot_state())
        self.capture_observation()
        return result.merge_with(self.build_scene_view(cameras))


def _build_refusal_result(proposal: Proposal) -> ToolResult:
    assert proposal.refusal is not None
    result = ToolResult.from_refusal(proposal.refusal)
    if proposal.T_base_nearest_valid is None:
        return result
    correction = Nudge.from_poses(proposal.request.T_base_tcp, proposal.T_base_nearest_valid)
    hint = f'{correction}: nudge {proposal.id} with snap "passing"'
    return result.merge_with(ToolResult({"nearest_passing": hint}))
