"""Skip this directory on platforms for which pyrealsense2 has no build."""

import importlib.util

collect_ignore_glob = [] if importlib.util.find_spec("pyrealsense2") else ["test_*.py"]
