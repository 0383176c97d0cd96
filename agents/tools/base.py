"""Tool base classes and argument types."""

import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar, get_args, override

from pydantic import BaseModel, ConfigDict, Field

from agents.settings import SubagentRole
from agents.tools.context import CameraSelection, ToolContext
from agents.tools.result import JsonObject, ToolResult
from backend.domain.proposal import Proposal

if TYPE_CHECKING:
    from backend.proposals.service import ProposalService

SUBAGENT_ROLES: frozenset[str] = frozenset(get_args(SubagentRole))
MOTION_ROLES = SUBAGENT_ROLES - {"locate"}

# A sanity bound for any gripper. The planner refuses a width beyond the actual stroke.
MAX_WIDTH_ARGUMENT_MM = 500
MAX_DROP_ARGUMENT_MM = 1000

Millimeters = Annotated[float, Field(ge=-2000, le=2000)]
Degrees = Annotated[float, Field(ge=-360, le=360)]
Newtons = Annotated[float, Field(gt=0, le=100)]
PixelCoordinate = Annotated[int, Field(ge=0, le=10_000)]
CameraName = Annotated[str, Field(description="camera name")]
ImageColumn = Annotated[PixelCoordinate, Field(description="column")]
ImageRow = Annotated[PixelCoordinate, Field(description="row")]
OffsetX = Annotated[Millimeters, Field(description="forward")]
OffsetY = Annotated[Millimeters, Field(description="left")]
OffsetZ = Annotated[Millimeters, Field(description="up")]

# The API rejects most of these schema keys, and each costs tokens. Pydantic validates them locally.
_OMITTED_SCHEMA_KEYS = {
    "title",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "maxLength",
    "minLength",
    "maxItems",
}


class AgentTool(BaseModel):
    """Base class of tools. An instance is one validated call.

    A subclass sets `name`. Its docstring is the tool description and its fields are the arguments.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, str_max_length=4000, defer_build=True
    )

    name: ClassVar[str]
    roles: ClassVar[frozenset[str]]  # Internal agent roles that may call it.
    is_read_only: ClassVar[bool] = True  # False if a call can store, move or end anything.
    is_passive: ClassVar[bool] = False  # True if a tool that is not read-only only stores data.
    is_external: ClassVar[bool] = False  # True if external agents may call it.
    needs_two_arms: ClassVar[bool] = False  # True if a cell with one manipulator does not list it.

    @property
    def takes_control(self) -> bool:
        """Whether this call can move the robot, wait for the operator or pass control to another agent."""
        return not (self.is_read_only or self.is_passive)

    @classmethod
    def get_description(cls) -> str:
        """Return the class docstring as a single line."""
        return " ".join(inspect.cleandoc(cls.__doc__ or "").split())

    @classmethod
    def build_input_schema(cls, arm_names: Sequence[str] = ()) -> JsonObject:
        """Build the compact JSON schema of the tool's arguments, for a cell that has `arm_names`."""
        schema = cls.model_json_schema()
        properties = {
            name: _simplify_schema(field_schema) for name, field_schema in schema["properties"].items()
        }
        required_entry = {"required": schema["required"]} if "required" in schema else {}
        return {"type": "object", "properties": properties, **required_entry}


class RobotTool(AgentTool):
    """A tool that depends only on the cell, and is therefore available to external agents."""

    is_external = True
    result_cameras: ClassVar[CameraSelection | None] = "near"  # Of the view after a motion. None: no view.
    can_complete_subgoal: ClassVar[bool] = False  # A subagent returns if its motion achieves the subgoal.

    def run_call(self, context: ToolContext) -> ToolResult:
        """Execute this call in `context`. Raises `RefusedError` if it is refused."""
        raise NotImplementedError

    @classmethod
    def resume_call(
        cls, context: ToolContext, proposal: Proposal, plan_data: JsonObject | None
    ) -> ToolResult:
        """Finish a call whose `proposal` awaits approval in a fork. `plan_data` is what the call saved."""
        return context.execute_proposal(proposal, cls.result_cameras, plan_data)


class ArmTool(RobotTool):
    """A tool that concerns one manipulator. Only a cell with two lists the argument `arm`."""

    lists_arm: ClassVar[bool] = True  # False if another argument determines the arm.
    arm: str = ""

    @classmethod
    @override
    def build_input_schema(cls, arm_names: Sequence[str] = ()) -> JsonObject:
        schema = super().build_input_schema(arm_names)
        del schema["properties"]["arm"]
        if cls.lists_arm and len(arm_names) > 1:
            schema["properties"]["arm"] = {"type": "string", "enum": list(arm_names)}
        return schema

    @override
    def run_call(self, context: ToolContext) -> ToolResult:
        with context.use_arm(self.choose_arm(context)):
            return self.run_with_arm(context)

    def choose_arm(self, context: ToolContext) -> ProposalService:
        """Return the service for this call: by default that of `arm`, or of the arm that moved last."""
        return context.arms.get_continuing_arm(self.arm)

    def run_with_arm(self, context: ToolContext) -> ToolResult:
        """Execute this call while `context` uses the chosen manipulator."""
        raise NotImplementedError


def _simplify_schema(field_schema: JsonObject) -> JsonObject:
    """Minimize an argument schema. An optional argument is omitted instead of nullable."""
    if "anyOf" in field_schema:
        field_schema = field_schema["anyOf"][0] | field_schema
    simplified_schema = {
        key: schema_value
        for key, schema_value in field_schema.items()
        if key not in _OMITTED_SCHEMA_KEYS and key != "anyOf"
    }
    if not simplified_schema.get("default"):
        simplified_schema.pop("default", None)
    return simplified_schema | (
        {"items": _simplify_schema(simplified_schema["items"])} if "items" in simplified_schema else {}
    )
