"""`linesvc camera`: commissioning commands."""

import re
from contextlib import closing
from itertools import count, islice
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from linesvc.camera.device_report import read_device_report
from linesvc.camera.flat_field import FlatField
from linesvc.camera.image_quality_monitor import get_reference_path
from linesvc.camera.snapshot import (
    ExposureStatistics,
    require_image,
)
from linesvc.cli.camera_views import CameraView, resolve_camera_name, resolve_recipe_number
from linesvc.config import Config
from linesvc.config.camera_profile import load_profile
from linesvc.errors import CameraError, ConfigError, LinesvcError
from linesvc.image_io import canonicalize_image, encode_png
from linesvc.runtime.active_recipe import ActiveRecipe
from linesvc.storage.recipes import RecipeStore

app = typer.Typer(
    help="Find, configure and calibrate a camera. Stop the line first: it has exclusive access.",
    add_completion=False,
    no_args_is_help=True,
)

ConfigArgument = Annotated[Path, typer.Argument(metavar="CONFIG", help="The daemon's YAML file.")]
RecipeOption = Annotated[
    int | None,
    typer.Option(
        "--recipe", help="The recipe number, if there are several. It selects the view and its camera."
    ),
]
CameraOption = Annotated[
    str | None, typer.Option("--camera", help="A name under `cameras`.", show_default="the first")
]
TimeoutOption = Annotated[float, typer.Option("--wait", min=0, help="Timeout for each frame, in seconds.")]

FLAT_FIELD_FRAME_COUNT = 16


@app.command("list")
def list_cameras(
    producer_path: Annotated[
        Path | None,
        typer.Option("--producer", help="A .cti file.", show_default="all in GENICAM_GENTL64_PATH"),
    ] = None,
) -> None:
    """List the cameras of each producer. A GigE producer broadcasts to discover them."""
    from linesvc.camera.gentl import Producer, find_producers

    device_count = 0
    for path in find_producers(producer_path):
        print(path)
        try:
            (producer := Producer(path)).close()
        except CameraError as error:
            print(f"  {error}")
            continue
        device_count += len(producer.devices)
        for message in producer.discovery_errors:
            print(f"  {message}")
        for device in producer.devices:
            print(f"  serial {device.serial}: {device.vendor} {device.model} ({device.transport})")
        if not producer.devices:
            print("  no camera")
    raise typer.Exit(not device_count)


@app.command("features")
def list_features(
    config_path: ConfigArgument,
    match: Annotated[str, typer.Argument(help="Show only the names that contain this text.")] = "",
    camera_name: CameraOption = None,
) -> None:
    """Show each node with its current and allowed values."""
    config = Config.load(config_path)
    if config.get_cameras()[camera_name := resolve_camera_name(config, camera_name)].replay:
        raise ConfigError("a replayed directory has no features")
    report = read_device_report(config, camera_name, match)
    print(report.feature_table)
    if report.setting_error:
        raise CameraError(report.setting_error)


@app.command("snap")
def capture_snapshots(
    config_path: ConfigArgument,
    output_directory: Annotated[
        Path | None, typer.Option("--out", help="Save the frames in this directory, as training images.")
    ] = None,
    frame_count: Annotated[int, typer.Option("--count", min=1, help="The number of frames.")] = 1,
    is_immediate: Annotated[bool, typer.Option("--now", help="Do not wait for a trigger or a part.")] = False,
    recipe_number: RecipeOption = None,
    camera_name: CameraOption = None,
    timeout_s: TimeoutOption = 30,
) -> None:
    """Capture frames, and print their focus and exposure. Exits with 1 if any was lost."""
    view = CameraView.resolve(Config.load(config_path), camera_name, recipe_number)
    if output_directory:
        output_directory.mkdir(parents=True, exist_ok=True)
    unused_paths = (
        path
        for number in count(1)
        if not (path := (output_directory or Path()) / f"{number:05}.png").exists()
    )
    image_count = last_counter = 0
    with closing(view.capture_frames(timeout_s, is_immediate)) as frames:
        for frame in islice(frames, frame_count):
            if frame.counter > last_counter + 1 and not is_immediate:
                print(f"{frame.counter - last_counter - 1} lost")
            last_counter, image = frame.counter, frame.image
            if image is None:
                print(f"{frame.counter}: {frame.fault}", flush=True)
                continue
            image_count += 1
            statistics = ExposureStatistics.from_image(image)
            line = f"{frame.counter}: {image.shape[1]} x {image.shape[0]}  {statistics}"
            if output_directory:
                (path := next(unused_paths)).write_bytes(encode_png(canonicalize_image(image)))
                line += f"  {path}"
            print(line, flush=True)
    raise typer.Exit(image_count < (frame_count if is_immediate else last_counter))


