"""What an arm's driver can do beyond following a trajectory."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ArmCapabilities:
    """Capabilities that a driver declares. One that it does not declare is absent."""

    has_compliance: bool = False  # it executes trajectories that have a `compliance`
    senses_gripper_force: bool = False  # otherwise its wrench is zero, and no force limit stops it
    senses_link_force: bool = False  # its wrench also shows a contact of the arm's links


FULL_CAPABILITIES = ArmCapabilities(has_compliance=True, senses_gripper_force=True, senses_link_force=True)
