"""Turns the operator's clicks into contact motions. A push, a wiped region and a path take several clicks."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from backend.common.errors import RefusedError, make_refused_error
from backend.common.geometry import compute_pose_error, flip_grasp, make_transform
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.selection import Selection
from backend.events.commands import SelectPixelCommand
from backend.events.contact_click import ContactAction, ContactClick
from backend.events.robot import CandidatesGenerated, NoticePosted
from backend.planning.start_state import START_TOLERANCE_RAD
from backend.proposals.arm_choice import (
    choose_arm,
    is_empty_handed,
    is_holding,
    list_eligible_arms,
    offer_from_better_arm,
)
from backend.proposals.contact_offers import ContactOffers
from backend.proposals.service import ProposalService
from backend.sampling.contact_options import (
    InsertOptions,
    PourOptions,
    PushOptions,
    RotateOptions,
    RotatingPart,
    SlideOptions,
    Waypoint,
    WipeOptions,
)
from backend.sampling.grasps import sample_grasp_requests
from backend.sampling.options import GraspOptions
from backend.world.model import WorldModel

_PARTS_BY_ACTION: dict[ContactAction, RotatingPart] = {
    "turn_knob": "knob",
    "turn_lever": "lever",
    "open_door": "door",
    "close_door": "door",
}
_SLIDE_ACTIONS = ("open_drawer", "close_drawer")
_HELD_OBJECT_ACTIONS = ("insert", "pour", "wipe")
_WAYPOINT_HEIGHT_M = 0.1


class ContactClickHandler:
    """Offers the contact motion of each click, and remembers the clicks of an unfinished one."""

    def __init__(self, proposal_service: ProposalService) -> None:
        self._arms = [proposal_service]  # those that the latest click may use
        self._context: tuple[ContactAction, Array | None] | None = None  # action and joints of the last click
        self._first_selection: Selection | None = None
        self._path_clicks: list[tuple[Selection, bool]] = []  # each with whether it is a gripper step

    @property
    def _service(self) -> ProposalService:
        return self._arms[0]

    @property
    def _world_model(self) -> WorldModel:
        return self._service.world_model

    def discard_clicks(self) -> None:
        """Forget the clicks of an unfinished motion."""
        self._first_selection = None
        self._path_clicks = []

    def handle_click(self, command: SelectPixelCommand, contact: ContactClick) -> None:
        """Offer the motion `contact` for the click of `command`. Raise `RefusedError` if there is none."""
        self._arms = self._list_arms(command.manipulator, contact.action)
        self._discard_stale_clicks(contact.action)
        action = contact.action
        if action in _SLIDE_ACTIONS or action in _PARTS_BY_ACTION:
            # A gripped part needs no selection, and the gripper hides it.
            self._offer_mechanism(
                contact, None if self._world_model.attached_object else self._select(command).id
            )
        elif action == "path":
            self._extend_path(command, contact)
        elif action == "insert":
            options = InsertOptions(depth_m=contact.distance_m, force_n=contact.force_n)
            self._offer(lambda offers: offers.offer_insertions(self._select(command).id, options))
        elif action == "pour":
            angle_rad = contact.angle_rad and abs(contact.angle_rad)
            self._offer(
                lambda offers: offers.offer_pours(self._select(command).id, PourOptions(angle_rad=angle_rad))
            )
        else:
            self._handle_two_click_action(self._select(command), contact)

    def _list_arms(self, name: str, action: ContactAction) -> list[ProposalService]:
        """Return the arm of a path, the one that holds the tool or the part, or else the empty ones."""
        if action == "path":
            return [choose_arm(self._service, name)]
        holders = [*filter(is_holding, list_eligible_arms(self._service, name, is_holding))]
        grips_part = any(
            attached.is_supported for arm in holders if (attached := arm.world_model.attached_object)
        )
        if action in _HELD_OBJECT_ACTIONS or (grips_part and action != "push"):
            return [choose_arm(self._service, name, is_holding)]
        return list_eligible_arms(self._service, name, is_empty_handed)

    def _offer(self, offer: Callable[[ContactOffers], CandidatesGenerated]) -> None:
        offer_from_better_arm(
            self._arms, "operator", lambda service: offer(ContactOffers(service, "operator"))
        )

    def _select(self, command: SelectPixelCommand) -> Selection:
        click = replace(command.click, is_positive=True)
        return self._world_model.select_object((click,), "operator", command.use_model)

    def _discard_stale_clicks(self, action: ContactAction) -> None:
        """Start anew if the action has changed, or the arm has moved, since the last click."""
        start_state = self._world_model.get_start_state()
        q = None if start_state is None else start_state.q
        last_action, last_q = self._context or (None, None)
        has_moved = (
            q is not None
            and last_q is not None
            and (q.shape != last_q.shape or np.abs(q - last_q).max() > START_TOLERANCE_RAD)
        )
        selections = [self._first_selection, *(selection for selection, _ in self._path_clicks)]
        if action != last_action or has_moved or not all(map(self._is_stored, filter(None, selections))):
            self.discard_clicks()
        self._context = action, q

    def _is_stored(self, selection: Selection) -> bool:
        """Return False after a new task or episode, which reuses the ids of selections."""
        try:
            return self._world_model.get_stored_selection(selection.id) is selection
        except RefusedError:
            return False

    def _offer_mechanism(self, contact: ContactClick, selection_id: str | None) -> None:
        if contact.action in _SLIDE_ACTIONS:
            is_closing = contact.action == "close_drawer"
            self._offer(
                lambda offers: offers.offer_slides(
                    selection_id,
                    SlideOptions(
                        is_closing=is_closing, distance_m=contact.distance_m, force_n=contact.force_n
                    ),
                )
            )
            return
        marked_points = list(self._world_model.marked_points.values())
        if contact.uses_hinge_mark and not marked_points:
            raise make_refused_error(
                RefusalCode.NO_TARGET, "No point is marked.", "Measure a point on the hinge first."
            )
        part = _PARTS_BY_ACTION[contact.action]
        options = RotateOptions(
            part=part,
            angle_rad=contact.angle_rad and (abs(contact.angle_rad) if part == "door" else contact.angle_rad),
            is_reversed=contact.action == "close_door",
            hinge_point_m=marked_points[-1] if contact.uses_hinge_mark else None,
            force_n=contact.force_n,
        )
        self._offer(lambda offers: offers.offer_rotations(selection_id, options))

    def _handle_two_click_action(self, selection: Selection, contact: ContactClick) -> None:
        first_selection, self._first_selection = self._first_selection, None
        if contact.action == "push" and first_selection:
            self._offer(
                lambda offers: offers.offer_pushes(
                    first_selection.id, PushOptions(goal_m=selection.point_m, force_n=contact.force_n)
                )
            )
        elif contact.action == "push":
            if selection.is_surface:
                raise make_refused_error(
                    RefusalCode.NOT_AN_OBJECT, "That is a surface.", "Click the object to push first."
                )
            self._wait_for_second_click(selection, "Now click where its middle should go.")
        elif first_selection:
            corners_m = np.array([first_selection.point_m, selection.point_m])
            self._offer(
                lambda offers: offers.offer_wipes(
                    first_selection.id, WipeOptions(corners_m=corners_m, force_n=contact.force_n)
                )
            )
        elif selection.is_surface:
            self._wait_for_second_click(selection, "Now click the opposite corner of the region.")
        else:
            self._offer(lambda offers: offers.offer_wipes(selection.id, WipeOptions(force_n=contact.force_n)))

    def _wait_for_second_click(self, selection: Selection, instruction: str) -> None:
        self._first_selection = selection
        self._service.event_bus.emit(CandidatesGenerated(()))
        self._service.event_bus.emit(NoticePosted("info", instruction))

    def _extend_path(self, command: SelectPixelCommand, contact: ContactClick) -> None:
        """Add a waypoint, with Shift a gripper step, or with Ctrl remove the last one."""
        if command.click.is_positive:
            path_clicks = [*self._path_clicks, (self._select(command), command.extends_selection)]
        elif not (path_clicks := self._path_clicks[:-1]):
            self.discard_clicks()
            raise make_refused_error(
                RefusalCode.NO_POSE, "The path has no waypoint.", "Click a point to add one."
            )
        waypoints, target_id = self._build_waypoints(path_clicks, contact.distance_m or _WAYPOINT_HEIGHT_M)
        self._path_clicks = path_clicks
        self._service.event_bus.emit(CandidatesGenerated(()))
        ContactOffers(self._service, "operator").propose_path(waypoints, target_id)

    def _build_waypoints(
        self, path_clicks: list[tuple[Selection, bool]], height_m: float
    ) -> tuple[list[Waypoint], str | None]:
        """Return the waypoints of `path_clicks`, and the id of the object that one of them grips."""
        robot = self._service.robot
        start_state = self._world_model.get_start_state()
        R = robot.compute_tcp_pose(start_state.q if start_state else robot.arm.home_q)[:3, :3]
        hang_m = None  # of the carried object's underside below the TCP
        if (attached_object := self._world_model.attached_object) and attached_object.selection:
            hang_m = attached_object.T_base_tcp[2, 3] - attached_object.selection.measurements.support_z_m
        waypoints = []
        target_id = None
        for selection, is_gripper_step in path_clicks:
            if is_gripper_step and hang_m is None:
                T_base_grip = self._find_top_grasp(selection, R)
                R = T_base_grip[:3, :3]
                hang_m = T_base_grip[2, 3] - selection.measurements.support_z_m
                target_id = selection.id
                waypoints += [
                    Waypoint(T_base_grip, 0.0),
                    Waypoint(make_transform((0, 0, height_m)) @ T_base_grip),
                ]
                continue
            T_base_surface = make_transform(np.add(selection.point_m, (0, 0, hang_m or 0.0)), R)
            waypoints.append(Waypoint(make_transform((0, 0, height_m)) @ T_base_surface))
            if is_gripper_step:
                waypoints.append(Waypoint(T_base_surface, robot.gripper.max_width_m))
                hang_m = None
        return waypoints, target_id

    def _find_top_grasp(self, selection: Selection, R_base_tcp: Array) -> Array:
        """Return the best grasp from above, in the orientation that is nearer to `R_base_tcp`."""
        obstacle_points = self._world_model.obstacle_snapshot.points
        requests = sample_grasp_requests(
            self._service.robot, selection, obstacle_points, GraspOptions(approach="top")
        )
        if not requests:
            raise make_refused_error(RefusalCode.NO_GRASP, f"{selection.id} has no grasp from above.")
        T_base_grip = requests[0].T_base_tcp
        T_base_current = make_transform(rotation=R_base_tcp)
        return min(
            T_base_grip, flip_grasp(T_base_grip), key=lambda T: compute_pose_error(T, T_base_current)[1]
        )
