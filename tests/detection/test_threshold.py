import numpy as np
import pytest

from linesvc.config.rules import Rules
from linesvc.errors import DatasetError
from linesvc.image_io import encode_png
from linesvc.inspection.inspector import Inspector
from linesvc.postprocessing.threshold import (
    estimate_threshold,
    find_excess_tail,
    find_outliers,
    fit_threshold,
    impute_truncated_scores,
)
from linesvc.samples import Sample
from linesvc.training.recalibration import recalibrate_threshold


@pytest.mark.parametrize(("count", "min_rate"), [(10, 0.005), (40, 0.008), (400, 0.015)])
@pytest.mark.parametrize("distribution", ["normal", "gumbel", "exponential"])
def test_threshold_meets_target_rate_from_both_sides(count, min_rate, distribution):
    sample = getattr(np.random.default_rng(0), distribution)
    thresholds = [estimate_threshold(sample(size=count), np.arange(count), 0.02) for _ in range(400)]
    assert min_rate < np.mean(sample(size=5000) > np.array(thresholds)[:, None]) < 0.026


def test_near_duplicates_raise_the_threshold():
    scores = np.repeat(np.random.default_rng(0).normal(size=10), 6)
    assert estimate_threshold(scores, np.arange(60) // 6, 0.02) > estimate_threshold(
        scores, np.arange(60), 0.02
    )


def test_unnoticed_defects_do_not_stretch_the_tail():
    scores, groups = np.sort(np.random.default_rng(0).normal(size=200)), np.arange(200)
    expected = estimate_threshold(scores, groups, 0.02)
    scores[-2:] += 5
    assert estimate_threshold(scores, groups, 0.02) == expected


def test_labelled_defects_lower_the_threshold_within_a_limit():
    scores, groups = np.random.default_rng(0).gumbel(size=200), np.arange(200)
    nominal, lowest = (estimate_threshold(scores, groups, rate) for rate in (0.02, 0.03))
    assert fit_threshold(scores, groups, 0.02, np.full(20, nominal)) == pytest.approx(lowest)
    for defect_scores in (np.zeros(0), np.full(20, nominal + 10), np.full(20, lowest - 5)):
        assert fit_threshold(scores, groups, 0.02, defect_scores) == nominal


def test_gap_separates_a_fifth_of_outliers():
    scores = np.random.default_rng(0).gumbel(size=40)
    assert not find_outliers(scores, np.arange(40)).any()
    scores[:8] += 30
    assert np.flatnonzero(find_outliers(scores, np.arange(40))).tolist() == list(range(8))


def test_excess_tail_is_found_without_a_gap():
    scores, groups = np.random.default_rng(0).normal(size=200), np.arange(200)
    assert not find_excess_tail(scores, groups).any()
    scores[:40] = np.linspace(2, 12, 40)
    assert not find_outliers(scores, groups).any()
    is_flagged = find_excess_tail(scores, groups)
    assert is_flagged[:40].sum() >= 30 and not is_flagged[40:].any()


def test_sample_of_passed_parts_does_not_ratchet_the_threshold_down():
    scores, limit = np.random.default_rng(0).exponential(size=5000), -np.log(0.02)
    imputed = impute_truncated_scores(scores[scores < limit], limit)
    assert estimate_threshold(imputed, np.arange(len(imputed)), 0.02) == pytest.approx(limit, abs=0.25)


def test_recalibration_restores_recall_from_sampled_good_parts(product, model_path, tmp_path):
    samples = [Sample(tmp_path / f"{number}.png", "good") for number in range(300, 360)]
    for sample in samples:
        sample.path.write_bytes(encode_png(product.generate_tile(int(sample.path.stem)).image))
    permissive = Inspector.load(model_path).with_threshold(1000)
    inspector = recalibrate_threshold(permissive, samples, passed_only=True).inspector
    assert inspector.false_reject_rate == 0.02
    assert inspector.inspect(product.generate_tile(400, "dot", size=10).image, Rules()).verdict == "reject"
    verdicts = [inspector.inspect(product.generate_tile(n).image, Rules()).verdict for n in range(400, 440)]
    assert verdicts.count("pass") >= 37
    with pytest.raises(DatasetError, match="needs 30"):
        recalibrate_threshold(permissive, samples[:29])
