"""The manipulator of a routine. All its steps move the one with which they were demonstrated."""

from backend.common.errors import make_refused_error
from backend.common.refusal_codes import RefusalCode
from backend.proposals.service import ProposalService
from backend.teaching.routine import Routine


def list_routine_manipulators(routine: Routine) -> list[str]:
    """Return the manipulators that the steps name. That of a cell with a plain `[arm]` table is ""."""
    return list(dict.fromkeys(step.request.manipulator for step in routine.steps))


def select_routine_service(service: ProposalService, routine: Routine) -> ProposalService:
    """Return the service of the arm that `routine` moves. Raise `RefusedError` unless the cell has it."""
    names = list_routine_manipulators(routine) or [service.robot.name]
    cell_names = service.robot.cell.manipulator_names
    if len(names) > 1:
        cause = "A routine moves one arm, but these steps were demonstrated with different arms."
        raise make_refused_error(RefusalCode.OTHER_ROBOT, cause, "Make one routine for each arm.")
    if not names[0] and len(cell_names) == 1:
        return service
    if names[0] in cell_names:
        return service.select_manipulator(names[0])
    origin = f"with the arm {names[0][:80]!r}" if names[0] else "in a cell with one arm"
    arms = f"has the arms {' and '.join(cell_names)}" if any(cell_names) else "has one arm without a name"
    cause = f"The routine was demonstrated {origin}, and this cell {arms}."
    raise make_refused_error(RefusalCode.OTHER_ROBOT, cause, "Demonstrate it in this cell.")
