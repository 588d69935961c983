"""`linesvc repeatability`"""

from pathlib import Path
from typing import Annotated

import typer

from linesvc.cli.options import ConfigOption, ModelArgument, RecipeOption, ScaleOption
from linesvc.errors import ConfigError, DatasetError

app = typer.Typer(add_completion=False)


@app.command("repeatability")
def run_repeatability(
    model_path: ModelArgument,
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Images of repeated passes of one part.")
    ],
    tolerance_mm: Annotated[
        float | None,
        typer.Option("--tolerance-mm", min=0.001, max=1000, help="Overrides the recipe's size.tolerance_mm."),
    ] = None,
    config_path: ConfigOption = None,
    recipe_number: RecipeOption = None,
    mm_per_pixel: ScaleOption = None,
) -> None:
    """Measure the repeatability of the dimensions, from passes of one part.

    Exit code: 0 if it suffices for every tolerance, 1 if not, 2 if the command could not run.
    """
    from linesvc.api import load_model, load_rules
    from linesvc.config.rules import Rules
    from linesvc.evaluation.repeatability import MAX_PRECISION_TO_TOLERANCE, measure_repeatability
    from linesvc.image_io import find_images

    rules = load_rules(config_path, recipe_number, mm_per_pixel)
    size_rules = rules.size.model_copy(update={"tolerance_mm": tolerance_mm or rules.size.tolerance_mm})
    if not rules.mm_per_pixel:
        raise ConfigError("there is no scale: give --mm-per-pixel, or --config with a calibrated recipe")
    if not size_rules.needs_scale:
        raise ConfigError("there is no tolerance: give --tolerance-mm, or --config with a recipe's `size`")
    inspector = load_model(model_path).inspector
    scale_rules = Rules(mm_per_pixel=rules.mm_per_pixel, calibration=rules.calibration)
    passes = []
    for image_path in (image_path for path in paths for image_path in find_images(path)):
        result, _ = inspector.inspect_file(image_path, scale_rules)
        if result.dimensions is None:
            reason = result.reason if result.verdict == "uninspected" else "the part has no whole outline"
            raise DatasetError(f"{image_path} cannot be measured: {reason}")
        passes.append(result.dimensions)

    rows = measure_repeatability(passes, size_rules)
    print(f"{f'{len(passes)} passes':<18}{'mean':>10}{'std':>8}{'range':>8}{'of tolerance':>14}")
    for row in rows:
        ratio = "-" if row.precision_to_tolerance is None else f"{row.precision_to_tolerance:.0%}"
        print(
            f"{row.quantity:<18}{row.mean_mm:>10.3f}{row.standard_deviation_mm:>8.3f}"
            f"{row.range_mm:>8.3f}{ratio:>14}"
        )
    limit = f"{MAX_PRECISION_TO_TOLERANCE:.0%} of the tolerance"
    if insufficient := [row.quantity for row in rows if not row.is_sufficient]:
        print(f"Not sufficient: the scatter of {', '.join(insufficient)} exceeds {limit}.")
        raise typer.Exit(1)
    print(f"Sufficient: the scatter is within {limit}.")
