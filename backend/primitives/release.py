"""Check a release: the released object and its surroundings are obstacles to the fingers and the retreat."""

from typing import TYPE_CHECKING

from backend.common.serialization import Array
from backend.domain.proposal import PathSegment

if TYPE_CHECKING:
    from backend.collision.release_check import ReleaseChecker
    from backend.planning.context import PlanningContext

MIN_RELEASE_MARGIN_M = 0.001

_MAX_SLOPE_COSINE = 0.985  # 10°


def is_slope_direction(direction: Array) -> bool:
    """Return whether a placement along the unit vector `direction` sets its object on a slope."""
    return bool(-direction[2] < _MAX_SLOPE_COSINE)


def build_release_checker(context: PlanningContext, segment: PathSegment, margin_m: float) -> ReleaseChecker:
    """Build the checker of the release that ends `segment`, in which the fingers keep `margin_m`."""
    from backend.collision.release_check import ReleaseChecker

    assert context.attached_object is not None
    return ReleaseChecker(context.get_segment_checker(segment), context.attached_object, segment, margin_m)


def validate_release(context: PlanningContext, segment: PathSegment) -> None:
    """Raise `RefusedError` if the fingers, as they open at the end of `segment`, could move an object."""
    build_release_checker(context, segment, MIN_RELEASE_MARGIN_M).validate_opening(segment.final_width_m)
