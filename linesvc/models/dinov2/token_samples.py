"""The backbone's tokens of the training parts, within a fixed amount of memory."""

from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from linesvc.models.dinov2.backbone import Backbone
from linesvc.models.trainer import TrainingPart, TrainingSet
from linesvc.parallel import Progress, parallel_map

MAX_TOKEN_COUNT = 350_000  # over all parts: 540 MB with DINOv2-small. Further parts only calibrate.
MIN_GOOD_PART_COUNT = 5  # with fewer, the good surface of annotated parts is used too


class TokenSample(NamedTuple):
    part: TrainingPart
    tokens: np.ndarray  # blocks x rows x columns x width, float16
    coverage: np.ndarray | None  # the annotated fraction of each token

    def find_good_indices(self) -> np.ndarray:
        """Return the flat indices of the tokens that are furthest from having an annotation nearby."""
        if self.coverage is None:
            return np.arange(self.tokens[0, ..., 0].size)
        nearby_coverage = cv2.dilate(self.coverage, np.ones((3, 3), np.uint8))
        return np.flatnonzero(nearby_coverage == nearby_coverage.min())

    def take_tokens(self, indices: np.ndarray) -> np.ndarray:
        """Return tokens x blocks x width."""
        rows, columns = np.unravel_index(indices, self.tokens.shape[1:3])
        return self.tokens[:, rows, columns].swapaxes(0, 1).astype(np.float32)

    def sample_good_tokens(self, count: int) -> np.ndarray:
        rng = np.random.default_rng(self.part.index)
        return self.take_tokens(rng.permutation(self.find_good_indices())[:count])


def extract_token_samples(training_set: TrainingSet, progress: Progress) -> list[TokenSample]:
    backbone, cache = training_set.backbone, training_set.cache
    assert backbone is not None
    max_count = max(MAX_TOKEN_COUNT // backbone.token_budget, 4 * MIN_GOOD_PART_COUNT)
    good = [part for part in training_set.parts if part.sample.is_good]
    defective = [part for part in training_set.parts if not part.sample.is_good]
    defective = defective[: max(max_count // 2, max_count - len(good))]
    parts = good[: max_count - len(defective)] + defective
    missing = [part for part in parts if (TokenSample, part.sample) not in cache]
    for sample in parallel_map(partial(_extract_tokens, backbone), missing, "Running the backbone", progress):
        cache[TokenSample, sample.part.sample] = sample
    return [cache[TokenSample, part.sample]._replace(part=part) for part in parts]


def select_good_samples(samples: list[TokenSample]) -> list[TokenSample]:
    good = [sample for sample in samples if sample.part.sample.is_good]
    if len(good) >= MIN_GOOD_PART_COUNT:
        return good
    return [sample for sample in samples if sample.part.has_good_surface] or samples


def _extract_tokens(backbone: Backbone, training_part: TrainingPart) -> TokenSample:
    part = training_part.load_part()
    tokens = backbone.compute_tokens(part).astype(np.float16)
    mask = training_part.load_face_mask(part)
    if mask is None or not mask.any():
        return TokenSample(training_part, tokens, None)
    coverage = cv2.resize(mask.astype(np.float32), tokens.shape[2:0:-1], interpolation=cv2.INTER_AREA)
    return TokenSample(training_part, tokens, coverage)
