"""Address resolution and port probing without franky, whose timeout is a minute."""

import ipaddress
import socket

from backend.common.errors import DeviceError

ROBOT_PORT = 1337
GRIPPER_PORT = 1338
_PROBE_TIMEOUT_S = 1.5


class PortUnreachableError(DeviceError):
    """The control box does not accept connections on a port."""


def resolve_address(host: str) -> str:
    """Resolve `host` to an IPv4 address. Raises `DeviceError` if it is invalid or unknown."""
    try:
        if not any(character.isalpha() for character in host):  # the resolver accepts malformed addresses
            return str(ipaddress.IPv4Address(host))
        return socket.gethostbyname(host)
    except (OSError, ValueError, TypeError) as error:
        raise DeviceError(
            f"arm.host must be an IPv4 address without a port, or a known host name, got {host!r}."
        ) from error


def is_simulator_address(address: str) -> bool:
    """Return whether `address` is a loopback address, which only a simulator uses."""
    return ipaddress.ip_address(address).is_loopback


def require_open_port(address: str, port: int) -> None:
    """Raise `PortUnreachableError` unless `address` accepts a TCP connection on `port`.

    Probe once per connection. Probes fill the server's backlog, and libfranka times out before TCP retries.
    """
    try:
        socket.create_connection((address, port), _PROBE_TIMEOUT_S).close()
    except ConnectionRefusedError as error:
        hand_advice = "Choose Franka Hand in Desk's settings, or name another gripper under [gripper]."
        advice = "Activate FCI in Desk." if port == ROBOT_PORT else hand_advice
        raise PortUnreachableError(f"{address} refuses connections on port {port}. {advice}") from error
    except OSError as error:
        raise PortUnreachableError(
            f"{address} does not respond ({error.strerror or 'timed out'}). "
            "Check that the control box is on, that the cable goes to its LAN port, and that this machine "
            "has an address on its network."
        ) from error
