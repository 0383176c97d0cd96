"""Dark and light themes, fonts and pens, for both styled widgets and custom-painted views."""

import functools
import tomllib
from string import Template

from PySide6.QtCore import QSettings, Qt
from PySide6.QtGui import QColor, QFont, QIcon, QPalette, QPen
from PySide6.QtWidgets import QApplication, QWidget

import resources
from backend.common.files import get_config_directory

_THEME_DIRECTORY = resources.ROOT / "theme"
_THEMES = tomllib.loads((_THEME_DIRECTORY / "colors.toml").read_text("utf-8"))
_FONT_FAMILIES = ["Inter", "Noto Sans", "Segoe UI", "Helvetica Neue", "DejaVu Sans"]
_PALETTE_ROLES = {
    "panel": ("Window", "Base"),
    "raised": ("Button", "AlternateBase", "ToolTipBase"),
    "text": ("WindowText", "Text", "ButtonText", "ToolTipText"),
    "muted": ("PlaceholderText",),
    "accent": ("Highlight", "Link", "Accent"),
    "on_tone": ("HighlightedText",),
}


def load_settings() -> QSettings:
    """Return the operator's preferences: theme, window layout and acknowledged warnings."""
    return QSettings(str(get_config_directory() / "window.ini"), QSettings.Format.IniFormat)


def get_application() -> QApplication:
    """Return the `QApplication` with the operator's theme applied, and create it if necessary."""
    app = QApplication.instance() or QApplication(["posedeck"])
    assert isinstance(app, QApplication)
    # A native file dialog runs in another process, where Esc would not stop the arm.
    app.setAttribute(Qt.ApplicationAttribute.AA_DontUseNativeDialogs)
    if app.property("theme") is None:
        app.setApplicationName("Posedeck")
        app.setWindowIcon(QIcon(str(_THEME_DIRECTORY / "icon.svg")))
        app.setStyle("Fusion")
        app.setFont(get_font())
        apply_theme("light" if load_settings().value("theme") == "light" else "dark")
    return app


def get_theme_name() -> str:
    """Return the name of the active theme, "dark" or "light"."""
    app = QApplication.instance()
    return (app.property("theme") if app else None) or "dark"


def apply_theme(theme_name: str) -> None:
    """Apply the palette and style sheet of `theme_name` to the application."""
    app = QApplication.instance()
    assert isinstance(app, QApplication)
    app.setProperty("theme", theme_name)
    palette = QPalette(get_color("raised"), get_color("panel"))
    for color_token, roles in _PALETTE_ROLES.items():
        for role in roles:
            palette.setColor(QPalette.ColorRole[role], get_color(color_token))
            if color_token == "text":
                palette.setColor(QPalette.ColorGroup.Disabled, QPalette.ColorRole[role], get_color("faint"))
    app.setPalette(palette)
    style_template = Template((_THEME_DIRECTORY / "style.qss").read_text("utf-8"))
    # Replacing a style sheet restyles a widget once for each ancestor, so it is removed first.
    app.setStyleSheet("")
    app.setStyleSheet(style_template.substitute(_THEMES[theme_name], folder=_THEME_DIRECTORY.as_posix()))


def get_color(color_token: str, alpha: float = 1.0, theme: str | None = None) -> QColor:
    """Return the color `color_token` of `theme`, or of the active theme if it is None.

    Colors are defined in resources/theme/colors.toml. Do not cache them: the theme can change.
    """
    color = QColor(_THEMES[theme or get_theme_name()][color_token])
    color.setAlphaF(alpha)
    return color


def create_pen(color: QColor, width: float = 1.0, dashed: bool = False) -> QPen:
    """Create a solid or dotted pen of `color`, `width` pixels wide."""
    style = Qt.PenStyle.DotLine if dashed else Qt.PenStyle.SolidLine
    return QPen(color, width, style, Qt.PenCapStyle.SquareCap, Qt.PenJoinStyle.BevelJoin)


@functools.cache
def get_font(size_px: int = 12, bold: bool = False) -> QFont:
    """Return the cached application font at `size_px`."""
    font = QFont(_FONT_FAMILIES)
    font.setPixelSize(size_px)
    font.setWeight(QFont.Weight.DemiBold if bold else QFont.Weight.Normal)
    return font


def set_style_properties(widget: QWidget, **properties: str) -> None:
    """Set the style sheet properties `tone` and `look` on `widget`, and repolish it if they changed."""
    changed_properties = {
        name: property_value
        for name, property_value in properties.items()
        if (widget.property(name) or "") != property_value
    }
    for name, property_value in changed_properties.items():
        widget.setProperty(name, property_value)
    if changed_properties:
        widget.style().unpolish(widget)
        widget.style().polish(widget)
