"""Tools that observe and measure the scene."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Self, override

import numpy as np
from pydantic import Field, model_validator

from agents.tools.base import SUBAGENT_ROLES, ArmTool, CameraName, ImageColumn, ImageRow, RobotTool
from agents.tools.context import ToolContext
from agents.tools.formatting import round_for_json, to_millimeters
from agents.tools.images import render_zoom_image
from agents.tools.level_surfaces import describe_level_surfaces
from agents.tools.result import ToolResult
from agents.tools.scene_changes import SceneBaseline
from backend.common.errors import make_refused_error
from backend.common.files import get_data_directory
from backend.common.geometry import invert_transform, transform_points
from backend.common.refusal_codes import RefusalCode
from backend.domain.pointer import PointerTarget

if TYPE_CHECKING:
    from backend.proposals.service import ProposalService


class PixelTool(RobotTool):
    """Base class of tools whose arguments identify a camera pixel."""

    camera: CameraName
    u: ImageColumn
    v: ImageRow


class LookTool(RobotTool):
    """Get new images from every camera, the robot state and all objects. Since the first view,
    `displaced` objects left their position and `appeared` ones arrived."""

    name = "look"
    roles = SUBAGENT_ROLES | {"main"}
    wait_s: float = Field(
        default=0, ge=0, le=5, description="delay, at most 5; `moving` lists what moved during it"
    )

    def run_call(self, context: ToolContext) -> ToolResult:
        """Wait for `wait_s`, capture a new observation and return the view from every camera."""
        baseline = SceneBaseline(*context.measure_objects()) if self.wait_s else None
        context.wait_for_duration(self.wait_s)
        observation = context.capture_observation()
        scene_view = context.build_scene_view()
        if baseline is None:
            return scene_view
        moving_refs = baseline.find_moving_objects(observation, context.listed_objects)
        return scene_view.merge_with(ToolResult({"moving": moving_refs}))


class ZoomTool(PixelTool):
    """Get a close-up around a pixel."""

    name = "zoom"
    roles = SUBAGENT_ROLES | {"main"}
    size_px: int = Field(default=160, ge=16, le=1280, description="side of the crop, in camera pixels")

    def run_call(self, context: ToolContext) -> ToolResult:
        """Return a close-up of `size_px` pixels around the requested pixel."""
        click = context.create_click(self.camera, self.u, self.v)
        frame = context.world_model.observation.get_frame(click.camera)
        image = render_zoom_image(frame, click.u, click.v, self.size_px, context.image_convention)
        return ToolResult({"zoom": click.camera}, (image,))


class SelectTool(PixelTool):
    """Measure the object at a pixel, and list its level surfaces."""

    name = "select"
    roles = SUBAGENT_ROLES
    is_read_only = False
    is_passive = True
    add_to: str | None = Field(default=None, description="selection to extend by this part")
    remove_from: str | None = Field(default=None, description="selection to remove this part from")

    @model_validator(mode="after")
    def _validate_base_selection(self) -> Self:
        if self.add_to and self.remove_from:
            raise ValueError("give add_to or remove_from, not both")
        return self

    def run_call(self, context: ToolContext) -> ToolResult:
        """Segment the object at the pixel, or refine the selection in `add_to` or `remove_from`."""
        base_selection_id = self.remove_from or self.add_to
        clicks = context.world_model.get_selection(base_selection_id).clicks if base_selection_id else ()
        click = context.create_click(self.camera, self.u, self.v, include=self.remove_from is None)
        selection = context.world_model.select_object((*clicks, click), context.author)
        surfaces = describe_level_surfaces(selection, context.world_model.observation)
        return context.build_selection_result(selection).merge_with(
            ToolResult({"surfaces": surfaces} if surfaces else {})
        )


class FindTool(RobotTool):
    """Select the object that matches a description. It needs the optional detector."""

    name = "find"
    roles = frozenset({"locate"})
    is_read_only = False
    is_passive = True
    text: str = Field(description="such as red mug")

    def run_call(self, context: ToolContext) -> ToolResult:
        """Capture a new observation and select the object that matches `text`."""
        context.world_model.capture_observation()
        return context.build_selection_result(context.world_model.select_by_text(self.text, context.author))


class MarkTool(PixelTool):
    """Store the 3D point at a pixel (m1), for expressions."""

    name = "mark"
    roles = SUBAGENT_ROLES
    is_read_only = False
    is_passive = True

    def run_call(self, context: ToolContext) -> ToolResult:
        """Store the 3D point at the pixel and return its reference."""
        mark_id, point_m = context.world_model.mark_point(context.create_click(self.camera, self.u, self.v))
        return ToolResult({"ref": mark_id, "point_mm": to_millimeters(point_m)})


class ProjectTool(RobotTool):
    """Get the pixel of a point in each camera, and how far it is behind the visible surface."""

    name = "project"
    roles = frozenset({"locate", "place"})
    point: str = Field(description="expression")

    def run_call(self, context: ToolContext) -> ToolResult:
        """Return the pixel and occlusion depth of `point` for each camera that has it in view."""
        point_m = context.evaluate_point_m(self.point)
        pixels = {}
        for frame in context.world_model.observation.frames:
            if frame.T_base_camera is None:
                continue
            point_camera_m = transform_points(invert_transform(frame.T_base_camera), point_m)
            u, v = np.round(frame.intrinsics.project_points(point_camera_m))
            if 0 <= u < frame.depth.shape[1] and 0 <= v < frame.depth.shape[0]:
                depth_m = frame.depth_m[int(v), int(u)]
                behind_surface_mm = to_millimeters(point_camera_m[2] - depth_m) if depth_m else None
                camera_size = frame.depth.shape[1], frame.depth.shape[0]
                u, v = context.image_convention.convert_to_model(camera_size, int(u), int(v))
                pixels[frame.camera] = {"u": u, "v": v, "behind_surface_mm": behind_surface_mm}
        return ToolResult({"point_mm": to_millimeters(point_m), "pixels": pixels})


class CalculateTool(ArmTool):
    """Evaluate an expression."""

    name = "calculate"
    roles = SUBAGENT_ROLES | {"main"}
    expression: str = Field(
        description="may use norm, distance, unit, dot, cross, angle, flat, abs, min, max, "
        "rotate(v, axis, degrees), to_tcp(point), from_tcp(point)"
    )

    @override
    def choose_arm(self, context: ToolContext) -> ProposalService:
        return context.proposal_service.select_manipulator(self.arm)

    def run_with_arm(self, context: ToolContext) -> ToolResult:
        """Return the value of `expression`, rounded to four decimals."""
        return ToolResult({"value": round_for_json(context.evaluate_expression(self.expression), 4)})


class StateTool(RobotTool):
    """Get the gripper's pose, width, force and held object, and any latched stop, without images."""

    name = "state"
    roles = frozenset()

    def run_call(self, context: ToolContext) -> ToolResult:
        """Return the robot state."""
        return context.get_robot_state()


