"""DINOv2's weights as an ONNX graph with 8-bit matrices, so that nothing needs PyTorch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from linesvc.models.dinov2.onnx_runtime import OnnxTransformer
from linesvc.models.dinov2.weights import PretrainedWeights

PIXEL_MEAN, PIXEL_STD = (
    np.array([0.485, 0.456, 0.406]),
    np.array([0.229, 0.224, 0.225]),
)  # RGB, of pretraining
MAX_QUANTIZED_WEIGHT = (
    63  # seven bits: with eight, processors without VNNI overflow, and would give other scores
)
OPSETS = {"": 20, "com.microsoft": 1}
IR_VERSION = 9


class GraphBuilder:
    """Each method adds nodes, and returns the name of their output."""

    def __init__(self, weights: PretrainedWeights) -> None:
        self.weights = weights
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def build_transformer(self, output_blocks: Sequence[int]) -> OnnxTransformer:
        """Its outputs are the normalised tokens after each of `output_blocks`, which are 1-based."""
        positions = self.weights["embeddings.position_embeddings"][0]
        tokens, outputs = self._add_embedding(positions[0]), []
        for block in range(max(output_blocks)):
            tokens = self._add_block(tokens, f"encoder.layer.{block}")
            if block + 1 in output_blocks:
                outputs.append(self._add_layer_norm(tokens, "layernorm"))
        side = round((len(positions) - 1) ** 0.5)
        return OnnxTransformer(
            self._serialize_model(outputs), positions[1:].reshape(side, side, -1), self.weights.patch_size
        )

    def _add_embedding(self, class_position: np.ndarray) -> str:
        """The pixels' normalisation and channel order are folded into the projection."""
        kernel, bias = self._get_weight_and_bias("embeddings.patch_embeddings.projection")
        kernel = kernel.transpose(2, 3, 1, 0) / PIXEL_STD[:, None]
        bias = bias - (kernel * PIXEL_MEAN[:, None]).sum(axis=(0, 1, 2))
        matrix = kernel[:, :, ::-1].reshape(-1, len(bias))
        patches = self._add_node("Add", self._add_affine("patches", matrix, bias), "positions")
        return self._add_node(
            "Concat", self.weights["embeddings.cls_token"] + class_position, patches, axis=1
        )

    def _add_block(self, tokens: str, name: str) -> str:
        normalized = self._add_layer_norm(tokens, f"{name}.norm1")
        projections = [
            self._add_linear(normalized, f"{name}.attention.attention.{x}") for x in ("query", "key", "value")
        ]
        attended = self._add_attention(*projections)
        gain = self.weights[f"{name}.layer_scale1.lambda1"]
        tokens = self._add_node(
            "Add", tokens, self._add_linear(attended, f"{name}.attention.output.dense", gain)
        )
        hidden = self._add_node(
            "Gelu", self._add_linear(self._add_layer_norm(tokens, f"{name}.norm2"), f"{name}.mlp.fc1")
        )
        gain = self.weights[f"{name}.layer_scale2.lambda1"]
        return self._add_node("Add", tokens, self._add_linear(hidden, f"{name}.mlp.fc2", gain))

    def _add_attention(self, *projections: str) -> str:
        return self._add_node(
            "MultiHeadAttention", *projections, num_heads=self.weights.head_count, domain="com.microsoft"
        )

    def _add_layer_norm(self, tokens: str, name: str) -> str:
        return self._add_node(
            "LayerNormalization", tokens, *self._get_weight_and_bias(name), epsilon=self.weights.epsilon
        )

    def _serialize_model(self, outputs: list[str]) -> np.ndarray:
        def describe_tensors(*names: str) -> list[Any]:
            return [helper.make_tensor_value_info(x, TensorProto.FLOAT, [1, None, None]) for x in names]

        inputs = describe_tensors("patches", "positions")
        graph = helper.make_graph(self.nodes, "backbone", inputs, describe_tensors(*outputs), self.constants)
        opsets = [helper.make_opsetid(*opset) for opset in OPSETS.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        return np.frombuffer(model.SerializeToString(), np.uint8)

    def _get_weight_and_bias(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def _add_linear(self, tokens: str, name: str, gain: np.ndarray | float = 1.0) -> str:
        matrix, bias = self._get_weight_and_bias(name)
        return self._add_quantized_matmul(tokens, matrix.T * gain, bias * gain)

    def _add_quantized_matmul(self, tokens: str, matrix: np.ndarray, bias: np.ndarray) -> str:
        scales = np.abs(matrix).max(axis=0) / MAX_QUANTIZED_WEIGHT + 1e-12
        quantized = np.rint(matrix / scales).astype(np.int8)
        return self._add_node(
            "DynamicQuantizeMatMul", tokens, quantized, scales, "", bias, domain="com.microsoft"
        )

    def _add_affine(self, tokens: str, matrix: np.ndarray, bias: np.ndarray) -> str:
        return self._add_node("Add", self._add_node("MatMul", tokens, matrix), bias)

    def _add_node(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = [item if isinstance(item, str) else self._add_constant(item) for item in inputs]
        result = f"n{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def _add_constant(self, array: np.ndarray) -> str:
        name = f"c{len(self.constants)}"
        stored = array if array.dtype.kind == "i" else array.astype(np.float32)
        self.constants.append(numpy_helper.from_array(stored, name))
        return name
