"""`linesvc compare`"""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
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
    print_diagnostic,
)
from linesvc.cli.progress import show_progress
from linesvc.cli.tables import print_table
from linesvc.errors import LinesvcError

if TYPE_CHECKING:
    from linesvc.evaluation.method_comparison import MethodResult
    from linesvc.samples import Sample
    from linesvc.training.splits import Split

app = typer.Typer(add_completion=False)

DEFAULT_TRAINING_PERCENT = 60.0  # as in the marble paper


@app.command("compare")
def run_comparison(
    directories: Annotated[
        list[Path],
        typer.Argument(metavar="DIR...", help="Laid out as for `linesvc train`. Several are pooled."),
    ],
    task: TaskOption = None,
    good_names: GoodOption = None,
    split: SplitOption = None,
    dataset_format: FormatOption = None,
    unannotated: UnannotatedOption = None,
    bit_depth: BitDepthOption = None,
    bayer: BayerOption = None,
    method_patterns: Annotated[
        list[str] | None,
        typer.Option(
            "--method",
            metavar="NAME",
            help="Repeat it, or use a pattern: 'marble-paper*' gives the rows of that paper's tables.",
            show_default="tile-paper:*, marble-paper and linesvc",
        ),
    ] = None,
    training_percent: Annotated[
        float | None,
        typer.Option(
            "--teach-percent",
            min=1,
            max=99,
            help="Train on this percentage of each class.",
            show_default="60",
        ),
    ] = None,
    training_count: Annotated[
        int | None,
        typer.Option(
            "--teach-each", min=2, help="Train on this many parts of each class. The tile paper used 10."
        ),
    ] = None,
    folds: Annotated[
        str | None,
        typer.Option(
            "--folds", metavar="N|FILE", help="Cross-validate over N folds, or a CSV file of path,fold."
        ),
    ] = None,
    test_directory: Annotated[
        Path | None,
        typer.Option("--check", metavar="DIR", help="Train on all of DIR..., and test on this directory."),
    ] = None,
    repeat_count: Annotated[
        int, typer.Option("--repeats", min=1, max=100, help="Draw the random split this many times.")
    ] = 1,
    seed: Annotated[int, typer.Option("--seed", min=0, help="The seed of the random splits.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print the metrics as one JSON object.")] = False,
    time_budget_ms: TimeBudgetOption = None,
    jobs: JobsOption = None,
    dask_address: DaskOption = None,
) -> None:
    """Train and test several methods on the same splits, and print their error rates and times.

    A dataset's own splits are used unless an option chooses another way.
    A random split keeps the near-duplicates of a part on one side.

    Exit code: 0 if every method ran; 1 if some failed; 2 if all failed.
    """
    import numpy as np

    from linesvc.evaluation.method_comparison import evaluate_method, select_methods
    from linesvc.parallel import parallel_backend
    from linesvc.training.dataset import Purpose, load_dataset
    from linesvc.training.splits import GroupSplitter, create_fixed_split, read_fold_table

    if sum(option is not None for option in (training_percent, training_count, folds, test_directory)) > 1:
        raise LinesvcError("choose one of --teach-percent, --teach-each, --folds and --check")
    fold_count = int(folds) if folds and folds.isdecimal() else None
    fold_table_path = Path(folds) if folds and fold_count is None else None
    if repeat_count > 1 and (test_directory or fold_table_path):
        raise LinesvcError("--repeats needs a random split, but --check and --folds FILE give a fixed one")
    if fold_count is not None and fold_count < 2:
        raise LinesvcError(f"--folds must be 2 or more, not {fold_count}")
    methods = select_methods(method_patterns or [])
    options = create_dataset_options(good_names, split, dataset_format, unannotated, bit_depth, bayer)
    if time_budget_ms is not None and not 0 < time_budget_ms < math.inf:
        raise LinesvcError(f"--time-budget must be finite and above 0, not {time_budget_ms:g}")

    def read_samples(paths: list[Path], purpose: Purpose) -> list["Sample"]:
        datasets = [load_dataset(path, task, options, purpose) for path in paths]
        for path, dataset in zip(paths, datasets, strict=True):
            print_diagnostic("\n".join([f"Dataset: {path}", *dataset.findings]))
        return list(dict.fromkeys(sample for dataset in datasets for sample in dataset.samples))

    test_directories = [test_directory] if test_directory else []
    if not (training_percent or training_count or folds or test_directory or split or repeat_count > 1):
        split_names = (load_dataset(path, task, options, "train").split_names for path in directories)
        if all("train" in names and len(names) > 1 for names in split_names):
            test_directories = directories
    samples = read_samples(directories, "train" if test_directories else "all")

    with parallel_backend(jobs, dask_address), show_progress() as progress:
        if test_directories:
            splits = [create_fixed_split(samples, read_samples(test_directories, "test"))]
        elif fold_table_path:
            splits = read_fold_table(samples, fold_table_path)
        else:
            splitter, rng = GroupSplitter.from_samples(samples, progress), np.random.default_rng(seed)
            splits = []
            for _ in range(repeat_count):
                if fold_count:
                    splits += splitter.split_into_folds(fold_count, rng)
                elif training_count:
                    splits.append(splitter.split_by_count(training_count, rng))
                else:
                    training_fraction = (training_percent or DEFAULT_TRAINING_PERCENT) / 100
                    splits.append(splitter.split_by_fraction(training_fraction, rng))
        results = [evaluate_method(method, splits, progress, time_budget_ms) for method in methods]

    if all(result.error for result in results):
        raise LinesvcError(results[-1].error)
    if as_json:
        split_sizes = [{"teach": len(split.training), "check": len(split.test)} for split in splits]
        print(json.dumps({"splits": split_sizes, "methods": msgspec.to_builtins(results)}))
    else:
        _print_comparison(splits, results)
    raise typer.Exit(int(any(result.error for result in results)))


