"""Assigns labelled parts to the holdout set."""

from collections import Counter

from linesvc.storage.labels import Annotation, Label

HOLDOUT_INTERVAL = 5  # one label in this many


class HoldoutSplitter:
    """An incremental split of a recipe's labels, stratified by kind and grade."""

    def __init__(self, labels: list[Label]) -> None:
        self._is_holdout_by_digest = {label.digest: label.is_holdout for label in labels}
        self._counts = Counter(
            (label.annotation.kind, label.annotation.grade, label.is_holdout)
            for label in labels
            if label.annotation and label.source != "teaching"
        )

    def assign_holdout(self, digest: str, annotation: Annotation) -> bool:
        """Record a new label, and return whether it is held out.

        The third of every five in a class is held out, so that a rare class reaches both sets.
        Images with the same `digest` go to the same set.
        """
        training_count = self._counts[annotation.kind, annotation.grade, False]
        holdout_count = self._counts[annotation.kind, annotation.grade, True]
        target_count = round((training_count + holdout_count + 1) / HOLDOUT_INTERVAL)
        is_holdout = self._is_holdout_by_digest.setdefault(digest, holdout_count < target_count)
        self._counts[annotation.kind, annotation.grade, is_holdout] += 1
        return is_holdout
