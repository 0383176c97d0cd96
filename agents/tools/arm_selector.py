"""Tracks which manipulator an agent's calls and results refer to."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from agents.tools.formatting import describe_robot, to_millimeters
from agents.tools.result import JsonObject
from backend.common.errors import make_refused_error
from backend.common.refusal_codes import RefusalCode
from backend.devices.sensor_data import Observation

if TYPE_CHECKING:
    from backend.proposals.service import ProposalService
    from backend.supervisor.supervisor import Supervisor
    from backend.supervisor.workflow import ProposalOutcome

_JOINT_MOTION_THRESHOLD_RAD = 0.005


class ArmSelector:
    """The current manipulator is that of the running call, or else the last to move, or the first."""

    def __init__(self, proposal_service: ProposalService, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._first_service = proposal_service
        self._moved_service: ProposalService | None = None
        self._call_service: ProposalService | None = None

    @property
    def current_service(self) -> ProposalService:
        """The service of the current manipulator."""
        return self._call_service or self._moved_service or self._first_service

    @property
    def moved_arm_name(self) -> str:
        """The manipulator that this agent moved last, or "" if it has moved none."""
        return self._moved_service.robot.name if self._moved_service else ""

    @contextmanager
    def use_arm(self, service: ProposalService) -> Iterator[None]:
        """Make `service` the `current_service` within the block."""
        previous_service = self._call_service
        self._call_service = service
        try:
            yield
        finally:
            self._call_service = previous_service

    def get_continuing_arm(self, arm_name: str) -> ProposalService:
        """Return the service of `arm_name`, or of the arm that moved last. Refuse if that is ambiguous."""
        from backend.proposals.arm_choice import choose_arm  # Deferred: listing tools does not need numba.

        moved_service = None if arm_name else self._moved_service
        return moved_service or choose_arm(self._first_service, arm_name)

    def get_proposal_arm(self, proposal_id: str, arm_name: str) -> ProposalService:
        """Return the service of the arm that a proposal moves. Refuse if `arm_name` is another."""
        service = self._first_service.get_service(
            self._first_service.get_stored_proposal(proposal_id).request
        )
        if service.select_manipulator(arm_name) is not service:
            cause = f"{proposal_id} moves the {service.robot.name} arm."
            raise make_refused_error(RefusalCode.BAD_ARGUMENTS, cause, "Omit arm, or plan with that arm.")
        return service

    def record_outcome(self, outcome: ProposalOutcome) -> ProposalService:
        """Return the service of the arm that has moved, or else of the one that the operator decided on.

        Later calls continue with an arm that has moved, or that an envelope was granted for.
        """
        request = outcome.proposal.request
        service = self._first_service.get_service(request)
        execution_result = outcome.execution_result
        if execution_result and execution_result.executed_segments:
            self._moved_service = service = service.select_manipulator(self._supervisor.last_manipulator)
        elif execution_result and execution_result.is_completed and request.envelope:
            self._moved_service = service
        return service

    def has_moved_since(self, observation: Observation) -> bool:
        """Return whether any arm differs from its state in `observation`."""
        return any(self._has_arm_moved(name, observation) for name in self._first_service.cell_services)

    def describe_arms(self) -> JsonObject:
        """Return the state of the current manipulator, and those of any others under "other_arms"."""
        descriptions = {
            name: self._describe_arm(service) for name, service in self._first_service.cell_services.items()
        }
        name = self.current_service.robot.name
        description = descriptions.pop(name)
        return {"arm": name, **description, "other_arms": descriptions} if descriptions else description

    def _describe_arm(self, service: ProposalService) -> JsonObject:
        robot = service.robot
        arm_state, gripper_state = self._supervisor.get_robot_state(robot.name)
        arm_state = replace(arm_state, force_n=self._supervisor.get_external_force(robot.name))
        description = describe_robot(
            robot.compute_tcp_pose(arm_state.q), arm_state, gripper_state, service.world_model.attached_object
        )
        base = robot.cell.base
        return (
            description if base.is_identity else {**description, "base_mm": to_millimeters(base.position_m)}
        )

    def _has_arm_moved(self, arm_name: str, observation: Observation) -> bool:
        observed_state = observation.select_manipulator(arm_name).arm
        assert observed_state is not None
        arm_state, _ = self._supervisor.get_robot_state(arm_name)
        return bool(np.abs(arm_state.q - observed_state.q).max() > _JOINT_MOTION_THRESHOLD_RAD)
