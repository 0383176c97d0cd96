"""Joint states from several publishers, and their clocks."""

import math

import pytest

from hardware.ros2.bridge import StampConverter
from hardware.ros2.joint_states import JointStateAssembler


def build_message(stamp, received_s, velocities=(), **positions):
    names, values = list(positions), list(positions.values())
    return {
        "stamp": stamp,
        "received_s": received_s,
        "names": names,
        "positions": values,
        "velocities": velocities,
    }


def test_assembler_merges_publishers_with_different_clocks():
    joints = JointStateAssembler(["a", "b", "c"])
    assert not joints.add_message(build_message(500.0, 1.0, c=3.0, other=9.0, a=1.0))
    assert "b" in joints.find_problem("topic", 1.0)
    assert joints.add_message(build_message(7.0, 1.01, b=2.0))
    assert (joints.positions.tolist(), joints.time_s) == ([1, 2, 3], pytest.approx(1.0))
    assert joints.stamp_converter.compute_stamp(1.5) == pytest.approx(500.5)


def test_assembler_is_stale_when_one_publisher_stops():
    joints = JointStateAssembler(["a", "b"])
    joints.add_message(build_message(1.0, 1.0, a=0.0, b=0.0))
    assert joints.find_problem("topic", 1.1) == ""
    joints.add_message(build_message(2.0, 2.0, a=0.0, b=math.nan))
    assert joints.find_problem("topic", 2.0)


def test_assembler_is_stale_when_stamps_are_frozen():
    joints = JointStateAssembler(["a"])
    for received_s in range(100):
        joints.add_message(build_message(5.0, received_s / 10, a=0.0))
    assert joints.find_problem("topic", 9.9)


@pytest.mark.parametrize("velocities", [(), (math.nan,)])
def test_assembler_differentiates_missing_velocity(velocities):
    joints = JointStateAssembler(["a"])
    joints.add_message(build_message(1.0, 1.0, velocities, a=0.0))
    joints.add_message(build_message(1.5, 1.5, velocities, a=1.0))
    assert joints.velocities.tolist() == [2.0]


def test_stamp_converter_keeps_age_of_delayed_message():
    converter = StampConverter()
    converter.add_stamp(100.0, 1.0)
    assert converter.add_stamp(100.1, 1.4) == pytest.approx(1.1)


def test_stamp_converter_follows_clock_that_was_set_back():
    converter = StampConverter()
    converter.add_stamp(100.0, 1.0)
    assert converter.add_stamp(50.0, 3.5) == pytest.approx(3.5)
