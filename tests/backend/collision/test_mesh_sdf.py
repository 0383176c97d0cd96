import numpy as np

from backend.collision import mesh_sdf
from backend.common import array_cache
from backend.robot.model import build_box_mesh


def test_mesh_sdf_with_corrupt_cache_files_is_recomputed(tmp_path, monkeypatch):
    monkeypatch.setattr(array_cache, "get_cache_directory", lambda: tmp_path)
    mesh = build_box_mesh((0, 0, 0), (0.02, 0.02, 0.02))
    expected_sdf = mesh_sdf.build_mesh_sdf(*mesh, 0.004)
    assert expected_sdf.values.min() < -0.005
    modified_path, truncated_path = sorted(tmp_path.glob("fields/*.npz"))
    content = bytearray(modified_path.read_bytes())
    content[len(content) // 2] ^= 0xFF
    modified_path.write_bytes(content)
    truncated_path.write_bytes(truncated_path.read_bytes()[:100])
    np.testing.assert_array_equal(mesh_sdf.build_mesh_sdf(*mesh, 0.004).values, expected_sdf.values)


def test_load_surface_samples_equals_fresh_samples_for_each_spacing(tmp_path, monkeypatch):
    monkeypatch.setattr(array_cache, "get_cache_directory", lambda: tmp_path)
    mesh = build_box_mesh((0, 0, 0), (0.02, 0.02, 0.02))
    for spacing_m in (0.004, 0.002, 0.004):
        np.testing.assert_array_equal(
            mesh_sdf.load_surface_samples(*mesh, spacing_m),
            mesh_sdf.sample_mesh_surface(*mesh, spacing_m),
            strict=True,
        )
    assert len(list(tmp_path.glob("samples/*.npz"))) == 2
