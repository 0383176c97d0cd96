"""The nouns, colors and spatial relations of the built-in agent, defined by object measurements."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from agents.tools.result import JsonObject
from backend.common.serialization import Array

MAX_GRASP_WIDTH_MM = 75
_MIN_MATCH_SCORE = 0.3
_MAX_DIRECTIONAL_DISTANCE_MM = 195
_SECTION_ERROR_MM = 4


@dataclass(frozen=True, eq=False)
class PerceivedObject:
    """The measurements of an object, as reported by a tool result."""

    ref: str
    color: str
    pixel: tuple[str, int, int] | None
    center_mm: Array
    length_mm: float
    width_mm: float
    height_mm: float
    top_mm: float
    yaw_rad: float
    roundness: float
    cavity_depth_mm: float

    @staticmethod
    def from_json(object_data: JsonObject) -> PerceivedObject:
        """Create an object from its description in a tool result, without anything from earlier views."""
        object_data = object_data | object_data.get("visible", {})
        length_mm, width_mm, height_mm = (max(extent_mm, 1.0) for extent_mm in object_data["size_mm"])
        return PerceivedObject(
            object_data.get("ref", ""),
            object_data["colour"],
            tuple(object_data["pixel"]) if "pixel" in object_data else None,
            np.array(object_data["centre_mm"], dtype=float),
            length_mm,
            width_mm,
            height_mm,
            object_data["top_mm"],
            math.radians(object_data["yaw_deg"]),
            object_data["round"],
            object_data.get("hollow_mm", 0.0),
        )

    @property
    def bottom_mm(self) -> float:
        """The z coordinate of the object's underside."""
        return self.top_mm - self.height_mm

    @property
    def sorted_extents_mm(self) -> list[float]:
        """The length, width and height in ascending order."""
        return sorted((self.length_mm, self.width_mm, self.height_mm))

    @property
    def footprint_axes(self) -> Array:
        """The (2, 3) unit vectors along the footprint's length and width."""
        cos = math.cos(self.yaw_rad)
        sin = math.sin(self.yaw_rad)
        return np.array([[cos, sin, 0], [-sin, cos, 0]])

    @property
    def volume_mm3(self) -> float:
        """The volume of the bounding box."""
        return self.length_mm * self.width_mm * self.height_mm

    def compute_footprint_gap(self, other: PerceivedObject) -> float:
        """Return the largest gap in mm between the footprints along their axes; negative if they overlap."""
        axes = np.concatenate([self.footprint_axes, other.footprint_axes])
        half_extents_mm = sum(
            np.abs(axes @ box.footprint_axes.T) @ (box.length_mm / 2, box.width_mm / 2)
            for box in (self, other)
        )
        return float((np.abs(axes @ (other.center_mm - self.center_mm)) - half_extents_mm).max())

    def compute_footprint_distance(self, point_mm: Array) -> float:
        """Return the horizontal distance in mm from the footprint to `point_mm`, or 0 if inside."""
        excess_mm = np.abs(self.footprint_axes @ (point_mm - self.center_mm)) - (
            self.length_mm / 2,
            self.width_mm / 2,
        )
        return float(np.linalg.norm(np.maximum(excess_mm, 0)))


def _compute_linear_ramp(measurement: float, zero_at: float, one_at: float) -> float:
    return min(max((measurement - zero_at) / (one_at - zero_at), 0.0), 1.0)


def _score_solid(scene_object: PerceivedObject) -> float:
    # Depth noise can mimic a cavity, so this only affects the ranking.
    return _compute_linear_ramp(scene_object.cavity_depth_mm / scene_object.height_mm, 1.5, 0.3)


def _score_cube(scene_object: PerceivedObject) -> float:
    return (
        _score_solid(scene_object)
        * _compute_linear_ramp(scene_object.sorted_extents_mm[2] / scene_object.sorted_extents_mm[0], 4, 1.3)
        * _compute_linear_ramp(scene_object.length_mm, 130, 80)
    )


def _score_container(scene_object: PerceivedObject) -> float:
    return _compute_linear_ramp(scene_object.cavity_depth_mm, -8, 12) * _compute_linear_ramp(
        scene_object.length_mm, 40, 70
    )


def _score_rod(scene_object: PerceivedObject) -> float:
    return _compute_linear_ramp(
        scene_object.sorted_extents_mm[2] / scene_object.sorted_extents_mm[1], 0.5, 1.6
    ) * _compute_linear_ramp(scene_object.sorted_extents_mm[1], 130, 80)


def _score_box(scene_object: PerceivedObject) -> float:
    return 1 - 0.3 * scene_object.roundness


def _score_flat(scene_object: PerceivedObject) -> float:
    return _compute_linear_ramp(scene_object.width_mm / scene_object.height_mm, 1.5, 3.5)


