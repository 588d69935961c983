import json
import shutil
import sys

import cv2
import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.special import erf, softmax

from linesvc.errors import ModelError
from linesvc.models.dinov2.backbone import normalize_vectors
from linesvc.models.dinov2.pretrained import load_backbone
from linesvc.preprocessing.part_image import PartImage
from linesvc.simulation.tiles import Product


def run_reference_dinov2(weights, image, block_count):
    """The network as published, in floating point, with nothing folded."""

    def apply_linear(x, name):
        return x @ weights[f"{name}.weight"].reshape(-1, x.shape[-1]).T + weights[f"{name}.bias"]

    def apply_layer_norm(x, name):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    rows, columns = np.array(image.shape[:2]) // 14
    rgb = (image[..., ::-1] - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    patches = rgb.reshape(rows, 14, columns, 14, 3).transpose(0, 2, 4, 1, 3).reshape(rows * columns, -1)
    first, grid = np.split(weights["embeddings.position_embeddings"][0], [1])
    planes = [cv2.resize(p.reshape(37, 37), (columns, rows), interpolation=cv2.INTER_CUBIC) for p in grid.T]
    x = apply_linear(patches, "embeddings.patch_embeddings.projection") + np.reshape(planes, (384, -1)).T
    x = np.vstack([weights["embeddings.cls_token"][0] + first, x])
    for block in (f"encoder.layer.{number}" for number in range(block_count)):
        query, key, value = (
            apply_linear(
                apply_layer_norm(x, f"{block}.norm1"), f"{block}.attention.attention.{role}"
            ).reshape(-1, 6, 64)
            for role in ("query", "key", "value")
        )
        attention = softmax(np.einsum("ihd,jhd->hij", query, key) / 8, axis=2)
        attended = np.einsum("hij,jhd->ihd", attention, value).reshape(-1, 384)
        x = (
            x
            + apply_linear(attended, f"{block}.attention.output.dense")
            * weights[f"{block}.layer_scale1.lambda1"]
        )
        hidden = apply_linear(apply_layer_norm(x, f"{block}.norm2"), f"{block}.mlp.fc1")
        hidden = hidden * (1 + erf(hidden / 2**0.5)) / 2
        x = x + apply_linear(hidden, f"{block}.mlp.fc2") * weights[f"{block}.layer_scale2.lambda1"]
    return apply_layer_norm(x, "layernorm")[1:].reshape(rows, columns, -1)


def compute_cosines(one, other):
    return (normalize_vectors(one) * normalize_vectors(other)).sum(axis=-1)


@pytest.fixture(scope="module")
def face():
    return Product(140, 98, colour=True).generate_tile(1, "crack").image


def test_onnx_graph_matches_reference_network(weights, backbone, face):
    image = (face * (0.5, 0.8, 1) / 255).astype(np.float32)  # tinted, so that the channels' order shows
    for output, block_count in zip(backbone.transformer.compute_tokens(image), (6, 9), strict=True):
        assert compute_cosines(output, run_reference_dinov2(weights, image, block_count)).mean() > 0.985


def test_tokens_are_invariant_to_rotation_depth_and_exposure(backbone, face):
    tokens = backbone.compute_tokens(PartImage(face))
    for quarters in (1, 2, 3):
        rotated = backbone.compute_tokens(PartImage(np.ascontiguousarray(np.rot90(face, quarters))))
        assert compute_cosines(np.rot90(rotated, -quarters, (1, 2)), tokens).mean() > 0.985
    assert (
        compute_cosines(backbone.compute_tokens(PartImage(face.astype(np.uint16) * 100)), tokens).mean()
        > 0.985
    )
    assert compute_cosines(tokens[:, ::-1], tokens).mean() < 0.95


@pytest.mark.parametrize("shape", [(24, 24), (24, 30000), (3000, 2000)])
def test_blank_face_returns_finite_features_within_token_budget(backbone, shape):
    part = PartImage(np.zeros(shape, np.uint8))
    assert backbone.compute_tokens(part)[0, ..., 0].size <= 1.1 * backbone.token_budget
    assert np.isfinite(backbone.extract_features(part)).all()


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda directory: shutil.rmtree(directory), "no config.json there"),
        (
            lambda directory: (directory / "model.safetensors").write_text("version https://git-lfs"),
            "damaged",
        ),
        (lambda directory: (directory / "config.json").write_text("[]"), "damaged"),
        (
            lambda directory: (directory / "config.json").write_text(json.dumps({"model_type": "vit"})),
            "only DINOv2",
        ),
        (lambda directory: None, "position_embeddings is missing"),
    ],
)
def test_invalid_weights_directory_raises_model_error(weights, tmp_path, corrupt, message):
    (directory := tmp_path / "weights").mkdir()
    shutil.copy(weights.directory / "config.json", directory)
    save_file({"other": np.zeros(3)}, directory / "model.safetensors")
    corrupt(directory)
    with pytest.raises(ModelError, match=f"{directory}.*{message}"):
        load_backbone(directory)


def test_offline_hub_error_names_weights_option(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(ModelError, match=r"cannot fetch .* --weights"):
        load_backbone()


@pytest.mark.parametrize("package", ["huggingface_hub", "onnxruntime"])
def test_missing_extra_raises_model_error(monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ModelError, match="extra 'deep'"):
        load_backbone()
