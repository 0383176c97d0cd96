"""The `posedeck unlock` command: unlocks the brakes and activates FCI through Desk."""

import contextlib
import signal
import time
from pathlib import Path

import click

from app.cli_options import cell_option


@click.command("unlock")
@cell_option
@click.option("--host", metavar="ADDRESS", help="Unlock the robot at this address, with no cell file yet.")
@click.option("--save-login", is_flag=True, help="Only ask for the Desk login, and store it in the keyring.")
def unlock_command(cell: Path | None, host: str | None, save_login: bool) -> None:
    """Unlock the brakes and activate FCI, which stays active until Ctrl-C."""
    from app.terminal.operator_io import print_message
    from backend.common.errors import InputError
    from backend.config.cell import load_cell
    from hardware.franka import desk

    if cell and host is not None:
        raise InputError("--cell and --host are mutually exclusive.")
    hosts = [(host or "").strip()]
    if cell:
        hosts = [view.arm.host or "" for view in load_cell(cell).list_manipulator_cells() if view.is_real]
    if not (hosts := list(filter(None, hosts))):
        raise InputError(
            "Give a real robot, as --cell FILE or --host ADDRESS. A simulated arm has no brakes."
        )
    if save_login:
        for address in hosts:
            suffix = f" for {address}" if len(hosts) > 1 else ""
            username = click.prompt(f"Desk username{suffix}", err=True)
            password = click.prompt(f"Desk password{suffix}", hide_input=True, err=True)
            desk.save_desk_credentials(address, desk.DeskCredentials(username, password))
            print_message(f"Stored the Desk login for {address} in the system keyring.")
        return
    for address in hosts:
        desk.load_desk_credentials(address)  # fail before the confirmation
    click.confirm(f"{desk.format_unlock_warning(' and at '.join(hosts))} Unlock?", abort=True, err=True)
    with contextlib.ExitStack() as stack:
        for address in hosts:
            stack.enter_context(contextlib.closing(desk.DeskSession(address))).unlock_robot()
        print_message("The brakes are unlocked, and FCI is active until you press Ctrl-C here.")
        _wait_for_exit_signal()


def _wait_for_exit_signal() -> None:
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            time.sleep(3600)
