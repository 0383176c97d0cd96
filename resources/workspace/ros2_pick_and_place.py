"""Put the smallest object on the table in or on the largest one, through standard ROS 2 interfaces.

Usage: ros2_pick_and_place.py   with `posedeck serve --ros2` running, and the gripper high above the table
"""

import math

import numpy as np
from ros2_client import GoalFailedError, Robot, make_rotation

SEARCH_BOX_M = np.array([[0.25, -0.45, -0.1], [0.85, 0.45, 0.15]])  # which the robot must be outside of
GRID_M = 0.008
MIN_HEIGHT_M = 0.015
TRAVEL_HEIGHT_M = 0.18


def find_objects(points: np.ndarray) -> list[np.ndarray]:
    """Group the `points` above the table by adjacent cells of a grid. Return the groups, smallest first."""
    cells, cell_indices, counts = np.unique(
        points[:, 0] // GRID_M + 1j * (points[:, 1] // GRID_M), return_inverse=True, return_counts=True
    )
    unvisited_cells = set(cells[counts >= 12])  # fewer points are noise
    groups = []
    while unvisited_cells:
        group = [unvisited_cells.pop()]
        for cell in group:
            neighbors = {cell + step for step in (1, -1, 1j, -1j)} & unvisited_cells
            unvisited_cells -= neighbors
            group += neighbors
        if len(group) >= 9:
            groups.append(group)
    return [points[np.isin(cells, group)[cell_indices]] for group in sorted(groups, key=len)]


def fit_rectangle(points: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the center of the smallest rectangle around the x and y of `points`, and a short side's yaw."""
    rectangles = []
    for yaw in np.radians(np.arange(0, 180, 2)):
        axes = make_rotation((0, 0, yaw))[:2, :2]
        lower, upper = np.percentile(points[:, :2] @ axes, (2, 98), axis=0)
        length, width = upper - lower
        if length < width + 0.004:
            rectangles.append((length * width, yaw, axes @ (lower + upper) / 2))
    _, yaw, center = min(rectangles, key=lambda rectangle: rectangle[0])
    return center, yaw


def make_top_down_pose(xy: np.ndarray, z: float, closing_yaw: float) -> np.ndarray:
    """Return the TCP pose that points down, and closes along `closing_yaw`."""
    T = make_rotation((0, 0, closing_yaw + math.pi / 2)) @ make_rotation((math.pi, 0, 0))
    T[:3, 3] = *xy, z
    return T


def pick_and_place(robot: Robot) -> None:
    """Measure the scene once, and move one object."""
    points = robot.read_point_cloud()
    points = points[((SEARCH_BOX_M[0] < points) & (points < SEARCH_BOX_M[1])).all(axis=1)]
    table_z = np.median(points[:, 2])
    objects = find_objects(points[points[:, 2] > table_z + MIN_HEIGHT_M])
    if len(objects) < 2:
        raise SystemExit(f"Expected at least 2 objects in SEARCH_BOX_M, found {len(objects)}.")
    top_z = np.percentile(objects[0][:, 2], 80)
    top_points = objects[0][objects[0][:, 2] > top_z - 0.006]
    object_xy, yaw = fit_rectangle(top_points[:: len(top_points) // 2000 + 1])
    grasp_z = max(top_z - 0.014, table_z + 0.018)
    destination_xy = np.percentile(objects[-1][:, :2], (1, 99), axis=0).mean(axis=0)
    floor_z = np.median(points[np.linalg.norm(points[:, :2] - destination_xy, axis=1) < 0.015, 2])

    closing_axis = robot.read_tcp_pose()[:3, 1]
    current_yaw = math.atan2(closing_axis[1], closing_axis[0])
    yaw = current_yaw + math.remainder(yaw - current_yaw, math.pi)
    travel_z = table_z + TRAVEL_HEIGHT_M
    robot.move_fingers(1)
    robot.move_line(make_top_down_pose(object_xy, travel_z, yaw))
    robot.move_line(make_top_down_pose(object_xy, grasp_z, yaw))
    if not robot.move_fingers(0):
        raise SystemExit("The fingers closed on nothing.")
    robot.move_line(make_top_down_pose(object_xy, travel_z, yaw))
    robot.move_line(make_top_down_pose(destination_xy, travel_z, yaw))
    # The goal lies 6 mm below the expected contact, at which Posedeck ends the descent.
    print(robot.move_line(make_top_down_pose(destination_xy, floor_z + grasp_z - table_z - 0.006, yaw)))
    robot.move_fingers(robot.read_opening() + 0.15)
    T_retreat = robot.read_tcp_pose()
    T_retreat[2, 3] = travel_z
    robot.move_line(T_retreat)


with Robot() as connected_robot:
    try:
        pick_and_place(connected_robot)
    except GoalFailedError as error:
        raise SystemExit(str(error)) from None
