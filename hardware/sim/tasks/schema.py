"""The schema of task files."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from backend.config.base import Meters, SafeName, StrictModel, Vector3

NAMED_COLORS = {
    "red": (205, 45, 45),
    "orange": (235, 130, 30),
    "yellow": (235, 205, 45),
    "green": (50, 165, 75),
    "blue": (45, 100, 210),
    "purple": (135, 70, 185),
    "pink": (240, 140, 185),
    "brown": (135, 90, 55),
    "white": (238, 238, 238),
    "grey": (125, 127, 130),
    "black": (35, 35, 38),
}
TABLE_BODY_NAME = "table"
TWO_ARM_SUITE = "two-arm"  # Also the prefix of its tasks.
LIBERO_PREFIX = "libero_"
CAP_BENCH_SUITE = "cap-bench"
_UNARY_RELATIONS = ("upright", "pressed", "slid", "turned", "moved", "held", "shared")


def _parse_color_name(color: Any) -> Any:
    if not isinstance(color, str):
        return color
    color = color.strip().lower().replace("gray", "grey")
    if color not in NAMED_COLORS:
        raise ValueError(
            f"must be [red, green, blue] from 0 to 255, or one of {', '.join(NAMED_COLORS)}, got {color!r}"
        )
    return NAMED_COLORS[color]


ColorChannel = Annotated[int, Field(ge=0, le=255)]
RgbColor = Annotated[tuple[ColorChannel, ColorChannel, ColorChannel], BeforeValidator(_parse_color_name)]
LengthMeters = Annotated[float, Field(ge=0.0005, le=2)]
Degrees = Annotated[float, Field(ge=-360, le=360)]


class ShapeConfig(StrictModel):
    """One shape. Its origin is the center of its underside; a mesh keeps its file's x and y."""

    shape: Literal["box", "cylinder", "sphere", "bowl", "bin", "mesh"] = "box"
    # For round shapes: diameter, diameter, height.
    size_m: tuple[LengthMeters, LengthMeters, LengthMeters] = (0.04, 0.04, 0.04)
    wall_m: LengthMeters = 0.005  # Wall thickness of a bowl or bin.
    mesh: Path | None = None  # STL, OBJ or PLY
    scale: float = Field(default=1.0, ge=1e-6, le=1000)  # Meters per unit of `mesh`.
    colour: RgbColor = NAMED_COLORS["grey"]
    mass_kg: float = Field(default=0.05, ge=0.001, le=50)

    @model_validator(mode="after")
    def _validate_shape(self) -> Self:
        if (self.shape == "mesh") != (self.mesh is not None):
            raise ValueError(f'mesh = "FILE" must be set if and only if shape = "mesh", got "{self.shape}"')
        if self.scale != 1 and self.mesh is None:
            raise ValueError(f'scale applies only to shape = "mesh". Give size_m for a {self.shape}')
        if self.shape in ("cylinder", "sphere", "bowl") and self.size_m[0] != self.size_m[1]:
            raise ValueError(
                f"the first two values of size_m are the diameter of a {self.shape} and must be equal, "
                f"got {list(self.size_m)}"
            )
        if self.shape in ("bowl", "bin") and 2 * self.wall_m >= min(self.size_m):
            raise ValueError(f"wall_m must be less than half of the smallest size_m, got {self.wall_m}")
        return self


class ObjectPartConfig(ShapeConfig):
    """An additional shape that is rigidly attached to an object."""

    offset_m: Vector3 = (0.0, 0.0, 0.0)
    turn_deg: tuple[Degrees, Degrees, Degrees] = (0.0, 0.0, 0.0)  # roll, pitch, yaw


class SlideJointConfig(StrictModel):
    """A prismatic joint along an axis of the object frame, as for a button or a drawer."""

    axis: Vector3
    travel_m: LengthMeters
    spring_n: float = Field(default=0.0, ge=0, le=200)  # Restoring force at full travel.
    friction_n: float = Field(default=0.0, ge=0, le=200)

    @model_validator(mode="after")
    def _validate_axis(self) -> Self:
        _validate_nonzero_axis(self.axis)
        return self


class HingeJointConfig(StrictModel):
    """A revolute joint about a line in the object frame, as for a knob, a lever or a door."""

    axis: Vector3
    point_m: Vector3 = (0.0, 0.0, 0.0)  # Any point of the line.
    range_deg: tuple[Degrees, Degrees] | None = None  # End stops, from the initial angle; None has none.
    spring_nm_rad: float = Field(default=0.0, ge=0, le=100)  # Toward the initial angle.
    friction_nm: float = Field(default=0.02, ge=0, le=50)

    @model_validator(mode="after")
    def _validate_axis_and_range(self) -> Self:
        _validate_nonzero_axis(self.axis)
        if self.range_deg and not (self.range_deg[0] <= 0 <= self.range_deg[1] and any(self.range_deg)):
            raise ValueError(
                f"range_deg must be [lower, upper] around the initial angle of 0, got {list(self.range_deg)}"
            )
        return self


def _validate_nonzero_axis(axis: Vector3) -> None:
    if not any(axis):
        raise ValueError("axis must not be zero")


