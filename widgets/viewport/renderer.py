"""Offscreen rendering of the point cloud, arm and pose previews with vispy, on a worker thread.

An OpenGL widget would make Qt composite the whole window through OpenGL and block on each frame.
"""

import functools
import threading

import numpy as np
from PySide6.QtCore import QSize
from PySide6.QtGui import QOffscreenSurface, QOpenGLContext
from vispy import gloo
from vispy.gloo.context import FakeCanvas, forget_canvas, set_current_canvas

from backend.config.manipulator import MAX_MANIPULATOR_COUNT
from backend.devices.sensor_data import RgbdFrame
from backend.robot.model import RobotModel
from widgets.viewport.camera import FAR_PLANE_M, NEAR_PLANE_M
from widgets.viewport.compositor import ViewportCompositor
from widgets.viewport.framebuffers import ViewportFramebuffers
from widgets.viewport.point_cloud import DisplayPointCloud, build_display_cloud, splat_clouds
from widgets.viewport.render_request import OpenGlUnavailableError, RenderBody, RenderRequest, RenderResult
from widgets.viewport.robot_mesh import build_robot_mesh

_MAX_LINK_COUNT = 15  # of an arm with seven joints and a gripper with four knuckles
_CANVAS_LOCK = threading.Lock()  # vispy's current canvas is global to the process.

_MESH_VERTEX_SHADER = f"""
uniform mat4 u_links[{_MAX_LINK_COUNT}];
uniform vec4 u_lens;
uniform vec4 u_colour;
attribute vec3 a_position;
attribute vec3 a_normal;
attribute float a_link;
attribute float a_shade;
varying vec4 v_colour;
void main() {{
    mat4 T = u_links[int(a_link)];
    vec3 p = (T * vec4(a_position, 1.0)).xyz;
    vec3 n = (T * vec4(a_normal, 0.0)).xyz;
    float light = 0.36 + 0.46 * max(0.0, dot(n, vec3(-0.36, -0.72, -0.59))) + 0.24 * max(0.0, -n.z);
    // A ghost is clear where it faces the eye and dense at its rim, so that the object shows through it.
    float rim = 1.0 - abs(dot(n, normalize(p)));
    vec4 ghost = vec4(u_colour.rgb * (0.45 + 0.55 * light), 1.0) * u_colour.a * (0.45 + 0.55 * rim);
    v_colour = u_colour.a < 1.0 ? ghost : vec4(u_colour.rgb * light * a_shade, 1.0);
    gl_Position = vec4(u_lens.xy * p.xy + u_lens.zw * p.z, p.z - {2 * NEAR_PLANE_M}, p.z);
}}"""
_MESH_FRAGMENT_SHADER = "varying vec4 v_colour; void main() { gl_FragColor = v_colour; }"

_CLOUD_VERTEX_SHADER = """
attribute vec2 a_corner;
varying vec2 v_place;
void main() { v_place = a_corner; gl_Position = vec4(a_corner * 2.0 - 1.0, 0.0, 1.0); }"""
# Each splat is two texels: color, then depth. A depth bias lets the finger meshes occlude their own points.
_CLOUD_FRAGMENT_SHADER = f"""
uniform sampler2D u_dots;
uniform float u_columns;
varying vec2 v_place;
void main() {{
    float x = floor(v_place.x * u_columns);
    vec4 far = texture2D(u_dots, vec2((x + 0.75) / u_columns, v_place.y));
    float z = dot(far.rgb, vec3(1.0 / 65536.0, 1.0 / 256.0, 1.0)) * {FAR_PLANE_M * 255 / 256} + 0.012;
    gl_FragDepth = far.a > 0.5 ? 1.0 : 1.0 - {NEAR_PLANE_M} / z;
    gl_FragColor = texture2D(u_dots, vec2((x + 0.25) / u_columns, v_place.y));
}}"""


class _RobotMeshProgram:
    """The shader program and the buffers of one robot."""

    def __init__(self, robot: RobotModel) -> None:
        vertices, all_faces, gripper_faces = build_robot_mesh(robot)
        self.program = gloo.Program(_MESH_VERTEX_SHADER, _MESH_FRAGMENT_SHADER)
        for link_index in range(_MAX_LINK_COUNT):  # A render may set only the gripper's links.
            self.program[f"u_links[{link_index}]"] = np.eye(4)
        self.program.bind(gloo.VertexBuffer(vertices))
        self.arm_index_buffer = gloo.IndexBuffer(all_faces)
        self.gripper_index_buffer = gloo.IndexBuffer(gripper_faces)


