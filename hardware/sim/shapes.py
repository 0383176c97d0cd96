"""Builds MuJoCo geoms from the shapes in a task file."""

import math
from typing import Any

import mujoco
import numpy as np

from backend.common.errors import InputError
from backend.common.geometry import make_axis_rotation, make_rpy_rotation, make_transform
from backend.common.mesh_files import load_mesh
from backend.common.serialization import Array
from hardware.sim.meshes import revolve_profile
from hardware.sim.tasks.schema import ObjectPartConfig, TaskObjectConfig

GeomType = mujoco.mjtGeom
COLLISION_ONLY_GROUP = 3  # Geoms in this group collide but are not rendered.

# With MuJoCo's default contact, a 30 N grip penetrates a light object by one centimeter.
STIFF_CONTACT_ATTRIBUTES: dict[str, Any] = {"solref": (0.005, 1), "solimp": (0.97, 0.995, 0.001, 0.5, 2)}

_MESH_SIZE_RANGE_M = (0.001, 5.0)
_MAX_HULL_VERTICES = 500
_BOWL_SEGMENT_COUNT = 20
_BOWL_BASE_RATIO = 0.62  # Base diameter divided by rim diameter.


def to_pose_attributes(T: Array) -> dict[str, Array]:
    """Convert the (4, 4) transform `T` to the `pos` and `quat` arguments of a MuJoCo element."""
    quaternion_wxyz = np.empty(4)
    mujoco.mju_mat2Quat(quaternion_wxyz, T[:3, :3].ravel())
    return {"pos": T[:3, 3], "quat": quaternion_wxyz}


def to_rgba(color: tuple[int, int, int]) -> Array:
    """Convert an RGB `color` from 0 to 255 to opaque RGBA from 0 to 1."""
    return np.append(np.divide(color, 255), 1)


def add_shape(
    spec: mujoco.MjSpec, body: mujoco.MjsBody, part: ObjectPartConfig, object_config: TaskObjectConfig
) -> None:
    """Add the geoms of `part` to `body`, with the friction of `object_config`."""
    T_body_part = make_transform(part.offset_m, make_rpy_rotation(*np.radians(part.turn_deg)))
    common_attributes = {
        "rgba": to_rgba(part.colour),
        "friction": (object_config.friction, 0.005, 0.0005),
        **STIFF_CONTACT_ATTRIBUTES,
    }
    if object_config.slick:
        common_attributes["priority"] = 2  # Overrides the robot's contact parameters.
    if part.mesh is not None:
        _add_mesh_file(spec, body, part, to_pose_attributes(T_body_part) | common_attributes)
        return
    if part.shape == "bowl":
        vertices, faces = revolve_profile(_compute_bowl_profile(part))
        _add_visual_mesh(spec, body, vertices, faces, **to_pose_attributes(T_body_part), **common_attributes)
        common_attributes["group"] = COLLISION_ONLY_GROUP
    if part.shape == "sphere":
        common_attributes["condim"] = 6  # Rolling friction lets a sphere come to rest.
    convex_geoms = _decompose_into_convex_geoms(part)
    volumes = np.array([np.prod(size) for _, size, _ in convex_geoms])
    for (geom_type, size, T_part_geom), mass_kg in zip(
        convex_geoms, part.mass_kg * volumes / volumes.sum(), strict=True
    ):
        body.add_geom(
            type=geom_type,
            size=size,
            mass=mass_kg,
            **to_pose_attributes(T_body_part @ T_part_geom),
            **common_attributes,
        )


def add_convex_mesh(spec: mujoco.MjSpec, body: mujoco.MjsBody, points: Array, **attributes: Any) -> None:
    """Add the convex hull of the (N, 3) `points` to `body`, as a geom with `attributes`."""
    mesh = spec.add_mesh(
        name=f"hull/{len(spec.meshes)}",
        uservert=points.ravel(),
        inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_CONVEX,
        maxhullvert=_MAX_HULL_VERTICES,
    )
    body.add_geom(type=GeomType.mjGEOM_MESH, meshname=mesh.name, **attributes)


def _add_visual_mesh(
    spec: mujoco.MjSpec, body: mujoco.MjsBody, vertices: Array, faces: Array, **attributes: Any
) -> None:
    mesh = spec.add_mesh(
        name=f"{body.name}/{len(body.geoms)}",
        uservert=vertices.ravel(),
        userface=faces.ravel(),
        inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL,  # accepts an open surface
    )
    body.add_geom(
        type=GeomType.mjGEOM_MESH, meshname=mesh.name, contype=0, conaffinity=0, mass=0, **attributes
    )


