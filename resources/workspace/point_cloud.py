"""Capture every camera, and save the points as points.npy: N×3, in metres, in the base frame."""

import json
from pathlib import Path

import cv2
import numpy as np
from posedeck_client import Robot

with Robot() as robot:
    capture_directories = robot.call("capture")["captures"]

clouds = []
for directory in map(Path, capture_directories.values()):
    camera = json.loads((directory / "camera.json").read_text())
    if "T_base_camera" not in camera:
        continue  # not calibrated
    depth_m = cv2.imread(str(directory / "depth.png"), cv2.IMREAD_UNCHANGED) * camera["depth_unit_m"]
    v, u = np.nonzero(depth_m)
    z = depth_m[v, u]
    x = (u - camera["cx"]) / camera["fx"] * z
    y = (v - camera["cy"]) / camera["fy"] * z
    T_base_camera = np.array(camera["T_base_camera"])
    clouds.append(np.column_stack([x, y, z]) @ T_base_camera[:3, :3].T + T_base_camera[:3, 3])

points = np.concatenate(clouds)
np.save("points.npy", points)
print(f"{len(points)} points from {len(clouds)} cameras, in points.npy")