def _score_ring(scene_object: PerceivedObject) -> float:
    # A small hole often has no depth readings, so the cavity only affects the ranking.
    return _compute_linear_ramp(scene_object.width_mm / scene_object.height_mm, 0.5, 1.5) * (
        _compute_linear_ramp(scene_object.cavity_depth_mm / scene_object.height_mm, -1, 0.6)
    )


# Furniture has several levels, and an object can be on any of them.
FURNITURE_NOUNS = ("drawer", "shelf", "cabinet", "rack", "bookcase", "cupboard")

# Match scores from 0 to 1. Roundness is the noisiest measurement, so it mainly affects the ranking.
_SCORERS_BY_NOUN_GROUP: dict[str, Callable[[PerceivedObject], float]] = {
    "object thing item one part piece sample tool hammer": lambda shape: 1.0,
    "cube": lambda shape: _score_cube(shape) * (1 - 0.2 * shape.roundness),
    "block box brick carton book sponge bar weight beam plank": _score_box,
    "board stand base platform pedestal ramp slope panel wall": _score_box,
    "ball sphere": lambda shape: _score_cube(shape) * _compute_linear_ramp(shape.roundness, 0.2, 0.7),
    "bowl cup mug beaker pot": lambda shape: _score_container(shape) * (0.6 + 0.4 * shape.roundness),
    "bin tray basket crate container holder socket": lambda shape: (
        _score_container(shape) * (1 - 0.4 * shape.roundness)
    ),
    "plate mat pad card tile spill stain": _score_flat,
    "dish disc disk lid puck coaster saucer": lambda shape: (
        _score_flat(shape) * (0.6 + 0.4 * shape.roundness)
    ),
    "ring washer nut": _score_ring,
    "bottle can cylinder peg vial jar flask cap": _score_rod,
    "tube rod pen pencil marker pipette syringe screwdriver stick dowel pin post": lambda shape: (
        _score_rod(shape)
        * _compute_linear_ramp(shape.sorted_extents_mm[2] / shape.sorted_extents_mm[1], 0, 2.5)
    ),
    "button plunger switch": lambda shape: (
        _compute_linear_ramp(shape.length_mm, 160, 50) * (0.6 + 0.4 * shape.roundness)
    ),
    "handle knob lever": lambda shape: _compute_linear_ramp(shape.width_mm, 90, 40),
    "rack": lambda shape: _compute_linear_ramp(shape.length_mm, 20, 100),
    "drawer shelf cabinet bookcase cupboard door": lambda shape: _compute_linear_ramp(
        shape.length_mm, 80, 150
    ),
}
NOUN_SCORERS = {noun: scorer for nouns, scorer in _SCORERS_BY_NOUN_GROUP.items() for noun in nouns.split()}
TABLE_NOUN = "table"
# The first word of a compound noun, such as "petri dish". Any noun may also be one, as in "tube rack".
NOUN_MODIFIERS = {"petri", "test", "centrifuge", "reagent", "culture", "waste", "storage", *NOUN_SCORERS}

# A size adjective selects, among the matching objects, the one with the lowest key.
_SORT_KEYS_BY_ADJECTIVE_GROUP: dict[str, Callable[[PerceivedObject], float]] = {
    "small smaller smallest little": lambda shape: shape.volume_mm3,
    "large larger largest big bigger biggest": lambda shape: -shape.volume_mm3,
    "tall taller tallest": lambda shape: -shape.height_mm,
    "long longer longest": lambda shape: -shape.sorted_extents_mm[2],
    "short shorter shortest": lambda shape: shape.sorted_extents_mm[2],
    "thin narrow": lambda shape: shape.sorted_extents_mm[0],
    "wide": lambda shape: -shape.width_mm,
    "flat shallow": lambda shape: shape.height_mm,
    "deep": lambda shape: -shape.cavity_depth_mm,
}
SIZE_SORT_KEYS = {
    adjective: sort_key
    for adjectives, sort_key in _SORT_KEYS_BY_ADJECTIVE_GROUP.items()
    for adjective in adjectives.split()
}

# Lighting can shift a measured color to one of these similar colors.
SIMILAR_COLORS = {
    "red": ("pink",),
    "orange": ("brown",),
    "yellow": (),
    "green": (),
    "cyan": (),
    "blue": ("cyan",),
    "purple": ("pink",),
    "pink": ("purple",),
    "brown": ("orange",),
    "white": ("grey",),
    "grey": ("white", "black"),
    "black": ("grey",),
}

RELATIONS_BY_PHRASE = {
    "on top of": "on",
    "onto": "on",
    "on": "on",
    "over": "on",
    "underneath": "under",
    "under": "under",
    "inside": "in",
    "into": "in",
    "in front of": "front",
    "in": "in",
    "to the left of": "left",
    "left of": "left",
    "to the right of": "right",
    "right of": "right",
    "behind": "behind",
    "next to": "beside",
    "beside": "beside",
}
_RELATION_DIRECTIONS = {"left": (0, 1, 0), "right": (0, -1, 0), "front": (1, 0, 0), "behind": (-1, 0, 0)}


