import subprocess
import sys
from typing import get_args

from backend.domain.proposal import (
    MotionRequest,
    PrimitiveName,
)
from backend.planning.planner import MotionPlanner
from backend.primitives.move import MovePrimitive
from backend.primitives.registry import PRIMITIVES
from tests.support.box_scenes import build_top_down_pose
from tests.support.planning_scenes import HOME_STATE, ROBOT, build_snapshot


def test_registry_has_every_stored_primitive_name():
    assert set(PRIMITIVES) == set(get_args(PrimitiveName))


def test_registry_import_loads_no_numba():
    program = "import sys, backend.primitives.registry; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_planner_uses_the_primitive_that_is_registered():
    class StationaryPrimitive(MovePrimitive):
        def plan_segments(self, context):
            return []

    planner = MotionPlanner(ROBOT, {"move": StationaryPrimitive()})
    request = MotionRequest("move", build_top_down_pose(0.5, 0, 0.2))
    assert planner.plan_motion(request, HOME_STATE, build_snapshot(), None).segments == ()
