"""The backbone's time on one core under each runtime and precision, and its agreement with PyTorch.

    pip install -e '.[deep]' openvino torch transformers
    python -m benchmarks.backbone [--image PHOTO]

Each time is the minimum CPU time over several runs.
"""

import argparse
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np

from linesvc.models.dinov2.backbone import normalize_vectors
from linesvc.models.dinov2.onnx_export import PIXEL_MEAN, PIXEL_STD, GraphBuilder
from linesvc.models.dinov2.onnx_runtime import OnnxTransformer
from linesvc.models.dinov2.weights import read_weights
from linesvc.parallel import limit_library_threads
from linesvc.simulation.tiles import Product

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # importing OpenVINO would send telemetry

BLOCK_COUNT = 9
TOKEN_GRID_SIZE = 22, 20  # columns, rows
HEAD_SIZE = 64
REPEAT_COUNT = 8
REFERENCE_RUNTIME = "PyTorch, float32"


class FloatGraphBuilder(GraphBuilder):
    def _add_quantized_matmul(self, tokens: str, matrix: np.ndarray, bias: np.ndarray) -> str:
        return self._add_affine(tokens, matrix, bias)


class PortableFloatGraphBuilder(FloatGraphBuilder):
    """Uses only standard ONNX operators, without ONNX Runtime's extensions."""

    def _add_attention(self, *projections: str) -> str:
        head_shape = np.array([1, -1, self.weights.head_count, HEAD_SIZE])
        permutations = [0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]
        query, key, value = (
            self._add_node("Transpose", self._add_node("Reshape", projection, head_shape), perm=permutation)
            for projection, permutation in zip(projections, permutations, strict=True)
        )
        logits = self._add_node("Mul", self._add_node("MatMul", query, key), np.array(HEAD_SIZE**-0.5))
        attended = self._add_node("MatMul", self._add_node("Softmax", logits), value)
        heads = self._add_node("Transpose", attended, perm=[0, 2, 1, 3])
        return self._add_node("Reshape", heads, np.array([1, -1, HEAD_SIZE * self.weights.head_count]))


class PortableInt8GraphBuilder(PortableFloatGraphBuilder):
    """Stores 8-bit weights in the pattern for which OpenVINO quantises activations dynamically."""

    def _add_quantized_matmul(self, tokens: str, matrix: np.ndarray, bias: np.ndarray) -> str:
        scales = np.abs(matrix).max(axis=0, keepdims=True) / 127 + 1e-12
        quantized = self._add_node("Cast", np.rint(matrix / scales).astype(np.int8), to=1)
        product = self._add_node("MatMul", tokens, self._add_node("Mul", quantized, scales))
        return self._add_node("Add", product, bias)


def compile_with_openvino(transformer: OnnxTransformer, precision: str) -> OnnxTransformer:
    import openvino

    core = openvino.Core()
    settings = {
        "INFERENCE_NUM_THREADS": 1,
        "ENABLE_CPU_PINNING": False,
        "INFERENCE_PRECISION_HINT": precision,
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": "128",
    }
    compiled_model = core.compile_model(core.read_model(transformer.graph.tobytes()), "CPU", settings)
    transformer = replace(transformer)
    session = SimpleNamespace(run=lambda _, inputs: compiled_model(inputs).to_tuple())
    transformer.get_session = lambda _: session
    return transformer


def create_pytorch_runner(weights_directory: Path, image: np.ndarray) -> Callable[[], np.ndarray]:
    import torch
    from transformers import Dinov2Model

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    model = Dinov2Model.from_pretrained(weights_directory).eval()
    model.encoder.layer = model.encoder.layer[:BLOCK_COUNT]
    pixels = torch.tensor((image[..., ::-1] - PIXEL_MEAN) / PIXEL_STD).float().permute(2, 0, 1)[None]
    return lambda: model(pixels).last_hidden_state[:, 1:].numpy().reshape(1, *TOKEN_GRID_SIZE[::-1], -1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", type=Path)
    image_path = parser.parse_args().image
    image = cv2.imread(str(image_path)) if image_path else Product(colour=True).generate_tile(0).image
    weights = read_weights()
    size = [weights.patch_size * token_count for token_count in TOKEN_GRID_SIZE]
    image = cv2.resize(image, size, interpolation=cv2.INTER_AREA).astype(np.float32) / 255
    portable_float = PortableFloatGraphBuilder(weights).build_transformer([BLOCK_COUNT])
    portable_int8 = PortableInt8GraphBuilder(weights).build_transformer([BLOCK_COUNT])
    transformers = {
        "ONNX Runtime, float32": FloatGraphBuilder(weights).build_transformer([BLOCK_COUNT]),
        "ONNX Runtime, int8": GraphBuilder(weights).build_transformer([BLOCK_COUNT]),
        "OpenVINO, float32": compile_with_openvino(portable_float, "f32"),
        "OpenVINO, bfloat16": compile_with_openvino(portable_float, "bf16"),
        "OpenVINO, int8": compile_with_openvino(portable_int8, "f32"),
    }
    runners = {REFERENCE_RUNTIME: create_pytorch_runner(weights.directory, image)}
    runners |= {
        name: partial(transformer.compute_tokens, image) for name, transformer in transformers.items()
    }
    min_times_ms, tokens = dict.fromkeys(runners, np.inf), {}
    with limit_library_threads():
        for name, compute_tokens in [*runners.items()] * REPEAT_COUNT:
            start_time = time.process_time()
            tokens[name] = normalize_vectors(compute_tokens())
            min_times_ms[name] = min(min_times_ms[name], 1000 * (time.process_time() - start_time))
    print("| Runtime | ms | Mean cosine similarity to PyTorch's tokens |\n|---|---|---|")
    for name in runners:
        similarity = (tokens[name] * tokens[REFERENCE_RUNTIME]).sum(axis=-1).mean()
        print(f"| {name} | {min_times_ms[name]:.0f} | {similarity:.5f} |")


if __name__ == "__main__":
    main()