def find_matching_objects(
    objects: Iterable[PerceivedObject], color: str | None, noun: str, size: str | None = None
) -> list[PerceivedObject]:
    """Return the objects that match `color` and `noun`, best match first or ordered by `size`."""

    def compute_match_score(scene_object: PerceivedObject) -> float:
        if color is None or color == scene_object.color:
            color_score = 1.0
        else:
            color_score = 0.5 if scene_object.color in SIMILAR_COLORS[color] else 0.0
        return color_score * NOUN_SCORERS[noun](scene_object)

    matching_objects = [
        scene_object for scene_object in objects if compute_match_score(scene_object) >= _MIN_MATCH_SCORE
    ]
    if size:
        return sorted(matching_objects, key=SIZE_SORT_KEYS[size])
    return sorted(
        matching_objects,
        key=lambda scene_object: (
            -round(compute_match_score(scene_object), 1),
            -scene_object.volume_mm3,
        ),
    )


def has_spatial_relation(
    scene_object: PerceivedObject, relation: str, reference_object: PerceivedObject
) -> bool:
    """Return whether `scene_object` has `relation`, such as "in" or "left", to `reference_object`."""
    distance_mm = reference_object.compute_footprint_distance(scene_object.center_mm)
    if relation == "in":
        return distance_mm == 0 and scene_object.bottom_mm < reference_object.top_mm + 5
    if relation == "under":
        return distance_mm == 0 and scene_object.top_mm < reference_object.top_mm
    if relation == "on" and _is_threaded(scene_object, reference_object):
        return True
    if relation == "on":
        # A bar can rest on a post that is not under its center.
        is_above = (
            distance_mm == 0 or scene_object.compute_footprint_distance(reference_object.center_mm) == 0
        )
        return (
            is_above
            and scene_object.top_mm > reference_object.top_mm - reference_object.cavity_depth_mm + 5
            and scene_object.center_mm[2] > reference_object.center_mm[2]
        )
    offset = (scene_object.center_mm - reference_object.center_mm) * (1, 1, 0)
    center_distance_mm = float(np.linalg.norm(offset))
    is_near = distance_mm < scene_object.length_mm / 2 + 80
    if relation != "beside":  # An obstacle may occupy the nearest position in that direction.
        min_offset_mm = max(0.8 * center_distance_mm, scene_object.width_mm / 2)
        is_near = offset @ _RELATION_DIRECTIONS[relation] > min_offset_mm and (
            is_near or center_distance_mm < _MAX_DIRECTIONAL_DISTANCE_MM
        )
    return distance_mm > 0 and is_near and abs(scene_object.bottom_mm - reference_object.bottom_mm) < 15


def _is_threaded(ring: PerceivedObject, peg: PerceivedObject) -> bool:
    """Return whether `peg` passes through the middle of `ring`."""
    offset_mm = math.dist(ring.center_mm[:2], peg.center_mm[:2])
    return offset_mm + peg.width_mm / 2 < ring.width_mm / 2 and ring.bottom_mm < peg.top_mm > ring.top_mm


def has_similar_color(first: PerceivedObject, second: PerceivedObject) -> bool:
    """Return whether lighting alone could explain any difference between the two measured colors."""
    return (
        first.color in (second.color, *SIMILAR_COLORS[second.color])
        or second.color in SIMILAR_COLORS[first.color]
    )


def is_upright(scene_object: PerceivedObject) -> bool:
    """Return whether the object is taller than it is long, or is a container that opens upward."""
    return (
        scene_object.height_mm > scene_object.length_mm
        or scene_object.cavity_depth_mm > scene_object.height_mm / 2
    )


def can_roll(scene_object: PerceivedObject) -> bool:
    """Return whether the bounding box could be that of a ball, or of a cylinder that lies on its side."""
    height_mm, width_mm = scene_object.height_mm, scene_object.width_mm
    # The depth error is a large fraction of a thin cylinder's diameter.
    has_round_section = 0.7 * width_mm - _SECTION_ERROR_MM < height_mm < 1.4 * width_mm + _SECTION_ERROR_MM
    is_elongated = scene_object.length_mm > 1.3 * scene_object.width_mm
    return has_round_section and (is_elongated or scene_object.roundness > 0.4)


def is_depth_artifact(scene_object: PerceivedObject) -> bool:
    """Return whether the object is a low sliver, such as flying pixels form along the edge of another."""
    return scene_object.width_mm < 4 and scene_object.height_mm < 12 and scene_object.length_mm < 100
