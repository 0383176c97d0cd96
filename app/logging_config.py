"""Logging configuration."""

import logging
import logging.handlers
from pathlib import Path

import platformdirs


def get_log_path() -> Path:
    """Return the path of the log file in the user's log directory."""
    return platformdirs.user_log_path("posedeck") / "posedeck.log"


def configure_logging() -> None:
    """Send log records to a rotating log file and to stderr."""
    get_log_path().parent.mkdir(parents=True, exist_ok=True)
    file_handler = logging.handlers.RotatingFileHandler(
        get_log_path(), maxBytes=2_000_000, backupCount=2, delay=True
    )
    logging.basicConfig(
        format="%(asctime)s %(processName)s %(levelname)s %(message)s",
        handlers=[file_handler, logging.StreamHandler()],
    )
