"""Error types: invalid input, device failure and refusal."""

from typing import Annotated

from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array, StoredName, value_type


class InputError(Exception):
    """Invalid input or setup. The message gives the cause and the fix; CLI commands exit with status 2."""


class DeviceError(Exception):
    """An arm, gripper or camera failed or is unreachable."""


@value_type
class Refusal:
    """Structured reason why a request was not carried out, for both operators and agents."""

    code: RefusalCode
    cause: str  # one sentence with the measured values
    advice: str = ""  # suggested next action
    has_moved: Annotated[bool, StoredName("moved")] = False
    segment_name: Annotated[str | None, StoredName("segment")] = None
    part_name: Annotated[str | None, StoredName("part")] = None  # joint or link that violates a constraint
    position_m: Annotated[Array | None, StoredName("place_m")] = None  # (3,) base frame
    amount_text: Annotated[str | None, StoredName("amount")] = None  # includes the unit: "4 mm", "12°"
    q: Array | None = None  # (J,) joint configuration at the violation, for rendering

    def __str__(self) -> str:
        return f"{self.cause} {self.advice}".strip()


class RefusedError(Exception):
    """Exception that carries a `Refusal`."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal)
        self.refusal = refusal


def make_refused_error(code: RefusalCode, cause: str, advice: str = "") -> RefusedError:
    """Create a `RefusedError` for the caller to raise."""
    return RefusedError(Refusal(code, cause, advice))
