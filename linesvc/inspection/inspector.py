"""A trained model: an image in, a result out. Training, evaluation and the line all inspect through it."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from linesvc.atomic_write import write_atomically
from linesvc.config.rules import Rules
from linesvc.errors import ConfigError, ImageError, ModelError
from linesvc.image_io import canonicalize_image, decode_png, encode_png, read_image
from linesvc.inspection.decision import apply_defect_rules
from linesvc.inspection.detection_limits import DetectionLimit
from linesvc.inspection.detector import Detector
from linesvc.inspection.dimensions import update_dimensions
from linesvc.inspection.optics_guard import OpticsGuard
from linesvc.inspection.shade import ShadeClassifier
from linesvc.models.archive import compute_content_id, compute_file_id, open_model_file
from linesvc.models.base import Component
from linesvc.models.baselines.predictors import BaselineDetector, BaselineGrader
from linesvc.models.dinov2.backbone import Backbone
from linesvc.models.grading.classifier import GradeClassifier
from linesvc.models.grading.hyperparameters import GraderHyperparameters
from linesvc.models.serialization import encode_model, read_model
from linesvc.postprocessing.anomaly_map import compute_anomaly_map
from linesvc.preprocessing.frame_validation import InvalidFrameError
from linesvc.preprocessing.localization import PartLocalizer
from linesvc.preprocessing.part_geometry import find_chips
from linesvc.preprocessing.part_image import PartImage
from linesvc.reasons import Reason, ReasonCode
from linesvc.results import InspectionResult
from linesvc.vision.spots import WINDOW_SIZE, trace_spots

# Of the threshold, or of a probability. Another processor rounds differently.
REFERENCE_TOLERANCE = 0.1


@dataclass
class ReferenceSample:
    """One training image with its result at training time, for the self-test."""

    type_key: ClassVar[str] = "reference_sample"
    schema_version: ClassVar[int] = 1

    png: np.ndarray
    score: float | None
    probabilities: dict[str, float]

    def decode_image(self) -> np.ndarray:
        return decode_png(self.png)


@dataclass
class Inspector:
    type_key: ClassVar[str] = "inspector"
    schema_version: ClassVar[int] = 1

    method: str
    localizer: PartLocalizer
    detector: Detector | BaselineDetector | None = None
    grader: GradeClassifier | BaselineGrader | None = None
    shade: ShadeClassifier | None = None
    reference_sample: ReferenceSample | None = None
    backbone: Backbone | None = None  # shared by the detector and the grader, and reused by retraining
    grader_hyperparameters: GraderHyperparameters | None = None
    false_reject_rate: float | None = None  # the threshold's target; None in format version 1
    optics_guard: OpticsGuard | None = None
    detection_limits: tuple[DetectionLimit, ...] = ()

    @classmethod
    def load(cls, path: Path) -> Self:
        with open_model_file(path) as file:
            inspector = read_model(file, cls)
            inspector.id = compute_file_id(file)
        return inspector

    def save(self, path: Path) -> None:
        content = encode_model(self)
        write_atomically(path, content)
        self.id = compute_content_id(content)

    @cached_property
    def id(self) -> str:
        """A hash of the model file."""
        return compute_content_id(encode_model(self))

    @property
    def threshold(self) -> float | None:
        return self.detector.threshold if self.detector else None

    @property
    def kinds(self) -> list[str]:
        return list(self.detector.kinds) if self.detector else []

    @property
    def grades(self) -> list[str]:
        return list(self.grader.grades) if self.grader else []

    @property
    def hyperparameters(self) -> dict[str, Component]:
        """Those of the scorers and the grader, by their `type_key`."""
        scorers = self.detector.scorers if isinstance(self.detector, Detector) else []
        stored = [self.grader_hyperparameters, *(scorer.hyperparameters for scorer in scorers)]
        return {item.type_key: item for item in stored if item}

    def with_threshold(self, threshold: float) -> Self:
        if self.detector is None:
            raise ModelError("this model detects no defects, so it has no threshold")
        if not math.isfinite(threshold):
            raise ModelError(f"a threshold must be a finite number, not {threshold}")
        return replace(self, detector=replace(self.detector, threshold=threshold))

    def with_reference_sample(self, image: np.ndarray) -> Self:
        result = self.inspect(image, Rules())
        png = np.frombuffer(encode_png(image), np.uint8)
        return replace(self, reference_sample=ReferenceSample(png, result.score, result.probabilities))

    def inspect(self, image: np.ndarray, rules: Rules, thread_count: int = 1) -> InspectionResult:
        """The result does not depend on `thread_count`."""
        return self._inspect_frame(image, rules, thread_count)[0]

    def inspect_with_map(
        self, image: np.ndarray, rules: Rules, thread_count: int = 1
    ) -> tuple[InspectionResult, np.ndarray]:
        """Also return the anomaly map. Without localisation, it is the score (or 0) everywhere."""
        result, part = self._inspect_frame(image, rules, thread_count)
        if part and isinstance(self.detector, Detector):
            return result, compute_anomaly_map(part, self.detector.score_part(part))
        return result, np.full(image.shape[:2], result.score or 0, np.float32)

    def inspect_file(
        self, path: Path, rules: Rules, thread_count: int = 1
    ) -> tuple[InspectionResult, np.ndarray | None]:
        """Return the result, and the image if the file is readable."""
        try:
            image = read_image(path)
        except ImageError as error:
            return create_unreadable_result(path, error), None
        return self.inspect(image, rules, thread_count), image

    def verify_reference_sample(self) -> Self:
        """Raise `ModelError` unless this release on this PC reproduces the result from training time."""
        if (reference := self.reference_sample) is None:
            return self
        result = self.inspect(reference.decode_image(), Rules())
        errors = [
            abs(result.probabilities.get(grade, math.inf) - expected)
            for grade, expected in reference.probabilities.items()
        ]
        if reference.score is not None:
            scale = max(abs(self.threshold or 1), abs(reference.score))
            errors.append(math.inf if result.score is None else abs(result.score - reference.score) / scale)
        if max(errors, default=0) > REFERENCE_TOLERANCE:
            raise ModelError(
                f"model {self.id} does not reproduce the result of its reference sample: relative error "
                f"{max(errors):.2f}, maximum {REFERENCE_TOLERANCE}. Train it again with this release"
            )
        return self

    def warm_up(self, rules: Rules, thread_count: int = 1) -> float:
        """Verify the model and JIT-compile all that it runs. Return the CPU time on one thread, in ms."""
        if self.reference_sample is None:
            raise ModelError("the model has no reference sample to warm up with; train it again")
        self.verify_reference_sample()
        image = self.reference_sample.decode_image()
        defective = _add_test_defect(image)
        self.inspect(defective, rules, thread_count)
        self.inspect(_toggle_bit_depth(defective), rules)
        with suppress(InvalidFrameError):  # only a chip or a flood of spots needs these
            for frame in (image, _toggle_bit_depth(image)):
                find_chips(self.localizer.localize_part(frame))
        trace_spots(np.zeros((1, WINDOW_SIZE, WINDOW_SIZE), np.float32))
        start_time = time.thread_time()
        self.inspect(image, rules)
        return 1000 * (time.thread_time() - start_time)

    def _inspect_frame(
        self, image: np.ndarray, rules: Rules, thread_count: int
    ) -> tuple[InspectionResult, PartImage | None]:
        start_time = time.perf_counter()
        part: PartImage | None
        try:
            _check_scale(rules)
            part = self.localizer.localize_part(canonicalize_image(image))
            part.thread_count = thread_count
            result = self._inspect_part(part, rules)
        except InvalidFrameError as error:
            result, part = InspectionResult.create_uninspected(error.reason), None
        result.ms = round(1000 * (time.perf_counter() - start_time), 3)
        return result, part

    def _inspect_part(self, part: PartImage, rules: Rules) -> InspectionResult:
        result = InspectionResult(verdict="pass", pose=part.pose)
        if self.detector:
            self.detector.update_result(part, rules, result)
        update_dimensions(part, rules, result, self.localizer.size_limits)
        for head in (self.grader, self.shade):
            if head:
                head.update_result(part, rules, result)
        # Any doubt makes a pass `uninspected`, since a PLC may read nothing but the verdict.
        if result.verdict == "pass" and result.unsure:
            result.verdict = "uninspected"
        if (
            result.verdict == "pass"
            and self.optics_guard
            and (reason := self.optics_guard.find_violation(part))
        ):
            result.verdict = "uninspected"
            result.set_reason(reason)
        apply_defect_rules(result, rules)
        if self.detector is None:  # the score of a grade-only model is its uncertainty
            result.score = round(1 - max(result.probabilities.values(), default=1.0), 6)
        if not all(map(math.isfinite, [result.score or 0, *result.probabilities.values()])):
            raise InvalidFrameError(
                ReasonCode.NON_FINITE_SCORE, "the model's score for this image is not finite"
            )
        if result.pose and rules.calibration:
            centre = np.array([result.pose.x, result.pose.y])
            result.pose.x_mm, result.pose.y_mm = rules.calibration.map_to_plane(centre).tolist()
        elif result.pose and (scale := rules.mm_per_pixel):
            result.pose.x_mm, result.pose.y_mm = result.pose.x * scale, result.pose.y * scale
        return result


def create_unreadable_result(path: Path, error: ImageError) -> InspectionResult:
    message = f"unreadable file: {str(error).removeprefix(f'{path}: ')}"
    return InspectionResult.create_uninspected(Reason(ReasonCode.UNREADABLE_FILE, message))


def _check_scale(rules: Rules) -> None:
    try:
        rules.check_scale()
    except ConfigError as error:
        raise InvalidFrameError(ReasonCode.SCALE_MISSING, str(error)) from error


def _toggle_bit_depth(image: np.ndarray) -> np.ndarray:
    """Kernels compile once per dtype, and the camera's may differ from that of the training images."""
    return (image >> 8).astype(np.uint8) if image.itemsize == 2 else image * np.uint16(256) + 128


def _add_test_defect(image: np.ndarray) -> np.ndarray:
    """Return a copy of `image` with a dark square, to JIT-compile the segmentation path."""
    defective = image.copy()
    rows, columns = image.shape[:2]
    defective[rows // 2 :, columns // 2 :][: max(8, rows // 40), : max(8, columns // 40)] //= 4
    return defective