class ViewportRenderer:
    """OpenGL renderer to create, use and close on one thread. Create `surface` on the GUI thread."""

    def __init__(self, surface: QOffscreenSurface) -> None:
        self._surface = surface
        self._context = QOpenGLContext()
        if not (self._context.create() and self._context.makeCurrent(surface)):
            raise OpenGlUnavailableError("The display provides no OpenGL context for the offscreen surface.")
        with _CANVAS_LOCK:
            self._canvas = FakeCanvas()
        self._framebuffers = ViewportFramebuffers(self._context)
        self._compositor = ViewportCompositor()
        self._get_robot_mesh = functools.lru_cache(MAX_MANIPULATOR_COUNT)(_RobotMeshProgram)
        self._cloud_cache: dict[RgbdFrame, DisplayPointCloud] = {}
        self._cloud_program = gloo.Program(_CLOUD_VERTEX_SHADER, _CLOUD_FRAGMENT_SHADER)
        self._cloud_program["a_corner"] = np.array([[0, 0], [1, 0], [0, 1], [1, 1]], np.float32)
        self._cloud_program["u_dots"] = self._cloud_texture = gloo.Texture2D((1, 2, 4))

    def render_scene(self, render_request: RenderRequest) -> RenderResult:
        """Render the point clouds and bodies of `render_request` into an image."""
        self._cloud_cache = {
            frame: self._cloud_cache.get(frame)
            or build_display_cloud(frame, render_request.bounds_m, render_request.robot)
            for frame in render_request.frames
        }
        z_buffer = splat_clouds(
            self._cloud_cache.values(),
            render_request.view_camera,
            render_request.size_px,
            render_request.splat_size_px,
        )
        width, height = (
            round(length_px * render_request.render_ratio) for length_px in render_request.size_px
        )
        with _CANVAS_LOCK:
            set_current_canvas(self._canvas)
            self._canvas.flush()
            framebuffer = self._framebuffers.bind_framebuffer(
                QSize(width, height), render_request.use_multisampling
            )
            gloo.set_viewport(0, 0, width, height)
            gloo.set_state(depth_test=True, depth_func="less", blend=False, cull_face=False)
            gloo.clear(color=(0, 0, 0, 0), depth=1.0)
            self._cloud_texture.set_data(z_buffer.view(np.uint8).reshape(len(z_buffer), -1, 4))
            self._cloud_program["u_columns"] = z_buffer.shape[1]
            self._cloud_program.draw("triangle_strip")
            for body in render_request.bodies:
                self._draw_body(render_request, body)
            image = self._framebuffers.read_image(framebuffer)
        return RenderResult(
            render_request, image, self._compositor.compose_image(render_request, image), z_buffer
        )

    def close(self) -> None:
        """Release the framebuffers and the OpenGL context."""
        self._framebuffers.close()
        self._context.doneCurrent()
        del self._context
        with _CANVAS_LOCK:
            forget_canvas(self._canvas)

    def _draw_body(self, render_request: RenderRequest, body: RenderBody) -> None:
        mesh = self._get_robot_mesh(body.robot)
        (width, height) = render_request.size_px
        intrinsics = render_request.view_camera.intrinsics
        mesh.program["u_lens"] = np.array(
            [intrinsics.fx, intrinsics.fy, intrinsics.cx, intrinsics.cy]
        ) * 2 / (
            width,
            height,
            width,
            height,
        ) - (0, 0, 1, 1)
        mesh.program["u_colour"] = body.rgba
        first_link_index = body.robot.link_count - len(body.T_base_links)
        for link_index, T_camera_link in enumerate(
            render_request.view_camera.T_camera_base @ body.T_base_links, first_link_index
        ):
            mesh.program[f"u_links[{link_index}]"] = T_camera_link.T
        index_buffer = mesh.gripper_index_buffer if first_link_index else mesh.arm_index_buffer
        gloo.set_state(blend=body.rgba[3] < 1, blend_func=("one", "one_minus_src_alpha"), depth_func="lequal")
        gloo.set_state(cull_face="front")  # Image y points down, which reverses the winding order.
        if body.rgba[3] < 1:  # Depth pre-pass, so that only the nearest surface is blended.
            gloo.set_color_mask(False, False, False, False)
            mesh.program.draw("triangles", index_buffer)
            gloo.set_color_mask(True, True, True, True)
        mesh.program.draw("triangles", index_buffer)
