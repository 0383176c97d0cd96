"""Turns the operator's clicks into handovers and two-handed carries."""

import contextlib
from dataclasses import replace

import numpy as np

from backend.common.errors import RefusedError, make_refused_error
from backend.common.geometry import transform_points
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.domain.selection import ImageClick, Selection
from backend.events.commands import SelectPixelCommand
from backend.events.contact_click import ContactClick
from backend.events.robot import CandidatesGenerated, NoticePosted
from backend.planning.stages import ObjectHolder
from backend.proposals.coordinated_offers import CoordinatedOffers
from backend.proposals.service import ProposalService
from backend.sampling.coordinated_options import CarryOptions, HandoverOptions

_MEETING_HEIGHT_M = 0.3  # above the clicked point
_HELD_OBJECT_DISTANCE_M = 0.03  # of a click from the measured points of the held object
_MAX_HANDLE_COUNT = 2


class CoordinatedClickHandler:
    """Offers the two-arm motion of each click, and remembers the object and the handles of a carry."""

    def __init__(self, proposal_service: ProposalService) -> None:
        self._service = proposal_service
        self._world_model = proposal_service.world_model
        self._body: Selection | None = None
        self._handles: list[Selection] = []

    def discard_clicks(self) -> None:
        """Forget the clicks of an unfinished carry."""
        self._body = None
        self._handles = []

    def offer_handovers(self) -> None:
        """Offer the best handovers of the attached object. Raise `RefusedError` if there is none."""
        CoordinatedOffers(self._service, "operator").offer_handovers(HandoverOptions())

    def handle_click(self, command: SelectPixelCommand, contact: ContactClick) -> None:
        """Offer the motion `contact` for the click of `command`. Raise `RefusedError` if there is none."""
        offers = CoordinatedOffers(self._service, "operator")
        click = replace(command.click, is_positive=True)
        if contact.action == "handover":
            self.discard_clicks()
            offers.offer_handovers(self._build_handover_options(click, contact))
            return
        self._body = self._body if self._body and self._is_stored(self._body) else None
        self._handles = [handle for handle in self._handles if self._is_stored(handle)]
        sets_down = contact.action == "carry"
        options = CarryOptions(
            lift_m=contact.distance_m, yaw=contact.angle_rad or 0.0, grip_force_n=contact.force_n
        )
        if self._world_model.is_held_by_both:
            self.discard_clicks()
            offers.offer_carries(
                None, replace(options, goal_m=self._mark_point(click) if sets_down else None)
            )
        elif command.extends_selection:
            self._handles = [*self._handles, self._select_object(click, command)][-_MAX_HANDLE_COUNT:]
            self._ask_for_click(f"Handles: {len(self._handles)}. Shift-click another, or click the object.")
        elif sets_down and self._body is None:
            self._body = self._select_object(click, command)
            self._ask_for_click("Now click where its middle should stand.")
        else:
            body = self._body if sets_down and self._body else self._select_object(click, command)
            handle_ids = tuple(handle.id for handle in self._handles)
            self.discard_clicks()
            goal_m = self._mark_point(click) if sets_down else None
            offers.offer_carries(body.id, replace(options, goal_m=goal_m, handle_ids=handle_ids))

    def _build_handover_options(self, click: ImageClick, contact: ContactClick) -> HandoverOptions:
        """A click on the held object is the receiver's grip. The arms meet above any other point."""
        options = HandoverOptions(grip_force_n=contact.force_n)
        if (grip_point_m := self._find_held_point(click)) is not None:
            return replace(options, grip_point_m=grip_point_m)
        height_m = contact.distance_m or _MEETING_HEIGHT_M
        return replace(options, position_m=np.add(self._mark_point(click), (0, 0, height_m)))

    def _find_held_point(self, click: ImageClick) -> Array | None:
        """Return the clicked point if it is on an attached object, which cannot be marked or selected."""
        frame = self._world_model.observation.get_frame(click.camera)
        height, width = frame.depth.shape
        if frame.T_base_camera is None or not (0 <= click.u < width and 0 <= click.v < height):
            return None
        camera_point_m = frame.intrinsics.deproject_pixels(click.u, click.v, frame.depth_m[click.v, click.u])
        point_m = transform_points(frame.T_base_camera, camera_point_m)
        for name, state in self._world_model.get_start_states().items():
            if state.attached_object and state.attached_object.selection:
                T_motion = ObjectHolder(self._service.robot.cell_robots[name], state).compute_object_motion()
                points = transform_points(T_motion, state.attached_object.selection.points)
                if np.linalg.norm(points - point_m, axis=1).min() <= _HELD_OBJECT_DISTANCE_M:
                    return point_m
        return None

    def _mark_point(self, click: ImageClick) -> Array:
        return self._world_model.mark_point(click)[1]

    def _select_object(self, click: ImageClick, command: SelectPixelCommand) -> Selection:
        selection = self._world_model.select_object((click,), "operator", command.use_model)
        if selection.is_surface:
            raise make_refused_error(
                RefusalCode.NOT_AN_OBJECT, "That is a surface.", "Click the object first."
            )
        return selection

    def _is_stored(self, selection: Selection) -> bool:
        """Return False after a new task or episode, which reuses the ids of selections."""
        with contextlib.suppress(RefusedError):
            return self._world_model.get_stored_selection(selection.id, selection.revision) is selection
        return False

    def _ask_for_click(self, instruction: str) -> None:
        self._service.event_bus.emit(CandidatesGenerated(()))
        self._service.event_bus.emit(NoticePosted("info", instruction))
