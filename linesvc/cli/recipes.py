"""linesvc recipes"""

import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from linesvc.cli.common import (
    ConfigArgument,
    JsonOption,
    RecipeArgument,
    create_command_group,
    create_user_context,
    format_time,
    notify_line,
    open_data_directory,
    print_json,
    print_records,
)
from linesvc.errors import LinesvcError
from linesvc.ipc_messages import SelectRecipe
from linesvc.results import InspectionResult
from linesvc.services import captures, labels, model_versions, production, recipes, retraining, rules
from linesvc.services.context import UserContext
from linesvc.services.model_versions import ComparisonSummary, VersionDetails
from linesvc.services.recipes import RecipeDetails
from linesvc.services.teaching import MIN_TRAINING_PART_COUNT
from linesvc.storage.recipe_document import RecipeTask

JOB_POLL_INTERVAL_S = 0.1

app = create_command_group("Create, retrain and move recipes, and promote or roll back their versions.")

VersionArgument = Annotated[int, typer.Argument(metavar="VERSION")]
FileArgument = Annotated[Path, typer.Argument(metavar="FILE")]


@app.command("list")
def list_recipes(config_path: ConfigArgument, as_json: JsonOption = False) -> None:
    """List the recipes."""
    summaries = recipes.list_recipes(open_data_directory(config_path))
    if as_json:
        return print_json(summaries)
    rows = ((summary.number, summary.name, summary.active_version) for summary in summaries)
    print_records(("recipe", "name", "active version"), rows)


