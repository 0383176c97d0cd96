"""Converts the links of an arm to frames whose z axis is the joint axis, each with one mesh and one mass."""

import math
from typing import NamedTuple

import numpy as np

from backend.common.geometry import invert_transform, make_axis_rotation, make_transform, transform_points
from backend.common.serialization import Array
from backend.robot.description import TriangleMesh
from backend.robot.urdf.chain import ArmChain
from backend.robot.urdf.document import UrdfDocument, UrdfError, UrdfShape
from backend.robot.urdf.link_meshes import MAX_LINK_RADIUS_M, load_link_mesh
from backend.robot.urdf.packages import PackageResolver

_MIN_LINK_SIZE_M = 0.01
_MAX_BARE_LINK_LENGTH_M = 0.05  # without geometry, as between the joints of a spherical wrist
_MIN_AXIAL_OFFSET_M = 0.005
_MAX_TOOL_OFFSET_M = 0.05  # from the flange's axis; a part that is farther out is an accessory
_SELF_COLLISION_LINK_ENDING = "_sc"  # franka_description's inflated capsules, which are not the surface
# Of a link's bounding box. A lighter link has a placeholder for its mass.
_MIN_DENSITY_KG_M3 = 100.0
_TYPICAL_DENSITY_KG_M3 = 800.0


class ArmGeometry(NamedTuple):
    """The fields of the same names in `ArmDescription`."""

    T_parent_joint: Array
    T_last_link_flange: Array
    T_link_urdf: Array
    link_meshes: tuple[TriangleMesh, ...]
    link_masses_kg: Array


class _ShapeLoader(NamedTuple):
    document: UrdfDocument
    resolver: PackageResolver
    tags: tuple[str, str]  # the second serves for a link that has no shape of the first

    def parse_shapes(self, link_name: str, T_link_fixed: Array) -> list[UrdfShape]:
        """Return the shapes of the URDF link `link_name`, whose pose is `T_link_fixed`."""
        if link_name.endswith(_SELF_COLLISION_LINK_ENDING):
            return []
        shapes = self.document.parse_shapes(link_name, self.tags[0])
        shapes = shapes or self.document.parse_shapes(link_name, self.tags[1])
        return [shape._replace(T_link_shape=T_link_fixed @ shape.T_link_shape) for shape in shapes]

    def load_mesh(self, poses: dict[str, Array]) -> TriangleMesh:
        """Return the mesh of the URDF links at `poses`, or a small cube if they have no shapes."""
        shapes = [shape for name, T in poses.items() for shape in self.parse_shapes(name, T)]
        cube = UrdfShape(next(iter(poses)), np.eye(4), "box", (_MIN_LINK_SIZE_M / 2,) * 3)
        return load_link_mesh(shapes or [cube], self.resolver)


def build_arm_geometry(
    document: UrdfDocument, chain: ArmChain, resolver: PackageResolver, uses_visual_shapes: bool
) -> ArmGeometry:
    """Return the frames, meshes and masses of `chain`. Raise `UrdfError` if a link's geometry is unusable."""
    loader = _ShapeLoader(
        document, resolver, ("visual", "collision") if uses_visual_shapes else ("collision", "visual")
    )
    T_urdf_link = np.array([np.eye(4), *(_align_z_axis(joint.parse_axis()) for joint in chain.joints)])
    T_link_urdf = T_urdf_link.mT.copy()
    fixed_poses = [
        {name: T_link_urdf[index] @ T for name, T in poses.items()}
        for index, poses in enumerate(chain.fixed_poses)
    ]
    T_parent_joint = np.array(
        [
            fixed_poses[index][joint.parent_name] @ joint.T_parent_child @ T_urdf_link[index + 1]
            for index, joint in enumerate(chain.joints)
        ]
    )
    for joint, T in zip(chain.joints, T_parent_joint, strict=True):
        _validate_offset(f"joint {joint.name!r}", T)
    last_poses = fixed_poses[-1]
    T_last_link_flange = _compute_flange_pose(loader, chain, last_poses, T_parent_joint[-1])
    _validate_offset("the flange", T_last_link_flange)
    fixed_poses[-1] = {
        name: T
        for name, T in last_poses.items()
        if name == chain.link_names[-1] or not _is_tool(loader, name, T, T_last_link_flange)
    }
    meshes = tuple(loader.load_mesh(poses) for poses in fixed_poses)
    for name, mesh, T_link_next in zip(
        chain.link_names[1:], meshes[1:], [*T_parent_joint[1:], T_last_link_flange], strict=True
    ):
        length_m = np.linalg.norm(T_link_next[:3, 3])
        if np.ptp(mesh.vertices, axis=0).max() < _MIN_LINK_SIZE_M and length_m > _MAX_BARE_LINK_LENGTH_M:
            raise UrdfError(
                f"link {name!r} is {length_m * 1000:.0f} mm long, but its geometry is missing or under "
                f"{_MIN_LINK_SIZE_M * 1000:g} mm. Give it a <collision> shape in meters"
            )
    masses_kg = np.array([sum(map(document.parse_mass, poses)) for poses in fixed_poses[1:]])
    volumes_m3 = np.array([np.ptp(mesh.vertices, axis=0).astype(float).prod() for mesh in meshes[1:]])
    masses_kg = np.where(
        masses_kg > _MIN_DENSITY_KG_M3 * volumes_m3, masses_kg, _TYPICAL_DENSITY_KG_M3 * volumes_m3
    )
    return ArmGeometry(T_parent_joint, T_last_link_flange, T_link_urdf, meshes, masses_kg)


