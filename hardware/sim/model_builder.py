"""Compiles the robot, the room and a task's objects into one MuJoCo model."""

import logging

import mujoco
import numpy as np

from backend.config.base import AxisAlignedBox
from backend.config.cell import CellConfig
from backend.robot.model import RobotModel
from hardware.sim.meshes import compute_body_vertices
from hardware.sim.robot_builder import add_robot, list_link_body_names
from hardware.sim.scene_import import attach_scene, decompose_scene_meshes, explain_compile_error
from hardware.sim.shapes import STIFF_CONTACT_ATTRIBUTES, GeomType, add_shape, to_pose_attributes, to_rgba
from hardware.sim.tasks.placement import sample_object_poses
from hardware.sim.tasks.schema import TABLE_BODY_NAME, TaskConfig, TaskObjectConfig

# A power of two, so that simulation times are exact and results do not depend on the start time.
PHYSICS_STEP_S = 1 / 512

INTRUDER_BODY_NAME = "cell/intruder"
INTRUDER_PARKED_POSITION_M = (0.0, 0.0, -50.0)

_TABLETOP = AxisAlignedBox(name="table", min_m=(-0.3, -0.75, -0.04), max_m=(1.06, 0.75, 0.0))  # around a base
_TABLE_HEIGHT_M = 0.75

# By default MuJoCo prints warnings and writes a log file to the working directory.
mujoco.set_mju_user_warning(logging.getLogger(__name__).warning)


def build_model(robot: RobotModel, task: TaskConfig, seed: int) -> mujoco.MjModel:
    """Compile the scene of `task` for `seed`. The manipulators' joints and actuators come first."""
    spec = mujoco.MjSpec()
    spec.option.timestep = PHYSICS_STEP_S
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    spec.option.impratio = 40  # With less, a light object creeps out of a grip inside its friction cone.
    for cell_robot in robot.cell_robots.values():
        add_robot(spec, cell_robot)
        if task.table:  # The first link cannot leave the table if a coarse shape of it reaches in.
            spec.add_exclude(bodyname1=TABLE_BODY_NAME, bodyname2=list_link_body_names(cell_robot)[1])
    if task.table:
        _add_room(spec, robot.cell)
    intruder = spec.worldbody.add_body(name=INTRUDER_BODY_NAME, mocap=True, pos=INTRUDER_PARKED_POSITION_M)
    intruder.add_geom(type=GeomType.mjGEOM_ELLIPSOID, size=(0.045, 0.09, 0.02), rgba=to_rgba((215, 165, 135)))
    try:
        if task.scene is not None:
            attach_scene(spec, task)
        bodies = {
            name: _add_object(spec, name, object_config) for name, object_config in task.objects.items()
        }
        for name, object_config in task.objects.items():
            if (object_config.slide or object_config.hinge) and object_config.on:
                spec.add_exclude(bodyname1=name, bodyname2=object_config.on)
        model = spec.compile()
        if task.scene is not None and not task.benchmark_task:  # robosuite's shapes are convex already.
            decompose_scene_meshes(spec, model)
        vertices = {name: compute_body_vertices(model, model.body(name).id) for name in bodies}
        for name, T_base_object in sample_object_poses(task, seed, vertices, robot.cell.table_z_m).items():
            bodies[name].pos, bodies[name].quat = to_pose_attributes(T_base_object).values()
        return spec.compile() if bodies or len(spec.geoms) > model.ngeom else model
    except (ValueError, RuntimeError, mujoco.FatalError) as error:
        raise explain_compile_error(task, error) from error


def _add_room(spec: mujoco.MjSpec, cell: CellConfig) -> None:
    """Add the floor, the walls and one table that extends around every base."""
    table_z_m = cell.table_z_m
    boxes = [view.base.transform_footprint(_TABLETOP) for view in cell.list_manipulator_cells()]
    corners_m = np.array([corner_m[:2] for box in boxes for corner_m in (box.min_m, box.max_m)])
    x, y = (np.ptp(corners_m, axis=0) / 2).round(6)
    center_x_m, center_y_m = ((corners_m.min(axis=0) + corners_m.max(axis=0)) / 2).round(6)
    z = -_TABLETOP.min_m[2] / 2
    table = spec.worldbody.add_body(name=TABLE_BODY_NAME, pos=(center_x_m, center_y_m, table_z_m))
    tabletop_attributes = {"size": (x, y, z), "pos": (0, 0, -z), "rgba": to_rgba((196, 190, 180))}
    table.add_geom(
        type=GeomType.mjGEOM_BOX,
        friction=(0.3, 0.005, 0.0005),
        **tabletop_attributes,
        **STIFF_CONTACT_ATTRIBUTES,
    )
    floor_z_m = table_z_m - _TABLE_HEIGHT_M
    spec.worldbody.add_geom(
        type=GeomType.mjGEOM_PLANE, size=(2.2, 2.2, 1), pos=(0, 0, floor_z_m), rgba=to_rgba((72, 78, 88))
    )
    for sign_x, sign_y in ((-1, -1), (-1, 1), (1, -1), (1, 1)):
        spec.worldbody.add_geom(
            type=GeomType.mjGEOM_BOX,
            size=(0.025, 0.025, _TABLE_HEIGHT_M / 2 - z),
            pos=(
                center_x_m + sign_x * (x - 0.06),
                center_y_m + sign_y * (y - 0.06),
                (floor_z_m + table_z_m) / 2 - z,
            ),
            rgba=to_rgba((150, 154, 160)),
        )
    # Walls give the cameras valid background depth behind the arm.
    for axis in np.eye(3)[:2]:
        for wall_offset_m in (-2.2, 2.2):
            size = 2.2 - 2.19 * axis
            center = wall_offset_m * axis + (0, 0, floor_z_m + 2.2)
            spec.worldbody.add_geom(
                type=GeomType.mjGEOM_BOX, size=size, pos=center, rgba=to_rgba((128, 138, 152))
            )


def _add_object(spec: mujoco.MjSpec, name: str, object_config: TaskObjectConfig) -> mujoco.MjsBody:
    body = spec.worldbody.add_body(name=name)
    for part in object_config.all_parts:
        add_shape(spec, body, part, object_config)
    if object_config.slide is not None:
        body.gravcomp = 1
        body.add_joint(
            type=mujoco.mjtJoint.mjJNT_SLIDE,
            axis=object_config.slide.axis,
            range=(0, object_config.slide.travel_m),
            stiffness=object_config.slide.spring_n / object_config.slide.travel_m,
            damping=5.0,
            armature=0.1,
            frictionloss=object_config.slide.friction_n,
            solref_limit=STIFF_CONTACT_ATTRIBUTES["solref"],
        )
    elif hinge := object_config.hinge:
        body.add_joint(
            type=mujoco.mjtJoint.mjJNT_HINGE,
            axis=hinge.axis,
            pos=hinge.point_m,
            range=hinge.range_deg or (0, 0),
            stiffness=hinge.spring_nm_rad,
            damping=0.02,
            armature=0.001,
            frictionloss=hinge.friction_nm,
            solref_limit=STIFF_CONTACT_ATTRIBUTES["solref"],
            solimp_limit=STIFF_CONTACT_ATTRIBUTES["solimp"],
        )
    elif not object_config.fixed:
        body.add_freejoint()
    return body
