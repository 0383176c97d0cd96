"""The `[gripper]` table of a cell file."""

from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, StringConstraints, model_validator

from backend.config.ros2 import RosGripperKeys

GripperModelName = Literal["franka_hand", "robotiq_2f85"]
GripperKind = Literal["mujoco", "franka", "robotiq", "ros2"]

_Address = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=255)]
_MODELS_BY_KIND: dict[str, GripperModelName] = {"franka": "franka_hand", "robotiq": "robotiq_2f85"}
# Each connection key, with the keys of which it requires one.
_CONNECTION_KEYS = {
    "baud_rate": ("serial_port",),
    "tcp_port": ("host",),
    "unit_id": ("serial_port", "host"),
    "closed_position": ("serial_port", "host"),
}


class StockGripper(NamedTuple):
    """The figures of a gripper model against which the rest of a cell file is validated."""

    finger_length_m: float  # this and the next two are the defaults of `[tool]`
    finger_width_m: float
    finger_thickness_m: float
    max_grip_force_n: float


STOCK_GRIPPERS: dict[GripperModelName, StockGripper] = {
    "franka_hand": StockGripper(0.0539, 0.018, 0.0144, 70),
    "robotiq_2f85": StockGripper(0.051, 0.022, 0.0065, 235),
}


class GripperConfig(RosGripperKeys):
    """The `[gripper]` table of a cell file."""

    model: GripperModelName = "franka_hand"
    kind: GripperKind | None = None  # as written; use `CellConfig.gripper_kind`
    # The hand frame in the flange frame, along and about z. None: the model's standard mount.
    mount_offset_m: float | None = Field(default=None, ge=0, le=0.2)
    mount_angle_deg: float | None = Field(default=None, ge=-360, le=360)
    # A Robotiq gripper has either a serial port (Modbus RTU) or a host (Modbus TCP).
    serial_port: _Address | None = None
    baud_rate: int = Field(default=115200, ge=19200, le=921600)
    host: _Address | None = None
    tcp_port: int = Field(default=502, ge=1, le=65535)
    unit_id: int | None = Field(default=None, ge=1, le=247)  # None: the factory setting
    closed_position: int = Field(default=230, ge=200, le=255)  # that it reports when its pads touch

    @model_validator(mode="before")
    @classmethod
    def _infer_model(cls, table: object) -> object:
        if isinstance(table, dict) and (model := _MODELS_BY_KIND.get(str(table.get("kind")).strip().lower())):
            return {"model": model} | table
        return table

    @model_validator(mode="after")
    def _validate_driver_fields(self) -> Self:
        if (driven_model := _MODELS_BY_KIND.get(self.kind or "", self.model)) != self.model:
            raise ValueError(f'model must be "{driven_model}" for kind = "{self.kind}", got "{self.model}"')
        if self.serial_port and self.host:
            raise ValueError("serial_port (Modbus RTU) and host (Modbus TCP) must not both be given")
        for key, required_keys in _CONNECTION_KEYS.items():
            is_set = getattr(self, key) != type(self).model_fields[key].default
            if is_set and not any(getattr(self, required_key) for required_key in required_keys):
                raise ValueError(f"{key} is allowed only with {' or '.join(required_keys)}")
        return self

    def resolve_kind(self, arm_kind: str) -> str:
        """Return the kind of the driver. By default it is the arm's, unless that cannot drive the model."""
        if self.kind is None and arm_kind == "franka" and self.model == "robotiq_2f85":
            return "robotiq"
        return self.kind or arm_kind
