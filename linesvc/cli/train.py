"""`linesvc train`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from linesvc.cli.options import (
    BayerOption,
    BitDepthOption,
    DaskOption,
    FormatOption,
    GoodOption,
    JobsOption,
    SplitOption,
    TaskOption,
    TimeBudgetOption,
    UnannotatedOption,
    create_dataset_options,
    prepare_output_file,
    print_text,
)
from linesvc.cli.progress import show_progress

app = typer.Typer(add_completion=False)


@app.command("train")
def run_training(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="A subdirectory per label, or an annotation export.")
    ],
    output_path: Annotated[Path, typer.Option("--out", metavar="MODEL", help="The model file to write.")],
    task: TaskOption = None,
    good_names: GoodOption = None,
    split: SplitOption = None,
    dataset_format: FormatOption = None,
    unannotated: UnannotatedOption = None,
    bit_depth: BitDepthOption = None,
    bayer: BayerOption = None,
    method: Annotated[
        str | None,
        typer.Option(
            "--method",
            metavar="NAME",
            help="auto, linesvc, deep, marble-paper, or tile-paper: with STAT_r1, STAT_r2d1, STAT_r2d2, LBP, "
            "LBP_riu81, LBP_riu162 or LBP_riu243.",
            show_default="auto",
        ),
    ] = None,
    false_reject_percent: Annotated[
        float,
        typer.Option(
            "--false-rejects", metavar="PERCENT", min=0.1, max=25, help="The target false reject rate."
        ),
    ] = 2.0,
    weights_directory: Annotated[
        Path | None,
        typer.Option(
            "--weights",
            metavar="DIR",
            help="For auto and deep: a local copy of DINOv2.",
            show_default="from the model hub",
        ),
    ] = None,
    time_budget_ms: TimeBudgetOption = None,
    mm_per_pixel: Annotated[
        float | None, typer.Option("--mm-per-pixel", help="The scale, to state the detection limits in mm.")
    ] = None,
    jobs: JobsOption = None,
    dask_address: DaskOption = None,
) -> None:
    """Train a model on a directory of images.

    With a subdirectory `good` it trains a defect detector, and every other subdirectory is a defect class;
    `good` alone is enough. `x_mask.png` beside `x.jpg` localises the defect. It also reads the MVTec AD
    layout, and COCO, YOLO, Pascal VOC, LabelMe and CVAT annotations.

    Pictures of the outliers among the good parts are written to the directory MODEL.outliers.

    Exit code: 0 if the model was written; 2 if not, and then MODEL is unchanged.
    """
    from linesvc.api import check_model_overwrite, train_model
    from linesvc.image_io import OVERLAY_SUFFIX

    options = create_dataset_options(good_names, split, dataset_format, unannotated, bit_depth, bayer)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    check_model_overwrite(output_path)
    prepare_output_file(output_path)
    with show_progress() as progress:
        model = train_model(
            directory,
            task=task,
            method=method,
            false_reject_rate=false_reject_percent / 100,
            weights=weights_directory,
            time_budget_ms=time_budget_ms,
            mm_per_pixel=mm_per_pixel,
            options=options,
            on_finding=print_text,
            jobs=jobs,
            dask=dask_address,
            progress=progress,
        )
    outlier_directory = output_path.with_name(f"{output_path.name}.outliers")
    for stale_path in outlier_directory.rglob(f"*{OVERLAY_SUFFIX}"):
        stale_path.unlink()
    overlay_paths = model.save_outlier_overlays(outlier_directory)
    model.save(output_path)

    summary = model.training_summary
    assert summary is not None
    class_counts = ", ".join(f"{count} {name}" for name, count in summary.class_counts.items())
    print_text(f"Trained {model.method} on {sum(summary.class_counts.values())} parts: {class_counts}")
    for note in summary.notes:
        print_text(note)
    if summary.outlier_paths:
        print("These good parts are outliers. Review them, and move any that is defective:")
        for path, overlay_path in overlay_paths.items():
            print_text(f"  {path}  (picture: {overlay_path})")
    print(f"Wrote model {model.id} to {output_path}")
