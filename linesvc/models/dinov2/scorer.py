"""Score maps from the backbone's tokens: the distance to a memory bank, and a head trained on defects."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np

from linesvc.models.dinov2.backbone import Backbone
from linesvc.postprocessing.score_map import ScoreMap, ScoreMapSpec
from linesvc.preprocessing.part_image import PartImage
from linesvc.vision.pooling import clip_to_top_k_mean

MEMORY_BANK_MAP = ScoreMapSpec(
    "memory_bank",
    is_coarse=True,
    fusion_group="backbone",
    score_offset=0,
    min_scale=1e-3,
    screens_outliers=True,
)
HEAD_MAP = ScoreMapSpec(
    "token_head", is_coarse=True, fusion_group="token_head", score_offset=0, min_scale=0.5
)
TEMPERATURE = 0.03  # of the soft maximum over prototypes, in cosine similarity
DEFECT_SIMILARITY_WEIGHT = 0.5  # relative to the similarity to good prototypes


@dataclass(frozen=True)
class MemoryBankHyperparameters:
    type_key: ClassVar[str] = "memory_bank_hyperparameters"
    schema_version: ClassVar[int] = 1

    max_prototype_count: int = 1024  # per block
    good_token_count: int = 40_000  # sampled for clustering
    shallow_block_weight: float = 0.5  # relative to the last block
    # The head's training set: tokens from all good parts together, and from each defective part.
    random_negative_count: int = 6000
    hard_negative_count: int = 1200  # per round
    max_tokens_per_defective_part: int = 16
    weak_label_token_count: int = 3  # from a part without annotations
    head_round_count: int = 2
    head_l2_penalty: float = 100.0


@dataclass(frozen=True)
class MemoryBank:
    """Cluster centres of one block's training tokens, as unit vectors."""

    type_key: ClassVar[str] = "memory_bank"
    schema_version: ClassVar[int] = 1

    good_prototypes: np.ndarray
    defect_prototypes: np.ndarray | None = None  # in models of release 0.1.0, which have no head

    def score_tokens(self, tokens: np.ndarray) -> np.ndarray:
        scores = -compute_soft_similarity(tokens, self.good_prototypes)
        if self.defect_prototypes is not None:
            similarity = compute_soft_similarity(tokens, self.defect_prototypes)
            scores += DEFECT_SIMILARITY_WEIGHT * (similarity - self._baseline_similarity)
        return scores

    @cached_property
    def _baseline_similarity(self) -> float:
        """That of good prototypes to defect prototypes. It makes the scale independent of their number."""
        assert self.defect_prototypes is not None
        return float(compute_soft_similarity(self.good_prototypes, self.defect_prototypes).mean())


@dataclass(frozen=True)
class TokenHead:
    """A logistic regression on the tokens of all blocks."""

    type_key: ClassVar[str] = "token_head"
    schema_version: ClassVar[int] = 1

    weights: np.ndarray  # blocks x width
    bias: float

    def compute_logits(self, tokens: np.ndarray) -> np.ndarray:
        return np.einsum("b...w,bw->...", tokens.astype(np.float32, copy=False), self.weights) + self.bias


@dataclass(frozen=True)
class MemoryBankScorer:
    type_key: ClassVar[str] = "memory_bank_scorer"
    schema_version: ClassVar[int] = 1

    backbone: Backbone
    memory_bank: MemoryBank  # of the last block
    hyperparameters: MemoryBankHyperparameters = field(default_factory=MemoryBankHyperparameters)
    shallow_memory_bank: MemoryBank | None = None  # of the first block
    head: TokenHead | None = None  # None without labelled defects

    def compute_score_maps(self, part: PartImage) -> list[ScoreMap]:
        tokens = self.backbone.compute_tokens(part)
        logits = self.head.compute_logits(tokens) if self.head else None
        return create_score_maps(part, self.compute_distances(tokens), logits)

    def compute_distances(self, tokens: np.ndarray) -> np.ndarray:
        """Return each token's dissimilarity to the good prototypes."""
        weight = self.hyperparameters.shallow_block_weight
        distances = self.memory_bank.score_tokens(tokens[-1])
        if self.shallow_memory_bank:
            distances += weight * self.shallow_memory_bank.score_tokens(tokens[0])
        return distances


def create_score_maps(part: PartImage, distances: np.ndarray, logits: np.ndarray | None) -> list[ScoreMap]:
    """Half of the median is subtracted, since a uniformly raised score is seldom a defect."""
    return [
        ScoreMap(spec, part.surface.resample_to_grid(clip_to_top_k_mean(values - np.median(values) / 2, k)))
        for spec, values, k in ((MEMORY_BANK_MAP, distances, 4), (HEAD_MAP, logits, 3))
        if values is not None
    ]


def compute_soft_similarity(tokens: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
    """Return the soft maximum of each token's cosine similarities."""
    cosines = tokens.reshape(-1, tokens.shape[-1]).astype(np.float32) @ prototypes.T
    total = np.exp(cosines / np.float32(TEMPERATURE)).sum(axis=1)
    return (TEMPERATURE * np.log(total)).reshape(tokens.shape[:-1])
