"""Programs for the ROS installation's own Python, 3.10 or later. They import nothing from Posedeck."""
