import numpy as np
import pytest

from linesvc.models.dinov2 import token_samples
from linesvc.models.dinov2.scorer import MemoryBankHyperparameters
from linesvc.models.dinov2.trainer import fit_scorer
from linesvc.models.trainer import TrainingSet
from linesvc.parallel import ignore_progress
from linesvc.preprocessing.localization import PartLocalizer
from linesvc.preprocessing.part_image import PartImage
from linesvc.simulation.tiles import Product
from linesvc.training.dataset import read_dataset
from linesvc.training.dataset_index import index_dataset

PRODUCT = Product(128, 96, vein_strength=0.5)


@pytest.mark.parametrize(
    ("good_count", "defective_count", "write_masks"),
    [(10, 0, False), (10, 1, True), (10, 3, False), (0, 8, True)],
)
def test_memory_bank_detects_crack_and_out_of_fold_scores_generalise(
    backbone, tmp_path, good_count, defective_count, write_masks
):
    directory = PRODUCT.write_dataset(
        tmp_path, good_count, defective_count, kinds=["crack"], write_masks=write_masks
    )
    parts = index_dataset(read_dataset(directory), PartLocalizer(), ignore_progress).parts
    scorer, compute_maps, *_ = fit_scorer(
        TrainingSet(parts, backbone), MemoryBankHyperparameters(), ignore_progress
    )

    def score_image(image):
        return scorer.compute_score_maps(PartImage(image))[0].values.max()

    cracked = PRODUCT.generate_tile(200, "crack", size=60)
    good_scores = [score_image(PRODUCT.generate_tile(number).image) for number in range(100, 104)]
    assert score_image(cracked.image) > max(good_scores)
    assert (scorer.head is not None) == bool(defective_count)
    tokens = backbone.compute_tokens(PartImage(cracked.image))
    scores = scorer.head.compute_logits(tokens) if scorer.head else scorer.compute_distances(tokens)
    row, column = np.multiply(np.unravel_index(scores.argmax(), scores.shape), 7)  # pixels per token
    assert cracked.mask[max(row - 7, 0) : row + 14, max(column - 7, 0) : column + 14].any()
    if good_count:
        out_of_fold = [
            compute_maps(part, part.load_part())[0].values.max() for part in parts if part.sample.is_good
        ]
        assert min(out_of_fold) < np.median(good_scores) < max(out_of_fold)


def test_parts_beyond_the_token_limit_are_scored_but_not_stored(backbone, tmp_path, monkeypatch):
    monkeypatch.setattr(token_samples, "MAX_TOKEN_COUNT", 0)
    directory = Product(64, 64, vein_strength=0.5).write_dataset(tmp_path, 22, 2, kinds=["dot"])
    parts = index_dataset(read_dataset(directory), PartLocalizer(), ignore_progress).parts
    training_set = TrainingSet(parts, backbone)
    fitted = fit_scorer(training_set, MemoryBankHyperparameters(), ignore_progress)
    assert len(training_set.cache) == 20
    assert {len(fitted.compute_out_of_fold_maps(part, part.load_part())) for part in parts} == {2}
