"""Support for tests with real rclpy peers."""
