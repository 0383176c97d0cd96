"""The `posedeck doctor` command: runs the health checks for this machine and a cell."""

from pathlib import Path

import click

from app.cli_options import FILE_PATH_TYPE, cell_option, json_option, print_json


@click.command("doctor")
@cell_option
@click.option("--host", metavar="ADDRESS", help="Check the robot at this address, with no cell file yet.")
@click.option(
    "--write-cell",
    "output_path",
    type=FILE_PATH_TYPE,
    metavar="FILE",
    help="With --host: write an initial cell file for the detected devices.",
)
@json_option
@click.pass_context
def doctor_command(
    ctx: click.Context, cell: Path | None, host: str | None, output_path: Path | None, as_json: bool
) -> None:
    """Check this machine and a cell. Moves nothing."""
    from app.doctor.cell_template import write_initial_cell_file
    from app.doctor.health_checks import run_health_checks
    from backend.common.errors import InputError
    from backend.config.cell import CellConfig, load_cell
    from backend.devices.health_check import STATUS_SYMBOLS

    if cell and host is not None:
        raise InputError("--cell and --host are mutually exclusive.")
    host = (host or "").strip()
    if output_path and not host:
        raise InputError("--write-cell requires the robot's address, as --host ADDRESS.")
    if output_path and output_path.exists():
        raise InputError(f"{output_path} already exists. Choose another path for --write-cell.")
    minimal_config = {"name": "new", "arm": {"kind": "franka", "host": host}}
    cell_config = CellConfig.model_validate(minimal_config) if host else load_cell(cell)

    health_report = run_health_checks(cell_config)
    name_width = max(len(finding.name) for finding in health_report.findings)
    for finding in health_report.findings:
        color = {"ok": "green", "warning": "yellow", "failed": "red"}.get(finding.health)
        status_symbol = click.style(STATUS_SYMBOLS[finding.health], fg=color, bold=True)
        click.echo(f"{status_symbol} {finding.name:{name_width}}  {finding.detail}", err=as_json)
        if finding.fix:
            click.echo(f"  {'':{name_width}}  {finding.fix}", err=as_json)
    if output_path:
        write_initial_cell_file(output_path, host, health_report)
        click.echo(f"Wrote {output_path}. Name its cameras, check each mount, then calibrate.", err=as_json)
    if as_json:
        from backend.common.serialization import to_stored_dict

        checks = [to_stored_dict(finding) for finding in health_report.findings]
        print_json(
            {
                "ok": health_report.is_healthy,
                "checks": checks,
                "cell": cell_config.model_dump(),
                "wrote": output_path,
            }
        )
    ctx.exit(0 if health_report.is_healthy else 1)
