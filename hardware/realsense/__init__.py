"""Driver for RealSense cameras, based on pyrealsense2."""
