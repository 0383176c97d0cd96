"""ROS 2 drivers. They reach ROS through child processes, so Posedeck itself needs no ROS package."""
