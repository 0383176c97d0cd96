"""Imports Qt without PySide's import hook and Qt's thread pool for painting."""

import builtins
import os


def load_qt() -> None:
    """Import Qt and remove PySide's import hook, which only `from __feature__ import …` needs.

    The hook reads the source of every module imported after it. That is slow, and breaks pydantic if it is
    partially imported.
    """
    # Otherwise each large fill or scaled image waits for pool threads, which lack the window's priority.
    os.environ.setdefault("QT_NO_GUI_THREADPOOL", "1")
    import PySide6.QtCore  # noqa: F401

    builtins.__import__ = builtins.__orig_import__  # type: ignore[attr-defined]
