"""The operator's settings for shortcuts, clicks and image display."""

import math
from typing import Literal, cast, get_args

from backend.common.geometry import ReferenceAxes
from backend.domain.selection import ImageClick
from backend.events.commands import PlacementRelation, SelectPixelCommand
from backend.events.contact_click import ContactAction, ContactClick
from widgets.state.topics import StateTopic, TopicPublisher

ClickMode = Literal["auto", "grip", "press", "move", "mark", "draw", ContactAction]
GraspApproach = Literal["any", "top", "tilted", "side"]


class Setting[T]:
    """One observable setting."""

    def __init__(self, publisher: TopicPublisher, initial_value: T) -> None:
        self._publisher = publisher
        self._value = initial_value

    def __bool__(self) -> bool:
        raise TypeError("A Setting has no truth value; test its `value` attribute.")

    @property
    def value(self) -> T:
        """The current value."""
        return self._value

    def set_value(self, value: T) -> None:
        """Store `value`, and publish `StateTopic.CONTROLS`."""
        self._value = value
        self._publisher.publish_changes(StateTopic.CONTROLS)


class ControlSettings:
    """Settings that determine how key presses and clicks are interpreted. They are local to the GUI."""

    def __init__(self, publisher: TopicPublisher) -> None:
        self.step_size = Setting(publisher, 1.0)  # mm or degrees
        self.move_axes = Setting[ReferenceAxes](publisher, "base")
        self.turn_axes = Setting[ReferenceAxes](publisher, "gripper")
        self.click_mode = Setting[ClickMode](publisher, "auto")
        self.approach = Setting[GraspApproach](publisher, "any")
        self.click_manipulator = Setting(publisher, "")  # "" lets the core choose
        self.relation = Setting[PlacementRelation | None](publisher, None)
        self.use_model = Setting(publisher, False)
        self.grasp_at_click = Setting(publisher, False)
        # Of contact motions. Zero selects the motion's default.
        self.contact_angle_deg = Setting(publisher, 0.0)
        self.contact_distance_mm = Setting(publisher, 0.0)
        self.contact_force_n = Setting(publisher, 0.0)
        self.uses_hinge_mark = Setting(publisher, False)
        self.show_depth = Setting(publisher, False)
        self.is_jogging = Setting(publisher, False)
        self.receives_escape_key = Setting(publisher, True)

    def build_point_command(self, click: ImageClick, extend: bool = False) -> SelectPixelCommand:
        """Return the command for `click` under these settings. `extend` refines the current selection."""
        click_mode = self.click_mode.value
        return SelectPixelCommand(
            click,
            extend,
            use_model=self.use_model.value,
            grasp_at_click=self.grasp_at_click.value,
            action=click_mode if click_mode in ("grip", "press", "move") else "auto",
            contact=self._build_contact_click(),
            approach=self.approach.value,
            relation=self.relation.value,
            manipulator=self.click_manipulator.value,
        )

    def _build_contact_click(self) -> ContactClick | None:
        if self.click_mode.value not in get_args(ContactAction):
            return None
        return ContactClick(
            cast("ContactAction", self.click_mode.value),
            math.radians(self.contact_angle_deg.value) or None,
            self.contact_distance_mm.value / 1000 or None,
            self.contact_force_n.value or None,
            self.uses_hinge_mark.value,
        )
