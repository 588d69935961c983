import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from linesvc.config.rules import Rules
from linesvc.errors import ModelError
from linesvc.inspection.inspector import Inspector
from linesvc.models.archive import read_model_id
from linesvc.simulation.tiles import DEFECT_KINDS
from linesvc.training.dataset import read_dataset
from linesvc.training.trainer import train_inspector


@pytest.fixture(scope="module")
def inspector(model_path):
    return Inspector.load(model_path)


def test_loaded_model_saves_identical_bytes(inspector, model_path, tmp_path):
    replace(inspector).save(tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == model_path.read_bytes()
    assert inspector.id == replace(inspector).id == read_model_id(model_path)


def test_threshold_change_creates_new_model_id(inspector, product):
    defective = product.generate_tile(40, "dot", size=14).image
    permissive = inspector.with_threshold(1e9)
    assert [item.inspect(defective, Rules()).verdict for item in (inspector, permissive)] == [
        "reject",
        "pass",
    ]
    assert permissive.id != inspector.id
    assert permissive.warm_up(Rules()) > 0
    with pytest.raises(ModelError, match="finite"):
        inspector.with_threshold(float("nan"))


def test_model_with_wrong_reference_score_fails_warm_up(inspector):
    changed = replace(
        inspector.reference_sample, score=inspector.reference_sample.score + inspector.threshold
    )
    with pytest.raises(ModelError, match="Train it again"):
        replace(inspector, reference_sample=changed).warm_up(Rules())


def test_array_layout_and_bit_depth_do_not_change_result(inspector, product):
    grey = product.generate_tile(41, "dot", size=14).image
    frames = [grey, np.dstack([grey] * 3), grey.astype(np.uint16) << 8, np.asfortranarray(grey)]
    first, *others = (inspector.inspect(frame, Rules()) for frame in frames)
    assert all((other.score, other.defects) == (first.score, first.defects) for other in others)


@pytest.mark.parametrize("frame", [np.zeros((240, 320)), np.full((240, 320), 255), np.full((1, 1), 99)])
def test_invalid_frame_is_uninspected(inspector, frame):
    result = inspector.inspect(frame.astype(np.uint8), Rules())
    assert (result.verdict, result.score) == ("uninspected", None)
    assert result.reason


def test_conflicting_labels_resolve_to_defective(training_directory, image_directory, tmp_path):
    directory = shutil.copytree(training_directory, tmp_path / "teach")
    (directory / "dot").mkdir()
    for label in ("good", "dot"):
        shutil.copy(image_directory / "3-bad.png", directory / label)
    training_result = train_inspector(read_dataset(directory), "linesvc")
    assert str(directory / "good/3-bad.png") in "\n".join(training_result.notes)
    assert (
        training_result.inspector.inspect_file(image_directory / "3-bad.png", Rules())[0].verdict == "reject"
    )


def test_warm_up_compiles_every_kernel(model_path, product, tmp_path):
    """In a fresh process, where even a cached kernel has yet to be loaded."""
    tiles = [product.generate_tile(7, kind).image for kind in (None, *DEFECT_KINDS)]
    np.save(tmp_path / "frames.npy", tiles)
    script = f"""
import gc, numba, numpy as np, pathlib
from linesvc.config.rules import Rules
from linesvc.inspection.inspector import Inspector
def get_compiled_signatures():
    kernels = [item for item in gc.get_objects() if type(item) is numba.core.registry.CPUDispatcher]
    return {{(kernel.__name__, signature) for kernel in kernels for signature in kernel.signatures}}
inspector = Inspector.load(pathlib.Path({str(model_path)!r}))
inspector.warm_up(Rules())
before = get_compiled_signatures()
for frame in np.load("frames.npy"):
    inspector.inspect(frame, Rules())
    inspector.inspect(frame * np.uint16(256) + 77, Rules())
assert before and get_compiled_signatures() == before, get_compiled_signatures() - before
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
