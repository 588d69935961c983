"""Fitting of the memory banks and the head on the backbone's tokens."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from linesvc.models.dinov2.backbone import normalize_vectors
from linesvc.models.dinov2.head_trainer import fit_head
from linesvc.models.dinov2.scorer import (
    MemoryBank,
    MemoryBankHyperparameters,
    MemoryBankScorer,
    create_score_maps,
)
from linesvc.models.dinov2.token_samples import TokenSample, extract_token_samples, select_good_samples
from linesvc.models.trainer import FittedScorer, TrainingPart, TrainingSet
from linesvc.parallel import Progress, parallel_map
from linesvc.postprocessing.score_map import ScoreMap
from linesvc.preprocessing.part_image import PartImage

TOKENS_PER_CHUNK = 1000


@dataclass(frozen=True)
class TokenClusters:
    """One step of spherical k-means, from which any group of parts can be removed exactly.

    A held-out part thus meets a bank of all other parts, as a part on the line does. A bank of three folds
    would be sparser, and would raise the threshold.
    """

    tokens: np.ndarray  # in random order; the first ones are the seeds
    groups: np.ndarray
    labels: np.ndarray
    sums: np.ndarray  # of each cluster's tokens

    @classmethod
    def fit(cls, tokens: np.ndarray, groups: np.ndarray, max_cluster_count: int) -> "TokenClusters":
        order = np.random.default_rng(0).permutation(len(tokens))
        tokens, count = tokens[order], min(max_cluster_count, len(tokens) // 2 + 1)
        chunks = np.array_split(tokens, len(tokens) // TOKENS_PER_CHUNK + 1)
        labels = np.concatenate([(chunk @ tokens[:count].T).argmax(axis=1) for chunk in chunks])
        labels[:count] = np.arange(count)
        sums = np.zeros_like(tokens[:count])
        np.add.at(sums, labels, tokens)
        return cls(tokens, groups[order], labels, sums)

    def create_memory_bank(self, excluded_group: int | None = None) -> MemoryBank:
        is_excluded = self.groups == excluded_group
        is_kept = ~is_excluded[: len(self.sums)]
        if not is_kept.any():
            return self.create_memory_bank()
        sums = self.sums.copy()
        np.subtract.at(sums, self.labels[is_excluded], self.tokens[is_excluded])
        return MemoryBank(normalize_vectors(sums[is_kept]))


def fit_scorer(
    training_set: TrainingSet, hyperparameters: MemoryBankHyperparameters, progress: Progress
) -> FittedScorer:
    assert training_set.backbone is not None
    samples = extract_token_samples(training_set, progress)
    clusters = _cluster_good_tokens(select_good_samples(samples), hyperparameters)
    shallow_bank, bank = (item.create_memory_bank() for item in clusters)
    scorer = MemoryBankScorer(training_set.backbone, bank, hyperparameters, shallow_bank)
    measure = partial(_measure_sample, scorer, clusters)
    distances = dict(parallel_map(measure, samples, "Comparing tokens", progress))
    heads = {}
    if any(sample.part.sample.is_defective for sample in samples):
        folds = [None, *sorted({part.fold for part in training_set.parts})]
        fit = partial(fit_head, samples, distances, hyperparameters)
        heads = dict(zip(folds, parallel_map(fit, folds, "Training on tokens", progress), strict=True))
    logits = {part.index: heads[part.fold].compute_logits(tokens) for part, tokens, _ in samples if heads}

    def compute_out_of_fold_maps(training_part: TrainingPart, part: PartImage) -> list[ScoreMap]:
        if (index := training_part.index) in distances:
            return create_score_maps(part, distances[index], logits.get(index))
        held_out = _exclude_group(scorer, clusters, training_part.group)
        return replace(held_out, head=heads.get(training_part.fold)).compute_score_maps(part)

    return FittedScorer(replace(scorer, head=heads.get(None)), compute_out_of_fold_maps)


def _cluster_good_tokens(
    good: list[TokenSample], hyperparameters: MemoryBankHyperparameters
) -> list[TokenClusters]:
    """Return the clusters of the first block and of the last."""
    sampled = [item.sample_good_tokens(hyperparameters.good_token_count // len(good) + 1) for item in good]
    groups = np.repeat([item.part.group for item in good], list(map(len, sampled)))
    return [
        TokenClusters.fit(
            np.concatenate([tokens[:, block] for tokens in sampled]),
            groups,
            hyperparameters.max_prototype_count,
        )
        for block in (0, -1)
    ]


def _exclude_group(scorer: MemoryBankScorer, clusters: list[TokenClusters], group: int) -> MemoryBankScorer:
    shallow_bank, bank = (item.create_memory_bank(group) for item in clusters)
    return replace(scorer, memory_bank=bank, shallow_memory_bank=shallow_bank)


def _measure_sample(
    scorer: MemoryBankScorer, clusters: list[TokenClusters], sample: TokenSample
) -> tuple[int, np.ndarray]:
    held_out = _exclude_group(scorer, clusters, sample.part.group)
    return sample.part.index, held_out.compute_distances(sample.tokens)
