"""The glow of a stove's burner. LIBERO draws it as a site, which Posedeck's cameras do not render."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from xml.etree import ElementTree

import mujoco

from backend.common.serialization import Array
from hardware.robosuite.environment import HIDDEN_OFFSET_M
from hardware.sim.physics import MujocoPhysics


class Indicator(NamedTuple):
    """A site that is visible while a joint is turned on."""

    site_name: str
    joint_name: str
    is_on: Callable[[float], bool]  # of the joint position

    @property
    def body_name(self) -> str:
        """Name of the mocap body that replaces the site."""
        return f"{self.site_name}_indicator"


def list_indicators(problem: Any) -> tuple[Indicator, ...]:
    """Return the indicators of the fixtures of LIBERO's `problem`."""
    return tuple(
        Indicator(site_name, fixture.joints[0], fixture.turn_on)
        for fixture in problem.fixtures_dict.values()
        if hasattr(fixture, "turn_on")
        for site_name, _ in fixture.object_properties["vis_site_names"].values()
    )


def build_indicator_body(
    indicator: Indicator, site_element: ElementTree.Element, data: mujoco.MjData, origin_m: Array
) -> ElementTree.Element:
    """Return a mocap body that looks like `site_element`. Its position counts from `origin_m`."""
    position_text = " ".join(map(str, data.site(indicator.site_name).xpos - origin_m))
    body = ElementTree.Element("body", name=indicator.body_name, mocap="true", pos=position_text)
    attributes = {key: site_element.attrib[key] for key in ("type", "size", "rgba")}
    ElementTree.SubElement(body, "geom", attributes, contype="0", conaffinity="0", group="1")
    return body


class IndicatorSwitch:
    """Moves the body of each indicator out of view while its joint is off."""

    def __init__(self, physics: MujocoPhysics, indicators: Sequence[Indicator]) -> None:
        self._physics = physics
        self._entries = [
            (
                indicator,
                physics.data.joint(physics.get_joint_id(indicator.joint_name)),
                physics.model.body(body_id),
            )
            for indicator in indicators
            if (body_id := physics.get_body_id(indicator.body_name)) >= 0  # Older snapshots have none.
        ]
        self.update_positions()

    def update_positions(self) -> None:
        """Set the mocap positions from the present joint positions."""
        for indicator, joint, body in self._entries:
            offset_m = 0 if indicator.is_on(joint.qpos[0]) else HIDDEN_OFFSET_M
            self._physics.data.mocap_pos[body.mocapid[0]] = body.pos + offset_m
