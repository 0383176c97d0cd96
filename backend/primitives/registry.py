"""Registry of the motion primitives."""

from collections.abc import Mapping

from backend.domain.proposal import PrimitiveName
from backend.planning.primitive import MotionPrimitive
from backend.primitives.carry import CarryPrimitive
from backend.primitives.envelope import EnvelopePrimitive
from backend.primitives.grasp import GraspPrimitive
from backend.primitives.gripper import GripperPrimitive
from backend.primitives.handover import HandoverPrimitive
from backend.primitives.insert import InsertPrimitive
from backend.primitives.joints import JointMovePrimitive
from backend.primitives.move import MovePrimitive
from backend.primitives.path import PathPrimitive
from backend.primitives.place import PlacePrimitive
from backend.primitives.pour import PourPrimitive
from backend.primitives.press import PressPrimitive
from backend.primitives.pull import PullPrimitive
from backend.primitives.push import PushPrimitive
from backend.primitives.retract import RetractPrimitive
from backend.primitives.rotate import RotatePrimitive
from backend.primitives.slide import SlidePrimitive
from backend.primitives.trajectory import TrajectoryPrimitive
from backend.primitives.wipe import WipePrimitive

PRIMITIVES: Mapping[PrimitiveName, MotionPrimitive] = {
    primitive.name: primitive
    for primitive in (
        GraspPrimitive(),
        PlacePrimitive(),
        MovePrimitive(),
        PressPrimitive(),
        PullPrimitive(),
        GripperPrimitive(),
        JointMovePrimitive(),
        EnvelopePrimitive(),
        RetractPrimitive(),
        PushPrimitive(),
        SlidePrimitive(),
        RotatePrimitive(),
        InsertPrimitive(),
        WipePrimitive(),
        PourPrimitive(),
        PathPrimitive(),
        TrajectoryPrimitive(),
        HandoverPrimitive(),
        CarryPrimitive(),
    )
}


def get_primitive(name: PrimitiveName) -> MotionPrimitive:
    """Return the primitive that is registered under `name`."""
    return PRIMITIVES[name]
