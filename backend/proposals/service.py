"""Proposal service: creates, checks and revises proposals. Never commands a device."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from backend.cards.renderer import render_pose_card
from backend.collision.resting_arms import add_arm_points
from backend.common.errors import make_refused_error
from backend.common.identifiers import get_root_id
from backend.common.refusal_codes import RefusalCode
from backend.devices.sensor_data import Observation
from backend.domain.proposal import (
    AttachedObject,
    Author,
    MotionRequest,
    PoseCard,
    Proposal,
)
from backend.events.bus import EventBus
from backend.events.commands import EditProposalCommand
from backend.events.robot import CandidatesGenerated, ProposalPreviewed
from backend.planning.planner import MotionPlanner
from backend.planning.start_state import describe_state_change
from backend.primitives.editing import apply_edit
from backend.primitives.registry import PRIMITIVES, get_primitive
from backend.proposals.candidate_finder import CandidateFinder, TaughtPoseLookup
from backend.proposals.pose_edits import compute_edited_pose
from backend.proposals.publisher import ProposalPublisher
from backend.proposals.request_checker import RequestChecker
from backend.robot.model import RobotModel
from backend.robot.named_poses import load_named_joints
from backend.sampling.options import GraspOptions, PlacementOptions, PressOptions
from backend.sampling.poses import sample_press_requests
from backend.world.model import WorldModel


class ProposalService:
    """Creates the proposals of one manipulator.

    Constructing it also constructs those of the other manipulators, with which it shares the stored
    proposals and the pose card. A method that receives a request, a proposal or its id passes it to the
    service of its manipulator. The `offer_` methods use this one: see `arm_choice.py` for choosing it.
    """

    def __init__(
        self,
        world_model: WorldModel,
        find_taught_requests: TaughtPoseLookup | None = None,
        *,
        sibling: ProposalService | None = None,
    ) -> None:
        """`find_taught_requests` serves this manipulator only. `sibling` is that of another manipulator."""
        self.world_model = world_model
        self.robot = world_model.robot
        self.event_bus = world_model.event_bus
        self.planner = MotionPlanner(self.robot, PRIMITIVES)
        self.publisher: ProposalPublisher = (
            sibling.publisher
            if sibling
            else ProposalPublisher(world_model, self._render_card, self.check_start_state)
        )
        self._store = self.publisher.store
        self._edit_lock = self.publisher.edit_lock
        self._checker = RequestChecker(world_model, self.planner, self.publisher)
        self._finder = CandidateFinder(world_model, self.planner, self._checker, self.publisher)
        if find_taught_requests:
            self.set_taught_pose_lookup(find_taught_requests)
        # The services of all manipulators by name, in the order of the cell.
        self.cell_services: dict[str, ProposalService] = sibling.cell_services if sibling else {}
        for name in () if sibling else self.robot.cell_robots:
            self.cell_services[name] = (
                self
                if name == self.robot.name
                else ProposalService(world_model.select_manipulator(name), sibling=self)
            )
        # These operations are the same for every manipulator.
        self.set_speed = self.publisher.set_speed
        self.store_proposal = self.publisher.store_proposal
        self.publish_proposal = self.publisher.publish_proposal
        self.show_proposal = self.publisher.show_proposal
        self.reissue_proposal = self.publisher.reissue_proposal
        self.undo_edit = self.publisher.undo_edit
        self.redo_edit = self.publisher.redo_edit
        self.get_card = self.publisher.get_card
        self.get_stored_proposal = self._store.get_proposal
        self.restore_proposal = self._store.add_proposal
        self.consume_proposal = self._store.consume_proposal
        self.is_consumed = self._store.is_consumed
        self.record_rejection = self._store.record_rejection
        self.get_target = self._checker.get_target

    @classmethod
    def from_observation(
        cls,
        robot: RobotModel,
        event_bus: EventBus,
        observation: Observation,
        attached_object: AttachedObject | None = None,
    ) -> ProposalService:
        """Create an offline service without taught poses from a capture or a recorded observation."""
        return cls(WorldModel.from_observation(robot, event_bus, observation, attached_object))

    def select_manipulator(self, name: str) -> ProposalService:
        """Return the service of `name`, or this one for "". Raise `RefusedError` if it is unknown."""
        if name and name not in self.cell_services:
            names_text = " or ".join(f'"{known_name}"' for known_name in self.robot.cell.manipulators)
            advice = f"Give {names_text}." if names_text else "This cell has one arm, which has no name."
            raise make_refused_error(RefusalCode.UNKNOWN_ARM, f"There is no arm {name[:64]!r}.", advice)
        return self.cell_services.get(name, self)

    def get_service(self, request: MotionRequest) -> ProposalService:
        """Return the service of the manipulator that `request` moves."""
        return self.select_manipulator(request.manipulator)

    # State that is read and set without waiting for planning

    @property
    def current_proposal(self) -> Proposal | None:
        """Proposal on the pose card."""
        return self._store.current_proposal

    @property
    def speed(self) -> float:
        """Speed of new proposals, as a fraction of the joint limits."""
        return self.publisher.speed

    @property
    def is_generator_enabled(self) -> bool:
        """Whether `offer_grasps` generates candidates."""
        return self.publisher.is_generator_enabled

    def set_generator_enabled(self, is_enabled: bool) -> None:
        """Enable or disable the grasp generator."""
        self.publisher.is_generator_enabled = is_enabled

    def set_taught_pose_lookup(self, find_taught_requests: TaughtPoseLookup) -> None:
        """Set the source of this manipulator's taught poses, which rank before sampled candidates."""
        self._finder.find_taught_requests = find_taught_requests

    def get_proposal(self, proposal_id: str) -> Proposal:
        """Return a proposal. Raise `RefusedError` if it is unknown or its start state is stale."""
        proposal = self._store.get_proposal(proposal_id)
        if state_change := self.check_start_state(proposal):
            cause = f"{proposal_id} is stale: {state_change}."
            raise make_refused_error(RefusalCode.STALE_PROPOSAL, cause, "Ask for new candidates.")
        return proposal

    def check_start_state(self, proposal: Proposal) -> str | None:
        """Describe how any manipulator differs from its state in `proposal`, or return None if all match."""
        world_model = self.get_service(proposal.request).world_model
        current_state = world_model.get_start_state()
        if proposal.start_state is None or current_state is None:
            return None
        state_changes = [describe_state_change(world_model.robot, proposal.start_state, current_state)]
        state_changes += (
            describe_state_change(
                self.robot.cell_robots[arm.name], proposal.other_start_states[arm.name], arm.state
            )
            for arm in world_model.obstacle_snapshot.resting_arms
            if arm.name in proposal.other_start_states
        )
        return next(filter(None, state_changes), None)

    # Candidates

    def offer_grasps(
        self, selection_id: str, author: Author, options: GraspOptions | None = None
    ) -> CandidatesGenerated:
        """Generate and offer grasps of a selection, taught poses first."""
        if not self.is_generator_enabled:
            raise make_refused_error(
                RefusalCode.GENERATOR_OFF, "The grasp generator is off.", "Make a pose from a point instead."
            )
        with self._edit_lock:
            candidates = self._finder.find_grasps(selection_id, author, options or GraspOptions())
            return self.publisher.publish_candidates(candidates, author)

    def offer_placements(
        self, destination_id: str, author: Author, options: PlacementOptions | None = None
    ) -> CandidatesGenerated:
        """Generate and offer placements of the attached object at a destination, taught poses first."""
        with self._edit_lock:
            candidates = self._finder.find_placements(destination_id, author, options or PlacementOptions())
            return self.publisher.publish_candidates(candidates, author)

    def offer_presses(
        self, selection_id: str, author: Author, options: PressOptions | None = None
    ) -> CandidatesGenerated:
        """Generate and offer presses on a selection."""
        options = options or PressOptions()
        with self._edit_lock:
            target = self.world_model.get_selection(selection_id)
            return self.offer_candidates(sample_press_requests(self.robot, target, options), author)

    def offer_candidates(self, requests: Iterable[MotionRequest], author: Author) -> CandidatesGenerated:
        """Check ranked `requests` until enough are valid, and show the best on the pose card."""
        with self._edit_lock:
            snapshot = self.world_model.get_planning_snapshot()
            return self.publisher.publish_candidates(
                self._checker.check_candidates(requests, author, snapshot), author
            )

    # Single proposals and revisions

    def create_proposal(self, request: MotionRequest, author: Author) -> Proposal:
        """Check `request`, store the resulting proposal and show it on the pose card."""
        if (service := self.get_service(request)) is not self:
            return service.create_proposal(request, author)
        with self._edit_lock:
            if request.target_id and not self.world_model.was_grasped(request.target_id):
                self.world_model.get_selection(request.target_id, request.target_revision)  # raises if stale
            snapshot = self.world_model.get_planning_snapshot()
            proposal = self._checker.add_nearest_valid_pose(
                self._checker.check_request(request, author, snapshot), snapshot
            )
            return self.publish_proposal(proposal)

    def propose_named_pose(self, name: str, author: Author) -> Proposal:
        """Propose a joint-space move to the named pose `name`."""
        q = load_named_joints(self.robot, name)
        return self.create_proposal(
            MotionRequest("joints", self.robot.compute_tcp_pose(q), q=q, label=name), author
        )

    def revise_proposal(self, edit: EditProposalCommand, author: Author) -> Proposal:
        """Create a revision, checked from the current robot state. A preview is rendered but not stored."""
        with self._edit_lock:
            parent = self.publisher.get_edit_parent(edit.proposal_id, author)
            if (service := self.get_service(parent.request)) is not self:
                return service.revise_proposal(edit, author)
            T_base_tcp = compute_edited_pose(self.world_model, edit, parent, self.get_target(parent.request))
            request = apply_edit(parent.request, edit, T_base_tcp)
            if author == "operator" and get_primitive(request.primitive_name).releases_object:
                request = replace(request, allows_overhang=True)
            snapshot = self.world_model.get_planning_snapshot()
            revision = replace(
                self._checker.check_request(request, author, snapshot, is_thorough=not edit.is_preview),
                parent_id=parent.id,
                T_base_original=parent.T_base_initial,
                reason=edit.reason or parent.reason,
            )
            if edit.is_preview:
                revision = replace(revision, id=f"{get_root_id(parent.id)}.preview")
                self.event_bus.emit(ProposalPreviewed(revision, self._render_card(revision)))
                return revision
            return self.publish_proposal(self._checker.add_nearest_valid_pose(revision, snapshot))

    def _render_card(self, proposal: Proposal) -> PoseCard:
        world_model = self.get_service(proposal.request).world_model
        obstacles = world_model.obstacle_snapshot
        resting_arms = () if proposal.request.partner else obstacles.resting_arms  # a partner will have moved
        return render_pose_card(
            world_model.robot,
            proposal,
            self.get_target(proposal.request),
            world_model.attached_object,
            add_arm_points(world_model.robot, resting_arms, obstacles.points),
        )

    # Reset and restore

    def clear_references(self, on_cleared: Callable[[], None] | None = None) -> None:
        """Discard all proposals, the edit history, and the world model's selections and marks.

        `on_cleared` runs before another thread can observe or propose, so it can open a recording.
        """
        with self._edit_lock:
            self.publisher.clear_proposals()
            self.world_model.clear_references(on_cleared)

    def reset_scene(self) -> None:
        """Discard all proposals and reset the world model, after the scene was reset."""
        with self._edit_lock:
            self.world_model.reset_scene()
            self.publisher.clear_proposals()

    def replan_restored_proposal(self, proposal_id: str) -> Proposal:
        """Return a restored proposal, planned again from its start state if its path has no contact spans.

        Format version 1 stored no contact spans, and a path without them cannot be rechecked or executed.
        """
        with self._edit_lock:
            proposal = self._store.get_proposal(proposal_id)
            if proposal.path is None or proposal.path.has_contact_description:
                return proposal
            snapshot = replace(self.world_model.get_planning_snapshot(), start_state=proposal.start_state)
            replanned = self._checker.check_request(proposal.request, proposal.author, snapshot)
            return self._store.add_proposal(replace(proposal, path=replanned.path, refusal=replanned.refusal))

    # Planning

    def cancel_search(self) -> None:
        """End the search for a detour that is in progress, if any. Its proposal is refused as `cancelled`."""
        for service in self.cell_services.values():
            service._checker.cancel_search()