class TaskObjectConfig(ShapeConfig):
    """The shape, initial placement and physical properties of a task object."""

    parts: tuple[ObjectPartConfig, ...] = Field(default=(), max_length=32)
    position_m: tuple[Meters, Meters] = (0.0, 0.0)  # In the base frame, or the frame of `on`.
    random_m: float = Field(default=0.0, ge=0, le=1)  # Maximum random offset along x and y.
    yaw_deg: Degrees = 0.0
    random_yaw_deg: float = Field(default=0.0, ge=0, le=180)
    tilt_deg: tuple[Degrees, Degrees] = (0.0, 0.0)  # roll and pitch
    on: SafeName | None = None  # Supporting object, defined earlier; None is the table.
    height_m: Meters | None = None  # Height above the support's bottom; None is on top.
    fixed: bool = False
    slide: SlideJointConfig | None = None
    hinge: HingeJointConfig | None = None
    friction: float = Field(default=0.6, ge=0.01, le=2)
    slick: bool = False  # Use `friction` for all contacts, including the finger pads.

    @model_validator(mode="after")
    def _validate_joint(self) -> Self:
        if self.hinge and (self.slide or self.fixed):
            raise ValueError("an object with a hinge can be neither fixed nor have a slide")
        return self

    @property
    def is_free(self) -> bool:
        """Whether the object is neither fixed nor on a joint."""
        return not (self.fixed or self.slide or self.hinge)

    @property
    def all_parts(self) -> tuple[ObjectPartConfig, ...]:
        """The object's own shape, followed by its additional parts."""
        shape_fields = {field_name: getattr(self, field_name) for field_name in ShapeConfig.model_fields}
        return ObjectPartConfig(**shape_fields), *self.parts


class SuccessCondition(StrictModel):
    """A required state of `object`. Left, right, front and behind are +y, -y, +x and -x."""

    object: SafeName
    relation: Literal[
        "on",
        "in",
        "left",
        "right",
        "front",
        "behind",
        "upright",
        "pressed",
        "slid",
        "turned",
        "moved",
        "wiped",
        "poured",
        "inserted",
        "held",
        "shared",
    ]
    of: SafeName | None = None  # Reference object, or "table".
    # Minimum depth for "in" and "inserted", minimum travel for a slide, minimum height above the table for
    # "held", otherwise maximum offset.
    distance_m: LengthMeters | None = None
    max_tilt_deg: float | None = Field(default=None, gt=0, le=180)
    angle_deg: Degrees | None = None  # Signed angle of the hinge that "turned" must reach.
    tolerance_deg: float | None = Field(default=None, gt=0, le=180)  # None: any angle beyond `angle_deg`.
    offset_m: tuple[Meters, Meters] | None = None  # Displacement that "moved" requires, along x and y.
    fraction: float | None = Field(default=None, gt=0, le=1)  # Of the area or of the contents.
    arms: tuple[SafeName, ...] | None = Field(default=None, min_length=1)  # Exactly these hold it.

    @model_validator(mode="after")
    def _validate_reference_object(self) -> Self:
        if (self.of is None) != (self.relation in _UNARY_RELATIONS):
            raise ValueError(f"{self.relation!r} {'needs' if self.of is None else 'takes no'} `of`")
        return self

    @model_validator(mode="after")
    def _validate_relation_keys(self) -> Self:
        for key, relations, is_required in (
            ("angle_deg", ("turned",), True),
            ("tolerance_deg", ("turned",), False),
            ("offset_m", ("moved",), True),
            ("arms", ("held",), False),
            ("fraction", ("wiped", "poured"), False),
        ):
            is_set = getattr(self, key) is not None
            if is_set and self.relation not in relations:
                raise ValueError(f"{self.relation!r} takes no `{key}`")
            if is_required and not is_set and self.relation in relations:
                raise ValueError(f"{self.relation!r} needs `{key}`")
        if self.angle_deg == 0 and self.tolerance_deg is None:
            raise ValueError("angle_deg = 0 has no direction, so it needs `tolerance_deg`")
        return self


class TaskConfig(StrictModel):
    """The contents of a task file: instruction, scene, objects and success conditions."""

    version: Literal[1] = 1
    instruction: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]
    scene: Path | None = None  # MJCF file; conditions may name its bodies.
    scene_position_m: Vector3 = (0.0, 0.0, 0.0)  # Of the scene's origin, in the base frame.
    scene_yaw_deg: Degrees = 0.0
    joints: dict[str, float] = Field(default_factory=dict)  # Initial positions of the scene's joints.
    libero: str | None = None  # LIBERO task that provides the scene and the success check.
    cap_bench: str | None = None  # The same for a CaP-Bench task.
    table: bool = True  # False if the scene contains its own table.
    gap_m: float = Field(default=0.04, ge=0, le=0.5)  # Minimum gap between randomly placed objects.
    objects: dict[SafeName, TaskObjectConfig] = Field(default_factory=dict, max_length=64)
    success: tuple[SuccessCondition, ...] = Field(default=(), max_length=64)

    @property
    def benchmark_task(self) -> str | None:
        """The name of the external benchmark's task that provides the scene and the success check."""
        return self.libero or self.cap_bench

    @model_validator(mode="after")
    def _validate_scene_pose(self) -> Self:
        if self.scene is None and (any(self.scene_position_m) or self.scene_yaw_deg):
            raise ValueError('scene_position_m and scene_yaw_deg need a scene = "FILE"')
        return self

    @model_validator(mode="after")
    def _validate_object_names(self) -> Self:
        defined_names: list[str] = []
        for name, object_config in self.objects.items():
            if name == TABLE_BODY_NAME:
                raise ValueError(f"objects.{name}: that name is reserved")
            if object_config.on is not None and object_config.on not in defined_names:
                raise ValueError(f"objects.{name}.on: {object_config.on!r} is not an earlier object")
            defined_names.append(name)
        referenced_names = {
            name for condition in self.success for name in (condition.object, condition.of) if name
        }
        if self.scene is None and (
            unknown_names := sorted(referenced_names - {*defined_names, TABLE_BODY_NAME})
        ):
            raise ValueError(
                f"success: no object is named {unknown_names[0]!r}; "
                f"the objects are {', '.join(defined_names)}"
            )
        return self


EMPTY_TABLE_TASK = TaskConfig(instruction="There is no task.")
