"""`linesvc inspect`"""

import json
import sys
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from linesvc.cli.options import (
    BayerOption,
    BitDepthOption,
    ConfigOption,
    DaskOption,
    JobsOption,
    ModelArgument,
    RecipeOption,
    ScaleOption,
)
from linesvc.cli.progress import show_progress
from linesvc.errors import ImageError

app = typer.Typer(add_completion=False)


@app.command("inspect")
def run_inspection(
    model_path: ModelArgument,
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Images, or directories to search. Masks are skipped."),
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object per image.")] = False,
    overlay_directory: Annotated[
        Path | None,
        typer.Option(
            "--overlays", metavar="DIR", help="Save each image here, with its result and its anomaly map."
        ),
    ] = None,
    config_path: ConfigOption = None,
    recipe_number: RecipeOption = None,
    mm_per_pixel: ScaleOption = None,
    bit_depth: BitDepthOption = None,
    bayer: BayerOption = None,
    thread_count: Annotated[
        int,
        typer.Option(
            "--threads",
            min=1,
            max=256,
            help="Inspect each image on this many threads. --jobs is the number of images at once.",
        ),
    ] = 1,
    jobs: JobsOption = None,
    dask_address: DaskOption = None,
) -> None:
    """Inspect image files with a model, and print one line per image, in name order.

    Exit code: 0 if every file was read, whatever its verdict; 1 if any was unreadable (its verdict is
    `uninspected`); 2 if the command could not run, or found no image.
    """
    from joblib import cpu_count

    from linesvc.api import Result, load_model, load_rules
    from linesvc.evaluation.overlay import get_overlay_paths, inspect_sample, save_overlay, summarize_result
    from linesvc.image_io import PixelEncoding, find_images
    from linesvc.parallel import parallel_backend, parallel_map
    from linesvc.reasons import ReasonCode
    from linesvc.samples import Sample

    rules = load_rules(config_path, recipe_number, mm_per_pixel)
    image_paths = [image_path for path in paths for image_path in find_images(path)]
    if not image_paths:
        raise ImageError(f"no images in {', '.join(map(str, paths))}")
    model = load_model(model_path)
    encoding = PixelEncoding(bit_depth, bayer)
    samples = [Sample(path.absolute(), None, encoding=encoding) for path in image_paths]
    overlay_paths = get_overlay_paths(image_paths, overlay_directory or Path())
    task = partial(
        inspect_sample,
        model.inspector,
        rules,
        with_overlay=overlay_directory is not None,
        thread_count=thread_count,
    )
    if jobs is None and thread_count > 1:
        jobs = max(1, cpu_count() // thread_count)

    verdict_counts: Counter[str] = Counter()
    has_unreadable_file = False
    sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)  # type: ignore[union-attr]
    with (
        parallel_backend(jobs, dask_address),
        show_progress(len(image_paths) > 1) as progress,
        closing(parallel_map(task, samples, "Inspecting", progress)) as outputs,
    ):
        for path, overlay_path, (result, overlay) in zip(image_paths, overlay_paths, outputs, strict=True):
            verdict_counts[result.verdict] += 1
            has_unreadable_file |= result.reason_code == ReasonCode.UNREADABLE_FILE
            save_overlay(overlay_path, overlay)
            if as_json:
                print(json.dumps(Result.from_inspection(result, model.id, path).to_dict()))
            else:
                print(f"{result.verdict:<12}{path}  {summarize_result(result)}")
    if len(image_paths) > 1:
        totals = ", ".join(f"{count} {verdict}" for verdict, count in sorted(verdict_counts.items()))
        print(totals, file=sys.stderr)
    raise typer.Exit(int(has_unreadable_file))
