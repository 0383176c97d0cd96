"""The `posedeck inspect` command: finds objects and grasps at pixels of a saved capture."""

import re
from pathlib import Path

import click

from app.cli_options import (
    DIRECTORY_PATH_TYPE,
    PATH_TYPE,
    add_capture_options,
    cell_option,
    json_option,
    print_json,
)
from backend.perception.capture_formats.options import CaptureOptions

MAX_PIXEL_COUNT = 200


def _parse_pixels(
    _context: click.Context, _option: click.Parameter, arguments: tuple[str, ...]
) -> list[tuple[int, int]]:
    if len(arguments) > MAX_PIXEL_COUNT:
        raise click.BadParameter(f"expected at most {MAX_PIXEL_COUNT} pixels, got {len(arguments)}.")
    pixels = []
    for argument in arguments:
        if not (match := re.fullmatch(r"\s*(-?\d{1,9})\s*,\s*(-?\d{1,9})\s*", argument)):
            raise click.BadParameter(f"expected two integers such as 320,240, got {argument!r}.")
        pixels.append((int(match[1]), int(match[2])))
    return pixels


@click.command("inspect")
@click.argument("capture_path", metavar="CAPTURE", type=PATH_TYPE)
@click.option(
    "--pixel",
    "pixels",
    metavar="U,V",
    multiple=True,
    required=True,
    callback=_parse_pixels,
    help="From the top left. Each selects one object.",
)
@click.option("--out", "output_directory", type=DIRECTORY_PATH_TYPE, required=True, metavar="DIR")
@click.option("--approach", type=click.Choice(["any", "top", "tilted", "side"]), default="any")
@click.option("--model", "use_model", is_flag=True, help="Segment with SAM 2.1, from the `models` extra.")
@add_capture_options
@cell_option
@json_option
def inspect_command(
    capture_path: Path,
    pixels: list[tuple[int, int]],
    output_directory: Path,
    approach: str,
    use_model: bool,
    capture_options: CaptureOptions,
    cell: Path | None,
    as_json: bool,
) -> None:
    """Find objects and their grasps at pixels of a saved capture.

    CAPTURE is a directory, one of its images, or a RealSense recording. Each pixel gets a mask,
    measurements, candidates and a pose card. The exit status is 0 even if a pixel has no
    depth or its object has no grasp.
    """
    from app.capture_source import CaptureSource
    from backend.common.errors import InputError
    from backend.config.cell import load_cell
    from backend.perception.capture import build_capture_observation
    from backend.robot.model import RobotModel

    robot = RobotModel(load_cell(cell))
    capture = CaptureSource(capture_path, capture_options, robot.cell).load_selected_frame()
    frame = capture.frame
    for note in capture.notes:
        click.echo(note, err=True)
    height, width = frame.depth.shape
    for u, v in pixels:
        if not (0 <= u < width and 0 <= v < height):
            raise InputError(f"Pixel {u},{v} is outside the capture's {width}×{height} image.")
    output_directory.mkdir(parents=True, exist_ok=True)

    from app.core.kernel_compiler import compile_missing_kernels
    from app.reports.capture_inspection import CaptureInspector, format_pixel_result

    compile_missing_kernels(("backend",))
    observation = build_capture_observation(frame, robot)
    inspector = CaptureInspector(robot, observation, output_directory.resolve())
    results = [inspector.inspect_pixel(u, v, approach, use_model) for u, v in pixels]
    reach_status = "not checked" if observation.arm is None else "checked"
    if as_json:
        print_json(
            {
                "selections": results,
                "reach": reach_status,
                "T_base_camera": inspector.T_base_camera,
                "notes": capture.notes,
            }
        )
        return
    for result in results:
        click.echo(format_pixel_result(result))
    if frame.T_base_camera is None:
        click.echo("Reach was not checked: the capture has no camera pose, so its support plane is z = 0.")
    elif observation.arm is None:
        click.echo('Reach was not checked: the capture shows the robot, but camera.json has no "joints".')
