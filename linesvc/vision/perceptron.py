"""The forward pass of a multilayer perceptron over many cells, with the activations in the L1 cache."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from linesvc.vision.elementwise import compile_helper, compile_kernel
from linesvc.vision.simd import LANE_COUNT, broadcast, load, load_float, store

UNIT_GROUP_SIZE = 4  # output units that share each load of an input
BATCH_SIZE = 4 * LANE_COUNT  # cells


class PackedPerceptron(NamedTuple):
    parameters: np.ndarray  # for each group of units: their biases, then their weights input by input
    layer_sizes: np.ndarray  # rounded up to whole groups; the input's is first


def pack_perceptron(weights: Sequence[np.ndarray], biases: Sequence[np.ndarray]) -> PackedPerceptron:
    """`weights` are outputs x inputs. The hidden layers use ReLU, and the last has one output."""
    sizes, parameters = [weights[0].shape[1]], []
    for matrix, bias in zip(weights, biases, strict=True):
        padded = np.zeros((-(-len(bias) // UNIT_GROUP_SIZE) * UNIT_GROUP_SIZE, 1 + sizes[-1]), np.float32)
        padded[: len(bias), : 1 + matrix.shape[1]] = np.c_[bias, matrix]
        parameters.append(padded.reshape(-1, UNIT_GROUP_SIZE, padded.shape[1]).swapaxes(1, 2).ravel())
        sizes.append(len(padded))
    return PackedPerceptron(np.concatenate(parameters), np.array(sizes))


def apply_perceptron(
    perceptron: PackedPerceptron, features: np.ndarray, start: int, stop: int, out: np.ndarray
) -> None:
    """Write the logits of columns `start` to `stop` of contiguous `features` to the same range of `out`."""
    if len(features) != perceptron.layer_sizes[0] or not 0 <= start <= stop <= min(
        features.shape[1], len(out)
    ):
        raise ValueError(
            f"cells {start} to {stop} of {features.shape} do not fit {perceptron.layer_sizes[0]} inputs"
        )
    _apply_layers(
        *perceptron, features.view(np.uint16) if features.dtype == np.float16 else features, start, stop, out
    )


@compile_kernel
def _apply_layers(
    parameters: np.ndarray, sizes: np.ndarray, features: np.ndarray, start: int, stop: int, out: np.ndarray
) -> None:
    capacity = sizes.max() * BATCH_SIZE
    inputs, outputs = np.zeros(capacity, np.float32), np.zeros(capacity, np.float32)
    tail = np.zeros((len(features), BATCH_SIZE), features.dtype)
    for first in range(start, stop, BATCH_SIZE):
        count = min(BATCH_SIZE, stop - first)
        source, column = features, first
        if count < BATCH_SIZE:
            for row in range(len(features)):
                for cell in range(count):
                    tail[row, cell] = features[row, first + cell]
            source, column = tail, 0
        for row in range(len(features)):
            for cell in range(0, BATCH_SIZE, LANE_COUNT):
                store(
                    inputs, row * BATCH_SIZE + cell, load_float(source, row * source.shape[1] + column + cell)
                )
        offset = 0
        for layer in range(1, len(sizes)):
            floor = np.float32(0 if layer < len(sizes) - 1 else -1e30)
            for unit in range(0, sizes[layer], UNIT_GROUP_SIZE):
                for cell in range(0, BATCH_SIZE, LANE_COUNT):
                    _apply_unit_group(
                        parameters, offset, inputs, sizes[layer - 1], cell, floor, outputs, unit
                    )
                offset += UNIT_GROUP_SIZE * (sizes[layer - 1] + 1)
            inputs, outputs = outputs, inputs
        for cell in range(count):
            out[first + cell] = inputs[cell]


@compile_helper
def _apply_unit_group(
    parameters: np.ndarray,
    offset: int,
    inputs: np.ndarray,
    input_count: int,
    cell: int,
    floor: np.float32,
    outputs: np.ndarray,
    unit: int,
) -> None:
    # Unsigned, so that Numba emits no wraparound for negative indices.
    index, one, two, three = np.uint64(offset), np.uint64(1), np.uint64(2), np.uint64(3)
    a, b = broadcast(parameters[index]), broadcast(parameters[index + one])
    c, d = broadcast(parameters[index + two]), broadcast(parameters[index + three])
    for row in range(input_count):
        index += np.uint64(UNIT_GROUP_SIZE)
        values = load(inputs, row * BATCH_SIZE + cell)
        a += values * parameters[index]
        b += values * parameters[index + one]
        c += values * parameters[index + two]
        d += values * parameters[index + three]
    store(outputs, unit * BATCH_SIZE + cell, max(a, floor))
    store(outputs, (unit + 1) * BATCH_SIZE + cell, max(b, floor))
    store(outputs, (unit + 2) * BATCH_SIZE + cell, max(c, floor))
    store(outputs, (unit + 3) * BATCH_SIZE + cell, max(d, floor))
