"""The tool that runs a taught routine, and the list from which an agent chooses one."""

from collections.abc import Sequence
from typing import override

from pydantic import Field

from agents.tools.base import RobotTool
from agents.tools.context import ToolContext
from agents.tools.result import JsonObject, ToolResult
from backend.common.errors import RefusedError, make_refused_error
from backend.common.refusal_codes import RefusalCode
from backend.domain.proposal import Proposal
from backend.teaching.routine import MAX_STEP_COUNT, Routine, find_routine


def describe_routines(routines: Sequence[Routine]) -> JsonObject:
    """Return the `routines` entry of a result, or nothing if there are none."""
    descriptions = [
        {
            "name": routine.name,
            "description": routine.description,
            "objects": routine.object_names,
            "steps": [step.name for step in routine.steps],
        }
        for routine in routines
    ]
    return {"routines": descriptions} if descriptions else {}


class RunRoutineTool(RobotTool):
    """Run one of the listed `routines`, which the operator demonstrated. It finds its objects itself, and
    each step is planned and approved. It stops if an object is missing or ambiguous, or a result differs."""

    name = "run_routine"
    roles = frozenset({"main"})
    is_read_only = False
    result_cameras = "all"

    routine: str = Field(description="its name")
    objects: dict[str, str] = Field(
        default_factory=dict, description='refs that replace its objects, such as {"vial": "s3"}'
    )
    from_step: int = Field(default=1, ge=1, le=MAX_STEP_COUNT, description="to continue after a stop")

    def run_call(self, context: ToolContext) -> ToolResult:
        """Run the routine's steps, and return how far they got with a new view."""
        return self._run_steps(context, None)

    @classmethod
    @override
    def resume_call(
        cls, context: ToolContext, proposal: Proposal, plan_data: JsonObject | None
    ) -> ToolResult:
        """Run `proposal` as the pending step, compare its result, and continue with the later steps."""
        try:
            return cls.model_validate(plan_data)._run_steps(context, proposal)
        except RefusedError as error:
            return ToolResult.from_refusal(error.refusal)

    def _run_steps(self, context: ToolContext, first_proposal: Proposal | None) -> ToolResult:
        from backend.routines.runner import RoutineRunner  # deferred: it imports the compiled kernels
        from backend.supervisor.workflow import ProposalOutcome

        routines = context.get_routines()
        if (routine := find_routine(routines, self.routine)) is None:
            names = ", ".join(repr(other.name) for other in routines) or "none"
            cause = f"No routine is called {self.routine[:90]!r}."
            raise make_refused_error(RefusalCode.UNKNOWN_ROUTINE, cause, f"Routines: {names}.")
        runner = context.routine_runner
        arguments = self.objects
        if runner and not arguments and self.from_step > 1 and runner.routine.name == routine.name:
            arguments = runner.arguments  # Otherwise the remaining steps would use the demonstrated objects.
        if runner is None or not runner.can_continue(routine, arguments, self.from_step - 1):
            context.routine_runner = runner = RoutineRunner(
                context.proposal_service,
                context.supervisor,
                routine,
                arguments,
                context.author,
                self.from_step - 1,
            )

        def execute_proposal(step_index: int, proposal: Proposal) -> ProposalOutcome:
            context.pending_plan_data = {
                "routine": routine.name,
                "objects": arguments,
                "from_step": step_index + 1,
            }
            try:
                outcome = context.supervisor.execute_proposal(proposal, context.cancel_event)
            finally:
                context.pending_plan_data = None
            context.arms.record_outcome(outcome)
            return outcome

        routine_result = runner.run_steps(
            context.cancel_event, execute_proposal, context.is_pause_requested, first_proposal
        )
        context.motion_time_s += routine_result.motion_duration_s
        refusal = routine_result.refusal
        result = ToolResult(
            {
                "routine": {
                    "name": routine.name,
                    "completed": routine_result.next_index,
                    "of": len(routine.steps),
                }
            }
        )
        if refusal:
            result = ToolResult.from_refusal(refusal).merge_with(result)
        elif routine_result.next_index < len(routine.steps):
            result.data["routine"]["next"] = (
                f"The operator intervened. Continue with from_step {routine_result.next_index + 1}."
            )
        if routine_result.step_reports or (refusal and refusal.has_moved):
            result.data["receipt"] = {
                "completed": routine_result.next_index == len(routine.steps),
                "steps": list(routine_result.step_reports),
            }
        if routine_result.operator_notes:
            result.data["operator"] = " ".join(routine_result.operator_notes)
        context.capture_observation()
        return result.merge_with(context.build_scene_view("all"))
