"""Finds the pixel or the selection that the target of a subgoal has in the current images."""

from collections.abc import Iterable

import numpy as np

from agents.builtin.manual_grasps import (
    format_vector,
)
from agents.builtin.script import (
    POINTER_TARGET,
    PerceivedScene,
    Script,
    ScriptedToolCall,
    Subgoal,
)
from agents.builtin.vocabulary import FURNITURE_NOUNS, TABLE_NOUN, PerceivedObject, find_matching_objects
from agents.tools.result import JsonObject
from backend.domain.pointer import PointerTarget

_POSITION_TOLERANCE_MM = 45
_OCCLUSION_THRESHOLD_MM = 15  # A point this far behind the measured surface is occluded.
MIN_LEVEL_HEIGHT_MM = 30  # Levels nearer than this to an object's top are not inner boards or floors.


def request_pointer_pixel(target: PointerTarget) -> Script[JsonObject | None]:
    """Return the arguments of the pointer's pixel on `target`, or None if no camera shows it."""
    result = yield ScriptedToolCall("point", {"what": target}, f"Asking the pointer for the {target}.")
    return build_pixel_arguments(result["pixel"]) if "pixel" in result else None


def find_target_pixel(goal: Subgoal, scene: PerceivedScene) -> Script[JsonObject | None]:
    """Return the arguments of a pixel on the target of `goal`, or None if no camera shows it."""
    if goal.target_name == POINTER_TARGET or goal.position_mm is None:
        return (yield from request_pointer_pixel("destination" if goal.role == "place" else "object"))
    position_mm = goal.position_mm
    if goal.target_name == TABLE_NOUN:
        result = yield ScriptedToolCall(
            "project", {"point": format_vector(position_mm)}, "Finding that spot in the images."
        )
        for camera, projection in result.get("pixels", {}).items():
            if (
                projection["behind_surface_mm"] is not None
                and abs(projection["behind_surface_mm"]) < _OCCLUSION_THRESHOLD_MM
            ):
                return build_pixel_arguments((camera, projection["u"], projection["v"]))
        return None
    target_object = _find_target_object(goal, scene)
    return build_pixel_arguments(target_object.pixel) if target_object and target_object.pixel else None


def _find_target_object(goal: Subgoal, scene: PerceivedScene) -> PerceivedObject | None:
    position_mm = goal.position_mm
    if position_mm is None or goal.target_name == TABLE_NOUN:
        return None
    color, noun = goal.target_name.split()
    nearest_object = min(
        find_matching_objects(scene.objects, color, noun),
        key=lambda scene_object: float(np.linalg.norm(scene_object.center_mm - position_mm)),
        default=None,
    )
    is_near = (
        nearest_object and nearest_object.compute_footprint_distance(position_mm) < _POSITION_TOLERANCE_MM
    )
    return nearest_object if is_near else None


def find_surface_pixel(goal: Subgoal, pixel: JsonObject) -> Script[JsonObject]:
    """Return a pixel of the level that `goal` means on the object at `pixel`.

    That is a shelf's inner board or a container's floor. Without such a level, return `pixel`.
    """
    result = yield ScriptedToolCall("select", pixel, f"Measuring the levels of the {goal.target_name}.")
    if not result.get("surfaces") or "size_mm" not in result["selected"]:
        return pixel
    destination = PerceivedObject.from_json(result["selected"])
    surfaces = result["surfaces"]
    inner_surfaces = [
        surface for surface in surfaces if surface["point_mm"][2] < destination.top_mm - MIN_LEVEL_HEIGHT_MM
    ]
    if goal.relation == "in" and not inner_surfaces:
        return pixel
    ranked_surfaces = sorted(inner_surfaces or surfaces, key=lambda surface: -surface["radius_mm"])
    return build_pixel_arguments(ranked_surfaces[goal.failure_count % len(ranked_surfaces)]["pixel"])


def is_on_furniture(goal: Subgoal) -> bool:
    """Return whether `goal` places an object on or in something that may have several levels."""
    return goal.relation in ("on", "in") and goal.target_name.split()[-1] in FURNITURE_NOUNS


def build_destination_arguments(place_goal: Subgoal | None, scene: PerceivedScene) -> Script[JsonObject]:
    """Return the arguments with which `plan_grasp` prefers grasps that can achieve `place_goal`."""
    if place_goal and place_goal.target_name == POINTER_TARGET:
        if place_goal.requires_lying:  # The gripper then points down when it releases.
            return {"approach": "side"}
        pixel = yield from request_pointer_pixel("destination")
        result = (yield ScriptedToolCall("select", pixel, "Selecting where it goes.")) if pixel else {}
        ref = result.get("selected", {}).get("ref")
        return {"destination": ref, "relation": place_goal.relation} if ref else {}
    destination = _find_target_object(place_goal, scene) if place_goal else None
    if place_goal is None or destination is None:
        return {}
    ref = destination.ref
    if is_on_furniture(place_goal) and destination.pixel:
        surface_pixel = yield from find_surface_pixel(place_goal, build_pixel_arguments(destination.pixel))
        result = yield ScriptedToolCall("select", surface_pixel, "Selecting the level where it goes.")
        ref = result.get("selected", {}).get("ref", ref)
    return {"destination": ref, "relation": place_goal.relation}


def build_pixel_arguments(pixel: Iterable[str | int]) -> JsonObject:
    """Return the tool arguments of a (camera, u, v) `pixel`."""
    return dict(zip(("camera", "u", "v"), pixel, strict=True))
