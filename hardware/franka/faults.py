"""Translate the robot's mode and error flags to an arm mode, with advice for the operator."""

import re

import franky

from backend.config.arm import ArmModel
from backend.devices.sensor_data import ArmMode

RECONNECT_ADVICE = "Check the cable, and that FCI is active in Desk. Clear fault reconnects."

_NETWORK_ERROR_PATTERN = r"communication_constraints|discontinuity"
# The first pattern that matches an error name gives the advice.
_ADVICE_BY_ERROR_PATTERN = {
    r"_reflex": "It met an obstacle, or tool.load_kg is wrong. Clear the obstacle.",
    _NETWORK_ERROR_PATTERN: (
        "Commands were lost or late. Check the network cable, close other programs, and run the doctor."
    ),
    r"position_limits|self_collision": "It is at a limit of its range. Guide it away by hand.",
    r"velocity|power_limit|tau_j_range|instability": "Lower the speed, and check tool.load_kg.",
}
_UNKNOWN_ERROR_ADVICE = "Desk shows the details."
_USER_STOP_ADVICE: dict[ArmModel, str] = {
    "panda": "Keep it pressed to guide the arm by hand, or release it when all is clear.",
    "fr3": "Release it when all is clear, and choose Execution mode in Desk.",
}
_GUIDING_ADVICE: dict[ArmModel, str] = {
    "panda": "When it is in place, let go of its buttons and release the user stop.",
    "fr3": "When it is in place, let go of its buttons and choose Execution mode in Desk.",
}
_IDLE_LINK_ADVICE: dict[ArmModel, str] = {
    "panda": "Check the cable, and that FCI is active in Desk. It reconnects by itself.",
    "fr3": (
        "Programming mode pauses the link, so choose Execution mode in Desk after guiding. Otherwise check "
        "the cable, and that FCI is active. It reconnects by itself."
    ),
}


def get_idle_link_advice(model: ArmModel) -> str:
    """Return the advice for a link that was lost while no motion ran."""
    return _IDLE_LINK_ADVICE[model]


def has_network_reflex(state: franky.RobotState) -> bool:
    """Return whether the robot is in a reflex that only lost commands caused, as when a client vanishes."""
    error_names = _get_reflex_error_names(state)
    return bool(error_names) and all(re.search(_NETWORK_ERROR_PATTERN, name) for name in error_names)


def describe_robot_mode(
    model: ArmModel, state: franky.RobotState, command_success_rate: float | None
) -> tuple[ArmMode, str]:
    """Return the arm mode of `state`, and for a fault its cause and advice. A moving arm is "ready"."""
    match state.robot_mode:
        case franky.RobotMode.UserStopped:
            return "user_stop", _USER_STOP_ADVICE[model]
        case franky.RobotMode.Guiding:
            return "guiding", _GUIDING_ADVICE[model]
        case franky.RobotMode.Other:
            return "brakes_locked", "Unlock the joints in Desk."
        case franky.RobotMode.AutomaticErrorRecovery:
            return "reflex", "It is recovering."
    error_names = _get_reflex_error_names(state)
    if not error_names:
        return (
            ("reflex", _UNKNOWN_ERROR_ADVICE)
            if state.robot_mode == franky.RobotMode.Reflex
            else ("ready", "")
        )
    cause = ", ".join(error_names)
    advice = next(
        (advice for pattern, advice in _ADVICE_BY_ERROR_PATTERN.items() if re.search(pattern, cause)),
        _UNKNOWN_ERROR_ADVICE,
    )
    if command_success_rate is not None and command_success_rate < 1:
        cause += f", at a command success rate of {command_success_rate:.0%}"
    return "reflex", f"It reports {cause}. {advice}"


def _get_reflex_error_names(state: franky.RobotState) -> list[str]:
    """Return the active errors, or else those of the last motion during a reflex.

    Most errors end when the arm halts, and `last_motion_errors` persists after the recovery.
    """
    error_names = re.findall(r"\w+", repr(state.current_errors))
    if not error_names and state.robot_mode == franky.RobotMode.Reflex:
        return re.findall(r"\w+", repr(state.last_motion_errors))
    return error_names
