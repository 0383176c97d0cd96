"""The offscreen framebuffers of the 3D viewport, and reading their pixels without the GIL."""

import ctypes
from collections.abc import Callable

import numpy as np
from PySide6.QtCore import QSize
from PySide6.QtGui import QImage, QOpenGLContext
from PySide6.QtOpenGL import QOpenGLFramebufferObject, QOpenGLFramebufferObjectFormat
from vispy.gloo import gl

_SAMPLE_COUNT = 4
# vispy defines only the constants of OpenGL ES 2.
_GL_BGRA = 0x80E1
_GL_UNSIGNED_INT_8_8_8_8_REV = 0x8367
_GL_READ_FRAMEBUFFER = 0x8CA8


class ViewportFramebuffers:
    """A plain and a multisampled framebuffer of `context`, which must be current.

    Reading pixels waits for the rasterizer, and for its shader compiler. PySide holds the GIL during
    `toImage` and `blitFramebuffer`, which would stall the heartbeat for that long. ctypes releases it.
    """

    def __init__(self, context: QOpenGLContext) -> None:
        self._framebuffers: dict[bool, QOpenGLFramebufferObject] = {}  # by whether it is multisampled
        self._read_pixels = _load_gl_function(context, b"glReadPixels", *[ctypes.c_int] * 6, ctypes.c_void_p)
        self._blit_framebuffer = (
            _load_gl_function(context, b"glBlitFramebuffer", *[ctypes.c_int] * 10)
            if QOpenGLFramebufferObject.hasOpenGLFramebufferBlit()
            else None
        )

    def bind_framebuffer(self, size: QSize, use_multisampling: bool) -> QOpenGLFramebufferObject:
        """Direct drawing to a framebuffer of `size`, and return it."""
        use_multisampling = use_multisampling and self._blit_framebuffer is not None
        framebuffer = self._framebuffers.get(use_multisampling)
        if framebuffer is None or framebuffer.size() != size:
            framebuffer_format = QOpenGLFramebufferObjectFormat()
            framebuffer_format.setAttachment(QOpenGLFramebufferObject.Attachment.Depth)
            framebuffer_format.setSamples(_SAMPLE_COUNT if use_multisampling else 0)
            framebuffer = QOpenGLFramebufferObject(size, framebuffer_format)
            self._framebuffers[use_multisampling] = framebuffer
        framebuffer.bind()
        return framebuffer

    def read_image(self, framebuffer: QOpenGLFramebufferObject) -> QImage:
        """Return the pixels of the bound `framebuffer`, with OpenGL's first row at the top."""
        size = framebuffer.size()
        corners_px = 0, 0, size.width(), size.height()
        if self._blit_framebuffer and framebuffer is self._framebuffers.get(True):
            resolved_framebuffer = self.bind_framebuffer(size, use_multisampling=False)
            gl.glBindFramebuffer(_GL_READ_FRAMEBUFFER, framebuffer.handle())
            self._blit_framebuffer(*corners_px, *corners_px, gl.GL_COLOR_BUFFER_BIT, gl.GL_NEAREST)
            gl.glBindFramebuffer(_GL_READ_FRAMEBUFFER, resolved_framebuffer.handle())
        image = QImage(size, QImage.Format.Format_ARGB32_Premultiplied)
        pixels_address = np.frombuffer(image.bits(), np.uint8).ctypes.data
        self._read_pixels(*corners_px, _GL_BGRA, _GL_UNSIGNED_INT_8_8_8_8_REV, pixels_address)
        return image

    def close(self) -> None:
        """Release the framebuffers."""
        self._framebuffers.clear()


def _load_gl_function(context: QOpenGLContext, name: bytes, *argument_types: type) -> Callable[..., None]:
    return ctypes.CFUNCTYPE(None, *argument_types)(context.getProcAddress(name))
