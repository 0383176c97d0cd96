"""Run real-time devices in child processes that publish their latest state in shared memory."""
