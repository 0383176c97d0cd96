"""Loads the JIT kernels at startup, so that none is loaded during a motion."""

import contextlib
import gc

from agents.providers.registry import preload_sdks
from app.gc_tuning import limit_gc_pauses
from backend.common.errors import RefusedError
from backend.common.geometry import Nudge
from backend.config.cell import load_cell
from backend.devices.sensor_data import RgbdFrame
from backend.devices.sensor_reader import SensorReader
from backend.domain.proposal import Proposal
from backend.domain.selection import Selection
from backend.events.bus import EventBus
from backend.events.commands import EditProposalCommand
from backend.planning.time_parameterization import parameterize_segment
from backend.planning.warm_up import warm_up_search
from backend.proposals.service import ProposalService
from backend.robot.model import RobotModel
from backend.supervisor.intrusion_monitor import IntrusionMonitor
from backend.teaching.object_template import build_object_template
from backend.teaching.registration import match_template
from backend.world.model import WorldModel
from hardware.registry import open_devices


def warm_up_kernels(live_service: ProposalService, preloads_sdks: bool = False) -> None:
    """Plan a grasp on a temporary proposal service whose event bus has no subscribers.

    With `preloads_sdks`, also import the default agent's model SDKs.
    """
    if preloads_sdks:
        preload_sdks()
    live_model = live_service.world_model
    isolated_bus = EventBus(lambda: 0.0)
    world_model = (
        WorldModel(live_model.robot, isolated_bus, live_model.sensor_reader)
        if live_model.sensor_reader
        else WorldModel.from_observation(live_model.robot, isolated_bus, live_model.observation)
    )
    warm_up_search(live_service.planner)
    has_planned_grasp = _warm_up_grasp_planning(world_model)
    if live_model.sensor_reader and not has_planned_grasp:
        _warm_up_in_simulation()
    gc.collect()
    limit_gc_pauses()


def _warm_up_grasp_planning(world_model: WorldModel) -> bool:
    """Plan a grasp. Return False if there is none, as on an empty table or before calibration."""
    proposal_service = ProposalService(world_model)
    try:
        frames = tuple(
            frame for frame in world_model.capture_observation().frames if frame.T_base_camera is not None
        )
        proposal_service.propose_named_pose("home", "operator")
        for selection in world_model.list_objects()[:1]:
            world_model.measure_displacement(selection, frames)
            match_template(build_object_template(selection), selection)
            for proposal in proposal_service.offer_grasps(selection.id, "operator").candidates[:1]:
                if proposal.path:
                    _warm_up_execution(proposal_service, proposal, selection, frames)
                    return True
    except RefusedError:
        pass
    return False


def _warm_up_execution(
    proposal_service: ProposalService, proposal: Proposal, target: Selection, frames: tuple[RgbdFrame, ...]
) -> None:
    assert proposal.path is not None
    obstacles = proposal_service.world_model.obstacle_snapshot
    proposal_service.planner.recheck_proposal(proposal, obstacles, target)
    IntrusionMonitor(proposal_service.robot, obstacles, proposal, target).check_frames(frames, 0, 0, None)
    parameterize_segment(
        proposal_service.robot,
        max(proposal.path.segments, key=lambda segment: len(segment.joint_waypoints)),
        proposal_service.speed,
    )
    # Reporting a refusal uses additional kernels.
    colliding_nudge = Nudge(
        dz_mm=(proposal_service.robot.cell.table_z_m - proposal.request.T_base_tcp[2, 3]) * 1000 + 2
    )
    proposal_service.revise_proposal(
        EditProposalCommand(proposal.id, colliding_nudge, width_m=0.01), "operator"
    )


def _warm_up_in_simulation() -> None:
    cell = load_cell()
    with contextlib.closing(open_devices(cell, is_realtime=False)) as devices:
        assert devices.simulator is not None
        devices.simulator.reset_task("pick-place", 0)
        _warm_up_grasp_planning(WorldModel(RobotModel(cell), EventBus(lambda: 0.0), SensorReader(devices)))
