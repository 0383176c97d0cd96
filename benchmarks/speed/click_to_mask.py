"""Benchmark one click on an uncached frame against Open3D plane fitting and DBSCAN."""

import dataclasses

import numpy as np
import open3d as o3d

from backend.common.serialization import Array
from backend.config.cell import load_cell
from backend.devices.sensor_data import Observation, RgbdFrame
from backend.domain.selection import ImageClick
from backend.perception.object_selector import ObjectSelector
from backend.robot.model import RobotModel
from benchmarks.timing import BenchmarkResult, compare_with_baseline
from hardware.sim.driver import open_simulation
from hardware.sim.ground_truth import GroundTruth

_PIXEL_STRIDE = 2  # gives the baseline the same 320×240 resolution as the segmenter
_VOXEL_SIZE_M = 0.005


def segment_with_dbscan(frame: RgbdFrame, click: ImageClick) -> Array:
    """Remove the dominant plane, cluster the remaining points, and return the mask at `click`."""
    depth_m = frame.depth[::_PIXEL_STRIDE, ::_PIXEL_STRIDE] * frame.depth_unit_m
    v, u = np.nonzero((depth_m > 0) & (depth_m < 1.5))
    points = frame.intrinsics.deproject_pixels(u * _PIXEL_STRIDE, v * _PIXEL_STRIDE, depth_m[v, u])
    plane, _ = _build_point_cloud(points[::8]).segment_plane(0.006, 3, 100)
    off_plane_mask = np.abs(points @ plane[:3] + plane[3]) > 0.008
    points = points[off_plane_mask]
    u = u[off_plane_mask]
    v = v[off_plane_mask]
    voxel_keys = np.floor(points / _VOXEL_SIZE_M).astype(np.int64) @ (1, 1 << 20, 1 << 40)
    _, first_indices, voxel_indices = np.unique(voxel_keys, return_index=True, return_inverse=True)
    labels = np.array(_build_point_cloud(points[first_indices]).cluster_dbscan(2.4 * _VOXEL_SIZE_M, 5))[
        voxel_indices
    ]
    cluster_mask = (
        labels == labels[np.argmin((u * _PIXEL_STRIDE - click.u) ** 2 + (v * _PIXEL_STRIDE - click.v) ** 2)]
    )
    mask = np.zeros(depth_m.shape, bool)
    mask[v[cluster_mask], u[cluster_mask]] = True
    return mask.repeat(_PIXEL_STRIDE, 0).repeat(_PIXEL_STRIDE, 1)


def _build_point_cloud(points: Array) -> o3d.geometry.PointCloud:
    return o3d.geometry.PointCloud(o3d.utility.Vector3dVector(points))


def run_benchmarks() -> list[BenchmarkResult]:
    """Time single-click segmentation on six simulated frames."""
    cell = load_cell()
    robot = RobotModel(cell)
    devices = open_simulation(cell, is_realtime=False)
    ground_truth = GroundTruth(devices)
    frames_and_clicks = []
    for seed in range(3):
        devices.simulator.reset_task("clear-clutter", seed)
        for camera_name in ("front", "side"):
            object_name = max(
                ground_truth.task.objects,
                key=lambda object_name: ground_truth.render_object_mask(object_name, camera_name).sum(),
            )
            # As in a capture, omit the joint positions so that neither method can mask out the robot.
            frame = dataclasses.replace(devices.cameras[camera_name].get_latest_frame(), q=None)
            frames_and_clicks.append(
                (frame, ImageClick(camera_name, *ground_truth.find_object_pixel(object_name, camera_name)))
            )
    devices.close()
    return [
        compare_with_baseline(
            "click_to_mask",
            lambda: [
                ObjectSelector(robot, Observation("o1", 0, (frame,))).select_by_clicks("s1", [click])
                for frame, click in frames_and_clicks
            ],
            "Open3D plane and DBSCAN",
            lambda: [segment_with_dbscan(frame, click) for frame, click in frames_and_clicks],
            round_count=25,
            items_per_call=len(frames_and_clicks),
        )
    ]