class CaptureTool(RobotTool):
    """Save a new frame of every camera in a capture directory: color.png, 16-bit depth.png, and
    camera.json with intrinsics, depth unit and pose. Returns the directories."""

    name = "capture"
    roles = frozenset()
    is_read_only = False
    is_passive = True

    def run_call(self, context: ToolContext) -> ToolResult:
        """Save a new frame from each camera and return the capture directories."""
        from backend.perception.capture import save_capture  # Deferred: listing tools does not need it.

        observation = context.capture_observation()
        captures_directory = get_data_directory() / "captures"
        captures_directory.mkdir(parents=True, exist_ok=True)
        output_directory = Path(tempfile.mkdtemp(prefix=f"{observation.id}-", dir=captures_directory))
        for frame in observation.frames:
            robot = context.proposal_service.robot
            save_capture(frame.select_manipulator(robot.name), output_directory / frame.camera, robot)
        camera_directories = {
            frame.camera: str(output_directory / frame.camera) for frame in observation.frames
        }
        return ToolResult({"captures": camera_directories}).merge_with(context.get_robot_state())


class PointTool(RobotTool):
    """Get a pixel that the simulator selects. Only the `pointer` agent has this tool."""

    name = "point"
    roles = frozenset({"pointer"})
    is_external = False  # It reads simulator ground truth.
    what: PointerTarget = Field(description="of the task")

    def run_call(self, context: ToolContext) -> ToolResult:
        """Return the pixel that the simulator selects on the object or destination."""
        click = (
            context.pointer.select_pixel(self.what, context.world_model.observation)
            if context.pointer
            else None
        )
        if click is None:
            raise make_refused_error(
                RefusalCode.NOT_VISIBLE, f"No camera shows the {self.what}.", "Move the arm out of the way."
            )
        return ToolResult({"pixel": [click.camera, click.u, click.v]})


class NextStepTool(RobotTool):
    """Get the step that the simulator selects, to which `point` then refers. Only `pointer` has this tool."""

    name = "next_step"
    roles = frozenset({"pointer"})
    is_external = False  # It reads simulator ground truth.

    def run_call(self, context: ToolContext) -> ToolResult:
        """Return the action of the next step and its options, or that none remains."""
        step = context.pointer.select_step() if context.pointer else None
        if step is None:
            return ToolResult({"remaining": False})
        options = (
            {"relation": step.relation, "lying": step.requires_lying, "drop": step.allows_drop}
            if step.action == "put"
            else {}
        )
        return ToolResult({"action": step.action, **options, "failed_tries": step.failure_count})
