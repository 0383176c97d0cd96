"""Move the object under one pixel to the position under another.

Usage: pick_and_place.py CAMERA U V U V   with pixels of a fixed camera, as `look` shows them
"""

import sys

from posedeck_client import Robot

if len(sys.argv) != 6:
    sys.exit(__doc__)
camera = sys.argv[1]
u, v, destination_u, destination_v = map(int, sys.argv[2:])

with Robot() as robot:
    robot.call("look")
    # Selected first, since the arm may hide it later.
    destination = robot.call("select", camera=camera, u=destination_u, v=destination_v)["selected"]["ref"]
    grasps = robot.call("plan_grasp", camera=camera, u=u, v=v)["candidates"]
    print(robot.call("execute", ref=grasps[0]["ref"])["receipt"])
    placements = robot.call("plan_place", ref=destination)["candidates"]
    print(robot.call("execute", ref=placements[0]["ref"])["receipt"])
