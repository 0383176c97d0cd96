"""Segments and measures the objects at given pixels of a capture, for `posedeck inspect`."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np

from app.reports.signed_png import write_signed_png
from backend.common.errors import InputError, Refusal, RefusedError
from backend.common.geometry import convert_rotation_to_quaternion, invert_transform, transform_points
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.devices.sensor_data import Observation
from backend.domain.proposal import MotionRequest, Proposal
from backend.domain.selection import ImageClick, ObjectMeasurements, Selection
from backend.events.bus import EventBus
from backend.perception.point_cloud import compute_footprint_axes
from backend.proposals.service import ProposalService
from backend.robot.model import RobotModel
from backend.sampling.options import GraspOptions
from backend.sampling.poses import DOWN, compute_pose_at_point

_MASK_RGB = (70, 170, 255)
_VALID_RGB = (60, 230, 120)
_REFUSED_RGB = (255, 80, 70)
_FINGER_LENGTH_M = 0.045


class CaptureInspector:
    """Inspects pixels of one observation, and writes a mask, an overlay and a pose card for each."""

    def __init__(self, robot: RobotModel, observation: Observation, output_directory: Path) -> None:
        self._proposal_service = ProposalService.from_observation(robot, EventBus(lambda: 0.0), observation)
        self._frame = observation.frames[0]
        self._output_directory = output_directory
        self._max_width_m = robot.gripper.max_width_m
        self._pixel_count = 0
        assert self._frame.T_base_camera is not None
        self._T_camera_base = invert_transform(self._frame.T_base_camera)
        self.T_base_camera = self._frame.T_base_camera.round(6).tolist()

    def inspect_pixel(self, u: int, v: int, approach: str, use_model: bool) -> dict[str, Any]:
        """Select the object at pixel (`u`, `v`), sample its grasps and return a JSON-compatible result."""
        proposal_service = self._proposal_service
        camera = self._frame.camera
        self._pixel_count += 1
        result = {"pixel": [u, v], "mask": None, "error": None, "card": None, "candidates": []}
        try:
            selection = proposal_service.world_model.select_object(
                [ImageClick(camera, u, v)], "operator", use_model
            )
        except RefusedError as error:
            if error.refusal.code == RefusalCode.NO_MODELS:
                raise InputError(str(error.refusal)) from error
            return result | {"error": str(error.refusal), "code": error.refusal.code}
        try:
            candidates = proposal_service.offer_grasps(
                selection.id, "operator", GraspOptions(approach=approach)
            ).candidates
            displayed_proposal = candidates[0]
        except RefusedError as error:
            candidates = ()
            displayed_proposal = self._create_placeholder_proposal(selection, error.refusal)
        return result | {
            "mask": self._save_image("mask", selection.masks[camera] * np.uint8(255)),
            "overlay": self._save_image("overlay", self._render_overlay(selection, candidates)),
            "card": self._save_image("card", proposal_service.get_card(displayed_proposal).image),
            "is_surface": selection.is_surface,
            "measurements": _serialize_measurements(selection.measurements),
            "candidates": [_serialize_candidate(candidate) for candidate in candidates],
            "refusal": _serialize_refusal(displayed_proposal.refusal),
        }

    def _create_placeholder_proposal(self, selection: Selection, refusal: Refusal) -> Proposal:
        """Create a refused proposal with the open gripper over the object, for a card with no candidate."""
        measurements = selection.measurements
        proposal_service = self._proposal_service
        T_base_tcp = compute_pose_at_point(
            (*measurements.center_m[:2], measurements.top_z_m),
            DOWN,
            (*compute_footprint_axes(measurements.yaw)[:, 1], 0),
        )
        request = MotionRequest("grasp", T_base_tcp, self._max_width_m, selection.id, label="no candidate")
        return proposal_service.store_proposal(
            Proposal(
                "",
                request,
                "operator",
                proposal_service.world_model.observation.id,
                None,
                None,
                refusal,
                proposal_service.speed,
            )
        )

    def _render_overlay(self, selection: Selection, candidates: tuple[Proposal, ...]) -> Array:
        image = self._frame.color.copy()
        mask = selection.masks[self._frame.camera]
        image[mask] = image[mask] * 0.55 + np.array(_MASK_RGB) * 0.45
        for rank, candidate in reversed(list(enumerate(candidates))):
            half_width_m = (candidate.request.width_m or self._max_width_m) / 2
            gripper_outline = np.array(
                [
                    (0, -half_width_m, 0),
                    (0, -half_width_m, -_FINGER_LENGTH_M),
                    (0, half_width_m, -_FINGER_LENGTH_M),
                    (0, half_width_m, 0),
                ]
            )
            pixels = self._frame.intrinsics.project_points(
                transform_points(self._T_camera_base @ candidate.request.T_base_tcp, gripper_outline)
            )
            if (np.abs(pixels) < 3e4).all():
                color = _REFUSED_RGB if candidate.refusal else _VALID_RGB
                cv2.polylines(image, [pixels.astype(np.int32)], False, color, 1 if rank else 3, cv2.LINE_AA)
        return image

    def _save_image(self, file_prefix: str, image: Array) -> str:
        return str(write_signed_png(self._output_directory / f"{file_prefix}-{self._pixel_count}.png", image))


def format_pixel_result(result: dict[str, Any]) -> str:
    """Format a result of `CaptureInspector.inspect_pixel` for the terminal."""
    pixel_label = "Pixel {},{}".format(*result["pixel"])
    if result["error"]:
        return f"{pixel_label}: {result['error']}"
    measurements = result["measurements"]
    extent_text = " × ".join(map(str, measurements["extent_mm"]))
    center_text = ", ".join(map(str, measurements["centre_mm"]))
    object_description = (
        "a surface" if result["is_surface"] else f"{measurements['colour']}, {extent_text} mm"
    )
    lines = [
        f"{pixel_label}: {object_description} at ({center_text}) mm; "
        f"{measurements['missing_depth']:.0%} of its depth is missing"
    ]
    for candidate in result["candidates"]:
        lines.append(
            f"  ✓ {candidate['label']}" if candidate["ok"] else "  ✗ {label}: {cause}".format(**candidate)
        )
    if not result["candidates"]:
        lines.append("  No grasp. {cause} {advice}".format(**result["refusal"]))
    return "\n".join([*lines, *(f"  {result[image_key]}" for image_key in ("mask", "overlay", "card"))])


def _serialize_measurements(measurements: ObjectMeasurements) -> dict[str, Any]:
    return {
        "centre_mm": _convert_to_mm(measurements.center_m),
        "extent_mm": _convert_to_mm(measurements.extent_m),
        "yaw_deg": round(np.degrees(measurements.yaw), 1),
        "top_mm": _convert_to_mm(measurements.top_z_m),
        "support_mm": _convert_to_mm(measurements.support_z_m),
        "hollow_mm": _convert_to_mm(measurements.cavity_depth_m),
        "roundness": round(measurements.roundness, 2),
        "colour": measurements.color_name,
        "rgb": measurements.rgb,
        "missing_depth": round(measurements.missing_depth_fraction, 3),
    }


def _serialize_candidate(candidate: Proposal) -> dict[str, Any]:
    request = candidate.request
    refusal = candidate.refusal
    return {
        "label": request.label,
        "ok": refusal is None,
        "code": refusal.code if refusal else "ok",
        "cause": refusal and refusal.cause,
        "reach": "not checked" if candidate.start_state is None else "checked",
        "score": round(request.score, 3),
        "position_m": request.T_base_tcp[:3, 3].round(5).tolist(),
        "quaternion_xyzw": convert_rotation_to_quaternion(request.T_base_tcp[:3, :3]).round(6).tolist(),
        "opening_mm": _convert_to_mm(request.width_m or 0.0),
        "width_mm": _convert_to_mm(request.contact_width_m or 0.0),
    }


def _serialize_refusal(refusal: Refusal | None) -> dict[str, str] | None:
    return {"code": refusal.code, "cause": refusal.cause, "advice": refusal.advice} if refusal else None


def _convert_to_mm(length_m: Array | float) -> Any:
    return (np.round(np.multiply(length_m, 1000), 1) + 0.0).tolist()
