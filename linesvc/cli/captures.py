"""linesvc captures"""

import time
from pathlib import Path
from typing import Annotated, Literal

import typer

from linesvc.cli.common import (
    ConfigArgument,
    JsonOption,
    RecipeArgument,
    create_command_group,
    create_user_context,
    format_time,
    open_data_directory,
    parse_time,
    print_json,
    print_records,
)
from linesvc.cli.options import (
    BayerOption,
    BitDepthOption,
    FormatOption,
    GoodOption,
    SplitOption,
    TaskOption,
    UnannotatedOption,
    create_dataset_options,
    print_diagnostic,
)
from linesvc.errors import LinesvcError
from linesvc.results import Outcome
from linesvc.samples import Box
from linesvc.services import captures, labels
from linesvc.services.captures import CaptureDetails

app = create_command_group("Find and label recorded parts, and import and export labels.")

KeyArgument = Annotated[str, typer.Argument(help="A capture's key, as printed by `find` and `queue`.")]
LimitOption = Annotated[int, typer.Option(min=1, max=100_000)]
DirectoryArgument = Annotated[Path, typer.Argument(metavar="DIRECTORY")]


@app.command("find")
def find_captures(
    config_path: ConfigArgument,
    before: Annotated[str | None, typer.Option(metavar="TIME", help="At or before this local time.")] = None,
    plc_id: Annotated[int | None, typer.Option(min=0, max=2**63 - 1)] = None,
    verdict: Outcome | None = None,
    limit: LimitOption = 20,
    as_json: JsonOption = False,
) -> None:
    """List parts, newest first."""
    end_time = (parse_time(before) if before else time.time()) + 0.999  # includes the whole last second
    data_directory = open_data_directory(config_path)
    _print_captures(captures.search_captures(data_directory, end_time, plc_id, verdict, limit), as_json)


@app.command("queue")
def show_review_queue(
    config_path: ConfigArgument,
    recipe_number: RecipeArgument,
    limit: LimitOption = 20,
    as_json: JsonOption = False,
) -> None:
    """List the parts to label next."""
    _print_captures(labels.get_review_queue(open_data_directory(config_path), recipe_number, limit), as_json)


@app.command("image")
def save_image(
    config_path: ConfigArgument,
    key: KeyArgument,
    output_path: Annotated[Path, typer.Argument(metavar="FILE.png")],
) -> None:
    """Save a part's image as a lossless PNG."""
    from linesvc.image_io import encode_png

    output_path.write_bytes(encode_png(captures.load_image(open_data_directory(config_path), key)))


@app.command("label")
def set_label(
    config_path: ConfigArgument,
    key: KeyArgument,
    kind: Annotated[
        str, typer.Argument(help="`good`, a defect kind, or `-` to exclude the part from training.")
    ],
    grade: str | None = None,
    box_texts: Annotated[
        list[str] | None, typer.Option("--box", metavar="X0,Y0,X1,Y1", help="Repeatable.")
    ] = None,
    is_fully_annotated: Annotated[
        bool, typer.Option("--complete", help="There is no defect outside the boxes.")
    ] = False,
) -> None:
    """Set a part's ground-truth label."""
    boxes = [_parse_box(text) for text in box_texts or ()]
    context = create_user_context(config_path)
    label = labels.set_label(context, key, None if kind == "-" else kind, grade, boxes, is_fully_annotated)
    print(f"{key}: {label.annotations[-1]}")


@app.command("undo")
def undo_label(config_path: ConfigArgument, key: KeyArgument) -> None:
    """Undo a part's latest label."""
    label = labels.undo_label(create_user_context(config_path), key)
    print(f"{key}: {label.annotation or 'no label'}")


@app.command("export")
def export_dataset(
    config_path: ConfigArgument,
    recipe_number: RecipeArgument,
    output_directory: DirectoryArgument,
    export_format: Annotated[
        Literal["directories", "coco"],
        typer.Option("--format", help="A directory per class, or COCO for annotation tools."),
    ] = "directories",
) -> None:
    """Write a recipe's training images and labelled parts as a dataset for `linesvc train`."""
    from linesvc.cli.progress import show_progress
    from linesvc.services.label_import_export import export_coco, export_labels

    with show_progress() as progress:
        export = export_coco if export_format == "coco" else export_labels
        image_count = export(open_data_directory(config_path), recipe_number, output_directory, progress)
    print(f"Exported {image_count} images to {output_directory}")


@app.command("import")
def import_dataset(
    config_path: ConfigArgument,
    recipe_number: RecipeArgument,
    source_directory: DirectoryArgument,
    is_training_set: Annotated[
        bool, typer.Option("--teaching", help="These are the model's training set: hold none out.")
    ] = False,
    task: TaskOption = None,
    good_names: GoodOption = None,
    split: SplitOption = None,
    dataset_format: FormatOption = None,
    unannotated: UnannotatedOption = None,
    bit_depth: BitDepthOption = None,
    bayer: BayerOption = None,
) -> None:
    """Import a dataset that `linesvc train` can read, with all its splits unless --teaching is given.

    Importing an image again with another label corrects its label.
    """
    from linesvc.cli.progress import show_progress
    from linesvc.services.label_import_export import import_labels

    source_directory = source_directory.absolute()  # Dropping privileges changes the working directory.
    options = create_dataset_options(good_names, split, dataset_format, unannotated, bit_depth, bayer)
    context = create_user_context(config_path)
    with show_progress() as progress:
        counts = import_labels(
            context.data_directory,
            recipe_number,
            source_directory,
            context.username,
            is_training_set=is_training_set,
            task=task,
            options=options,
            progress=progress,
            on_finding=print_diagnostic,
        )
    print(f"Imported {counts.imported_count} new images, of {counts.total_count}")
    if counts.corrected_count:
        print(f"Corrected the labels of {counts.corrected_count} images")
    if counts.kept_count:
        print(f"Kept the labels of {counts.kept_count} images, which are newer than the dataset's")


def _parse_box(text: str) -> Box:
    try:
        x0, y0, x1, y1 = map(int, text.split(","))
    except ValueError:
        raise LinesvcError(f"invalid box {text!r}; expected four integers, such as 10,20,50,60") from None
    return x0, y0, x1, y1


def _print_captures(capture_list: list[CaptureDetails], as_json: bool) -> None:
    if as_json:
        return print_json(capture_list)
    rows = (
        (
            capture.key,
            format_time(verdict.time),
            verdict.plc_id,
            verdict.recipe,
            verdict.version,
            verdict.verdict,
            verdict.score,
            capture.retention_reason,
            capture.annotation,
        )
        for capture in capture_list
        if (verdict := capture.verdict)
    )
    print_records(("key", "time", "PLC id", "recipe", "version", "verdict", "score", "image", "label"), rows)
