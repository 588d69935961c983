"""Running a model on a labelled test set."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from linesvc.config.rules import Rules
from linesvc.errors import DatasetError
from linesvc.evaluation.metrics import LabelledResult
from linesvc.evaluation.overlay import inspect_sample
from linesvc.inspection.inspector import Inspector
from linesvc.parallel import Progress, ignore_progress, parallel_map
from linesvc.samples import Sample
from linesvc.training.dataset import Dataset, DatasetOptions, Task, load_dataset


def read_test_set(
    directory: Path, inspector: Inspector, task: Task | None, options: DatasetOptions
) -> Dataset:
    """Read `directory` with the labels of `task`, which defaults to the task of `inspector`."""
    model_task = _get_model_task(inspector)
    if task and model_task not in (task, "both"):
        raise DatasetError(f"the model was trained for the task {model_task!r}, not {task!r}")
    dataset = load_dataset(directory, task or model_task, options, "test")
    if unknown_grades := {sample.grade for sample in dataset.samples if sample.grade} - set(inspector.grades):
        raise DatasetError(
            f"the model has no grade {min(unknown_grades)!r}; its grades are {', '.join(inspector.grades)}"
        )
    return dataset


def inspect_samples(
    inspector: Inspector, samples: Sequence[Sample], rules: Rules, progress: Progress = ignore_progress
) -> list[LabelledResult]:
    return list(
        parallel_map(partial(_create_labelled_result, inspector, rules), samples, "Inspecting", progress)
    )


def _create_labelled_result(inspector: Inspector, rules: Rules, sample: Sample) -> LabelledResult:
    return LabelledResult(sample, inspect_sample(inspector, rules, sample)[0])


def _get_model_task(inspector: Inspector) -> Task:
    if not inspector.grades:
        return "defects"
    return "both" if inspector.detector else "grade"
