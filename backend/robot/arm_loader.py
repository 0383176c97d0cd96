"""Builds the description of an arm from its URDF and its settings, which are a cell's or shipped."""

import functools
import os
from dataclasses import replace
from pathlib import Path

import numpy as np

import resources
from backend.common.errors import InputError
from backend.common.files import read_text, read_toml
from backend.config.arm import ArmConfig, ArmModel, ArmSettings, JointLimitsConfig
from backend.config.base import StrictModel
from backend.config.ros2 import PLANNED_BRAKING_S
from backend.robot.description import ArmDescription, JointServos, TrajectoryLimits, VelocityEnvelope
from backend.robot.urdf.arm_geometry import build_arm_geometry
from backend.robot.urdf.chain import find_arm_chain
from backend.robot.urdf.document import MAX_URDF_BYTES, UrdfDocument, UrdfError, has_xacro_syntax, parse_xml
from backend.robot.urdf.home import find_home_configuration
from backend.robot.urdf.joint_limits import build_joint_dynamics
from backend.robot.urdf.packages import PackageError, PackageResolver
from backend.robot.urdf.xacro_expansion import expand_xacro

ARMS_DIRECTORY = resources.ROOT / "arms"
MAX_MESH_BYTES = 11_000_000  # with base64, they then fit the limit of an episode's stored arm

# Of the joint limits. The remainder is for the corrections of the arm's controller.
_TRAJECTORY_FRACTIONS = TrajectoryLimits._make((0.9, 0.8, 0.25))

type _JointValues = dict[str, tuple[float, ...]]


class _ShippedArmFile(ArmSettings):
    """Settings, and tables with the fields of the types of the same names."""

    label: str
    trajectory_limits: _JointValues | None = None
    velocity_envelope: _JointValues | None = None
    servos: _JointValues | None = None


def load_arm_description(config: ArmConfig, model: ArmModel | None = None) -> ArmDescription:
    """Load the arm of a cell, or else the shipped `model` with that cell's settings.

    The result is cached, so callers must not modify its arrays. Raises `InputError`, which names the file.
    """
    settings_json = config.model_dump_json(include=set(ArmSettings.model_fields), exclude_defaults=True)
    if config.urdf is None:
        arm = load_shipped_arm(model or config.model, settings_json)
    elif config.kind == "ros2" and "://" not in config.urdf and not os.path.lexists(config.urdf):
        raise InputError(
            f"{config.urdf} does not exist. To save the description that the robot's driver publishes, "
            "run `posedeck doctor` on a cell without arm.model and arm.urdf."
        )
    else:
        arm = _load_custom_arm(*_read_urdf(config.urdf, config.package_paths), settings_json)
    return _limit_braking_time(arm) if config.kind == "ros2" else arm


def _limit_braking_time(arm: ArmDescription) -> ArmDescription:
    limits = arm.trajectory_limits
    velocity = np.minimum(limits.velocity, arm.joint_limits.acceleration * PLANNED_BRAKING_S)
    return replace(arm, trajectory_limits=limits._replace(velocity=velocity))


def build_arm_description(text: str, source: Path | str, settings: ArmSettings) -> ArmDescription:
    """Build an arm from the URDF or xacro `text`. `source` is its file, or else a name for messages."""
    resolver = PackageResolver.from_environment(
        source.parent if isinstance(source, Path) else None, settings.package_paths
    )
    try:
        if len(text) > MAX_URDF_BYTES:
            raise UrdfError(f"larger than the limit of {MAX_URDF_BYTES:,} bytes")
        root = parse_xml(text)
        if has_xacro_syntax(root):
            root = parse_xml(expand_xacro(text.lstrip(), str(source), settings.xacro_arguments, resolver))
        arm = _build_from_document(UrdfDocument(root), resolver, settings)
        if sum(mesh.vertices.nbytes + mesh.faces.nbytes for mesh in arm.link_meshes) > MAX_MESH_BYTES:
            raise UrdfError(
                f"its simplified meshes exceed the limit of {MAX_MESH_BYTES:,} bytes. Use coarser shapes"
            )
        return arm
    except UrdfError as error:
        raise InputError(f"{source}: {str(error).removesuffix('.')}.") from error


def _read_urdf(uri: str, package_paths: tuple[str, ...]) -> tuple[str, Path]:
    try:
        path = PackageResolver.from_environment(ARMS_DIRECTORY, package_paths).resolve_uri(uri)
    except PackageError as error:
        raise InputError(f"arm.urdf: {error}.") from error
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"{path}: arm.urdf must be a regular file.")
    return read_text(path, MAX_URDF_BYTES), path


@functools.lru_cache(maxsize=8)
def _load_custom_arm(text: str, path: Path, settings_json: str) -> ArmDescription:
    return build_arm_description(text, path, ArmSettings.model_validate_json(settings_json))