def _add_mesh_file(
    spec: mujoco.MjSpec, body: mujoco.MjsBody, part: ObjectPartConfig, attributes: dict[str, Any]
) -> None:
    from scipy.spatial import ConvexHull

    from hardware.sim.convex_decomposition import decompose_mesh

    assert part.mesh is not None
    vertices, faces = load_mesh(part.mesh)
    vertices = vertices * part.scale
    size_m = np.ptp(vertices, axis=0).max()
    if not _MESH_SIZE_RANGE_M[0] <= size_m <= _MESH_SIZE_RANGE_M[1]:
        raise InputError(
            f"{part.mesh}: with scale = {part.scale:g} it is {size_m:.3g} m across. In objects.{body.name}, "
            "set scale = 0.001 for a mesh in millimeters, 0.0254 for inches, or 1 for meters."
        )
    _add_visual_mesh(spec, body, vertices, faces, **attributes)
    pieces = decompose_mesh(vertices, faces, part.mesh.name)
    volumes = np.array([ConvexHull(piece, qhull_options="Qt Q12").volume for piece in pieces])
    for piece, mass_kg in zip(pieces, part.mass_kg * volumes / volumes.sum(), strict=True):
        add_convex_mesh(spec, body, piece, mass=mass_kg, group=COLLISION_ONLY_GROUP, **attributes)


def _decompose_into_convex_geoms(
    part: ObjectPartConfig,
) -> list[tuple[Any, tuple[float, float, float], Array]]:
    x, y, z = (length / 2 for length in part.size_m)
    half_wall_m = part.wall_m / 2
    if part.shape == "box":
        return [(GeomType.mjGEOM_BOX, (x, y, z), make_transform((0, 0, z)))]
    if part.shape == "cylinder":
        return [(GeomType.mjGEOM_CYLINDER, (x, z, x), make_transform((0, 0, z)))]
    if part.shape == "sphere":
        return [(GeomType.mjGEOM_SPHERE, (x, x, x), make_transform((0, 0, x)))]
    if part.shape == "bin":
        return [
            (GeomType.mjGEOM_BOX, (x, y, half_wall_m), make_transform((0, 0, half_wall_m))),
            *(
                (
                    GeomType.mjGEOM_BOX,
                    (half_wall_m, y, z - half_wall_m),
                    make_transform((sign * (x - half_wall_m), 0, z + half_wall_m)),
                )
                for sign in (-1, 1)
            ),
            *(
                (
                    GeomType.mjGEOM_BOX,
                    (x, half_wall_m, z - half_wall_m),
                    make_transform((0, sign * (y - half_wall_m), z + half_wall_m)),
                )
                for sign in (-1, 1)
            ),
        ]
    base_radius_m = _BOWL_BASE_RATIO * x
    wall_angle_rad = math.atan2(x - base_radius_m, 2 * z)
    segment_size = (
        half_wall_m * math.cos(wall_angle_rad),
        x * math.tan(math.pi / _BOWL_SEGMENT_COUNT),
        (z - half_wall_m) / math.cos(wall_angle_rad),
    )
    segment_radius_m = (base_radius_m + x) / 2 - half_wall_m + half_wall_m * math.tan(wall_angle_rad)
    T_part_segment = make_transform(
        (segment_radius_m, 0, z + half_wall_m / 2), make_axis_rotation((0, 1, 0), wall_angle_rad)
    )
    segment_rotations = [
        make_transform(rotation=make_axis_rotation((0, 0, 1), math.tau * segment_index / _BOWL_SEGMENT_COUNT))
        for segment_index in range(_BOWL_SEGMENT_COUNT)
    ]
    return [
        (
            GeomType.mjGEOM_CYLINDER,
            (base_radius_m, half_wall_m, base_radius_m),
            make_transform((0, 0, half_wall_m)),
        ),
        *(
            (GeomType.mjGEOM_BOX, segment_size, segment_rotation @ T_part_segment)
            for segment_rotation in segment_rotations
        ),
    ]


def _compute_bowl_profile(part: ObjectPartConfig) -> list[tuple[float, float]]:
    rim_radius_m = part.size_m[0] / 2
    height_m = part.size_m[2]
    wall_m = part.wall_m
    base_radius_m = _BOWL_BASE_RATIO * rim_radius_m
    inner_radius_m = base_radius_m - wall_m + (rim_radius_m - base_radius_m) * wall_m / height_m
    return [
        (0, 0),
        (base_radius_m, 0),
        (rim_radius_m, height_m),
        (rim_radius_m - wall_m, height_m),
        (inner_radius_m, wall_m),
        (0, wall_m),
    ]
