import numpy as np
import pytest

from backend.perception.objects.surface_fusion import fuse_surfaces
from tests.support.perception_scenes import observe_scene


def fuse_sheets(second_normal_z):
    """Fuse a precise sheet at z = 0 that faces up with a coarse one 4 mm below it. Return their heights."""
    x, y = (grid.ravel() for grid in np.meshgrid(*[np.arange(0, 0.03, 0.002)] * 2))
    points = np.vstack([np.column_stack([x, y, 0 * x + z_m]) for z_m in (0, -0.004)])
    normals = np.repeat([(0, 0, 1), (0, 0, second_normal_z)], len(x), axis=0)
    return fuse_surfaces(points, normals, np.repeat([10.0, 1.0], len(x)))[0][:, 2].reshape(2, -1)


def test_fuse_surfaces_of_two_cameras_follows_the_precise_one():
    assert np.abs(fuse_sheets(1)).max() < 0.001


def test_fuse_surfaces_of_thin_wall_keeps_both_sides():
    assert fuse_sheets(-1).mean(axis=1) == pytest.approx([0, -0.004], abs=1e-5)


def test_fused_bowl_keeps_the_diameter_of_its_rim():
    bowl = observe_scene(bowl={"shape": "bowl", "size_m": (0.14, 0.14, 0.05)}).select_object("bowl")
    assert bowl.measurements.extent_m[0] == pytest.approx(0.14, abs=0.007)


@pytest.mark.parametrize("seed", [0, 1])
def test_deep_bin_whose_floor_no_camera_sees_is_hollow(seed):
    scene = observe_scene(seed, bin={"shape": "bin", "size_m": (0.14, 0.14, 0.25), "position_m": (0.5, 0.18)})
    assert scene.select_object("bin").measurements.cavity_depth_m > 0.04
