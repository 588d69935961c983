"""The public Python API, which `linesvc train`, `inspect` and `evaluate` also call.

Training and evaluation code is imported on first use, so that inference does not wait for scikit-learn.
"""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from linesvc.atomic_write import write_atomically
from linesvc.config.rules import Rules
from linesvc.errors import ConfigError, ImageError, LinesvcError
from linesvc.image_io import PixelEncoding, read_image, validate_image_array
from linesvc.inspection.inspector import Inspector, create_unreadable_result
from linesvc.models.archive import is_model_file
from linesvc.parallel import Progress, ignore_progress, parallel_backend
from linesvc.results import InspectionResult
from linesvc.samples import Sample
from linesvc.training.dataset import DEFAULT_OPTIONS, DatasetOptions, Task, count_classes, load_dataset

if TYPE_CHECKING:
    from linesvc.evaluation.metrics import LabelledResult, Metrics

PathLike = str | os.PathLike[str]

MIN_FALSE_REJECT_RATE = 0.001
MAX_FALSE_REJECT_RATE = 0.25
MAX_THREAD_COUNT = 256


class Result(InspectionResult, kw_only=True, eq=False):
    """The fields of `linesvc inspect --json`, and the anomaly map."""

    path: str | None  # None for an array
    model: str  # the model's id
    # The image's height and width, on the scale of `score`. None if the file is unreadable.
    anomaly_map: NDArray[np.float32] | None = None

    @classmethod
    def from_inspection(
        cls,
        result: InspectionResult,
        model_id: str,
        path: Path | None,
        anomaly_map: NDArray[np.float32] | None = None,
    ) -> Self:
        fields = msgspec.structs.asdict(result)
        return cls(**fields, path=str(path) if path else None, model=model_id, anomaly_map=anomaly_map)

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `linesvc inspect --json` prints, which has no anomaly map."""
        fields = {name: getattr(self, name) for name in InspectionResult.__struct_fields__}
        return {"path": self.path, **msgspec.to_builtins(InspectionResult(**fields)), "model": self.model}


@dataclass(frozen=True)
class TrainingSummary:
    """What `linesvc train` prints."""

    class_counts: dict[str, int]  # label, or "grade NAME" -> number of images
    notes: list[str]  # diagnostics, such as the reliability of the threshold
    outlier_paths: list[Path]  # good images that are unlike the rest, and should be reviewed
    findings: list[str]  # what was read, inferred and skipped


class Model:
    """A trained model, as returned by `load_model` and `train_model`."""

    def __init__(
        self,
        inspector: Inspector,
        training_summary: TrainingSummary | None = None,
        outliers: Sequence[Sample] = (),
    ) -> None:
        self.inspector = inspector
        self.training_summary = training_summary  # None for a loaded model
        self._outliers = outliers

    def __repr__(self) -> str:
        return f"Model(id={self.id!r}, method={self.method!r})"

    @property
    def id(self) -> str:
        """A prefix of the model file's SHA-256."""
        return self.inspector.id

    @property
    def method(self) -> str:
        return self.inspector.method

    @property
    def threshold(self) -> float | None:
        """The reject threshold on the score, or None if the model only grades."""
        return self.inspector.threshold

    @property
    def kinds(self) -> list[str]:
        """The defect classes."""
        return self.inspector.kinds

    @property
    def grades(self) -> list[str]:
        return self.inspector.grades

    def inspect(
        self,
        image: np.ndarray | PathLike,
        rules: Rules | None = None,
        *,
        bit_depth: int | None = None,
        bayer: str | None = None,
        threads: int = 1,
    ) -> Result:
        """Inspect an image file, or a uint8 or uint16 array that is grey or BGR.

        A corrupt file or an invalid frame gives the verdict `uninspected`. The keywords are the options of
        `linesvc inspect` of the same names.

        Raises:
            ConfigError: A keyword is invalid, or `rules` has limits in mm and no scale.
            ImageError: The file does not exist, or the array has an unsupported dtype or shape.
            TypeError: `image` is neither an array nor a path.
        """
        rules, encoding = (rules or Rules()).check_scale(), PixelEncoding(bit_depth, bayer)
        if not 1 <= threads <= MAX_THREAD_COUNT:
            raise ConfigError(f"threads must be 1 to {MAX_THREAD_COUNT}, not {threads}")
        if isinstance(image, np.ndarray):
            path, pixels = None, validate_image_array(image, encoding)
        elif isinstance(image, str | os.PathLike):
            path = Path(image)
            if not path.is_file():
                raise ImageError(f"{path}: {'is not a file' if path.exists() else 'no such file'}")
            try:
                pixels = read_image(path, encoding)
            except ImageError as error:
                return Result.from_inspection(create_unreadable_result(path, error), self.id, path)
        else:
            raise TypeError(f"image must be a NumPy array or a path, not {type(image).__name__}")
        with _limit_blas_threads():
            result, anomaly_map = self.inspector.inspect_with_map(pixels, rules, threads)
        return Result.from_inspection(result, self.id, path, anomaly_map)

    def save(self, path: PathLike) -> None:
        """Write the model atomically, creating parent directories. Only a model file is overwritten."""
        path = Path(path)
        check_model_overwrite(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        self.inspector.save(path)

    def save_outlier_overlays(self, output_directory: PathLike) -> dict[Path, Path]:
        """Write a picture of where each of `outlier_paths` is unusual. Return its path, by the image's."""
        from linesvc.evaluation.overlay import get_overlay_paths, inspect_sample, save_overlay

        image_paths = [sample.path for sample in self._outliers]
        overlay_paths = dict(
            zip(image_paths, get_overlay_paths(image_paths, Path(output_directory)), strict=True)
        )
        for sample in self._outliers:
            with _limit_blas_threads():
                _, overlay = inspect_sample(self.inspector, Rules(), sample, with_overlay=True)
            save_overlay(overlay_paths[sample.path], overlay)
        return overlay_paths


@dataclass(frozen=True)
class Evaluation:
    """A model's results on a test set."""

    directory: Path
    metrics: "Metrics"
    parts: list["LabelledResult"] = field(repr=False)  # one per image, in name order
    findings: list[str] = field(repr=False)  # what was read, inferred and skipped
    model: Model = field(repr=False)
    rules: Rules = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `linesvc evaluate --json` prints."""
        return msgspec.to_builtins(self.metrics)

    def save_report(self, path: PathLike) -> None:
        """Write the HTML page of `linesvc evaluate --report`, creating parent directories."""
        from linesvc.evaluation.report import render_report

        path = Path(path)
        check_report_suffix(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        with _limit_blas_threads():
            page = render_report(self.metrics, self.parts, self.directory, self.model.inspector, self.rules)
        write_atomically(path, page)


def load_model(path: PathLike) -> Model:
    """Load a model file, and verify that it reproduces the score of its reference image.

    Raises:
        ModelError: The file is unreadable, corrupt or from a newer release, or verification failed.
    """
    return Model(Inspector.load(Path(path)).verify_reference_sample())


def _ignore_finding(finding: str) -> None:
    """The default `on_finding` callback."""


def train_model(
    directory: PathLike,
    *,
    task: Task | None = None,
    method: str | None = None,
    false_reject_rate: float = 0.02,
    weights: PathLike | None = None,
    time_budget_ms: float | None = None,
    mm_per_pixel: float | None = None,
    options: DatasetOptions = DEFAULT_OPTIONS,
    jobs: int | None = None,
    dask: str | None = None,
    progress: Progress = ignore_progress,
    on_finding: Callable[[str], object] = _ignore_finding,
) -> Model:
    """Train a model, as `linesvc train` does.

    Args:
        directory: A dataset in any supported layout. Of several splits, the training split is used.
        task: "defects", "grade" or "both". It may be omitted for "defects".
        method: A method name, or None for the default method.
        false_reject_rate: The target fraction of good parts rejected, from 0.001 to 0.25.
        weights: For the methods "auto" and "deep", a local copy of the backbone instead of the model hub's.
        time_budget_ms: The CPU time of one inspection within which "auto" may use the backbone.
        mm_per_pixel: The scale, to state the detection limits in mm.
        options: How to read `directory`, where its files leave a choice.
        jobs: The number of cores to use, or None for all.
        dask: The address of a Dask scheduler to use instead of the local cores.
        progress: Called with a stage name, the completed count and the total count.
        on_finding: Called with each finding about the dataset, before the fitting starts.

    Raises:
        LinesvcError: An argument is invalid, or the training set is unusable.
    """
    from linesvc.training.trainer import resolve_method, train_inspector

    if not MIN_FALSE_REJECT_RATE <= false_reject_rate <= MAX_FALSE_REJECT_RATE:
        raise ConfigError(
            f"false_reject_rate is a fraction from {MIN_FALSE_REJECT_RATE} to {MAX_FALSE_REJECT_RATE}, "
            f"not {false_reject_rate}"
        )
    _check_positive(time_budget_ms, "time_budget_ms (--time-budget)")
    _check_positive(mm_per_pixel, "mm_per_pixel (--mm-per-pixel)")
    method, findings = resolve_method(method), []

    def add_finding(finding: str) -> None:
        findings.append(finding)
        on_finding(finding)

    dataset = load_dataset(Path(directory), task, options)
    for finding in dataset.findings:
        add_finding(finding)
    backbone = None if weights is None else Path(weights)
    with parallel_backend(jobs, dask):
        training = train_inspector(
            dataset.samples,
            method,
            progress,
            false_reject_rate=false_reject_rate,
            backbone=backbone,
            time_budget_ms=time_budget_ms,
            mm_per_pixel=mm_per_pixel,
            on_finding=add_finding,
        )
    summary = TrainingSummary(
        count_classes(dataset.samples), training.notes, training.outlier_paths, findings
    )
    sample_by_path = {sample.path: sample for sample in dataset.samples}
    return Model(training.inspector, summary, [sample_by_path[path] for path in training.outlier_paths])


def evaluate_model(
    model: Model | PathLike,
    directory: PathLike,
    *,
    task: Task | None = None,
    rules: Rules | None = None,
    options: DatasetOptions = DEFAULT_OPTIONS,
    jobs: int | None = None,
    dask: str | None = None,
    progress: Progress = ignore_progress,
    on_finding: Callable[[str], object] = _ignore_finding,
) -> Evaluation:
    """Measure a model's error rates at its own threshold, as `linesvc evaluate` does.

    Args:
        model: A model, or the path of a model file.
        directory: A dataset in any supported layout. Of several splits, the test split is used.
        task: Defaults to the model's task. For a model of the task "both", it may select one of the two.
        rules: A recipe's rules, from `load_rules`.
        options, jobs, dask, progress, on_finding: As for `train_model`.

    Raises:
        LinesvcError: The test set is unusable, or does not match the model's task or grades.
    """
    from linesvc.evaluation.evaluator import inspect_samples, read_test_set
    from linesvc.evaluation.metrics import compute_metrics

    model = model if isinstance(model, Model) else load_model(model)
    directory, rules = Path(directory), (rules or Rules()).check_scale()
    dataset = read_test_set(directory, model.inspector, task, options)
    for finding in dataset.findings:
        on_finding(finding)
    with parallel_backend(jobs, dask), _limit_blas_threads():
        parts = inspect_samples(model.inspector, dataset.samples, rules, progress)
    metrics = compute_metrics(model.inspector, parts)
    return Evaluation(directory.absolute(), metrics, parts, dataset.findings, model, rules)


def load_rules(
    config_path: PathLike | None = None, recipe_number: int | None = None, mm_per_pixel: float | None = None
) -> Rules:
    """Return the rules that the line applies to a recipe, or the default rules without `config_path`.

    `recipe_number` may be omitted if there is only one recipe. `mm_per_pixel` overrides the recipe's scale.
    """
    _check_positive(mm_per_pixel, "mm_per_pixel (--mm-per-pixel)")
    if config_path is None:
        if recipe_number is not None:
            raise ConfigError("recipe_number (--recipe) needs config_path (--config)")
        return Rules(mm_per_pixel=mm_per_pixel)

    from linesvc.config import Config
    from linesvc.storage import effective_recipe
    from linesvc.storage.recipes import RecipeStore

    config = Config.load(Path(config_path))
    stored_numbers = RecipeStore(config.data_dir).list_numbers()
    numbers = sorted({*stored_numbers, *(recipe.number for recipe in config.recipes)})
    if recipe_number is None and len(numbers) == 1:
        recipe_number = numbers[0]
    if recipe_number not in numbers and (numbers or recipe_number is not None):
        raise ConfigError(
            f"select a recipe of {config_path} with recipe_number (--recipe): it has {numbers or 'none'}"
        )
    rules = effective_recipe.load_rules(config, recipe_number)
    if mm_per_pixel:  # it replaces the calibration too, which has a scale of its own
        rules = rules.model_copy(update={"mm_per_pixel": mm_per_pixel, "calibration": None})
    return rules.check_scale()


def check_model_overwrite(path: Path) -> None:
    """Raise `LinesvcError` if `path` is a non-empty file that is not a model."""
    if path.is_file() and path.stat().st_size and not is_model_file(path):
        raise LinesvcError(f"{path} exists and is not a model; remove it, or choose another name")


def check_report_suffix(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise LinesvcError(f"{path}: the name of a report must end in .html")


def _check_positive(value: float | None, name: str) -> None:
    if value is not None and not 0 < value < math.inf:
        raise ConfigError(f"{name} must be finite and above 0, not {value:g}")


def _limit_blas_threads() -> AbstractContextManager[object]:
    """Use one BLAS thread, as the line does. The thread count changes the last digits of a score."""
    return _get_threadpool_controller().limit(limits=1)


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    """Cached, because scanning the loaded libraries takes milliseconds."""
    return ThreadpoolController()