@app.command("show")
def show_recipe(
    config_path: ConfigArgument,
    recipe_number: RecipeArgument,
    version_number: Annotated[
        int | None, typer.Argument(metavar="VERSION", help="Show its comparison with the active version.")
    ] = None,
    threshold: Annotated[float | None, typer.Option(help="Count the errors at this threshold.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show a recipe's labels and versions, or one version."""
    data_directory = open_data_directory(config_path)
    recipe = recipes.get_recipe(data_directory, recipe_number)
    if threshold is not None:
        version_number = version_number or recipe.active_version
    if version_number is None:
        return print_json(recipe) if as_json else _print_recipe(recipe)
    version = model_versions.get_version(data_directory, recipe_number, version_number)
    return print_json(version) if as_json else _print_version(version, threshold)


@app.command("new")
def create_recipe(
    config_path: ConfigArgument, recipe_number: RecipeArgument, name: str, mm_per_pixel: float | None = None
) -> None:
    """Create a recipe without a model. Then `select` it, run good parts, and `teach`."""
    recipe = recipes.create_recipe(create_user_context(config_path), recipe_number, name, mm_per_pixel)
    print(f"Created recipe {recipe.number}, {recipe.name}")


@app.command("select")
def select_recipe(config_path: ConfigArgument, recipe_number: RecipeArgument) -> None:
    """Change the line over to a recipe, between two parts."""
    context = create_user_context(config_path)
    recipe_number = production.select_recipe(context, recipe_number)
    notify_line(context, SelectRecipe(number=recipe_number, source=None))
    print(f"Selected recipe {recipe_number}")


@app.command("teach")
def train_on_latest_parts(
    config_path: ConfigArgument,
    recipe_number: RecipeArgument,
    part_count: Annotated[
        int, typer.Option("--last", min=MIN_TRAINING_PART_COUNT, max=500, help="The number of parts.")
    ] = MIN_TRAINING_PART_COUNT,
) -> None:
    """Add the recipe's latest parts to its training set as good, and train a version."""
    context = create_user_context(config_path)
    latest_captures = captures.list_latest_captures(context.data_directory, recipe_number, part_count)
    if len(latest_captures) < part_count:
        raise LinesvcError(
            f"recipe {recipe_number} has images of {len(latest_captures)} parts, but --last is {part_count};"
            " run more parts"
        )
    labels.add_training_images(context, recipe_number, [capture.key for capture in latest_captures])
    _run_job(context, recipe_number)


@app.command("retrain")
def retrain_recipe(config_path: ConfigArgument, recipe_number: RecipeArgument) -> None:
    """Train a new version on the training set and the labels, and compare it. Ctrl-C cancels."""
    _run_job(create_user_context(config_path), recipe_number)


@app.command("recalibrate")
def recalibrate_recipe(config_path: ConfigArgument, recipe_number: RecipeArgument) -> None:
    """Copy the active version with a threshold fitted to the line's sampled good parts, and compare it."""
    _run_job(create_user_context(config_path), recipe_number, purpose="recalibration")


@app.command("compare")
def compare_version(
    config_path: ConfigArgument,
    recipe_number: RecipeArgument,
    version_number: VersionArgument,
    threshold: Annotated[
        float | None, typer.Option(help="Create and compare a copy with this threshold.")
    ] = None,
) -> None:
    """Compare a version with the active one on the holdout set."""
    _run_job(create_user_context(config_path), recipe_number, version_number, threshold)


@app.command("cancel")
def cancel_retraining(config_path: ConfigArgument) -> None:
    """Cancel the running retraining job."""
    job = retraining.cancel_retraining(create_user_context(config_path))
    print(f"Cancelled the retraining of recipe {job.recipe}")


@app.command("promote")
def promote_version(
    config_path: ConfigArgument,
    recipe_number: RecipeArgument,
    version_number: VersionArgument,
    override_reason: Annotated[
        str | None, typer.Option("--override", metavar="REASON", help="Promote it even if it is blocked.")
    ] = None,
) -> None:
    """Activate a version, between two parts."""
    context = create_user_context(config_path)
    model_versions.promote_version(context, recipe_number, version_number, override_reason)
    print(f"Promoted version {version_number} of recipe {recipe_number}")


@app.command("rollback")
def roll_back_version(config_path: ConfigArgument, recipe_number: RecipeArgument) -> None:
    """Reactivate the previously active version."""
    version_number = model_versions.roll_back_version(create_user_context(config_path), recipe_number)
    print(f"Rolled recipe {recipe_number} back to version {version_number}")


@app.command("rules")
def show_rules(
    config_path: ConfigArgument,
    recipe_number: RecipeArgument,
    should_roll_back: Annotated[
        bool, typer.Option("--rollback", help="Reactivate the previous rules.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """List the versions of a recipe's edited rules."""
    if should_roll_back:
        rules.roll_back_rules(create_user_context(config_path), recipe_number)
    details = rules.get_rules(open_data_directory(config_path), recipe_number)
    if as_json:
        return print_json(details)
    print(f"Rules version {details.active_version} is active. Version 0 is the config alone.")
    rows = (
        (
            version.number,
            format_time(version.creation_time),
            version.author,
            ", ".join(version.sections),
            version.note,
        )
        for version in details.versions
    )
    print_records(("version", "created", "author", "edited keys", "note"), rows)


@app.command("edit")
def update_recipe(
    config_path: ConfigArgument,
    recipe_number: RecipeArgument,
    name: str | None = None,
    is_archived: Annotated[bool | None, typer.Option("--archive/--no-archive")] = None,
    task: RecipeTask | None = None,
) -> None:
    """Rename or archive a recipe, or set its task."""
    context = create_user_context(config_path)
    recipes.update_recipe(context, recipe_number, name=name, is_archived=is_archived, task=task)


@app.command("export")
def export_recipe(
    config_path: ConfigArgument, recipe_number: RecipeArgument, output_path: FileArgument
) -> None:
    """Save a product's models, rules and labels in one file, for another line."""
    from linesvc.cli.options import prepare_output_file
    from linesvc.cli.progress import show_progress
    from linesvc.services import recipe_transfer

    data_directory = open_data_directory(config_path)
    prepare_output_file(output_path)
    with show_progress(sys.stderr.isatty()) as progress:
        result = recipe_transfer.export_recipe(data_directory, recipe_number, output_path, progress)
    print(f"Exported {result.describe()}, to {output_path}", *result.notes, sep="\n")


@app.command("import")
def import_recipe(
    config_path: ConfigArgument,
    input_path: FileArgument,
    number: Annotated[int | None, typer.Option(min=1, max=65535, help="Its number on this line.")] = None,
    name: Annotated[str | None, typer.Option(help="Its name on this line.")] = None,
) -> None:
    """Add an exported product. It is refused if another product has its number."""
    from linesvc.cli.progress import show_progress
    from linesvc.services import recipe_transfer

    # Open the file before dropping privileges, since it may be readable only by root.
    with recipe_transfer.open_export(input_path) as archive, show_progress(sys.stderr.isatty()) as progress:
        result = recipe_transfer.import_recipe(
            create_user_context(config_path), archive, progress, number, name
        )
    print(f"Imported {result.describe()}", *result.notes, sep="\n")


def _run_job(
    context: UserContext,
    recipe_number: int,
    source_version: int | None = None,
    threshold: float | None = None,
    purpose: retraining.JobPurpose = "training",
) -> None:
    """Start a retraining job, show its progress, and print the resulting version."""
    from linesvc.cli.progress import show_progress

    job = retraining.start_retraining(context, recipe_number, source_version, threshold, purpose)
    manager = retraining.RetrainingManager(context.data_directory)
    with show_progress() as progress:
        while job.state == "running":
            progress(job.stage, job.completed_count, job.total_count)
            time.sleep(JOB_POLL_INTERVAL_S)
            if not (latest_job := manager.get_latest_job()) or latest_job.pid != job.pid:
                raise LinesvcError("another retraining job has replaced this one; see `linesvc recipes show`")
            job = latest_job
    if job.version is None:
        raise LinesvcError(job.error or "the retraining was cancelled")
    _print_version(model_versions.get_version(context.data_directory, recipe_number, job.version))


def _print_recipe(recipe: RecipeDetails) -> None:
    counts = recipe.label_counts
    print(
        f"Recipe {recipe.number}, {recipe.name}: {counts.training_set} training images,"
        f" {counts.good} good ({counts.holdout_good} held out),"
        f" {counts.defective} bad ({counts.holdout_defective} held out)"
    )
    rows = (
        (
            version.number,
            "active" if version.number == recipe.active_version else version.load_error,
            version.model_id,
            format_time(version.creation_time),
            version.author,
            version.note,
        )
        for version in recipe.versions
    )
    print_records(("version", "state", "model", "created", "author", "note"), rows)


def _print_version(version: VersionDetails, threshold: float | None = None) -> None:
    print(f"Version {version.number}, model {version.model_id}: {version.note}")
    if version.comparison:
        _print_comparison(version.comparison, version.number)
    if (threshold := version.threshold if threshold is None else threshold) is not None:
        escapes = [score <= threshold for score in version.scores.defective]
        false_rejects = [score > threshold for score in version.scores.good]
        print(
            f"Threshold {threshold:.4g} misses {sum(escapes)} of {len(escapes)} bad parts,"
            f" and rejects {sum(false_rejects)} of {len(false_rejects)} good ones."
        )
    if version.is_active:
        print("This version is active.")
    elif version.blockers:
        print("Promotion is blocked:", *version.blockers, sep="\n  ")
    else:
        print("This version can be promoted.")


def _print_comparison(comparison: ComparisonSummary, version_number: int) -> None:
    for note in comparison.notes:
        print(note)
    if comparison.outlier_keys:
        print("Outliers among the good parts:", *comparison.outlier_keys)
    if not comparison.baseline_version:
        return
    holdout_counts = comparison.holdout_counts
    print(f"On {holdout_counts.good} good and {holdout_counts.defective} bad holdout parts:")
    rows = (
        (f"{error_type}s", counts.active, counts.candidate)
        for error_type, counts in comparison.error_counts.items()
    )
    print_records(("error", f"version {comparison.baseline_version}", f"version {version_number}"), rows)
    for pair in comparison.changed_predictions:
        change = f"{_format_prediction(pair.active_result)} -> {_format_prediction(pair.candidate_result)}"
        print(f"{pair.key} ({pair.kind or pair.grade}): {change}")


def _format_prediction(result: InspectionResult | None) -> str:
    return " ".join(filter(None, (result.verdict, result.grade))) if result else "-"
