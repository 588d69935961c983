"""The contract of every registered scorer, and the cost of adding one."""

import dataclasses

import numpy as np
import pytest

from linesvc.config.rules import Rules
from linesvc.image_io import encode_png
from linesvc.inspection.inspector import Inspector
from linesvc.models import registry
from linesvc.models.base import AnomalyScorer
from linesvc.models.dinov2.pretrained import load_backbone
from linesvc.models.serialization import decode_model, encode_model
from linesvc.models.trainer import TrainingSet
from linesvc.parallel import ignore_progress
from linesvc.postprocessing.score_fusion import fuse_scores
from linesvc.samples import Sample
from linesvc.simulation.tiles import Product
from linesvc.training.dataset import read_dataset
from linesvc.training.dataset_index import index_dataset
from linesvc.training.localization import fit_localizer
from linesvc.training.trainer import train_inspector
from tests.detection.mirror_scorer import MirrorHyperparameters

PRODUCT = Product(200, 160, colour=True, on_belt=True, face_count=2)


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    samples = read_dataset(PRODUCT.write_dataset(tmp_path_factory.mktemp("contract"), 10, 4))
    return index_dataset(samples, fit_localizer(samples), ignore_progress).parts


@pytest.mark.parametrize("entry", registry.SCORERS, ids=lambda entry: entry.scorer_type.type_key)
def test_scorer_meets_contract(entry, parts):
    training_set = TrainingSet(parts, load_backbone() if entry.needs_backbone else None)
    hyperparameters = entry.hyperparameters_type()
    with pytest.raises(dataclasses.FrozenInstanceError):
        hyperparameters.unknown = 1
    fitted, refitted = (
        entry.load_trainer()(training_set, hyperparameters, ignore_progress) for _ in range(2)
    )
    assert encode_model(fitted.scorer) == encode_model(refitted.scorer)
    loaded = decode_model(encode_model(fitted.scorer), AnomalyScorer)
    assert type(loaded) is entry.scorer_type
    assert loaded.hyperparameters == hyperparameters

    specs = [score_map.spec for score_map in fitted.compute_out_of_fold_maps(parts[0], parts[0].load_part())]
    assert len({spec.name for spec in specs}) == len(specs) > 0
    for defect in (None, "crack", "corner", "missing_colour"):
        image = PRODUCT.generate_tile(100, defect).image
        image.flags.writeable = False  # as in the frame pool
        part, part_copy = (parts[0].localizer.localize_part(image) for _ in range(2))
        score_maps = fitted.scorer.compute_score_maps(part)
        assert [score_map.spec for score_map in score_maps] == specs
        for score_map, loaded_map in zip(score_maps, loaded.compute_score_maps(part_copy), strict=True):
            assert score_map.values.dtype == np.float32
            assert np.isfinite(np.broadcast_to(score_map.values, part.surface.grid_shape)).all()
            np.testing.assert_array_equal(loaded_map.values, score_map.values)


def test_one_module_and_one_registry_line_add_a_scorer(product, tmp_path, monkeypatch):
    module = "tests.detection.mirror_scorer"
    entry = registry.ScorerEntry(f"{module}:MirrorScorer", f"{module}:fit_scorer")
    monkeypatch.setattr(registry, "SCORERS", [*registry.SCORERS, entry])

    def generate_shaded_tile(number):
        return (product.generate_tile(number).image * np.linspace(0.7, 1, product.width)).astype(np.uint8)

    samples = [Sample(tmp_path / f"{number}.png", "good") for number in range(12)]
    for number, sample in enumerate(samples):
        sample.path.write_bytes(encode_png(generate_shaded_tile(number)))
    hyperparameters = {MirrorHyperparameters.type_key: MirrorHyperparameters(0.5)}
    train_inspector(samples, "linesvc", hyperparameters=hyperparameters).inspector.save(tmp_path / "model")

    inspector = Inspector.load(tmp_path / "model")
    assert inspector.hyperparameters.items() >= hyperparameters.items()
    assert inspector.inspect(generate_shaded_tile(3), Rules()).verdict == "pass"
    assert inspector.inspect(generate_shaded_tile(3)[:, ::-1], Rules()).reason == "mirrored"


def test_fusion_groups_reject_alone_and_add_up():
    scores = np.array([[6, -3], [-3, 6], [6, 6], [0, 0]])
    first, second, both, neither = fuse_scores(scores, ["primary", "backbone"])
    assert neither < 6 <= first == second < both - 1
    assert fuse_scores(np.array([2.0, 5.0]), ["primary", "primary"]) == 5


@pytest.mark.parametrize("quarters", range(4))
def test_anomaly_map_peaks_at_the_defect_with_the_score(belt_product, belt_training_result, quarters):
    tile = belt_product.generate_tile(100, "dot", size=12)
    image, mask = (np.rot90(layer, quarters) for layer in (tile.image, tile.mask))
    result, anomaly_map = belt_training_result.inspector.inspect_with_map(image, Rules())
    assert (anomaly_map.shape, anomaly_map.dtype) == (mask.shape, np.float32)
    assert anomaly_map[mask].max() == pytest.approx(result.score, abs=1e-3)
    assert (anomaly_map > result.threshold).mean() < 0.05
