"""Collision margins between robot parts and obstacle types, for each contact mode."""

import math
from typing import NamedTuple

from backend.domain.proposal import ContactMode

CONTACT_ALLOWED = -math.inf
SELF_COLLISION_MARGIN_M = 0.004
STATIC_OBSTACLE_MARGIN_M = 0.002  # table, keep-out boxes and drawn shapes have no sensor error
FINGER_TABLE_MARGIN_M = 0.001
TRANSIT_MARGIN_M = 0.025
# In addition to the cell's margin, which covers the calibration of the bases: the tracking error of the
# moving arm, the start tolerance of both, and the spacing of the other arm's surface points.
OTHER_ARM_MARGIN_M = 0.012
BASE_MARGIN_M = -0.015  # the base stands on measured points, and its own are measured with the depth error
TABLE_OBSTACLE_NAME = "the table"
TABLE_HEIGHT_TOLERANCE_M = 0.005  # contact search depth below the configured table height

_RECHECK_MARGIN_FRACTION = 0.3  # margin kept on newer depth; the remainder absorbs sensor noise


class CollisionMargins(NamedTuple):
    """Minimum distances in meters. A negative value lets a noisy point penetrate that far."""

    arm: float  # arm links to measured points, including those of the target
    hand: float
    finger: float
    hand_target: float
    finger_target: float
    finger_table: float
    attached: float
    attached_target: float
    attached_table: float
    finger_plateau: float  # low plateaus are averaged over many pixels, so they are treated like the table
    other_arm: float  # any part to another manipulator, in every contact mode


def compute_margins(contact_mode: ContactMode, margin_m: float, is_recheck: bool) -> CollisionMargins:
    """Derive the margins of `contact_mode` from the cell's `margin_m`, reduced if `is_recheck`."""
    slack_m = margin_m * (1 - _RECHECK_MARGIN_FRACTION) if is_recheck else 0.0
    effective_margin_m = margin_m - slack_m
    # The attached object's geometry is measured, so it is already inflated by the sensor error.
    attached_margin_m = effective_margin_m - 0.003
    # The outlier of a distant camera can use up the whole margin that the plan kept from the same surface.
    robot_margin_m = 0.0 if is_recheck else margin_m
    free_margins = CollisionMargins(
        robot_margin_m,
        robot_margin_m,
        robot_margin_m,
        effective_margin_m,
        effective_margin_m,
        FINGER_TABLE_MARGIN_M,
        attached_margin_m,
        attached_margin_m,
        0.0,
        FINGER_TABLE_MARGIN_M - slack_m,
        effective_margin_m + OTHER_ARM_MARGIN_M,
    )
    near_margins = free_margins._replace(
        hand_target=0.002 - slack_m, finger_target=-0.001 - slack_m, attached_target=-0.007 - slack_m
    )
    touch_margins = near_margins._replace(finger_target=CONTACT_ALLOWED, attached_target=CONTACT_ALLOWED)
    gripping_margins = touch_margins._replace(
        finger=min(effective_margin_m, 0.001 - slack_m),
        attached=CONTACT_ALLOWED,
        attached_table=CONTACT_ALLOWED,
    )
    search_margins = gripping_margins._replace(
        hand=gripping_margins.finger,
        hand_target=-slack_m,
        finger=-slack_m,
        finger_table=CONTACT_ALLOWED,
        finger_plateau=CONTACT_ALLOWED,
    )
    carrying_margins = touch_margins._replace(hand_target=CONTACT_ALLOWED)
    dragging_margins = carrying_margins._replace(
        attached=near_margins.attached_target, attached_table=near_margins.attached_target
    )
    transit_margin_m = max(margin_m, TRANSIT_MARGIN_M)
    return {
        "free": free_margins,
        "transit": CollisionMargins(*[transit_margin_m] * len(free_margins))._replace(
            other_arm=max(transit_margin_m, free_margins.other_arm)
        ),
        "near_target": near_margins,
        "gripping": gripping_margins,
        "touch_target": touch_margins,
        "contact_search": search_margins,
        "withdrawing": search_margins._replace(finger=CONTACT_ALLOWED),
        "carrying": carrying_margins,
        "dragging": dragging_margins,
        "compliant": carrying_margins._replace(attached=CONTACT_ALLOWED, attached_table=CONTACT_ALLOWED),
        "lowering": dragging_margins._replace(
            finger_table=-TABLE_HEIGHT_TOLERANCE_M, finger_plateau=CONTACT_ALLOWED
        ),
    }[contact_mode]
