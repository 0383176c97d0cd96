"""The operator's command for a handover that needs no click."""

from backend.common.serialization import value_type
from backend.events.commands import OperatorCommand


@value_type
class HandOverCommand(OperatorCommand):
    """Propose to hand the attached object to the other arm, wherever that is best."""
