"""Descend in 2 mm steps until the gripper detects contact, on one approval.

Usage: descend_to_contact.py [DEPTH_MM [SELECTION]]   where SELECTION, such as s2, may be touched
"""

import sys

from posedeck_client import Robot

STEP_MM = 2
CONTACT_THRESHOLD_N = 4

depth_mm = int(sys.argv[1]) if len(sys.argv) > 1 else 60
target_ref = sys.argv[2] if len(sys.argv) > 2 else None

with Robot() as robot:
    baseline_force_n = robot.call("state")["robot"]["force_n"][2]  # a real arm's reading has a bias
    box = {"corner": "tcp + [3, 3, 3]", "opposite": f"tcp - [3, 3, {depth_mm + 3}]"}
    robot.call("envelope", **box, force_n=3 * CONTACT_THRESHOLD_N, touching=target_ref)
    for step_count in range(1, depth_mm // STEP_MM + 1):
        result = robot.call("step", dz_mm=-STEP_MM, until_force_n=CONTACT_THRESHOLD_N, touching=target_ref)
        state = result["robot"]
        contact_force_n = state["force_n"][2] - baseline_force_n
        print(f"z {state['tcp_mm'][2]:.1f} mm, {contact_force_n:+.1f} N, width {state['width_mm']:.1f} mm")
        if result["receipt"]["contact"] or contact_force_n >= CONTACT_THRESHOLD_N:
            print(f"Contact after {step_count} steps.")
            break
    else:
        sys.exit(f"No contact within {depth_mm} mm.")