def _align_z_axis(axis: Array) -> Array:
    """Return the smallest rotation of the z axis to the unit `axis`, as a transform."""
    sine = math.hypot(*axis[:2])
    if sine < 1e-12:
        return np.diag([1.0, np.sign(axis[2]), np.sign(axis[2]), 1.0])
    return make_transform(rotation=make_axis_rotation((-axis[1], axis[0], 0), math.atan2(sine, axis[2])))


def _validate_offset(owner: str, T: Array) -> None:
    if not (offset_m := np.abs(T[:3, 3]).max()) <= MAX_LINK_RADIUS_M:
        raise UrdfError(
            f"{owner} is {offset_m:.4g} m from the link before it, and the limit is "
            f"{MAX_LINK_RADIUS_M:g} m. Lengths must be in meters"
        )


def _compute_flange_pose(
    loader: _ShapeLoader, chain: ArmChain, poses: dict[str, Array], T_previous_link_last: Array
) -> Array:
    """Return the flange in the frame of the last link, with z pointing out of the arm."""
    last_name = chain.link_names[-1]
    T_last_link_flange = poses[chain.flange_name or last_name]
    previous_z_m = invert_transform(T_previous_link_last)[2, 3]
    outward_m = T_last_link_flange[2, 3] - previous_z_m
    if chain.flange_name is None or abs(outward_m) < _MIN_AXIAL_OFFSET_M:
        heights_m = loader.load_mesh({last_name: poses[last_name]}).vertices[:, 2].astype(float)
        outward_m = (heights_m.min() + heights_m.max()) / 2 - previous_z_m
        end_m = heights_m.max() if outward_m >= 0 else heights_m.min()
        if chain.flange_name is None and end_m * np.sign(outward_m) > _MIN_AXIAL_OFFSET_M:
            T_last_link_flange = make_transform((0, 0, end_m)) @ T_last_link_flange
    outward_axis = T_last_link_flange[2, :3] * (1 if outward_m >= 0 else -1)
    if np.abs(outward_axis).max() < 0.999:  # an angled flange
        return T_last_link_flange
    return T_last_link_flange @ _align_z_axis(outward_axis.round())  # ROS-Industrial's `flange` has x outward


def _is_tool(
    loader: _ShapeLoader, link_name: str, T_last_link_fixed: Array, T_last_link_flange: Array
) -> bool:
    """Return whether a fixed link is in front of the flange, where the cell's gripper replaces it."""
    if not loader.parse_shapes(link_name, T_last_link_fixed):
        return False
    vertices = loader.load_mesh({link_name: T_last_link_fixed}).vertices
    vertices = transform_points(invert_transform(T_last_link_flange), vertices)
    x, y, z = (vertices.min(axis=0) + vertices.max(axis=0)) / 2
    return bool(z > 0 and math.hypot(x, y) < _MAX_TOOL_OFFSET_M)