@functools.lru_cache(maxsize=16)
def load_shipped_arm(model: ArmModel, settings_json: str = "{}") -> ArmDescription:
    """Load the arm named `model`. The keys of `ArmSettings` in `settings_json` override its own."""
    arm_file = read_toml(ARMS_DIRECTORY / f"{model}.toml", _ShippedArmFile)
    overrides = ArmSettings.model_validate_json(settings_json)
    settings = _merge_settings(arm_file, overrides)
    assert settings.urdf is not None
    text, path = _read_urdf(settings.urdf, settings.package_paths)
    arm = build_arm_description(text, path, settings)
    if overrides.limits != JointLimitsConfig():
        _validate_stricter_limits(overrides.limits, load_shipped_arm(model))
    if arm_file.trajectory_limits:
        limits = TrajectoryLimits(**_to_arrays(arm_file.trajectory_limits))
        arm = replace(
            arm, trajectory_limits=limits._replace(jerk=np.minimum(limits.jerk, arm.jerk_limits_rad_s3))
        )
    if arm_file.velocity_envelope:
        arm = replace(arm, velocity_envelope=VelocityEnvelope(**_to_arrays(arm_file.velocity_envelope)))
    if arm_file.servos:
        arm = replace(arm, servos=JointServos(**_to_arrays(arm_file.servos)))
    return replace(arm, name=model, label=arm_file.label)


def _merge_settings[Settings: StrictModel](settings: Settings, overrides: StrictModel) -> Settings:
    updates = {key: getattr(overrides, key) for key in overrides.model_fields_set}
    if "limits" in updates:
        updates["limits"] = _merge_settings(vars(settings)["limits"], updates["limits"])
    return settings.model_copy(update=updates)


def _to_arrays(table: _JointValues) -> dict[str, np.ndarray]:
    return {name: np.array(values, float) for name, values in table.items()}


def _validate_stricter_limits(limits: JointLimitsConfig, arm: ArmDescription) -> None:
    """Raise `InputError` if `limits` exceed those that the maker of the shipped `arm` publishes."""
    published_limits = {
        "lower_rad": arm.joint_limits.lower,
        "upper_rad": arm.joint_limits.upper,
        "velocity_rad_s": arm.joint_limits.velocity,
        "torque_nm": arm.torque_limits_nm,
    }
    for key, published_values in published_limits.items():
        sign = -1 if key == "lower_rad" else 1
        for index, limit in enumerate(getattr(limits, key) or ()):
            if sign * (limit - published_values[index]) > 1e-3:
                raise InputError(
                    f"arm.limits.{key} of joint {index + 1} must be within the {arm.label}'s "
                    f"{published_values[index]:g}, got {limit:g}."
                )


def _build_from_document(
    document: UrdfDocument, resolver: PackageResolver, settings: ArmSettings
) -> ArmDescription:
    chain = find_arm_chain(document, settings.base_link, settings.flange_link)
    joint_names = tuple(joint.name for joint in chain.joints)
    joint_vectors = {"home_q": settings.home_q} | {f"limits.{key}": values for key, values in settings.limits}
    for key, values in joint_vectors.items():
        if values is not None and len(values) != len(joint_names):
            raise UrdfError(f"the arm has {len(joint_names)} joints, but arm.{key} has {len(values)} values")
    link_indices = {name: index for index, poses in enumerate(chain.fixed_poses) for name in poses}
    link_indices.setdefault("gripper", len(chain.link_names))
    for pair in settings.disabled_collision_pairs:
        if unknown_names := set(pair) - link_indices.keys():
            raise UrdfError(
                f"the arm has no link {min(unknown_names)!r}, which arm.disabled_collision_pairs names"
            )
    geometry = build_arm_geometry(document, chain, resolver, settings.geometry == "visual")
    dynamics = build_joint_dynamics(chain.joints, geometry, settings.limits)
    limits = dynamics.joint_limits
    home_q = np.array(settings.home_q) if settings.home_q else find_home_configuration(geometry, limits)
    for name, angle_rad, lower_rad, upper_rad in zip(
        joint_names, home_q, limits.lower, limits.upper, strict=True
    ):
        if not lower_rad <= angle_rad <= upper_rad:
            raise UrdfError(
                f"arm.home_q must be from {lower_rad:g} to {upper_rad:g} rad for joint {name!r}, "
                f"got {angle_rad:g}"
            )
    return ArmDescription(
        name=document.name,
        label=document.name,
        joint_names=joint_names,
        link_names=tuple(chain.link_names),
        is_continuous=tuple(joint.joint_type == "continuous" for joint in chain.joints),
        velocity_envelope=None,
        trajectory_limits=TrajectoryLimits(
            limits.velocity * _TRAJECTORY_FRACTIONS.velocity,
            limits.acceleration * _TRAJECTORY_FRACTIONS.acceleration,
            dynamics.jerk_limits_rad_s3 * _TRAJECTORY_FRACTIONS.jerk,
        ),
        home_q=home_q,
        disabled_collision_pairs=tuple(
            (min(link_indices[a], link_indices[b]), max(link_indices[a], link_indices[b]))
            for a, b in settings.disabled_collision_pairs
        ),
        **geometry._asdict(),
        **dynamics._asdict(),
    )
