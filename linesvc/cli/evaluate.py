"""`linesvc evaluate`"""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from linesvc.cli.options import (
    BayerOption,
    BitDepthOption,
    ConfigOption,
    DaskOption,
    FormatOption,
    GoodOption,
    JobsOption,
    ModelArgument,
    RecipeOption,
    ScaleOption,
    SplitOption,
    TaskOption,
    UnannotatedOption,
    create_dataset_options,
    prepare_output_file,
    print_diagnostic,
)
from linesvc.cli.progress import show_progress
from linesvc.cli.tables import print_table

if TYPE_CHECKING:
    from linesvc.evaluation.metrics import ConfusionMatrix, DefectMetrics, GradeMetrics, Metrics

app = typer.Typer(add_completion=False)

MAX_LISTED_UNINSPECTED_COUNT = 10  # --json lists all


@app.command("evaluate")
def run_evaluation(
    model_path: ModelArgument,
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="The test set, laid out as for `linesvc train`.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print the metrics as one JSON object.")] = False,
    report_path: Annotated[
        Path | None,
        typer.Option("--report", metavar="FILE", help="Write an HTML page with charts and the worst errors."),
    ] = None,
    task: TaskOption = None,
    good_names: GoodOption = None,
    split: SplitOption = None,
    dataset_format: FormatOption = None,
    unannotated: UnannotatedOption = None,
    bit_depth: BitDepthOption = None,
    bayer: BayerOption = None,
    config_path: ConfigOption = None,
    recipe_number: RecipeOption = None,
    mm_per_pixel: ScaleOption = None,
    jobs: JobsOption = None,
    dask_address: DaskOption = None,
) -> None:
    """Measure a model's error rates on labelled images, at its own threshold.

    Of a dataset with splits it takes the test split, or else the validation split.
    The task defaults to the model's. For a model trained with --task both, --task may select one of the two.

    Exit code: 0 if every file was read; 1 if any was unreadable (the metrics count it as `uninspected`);
    2 if the command could not run.
    """
    from linesvc.api import check_report_suffix, evaluate_model, load_model, load_rules
    from linesvc.reasons import ReasonCode

    options = create_dataset_options(good_names, split, dataset_format, unannotated, bit_depth, bayer)
    rules = load_rules(config_path, recipe_number, mm_per_pixel)
    model = load_model(model_path)
    if report_path:
        check_report_suffix(report_path)
        prepare_output_file(report_path)
    with show_progress() as progress:
        evaluation = evaluate_model(
            model,
            directory,
            task=task,
            rules=rules,
            options=options,
            jobs=jobs,
            dask=dask_address,
            progress=progress,
            on_finding=print_diagnostic,
        )

    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if as_json:
        print(json.dumps(evaluation.to_dict()))
    else:
        _print_metrics(evaluation.metrics)
    if report_path:
        evaluation.save_report(report_path)
        print(f"Wrote {report_path}", file=sys.stderr)
    reason_codes = {part.result.reason_code for part in evaluation.parts}
    raise typer.Exit(int(ReasonCode.UNREADABLE_FILE in reason_codes))


def _print_metrics(metrics: "Metrics") -> None:
    print(
        f"Model {metrics.model} ({metrics.method}) on {metrics.parts} parts, {metrics.median_ms:.1f} ms each"
    )
    if metrics.defects:
        _print_defect_metrics(metrics.defects)
    if metrics.grades:
        _print_grade_metrics(metrics.grades)
    if metrics.uninspected:
        print(f"\nUninspected         {len(metrics.uninspected)}")
        for path, reason in list(metrics.uninspected.items())[:MAX_LISTED_UNINSPECTED_COUNT]:
            print(f"  {path}  {reason}")


def _print_defect_metrics(metrics: "DefectMetrics") -> None:
    print()
    if metrics.threshold is not None:
        print(f"Threshold           {metrics.threshold:.3g}")
    print(f"Misses              {metrics.misses}")
    print(f"False rejects       {metrics.false_rejects}")
    if metrics.auroc is not None:
        print(f"AUROC               {metrics.auroc:.3f}")
    _print_confusion_matrix(metrics.confusion)
    if metrics.kinds:
        print("\nPredicted class of the strongest defect")
        _print_confusion_matrix(metrics.kinds)


def _print_grade_metrics(metrics: "GradeMetrics") -> None:
    print(f"\nGrade accuracy      {metrics.accuracy}")
    print(f"Balanced accuracy   {metrics.balanced_accuracy:.1%}")
    print(f"Unsure              {metrics.unsure}")
    print(f"Accuracy when sure  {metrics.accuracy_when_sure}")
    _print_confusion_matrix(metrics.confusion)
    print()
    rows = [
        [f"{point.confidence:.2f}", f"{point.unsure:.1%}", f"{point.accuracy:.1%}"]
        for point in metrics.by_confidence
        if point.accuracy is not None
    ]
    print_table(["Confidence", "Unsure", "Accuracy on the rest"], rows)


def _print_confusion_matrix(matrix: "ConfusionMatrix") -> None:
    predicted_classes = next(iter(matrix.values()))
    rows = [[true_class, *counts.values()] for true_class, counts in matrix.items()]
    print()
    print_table(["True class", *predicted_classes], rows)
