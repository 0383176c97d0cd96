"""The `posedeck calibrate` command: calibrates the cameras and the table height from the terminal."""

from pathlib import Path

import click

from app.cli_options import (
    FILE_PATH_TYPE,
    arm_option,
    cell_option,
    json_option,
    print_json,
    validate_arm_option,
)


@click.command("calibrate")
@cell_option
@click.option("--camera", "camera_names", multiple=True, metavar="NAME", help="[default: each in turn]")
@click.option(
    "--bases",
    "calibrates_bases",
    is_flag=True,
    help="Calibrate the transform between two arms, by their wrist cameras or by one fixed --camera.",
)
@arm_option("The manipulator that holds the board for a fixed camera. [default: the previous one]")
@click.option(
    "--by-hand",
    "use_hand_guiding",
    is_flag=True,
    help="Guide the arm by hand, even if there are earlier poses.",
)
@click.option(
    "--board",
    "board_path",
    type=FILE_PATH_TYPE,
    metavar="FILE.svg",
    help="Only write the board, to be printed.",
)
@click.option(
    "--import",
    "import_path",
    type=FILE_PATH_TYPE,
    help="Verify and save one camera's pose from easy_handeye, MoveIt or a 4×4 matrix. Moves nothing.",
)
@click.option(
    "--parent-frame",
    type=click.Choice(["base", "flange", "hand", "tcp"], case_sensitive=False),
    help="The frame in which --import gives the pose. [default: the one that the file names]",
)
@json_option
@click.pass_context
def calibrate_command(
    ctx: click.Context,
    cell: Path | None,
    camera_names: tuple[str, ...],
    calibrates_bases: bool,
    manipulator: str,
    use_hand_guiding: bool,
    board_path: Path | None,
    import_path: Path | None,
    parent_frame: str | None,
    as_json: bool,
) -> None:
    """Calibrate the cameras and the table height, or two bases. A simulated cell uses a simulated board."""
    from app.terminal.calibration import (
        calibrate_bases_in_terminal,
        calibrate_in_terminal,
        validate_camera_names,
    )
    from app.terminal.operator_io import print_message
    from backend.config.cell import load_cell

    if import_path and (board_path or use_hand_guiding):
        raise click.UsageError("--import excludes --board and --by-hand.")
    if parent_frame and not import_path:
        raise click.UsageError("--parent-frame needs --import.")
    if calibrates_bases and (import_path or board_path or manipulator or len(camera_names) > 1):
        raise click.UsageError("--bases excludes --import, --board, --arm and a second --camera.")
    results = {}
    base_results = {}
    if calibrates_bases:
        camera_name = camera_names[0] if camera_names else ""
        base_results["bases"] = calibrate_bases_in_terminal(load_cell(cell), camera_name, use_hand_guiding)
    elif import_path:
        from app.terminal.calibration_import import import_calibration

        cell_config = load_cell(cell)
        validate_arm_option(cell_config, manipulator)
        validate_camera_names(cell_config, camera_names)
        camera_name, *other_names = camera_names or cell_config.cameras
        if other_names:
            raise click.UsageError(f"--import needs one --camera of {', '.join(cell_config.cameras)}.")
        results = {
            camera_name: import_calibration(cell_config, camera_name, import_path, parent_frame, manipulator)
        }
    elif board_path:
        from backend.calibration.board import PRINT_INSTRUCTIONS, write_board_svg

        write_board_svg(board_path)
        print_message(f"Wrote {board_path}. {PRINT_INSTRUCTIONS}")
    else:
        cell_config = load_cell(cell)
        validate_arm_option(cell_config, manipulator)
        results = calibrate_in_terminal(cell_config, camera_names, use_hand_guiding, manipulator)
    if as_json:
        print_json({"cameras": results, "board": board_path, **base_results})
    ctx.exit(0 if all(result["accepted"] for result in (results | base_results).values()) else 1)
