"""Assembles the state of named joints from JointState messages."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hardware.ros2.bridge import StampConverter

STATE_TIMEOUT_S = 0.5

_MAX_LISTED_NAME_COUNT = 20


class JointStateAssembler:
    """Latest state of the joints `names`. Messages may list any subset of them, in any order.

    The joints of `continuous_mask` are unwrapped, since some drivers report them within ±π.
    """

    def __init__(self, names: Sequence[str], continuous_mask: Sequence[bool] | None = None) -> None:
        self._names = names
        self._indices = {name: index for index, name in enumerate(names)}
        self._continuous_mask = [False] * len(names) if continuous_mask is None else continuous_mask
        self._times_s = [-math.inf] * len(names)
        self._other_names: dict[str, None] = {}
        # One for each set of joints, because the publisher of another set may have another clock.
        self._converters: dict[tuple[int, ...], StampConverter] = {}
        self.stamp_converter = StampConverter()  # of the first joint's publisher
        self.positions = np.zeros(len(names))
        self.velocities = np.zeros(len(names))

    @property
    def time_s(self) -> float:
        """Time of the oldest joint's state."""
        return min(self._times_s)

    def add_message(self, message: Mapping[str, Any]) -> bool:
        """Record a message, and return whether it has advanced `time_s`. This replaces both arrays."""
        rows = {}
        for row, (name, position) in enumerate(zip(message["names"], message["positions"], strict=False)):
            if name in self._indices and math.isfinite(position):
                rows[self._indices[name]] = row
            elif len(self._other_names) < _MAX_LISTED_NAME_COUNT and name not in self._indices:
                self._other_names[name] = None
        if not rows:
            return False
        converter = self._converters.setdefault(tuple(sorted(rows)), StampConverter())
        time_s = converter.add_stamp(message["stamp"], message["received_s"])
        if 0 in rows:
            self.stamp_converter = converter
        previous_time_s = self.time_s
        positions = self.positions.copy()
        velocities = self.velocities.copy()
        for index, row in rows.items():
            if (elapsed_s := time_s - self._times_s[index]) <= 0:
                continue
            step = message["positions"][row] - positions[index]
            if self._continuous_mask[index] and math.isfinite(elapsed_s):
                step = math.remainder(step, math.tau)
            velocity = message["velocities"][row] if row < len(message["velocities"]) else math.nan
            positions[index] += step
            velocities[index] = velocity if math.isfinite(velocity) else step / elapsed_s
            self._times_s[index] = time_s
        self.positions = positions
        self.velocities = velocities
        return self.time_s > previous_time_s

    def find_problem(self, topic: str, now_s: float) -> str:
        """Return why the state is missing or stale, or "" if it is current."""
        missing_names = [
            name for name, time_s in zip(self._names, self._times_s, strict=True) if time_s == -math.inf
        ]
        if missing_names and (self._other_names or len(missing_names) < len(self._names)):
            other_names = ", ".join(self._other_names) or "none"
            return f"{topic} has no position of {', '.join(missing_names)}. Its other joints: {other_names}."
        if now_s - self.time_s > STATE_TIMEOUT_S:
            return f"No joint states arrive on {topic}."
        return ""