def _print_comparison(splits: list["Split"], results: list["MethodResult"]) -> None:
    training_size, test_size = (sum(map(len, side)) / len(splits) for side in zip(*splits, strict=True))
    prefix = "One split:" if len(splits) == 1 else f"{len(splits)} splits, each with about"
    print(f"{prefix} {training_size:.0f} training parts and {test_size:.0f} test parts")

    defect_rows, grade_rows = [], []
    for result in results:
        if not (metrics := result.metrics):
            continue
        common_cells = {
            "Uninspected": str(len(metrics.uninspected)),
            "Train s": f"{result.training_time_s:.1f}",
            "Part ms": f"{metrics.median_ms:.1f}",
        }
        if metrics.defects and result.total_error:
            cells = {
                "False defect": _format_cell(metrics.defects.false_rejects.rate),
                "Undetected defect": _format_cell(metrics.defects.misses.rate),
                "Total error": _format_cell(result.total_error.rate),
                "AUROC": _format_cell(metrics.defects.auroc, ".3f"),
            }
            defect_rows.append({"Method": result.method} | cells | common_cells)
        if metrics.grades:
            cells = {
                "Accuracy": _format_cell(metrics.grades.balanced_accuracy),
                "Of all parts": _format_cell(metrics.grades.accuracy.rate),
                "Unsure": _format_cell(metrics.grades.unsure.rate),
                "When sure": _format_cell(metrics.grades.accuracy_when_sure.rate),
            }
            grade_rows.append({"Method": result.method} | cells | common_cells)
    if defect_rows:
        _print_section(defect_rows, "A false defect is a good part that was rejected or uninspected.")
    if grade_rows:
        _print_section(grade_rows, "Accuracy is the mean of the confusion matrix's diagonal.")
    for result in results:
        if result.error:
            print(f"\n{result.method} could not be trained: {result.error}")


def _format_cell(value: float | None, format_spec: str = ".1%") -> str:
    return "-" if value is None else format(value, format_spec)


def _print_section(rows: list[dict[str, str]], footnote: str) -> None:
    print()
    print_table(list(rows[0]), [list(row.values()) for row in rows])
    print(footnote)
