"""What the method `auto` chooses, and why."""

from dataclasses import replace

import numpy as np
import pytest

from linesvc.errors import ModelError
from linesvc.models.dinov2 import weights as weights_module
from linesvc.postprocessing.score_map import ScoreMapSpec
from linesvc.preprocessing.part_image import PartImage
from linesvc.simulation.tiles import Product
from linesvc.training.backbone_gain import measure_backbone_gain
from linesvc.training.backbone_selection import select_backbone
from linesvc.training.calibration import ScoreCalibration, ScoreTable


def test_token_count_follows_frame_and_time_budget(backbone):
    def get_token_count(pixel_count, time_budget_ms):
        return select_backbone("auto", backbone, pixel_count, time_budget_ms)[0].token_budget

    assert get_token_count(256 * 256, 5000) == 440
    assert get_token_count(4096 * 256, 100) < get_token_count(4096 * 256, 500) < 4096 * 256 // 14**2
    assert get_token_count(4096 * 256, 5000) == 4096 * 256 // 14**2


def test_only_auto_returns_up_the_backbone_for_the_time_budget(backbone):
    selected, notes = select_backbone("auto", backbone, 1e6, 30)
    assert selected is None and "time budget is 30 ms" in notes[0]
    assert select_backbone("deep", backbone, 1e6, 30)[0].token_budget == 200


def test_only_auto_tolerates_unusable_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(weights_module, "INSTALLED_DIRECTORY", tmp_path)
    selected, notes = select_backbone("auto", None, 1e5, None)
    assert selected is None and str(tmp_path) in notes[0]
    for method, source in (("deep", None), ("auto", tmp_path)):
        with pytest.raises(ModelError, match=r"config\.json"):
            select_backbone(method, source, 1e5, None)


def test_exported_weights_are_found_in_the_installation(tmp_path, monkeypatch):
    weights_module.export_weights(tmp_path / "installed")
    monkeypatch.setattr(weights_module, "INSTALLED_DIRECTORY", tmp_path / "installed")
    assert weights_module.read_weights().directory == tmp_path / "installed"


def test_long_frame_runs_in_windows_with_same_result_on_any_thread_count(backbone):
    image = Product(840, 112).generate_tile(1).image
    backbone = replace(backbone, token_budget=900)
    single, threaded = (backbone.compute_tokens(PartImage(image, thread_count=count)) for count in (1, 2))
    assert single.shape == (2, 11, 82, 384)
    assert np.array_equal(single, threaded)


@pytest.mark.parametrize(("backbone_shift", "expected"), [(3, False), (-1, True)])
def test_backbone_is_harmful_only_if_it_lowers_held_out_accuracy(backbone_shift, expected):
    rng = np.random.default_rng(0)
    specs = [ScoreMapSpec(name, fusion_group=name, score_offset=0) for name in ("texture", "backbone")]
    good = ScoreTable(rng.normal(size=(200, 2)), np.arange(200))
    defective = ScoreTable(rng.normal((2.5, backbone_shift), size=(80, 2)), 200 + np.arange(80))
    calibration, is_texture = ScoreCalibration(specs, good, np.ones(200, bool), 0.02), np.array([True, False])
    full = calibration.fit_to_defects(defective, ["dot"] * 80)
    ablated = calibration.select_maps(is_texture).fit_to_defects(
        defective.select_maps(is_texture), ["dot"] * 80
    )
    assert measure_backbone_gain(full, ablated)[0] is expected
    assert (full.group_weights["backbone"] < 0.7) == expected
