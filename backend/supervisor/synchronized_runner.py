"""Runs the trajectories of two arms on one time base. Whatever ends one of them brakes the other."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from backend.domain.proposal import PathSegment
from backend.planning.time_parameterization import parameterize_synchronized_segments
from backend.supervisor.execution_context import ExecutionConstraints, ExecutionContext
from backend.supervisor.monitors.protocol import Hazard, HazardMonitor, MotionSample
from backend.supervisor.result_builder import ExecutionResultBuilder
from backend.supervisor.trajectory_runner import TrajectoryOutcome, TrajectoryRunner

_MAX_SPEED = 0.1  # of the joint limits. It bounds the acceleration, and with it the effect of a start skew.


class ArmSegment(NamedTuple):
    """The part of one arm in a synchronized motion. Its segment starts at the arm."""

    context: ExecutionContext
    segment: PathSegment
    monitors: Sequence[HazardMonitor] = ()


class _HazardRelay:
    """Passes samples to a monitor, and reports its hazards to `on_hazard` too."""

    def __init__(self, monitor: HazardMonitor, on_hazard: Callable[[], None]) -> None:
        self._monitor = monitor
        self._on_hazard = on_hazard

    def check_sample(self, sample: MotionSample) -> Hazard | None:
        """Return the hazard of the monitor."""
        if hazard := self._monitor.check_sample(sample):
            self._on_hazard()
        return hazard


class SynchronizedRunner:
    """Runs one synchronized motion. Both segments have the same number of waypoints."""

    def __init__(
        self,
        arms: Sequence[ArmSegment],
        constraints: ExecutionConstraints,
        result_builder: ExecutionResultBuilder,
    ) -> None:
        self._arms = arms
        self._constraints = constraints
        self._result_builder = result_builder
        self._is_ending = False

    def run_segments(self, is_finished: Callable[[], bool] = lambda: False) -> list[TrajectoryOutcome]:
        """Move until both arms are at rest, and return their outcomes. They brake once `is_finished`."""
        runs = dict(reversed(list(enumerate(self._create_runs()))))  # the compliant partner starts first
        outcomes: dict[int, TrajectoryOutcome] = {}
        try:
            while runs:
                was_ending = self._is_ending
                for index, run in list(runs.items()):
                    if outcome := next(run):
                        outcomes[index] = outcome
                        del runs[index]
                self._is_ending = self._is_ending or self._has_arm_ended_early() or is_finished()
                if runs and self._is_ending == was_ending:  # otherwise brake the other arm without delay
                    self._arms[0].context.wait_sample_period()
        except BaseException:
            for arm in self._arms:
                arm.context.command_gate.brake_arm()
            raise
        return [outcomes[index] for index in range(len(self._arms))]

    def _create_runs(self) -> list[Iterator[TrajectoryOutcome | None]]:
        trajectories, waypoint_times_s = parameterize_synchronized_segments(
            [(arm.context.proposal_service.robot, arm.segment) for arm in self._arms],
            min(self._constraints.speed, _MAX_SPEED),
            self._constraints.max_tcp_speed_m_s,
        )

        def end_motion() -> None:
            self._is_ending = True

        return [
            TrajectoryRunner(context, self._constraints, self._result_builder).follow_trajectory(
                segment,
                (trajectory, waypoint_times_s),
                context.load_estimator.build_force_limits(segment.guard),
                [_HazardRelay(monitor, end_motion) for monitor in monitors].copy,
                is_finished=lambda: self._is_ending,
            )
            for (context, segment, monitors), trajectory in zip(self._arms, trajectories, strict=True)
        ]

    def _has_arm_ended_early(self) -> bool:
        """Return whether a device has ended its trajectory by itself. It may still be braking."""
        states = (arm.context.sensor_reader.get_robot_state()[0] for arm in self._arms)
        return any(
            state.trigger_force_n is not None or state.end_reason not in (None, "arrived") for state in states
        )
