import pytest

from linesvc.config.recording import RetrainingConfig
from linesvc.results import InspectionResult
from linesvc.storage.holdout import HoldoutSplitter
from linesvc.storage.labels import Annotation, Label
from linesvc.storage.model_comparisons import ModelComparison, PairedPrediction
from linesvc.storage.promotion import find_promotion_blockers
from linesvc.storage.recipe_document import ModelVersion, Recipe

RECIPE = Recipe(
    number=1,
    name="Tile",
    versions=[ModelVersion(number=1, model_id="m", creation_time=0, author="")],
    promotion_history=[1],
)
CONFIG = RetrainingConfig(locked_good=2, locked_bad=1)
# The label's kind, the active model's outcome and the candidate's outcome
CORRECT_OUTCOMES = [("good", "pass", "pass"), ("good", "pass", "pass"), ("crack", "reject", "reject")]


def describe_blockers(outcomes, baseline_version=1, relabelled_kind=None, **fields):
    pairs = [
        PairedPrediction(
            key=f"a-{index}",
            kind=kind,
            grade=None,
            active_result=InspectionResult(verdict=active_outcome),
            candidate_result=InspectionResult(verdict=candidate_outcome),
        )
        for index, (kind, active_outcome, candidate_outcome) in enumerate(outcomes)
    ]
    labels = [
        Label(
            key=pair.key,
            recipe=1,
            image_file="",
            digest="",
            source="review",
            annotations=[Annotation(kind=relabelled_kind or pair.kind)],
        )
        for pair in pairs
    ]
    comparison = ModelComparison(
        recipe=1, version=2, baseline_version=baseline_version, threshold=1, pairs=pairs, **fields
    )
    return " ".join(blocker.text for blocker in find_promotion_blockers(comparison, RECIPE, labels, CONFIG))


@pytest.mark.parametrize(
    ("extra_outcomes", "expected_blocker"),
    [
        ([], ""),
        ([("crack", "pass", "pass"), ("crack", "pass", "reject")], ""),
        ([("good", "reject", "pass"), ("good", "pass", "reject")], ""),
        (
            [("crack", "reject", "pass"), ("crack", "pass", "reject"), ("chip", "pass", "reject")],
            "New escapes",
        ),
        ([("crack", "uninspected", "pass")], "New escapes"),
        ([("good", "pass", "reject")], "More false rejects"),
        ([("good", "pass", "uninspected")], "More false rejects"),
    ],
)
def test_regression_blocks_promotion(extra_outcomes, expected_blocker):
    assert describe_blockers(CORRECT_OUTCOMES + extra_outcomes).partition(":")[0] == expected_blocker


def test_inconclusive_comparison_blocks_promotion():
    assert describe_blockers(CORRECT_OUTCOMES[1:]).startswith("Too few")
    assert describe_blockers(CORRECT_OUTCOMES[:2]).startswith("Too few")
    assert "not been compared with version 1" in describe_blockers(CORRECT_OUTCOMES, baseline_version=7)
    assert "label has changed" in describe_blockers(CORRECT_OUTCOMES, relabelled_kind="chip")
    assert "grades have other numbers" in describe_blockers(CORRECT_OUTCOMES, has_renumbered_grades=True)


def test_holdout_is_stratified_and_retains_duplicates_together():
    splitter, kinds = HoldoutSplitter([]), ["good", "good", "good", "good", "crack"] * 25
    digests = [str(index) for index in range(len(kinds))]
    holdout_flags = [
        splitter.assign_holdout(digest, Annotation(kind=kind))
        for digest, kind in zip(digests, kinds, strict=True)
    ]
    assert (sum(holdout_flags), sum(holdout_flags[4::5])) == (25, 5)
    assert [splitter.assign_holdout(digest, Annotation(kind="chip")) for digest in digests] == holdout_flags
