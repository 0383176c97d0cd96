"""Seeded random lab scenes, each with a pick-and-place instruction."""

import itertools
import json
from typing import Any

import numpy as np

type ObjectTable = dict[str, Any]  # An `[objects.<name>]` table of a task file.

_GRID_POSITIONS_M = tuple(itertools.product((0.35, 0.5, 0.65), (-0.27, -0.09, 0.09, 0.27)))
_BYSTANDER_COLORS = ("white", "yellow", "green", "purple", "grey", "black")
_TARGET_KINDS = ("block", "vial", "capped_bottle", "card", "pen", "screwdriver")
_DESTINATION_KINDS = ("tray", "bowl", "mat", "stand")
_BYSTANDER_KINDS = ("block", "vial", "bottle", "capped_bottle", "bowl", "post", "stand")
_FIXTURE_KINDS = ("fixed_block", "wall", "stand", "plunger", "post", "tray")
_NOUNS = {"vial": "cylinder", "capped_bottle": "bottle", "card": "block", "stand": "box"}
_NOUNS |= {"pen": "cylinder", "screwdriver": "object"}


def generate_task(seed: int, has_fixtures: bool = False) -> dict[str, Any]:
    """Return the contents of a task file: a red target, a blue destination and bystanders.

    `has_fixtures` adds rigid, sprung and elevated things for a tool-call sequence to run into.
    """
    rng = np.random.default_rng([seed, has_fixtures])
    positions_m = rng.permutation(_GRID_POSITIONS_M).tolist()
    objects: dict[str, ObjectTable] = {}

    def add_object(kind: str, color: str, position_m: list[float], random_m: float = 0.04) -> str:
        name = f"{color} {kind.replace('_', ' ')} {len(objects)}"
        placement = {"position_m": position_m, "random_m": random_m, "random_yaw_deg": 180}
        objects[name] = _generate_object(kind, color, rng) | placement
        return name

    target_kind = str(rng.choice(_TARGET_KINDS))
    destination_kind = str(rng.choice(_DESTINATION_KINDS))
    target_position_m = positions_m.pop()
    target_name = add_object(target_kind, "red", target_position_m)
    destination_name = add_object(destination_kind, "blue", positions_m.pop())
    if rng.random() < 0.5:
        add_object("bottle", "white", target_position_m, random_m=0.12)
    kinds = rng.choice(_BYSTANDER_KINDS, rng.integers(1, 3)).tolist()
    kinds += rng.choice(_FIXTURE_KINDS, 2 * has_fixtures).tolist()
    for kind in kinds:
        name = add_object(kind, str(rng.choice(_BYSTANDER_COLORS)), positions_m.pop())
        if kind == "stand":
            objects[f"vial on {name}"] = _generate_object("vial", "orange", rng) | {"on": name}
    relation = "in" if destination_kind in ("tray", "bowl") else "on"
    return {
        "instruction": f"Put the red {_NOUNS.get(target_kind, target_kind)} {relation} "
        f"the blue {_NOUNS.get(destination_kind, destination_kind)}.",
        "gap_m": 0.015,
        "objects": objects,
        "success": [{"object": target_name, "relation": relation, "of": destination_name}],
    }


def _generate_object(kind: str, color: str, rng: np.random.Generator) -> ObjectTable:
    def sample_m(min_mm: int, max_mm: int) -> float:
        return int(rng.integers(min_mm, max_mm + 1)) / 1000

    def sample_shape(shape: str, *ranges_mm: tuple[int, int], **fields: Any) -> ObjectTable:
        """Sample a box from three ranges, or a round shape from those of its diameter and height."""
        size_m = [sample_m(*range_mm) for range_mm in ranges_mm]
        return {"shape": shape, "size_m": [size_m[0], *size_m][-3:], "colour": color, **fields}

    light_kg = round(rng.uniform(0.02, 0.15), 3)
    match kind:
        case "block":
            return sample_shape("box", (25, 60), (25, 60), (25, 70), mass_kg=light_kg)
        case "vial":
            return sample_shape("cylinder", (22, 35), (55, 100), mass_kg=light_kg)
        case "bottle":
            return sample_shape("cylinder", (25, 50), (130, 240), mass_kg=light_kg)
        case "capped_bottle":
            bottle = sample_shape("cylinder", (40, 60), (90, 150), mass_kg=3 * light_kg)
            offset_m = [0, 0, bottle["size_m"][2]]
            cap = sample_shape("cylinder", (20, 30), (15, 35), offset_m=offset_m, mass_kg=0.01)
            return bottle | {"parts": [cap | {"colour": "white"}]}
        case "card":
            return sample_shape("box", (50, 85), (25, 55), (7, 14), mass_kg=0.02)
        case "pen":
            return sample_shape("cylinder", (12, 22), (70, 90), tilt_deg=[0, 90], mass_kg=0.02)
        case "screwdriver":
            handle = sample_shape("box", (50, 60), (22, 30), (22, 30), mass_kg=0.08)
            shaft_pose = {"offset_m": [0.025, 0, 0.01], "turn_deg": [0, 90, 0]}
            shaft = sample_shape("cylinder", (5, 8), (35, 55), mass_kg=0.01, **shaft_pose)
            return handle | {"parts": [shaft | {"colour": "grey"}]}
        case "tray":
            return sample_shape("bin", (140, 170), (110, 140), (20, 50), mass_kg=0.3)
        case "bowl":
            return sample_shape("bowl", (130, 160), (35, 60), mass_kg=0.2)
        case "mat":
            return sample_shape("box", (110, 150), (110, 140), (4, 10), fixed=True)
        case "stand":
            return sample_shape("box", (90, 120), (90, 120), (50, 180), fixed=True)
        case "post":
            return sample_shape("cylinder", (15, 45), (60, 220), fixed=True)
        case "fixed_block":
            return sample_shape("box", (25, 70), (25, 70), (30, 100), fixed=True)
        case "wall":
            return sample_shape("box", (100, 150), (10, 25), (80, 200), fixed=True)
        case "plunger":
            slide = {"axis": [0, 0, -1], "travel_m": sample_m(8, 45), "spring_n": int(rng.integers(5, 201))}
            return sample_shape("box", (40, 60), (40, 60), (30, 60), height_m=0.05, slide=slide)
    raise ValueError(f"unknown object kind {kind!r}")


def format_task_file(task: dict[str, Any]) -> str:
    """Format the result of `generate_task` as TOML."""

    def format_value(value: Any) -> str:
        if isinstance(value, dict):
            return f"{{ {', '.join(map(format_entry, value.items()))} }}"
        return f"[{', '.join(map(format_value, value))}]" if isinstance(value, list) else json.dumps(value)

    def format_entry(entry: tuple[str, Any]) -> str:
        return f"{json.dumps(entry[0])} = {format_value(entry[1])}"

    return "".join(f"{format_entry(entry)}\n" for entry in task.items())