@app.command("calibrate")
def calibrate_recipe(
    config_path: ConfigArgument,
    is_flat_field: Annotated[
        bool, typer.Option("--flat", help="Flat field, from a white target that fills the frame.")
    ] = False,
    square_mm: Annotated[
        float | None,
        typer.Option(
            "--chessboard",
            metavar="MM",
            help="Scale, lens and perspective, from a chessboard with this square size.",
        ),
    ] = None,
    part_size: Annotated[
        str | None,
        typer.Option("--part", metavar="MMxMM", help="Scale, from a part of this size, such as 600x300."),
    ] = None,
    recipe_number: RecipeOption = None,
    camera_name: CameraOption = None,
    timeout_s: TimeoutOption = 30,
) -> None:
    """Measure a recipe's flat field or scale, from a target under the camera."""
    if is_flat_field + (square_mm is not None) + (part_size is not None) != 1:
        raise LinesvcError("give one of --flat, --chessboard and --part")
    sizes_mm = [] if is_flat_field else _parse_sizes_mm(part_size or str(square_mm), 2 if part_size else 1)
    config = Config.load(config_path)
    view = CameraView.resolve(config, camera_name, recipe_number)
    if (number := view.recipe_number) is None:
        raise ConfigError("a calibration is stored with a recipe: list one under `recipes`")
    if is_flat_field and view.camera_config.replay:
        raise ConfigError("a flat field does not apply to replayed images")
    if number not in (store := RecipeStore(config.data_dir)).list_numbers():
        store.create_recipe(number, f"Recipe {number}")
    if is_flat_field:
        _calibrate_flat_field(view, store, number, timeout_s)
    else:
        _calibrate_scale(view, store, number, sizes_mm, timeout_s)


@app.command("relearn")
def reset_optics_reference(config_path: ConfigArgument, recipe_number: RecipeOption = None) -> None:
    """Fit a new optics reference to the next parts. Works while the line runs."""
    config = Config.load(config_path)
    if (number := resolve_recipe_number(config, recipe_number)) is None:
        raise ConfigError("there is no recipe yet")
    store, is_product = RecipeStore(config.data_dir), number == config.get_product_number(number)
    for view_number in set(config.get_view_recipe_numbers(number) if is_product else [number]) & set(
        store.list_numbers()
    ):
        setup_key = ActiveRecipe.load(config, store, view_number).camera_setup.key
        get_reference_path(config.data_dir, setup_key).unlink(missing_ok=True)
    print(f"Recipe {number}: a new optics reference will be fitted to the next parts.")


def _calibrate_flat_field(view: CameraView, store: RecipeStore, number: int, timeout_s: float) -> None:
    is_burst = (
        view.has_view_sequence and not view.camera_config.stitch
    )  # only a trigger tells its views apart
    with closing(view.capture_frames(timeout_s, is_immediate=not is_burst, use_flat_field=False)) as frames:
        images = map(require_image, islice(frames, FLAT_FIELD_FRAME_COUNT))
        total = sum(image * np.float32(1 / np.iinfo(image.dtype).max) for image in images)
    is_line_scan = load_profile(view.camera_config.profile).line_scan
    flat_field = FlatField.measure(np.asarray(total) / FLAT_FIELD_FRAME_COUNT, is_line_scan)
    store.save_calibration(number, flat_field.to_bytes())
    print(f"Recipe {number}: flat field saved; maximum gain {flat_field.coarse_gain.max():.2f}x.")
    if store.get_recipe(number).active_version:
        print("Its model was trained without this correction: capture new images and train it again.")


def _calibrate_scale(
    view: CameraView, store: RecipeStore, number: int, sizes_mm: list[float], timeout_s: float
) -> None:
    """`sizes_mm` holds the two sides of a part, or the side of a chessboard square."""
    from linesvc.camera.scale_calibration import fit_chessboard, measure_part_scale

    # A line-scan image contains the whole target only if it is triggered or stitched as a part.
    is_line_scan = load_profile(view.camera_config.profile).line_scan or view.camera_config.stitch
    with closing(
        view.capture_frames(timeout_s, is_immediate=not is_line_scan, use_flat_field=False)
    ) as frames:
        image = require_image(next(frames)).copy()
    if len(sizes_mm) == 2:
        mm_per_pixel = measure_part_scale(image, (sizes_mm[0], sizes_mm[1]))
        store.save_calibration(number, mm_per_pixel=mm_per_pixel)
        print(f"Recipe {number}: {mm_per_pixel:.5f} mm per pixel.")
    else:
        fit = fit_chessboard(image, sizes_mm[0])
        store.save_calibration(number, plane=fit.calibration)
        print(f"Recipe {number}: {fit}")
    if view.config.get_recipe_settings(number).mm_per_pixel:
        print("The config's mm_per_pixel overrides this value: remove it to use the calibration.")


def _parse_sizes_mm(text: str, size_count: int) -> list[float]:
    pattern = r"\s*[x*\u00d7]\s*".join([r"(\d*\.?\d+)"] * size_count) + r"\s*(?:mm)?"
    match = re.fullmatch(pattern, text.lower().strip())
    if not match or not all(sizes := [float(size) for size in match.groups()]):
        example = "600x300" if size_count == 2 else "20"
        raise LinesvcError(f"{text!r} is not a size in mm; expected a value such as {example}")
    return sizes
