"""A pretrained vision transformer, run by ONNX Runtime."""

import os
from dataclasses import dataclass, field
from typing import Any, ClassVar

import cv2
import numpy as np

from linesvc.errors import ModelError

# Unless this is set before it loads, ONNX Runtime keeps a device id and sends telemetry.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@dataclass
class OnnxTransformer:
    type_key: ClassVar[str] = "onnx_transformer"
    schema_version: ClassVar[int] = 1

    graph: np.ndarray  # the bytes of an ONNX model, weights included
    position_embeddings: np.ndarray  # the square grid of pretraining
    patch_size: int  # pixels per side of a token
    _sessions: dict[int, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def compute_tokens(self, image: np.ndarray, thread_count: int = 1) -> np.ndarray:
        """Return outputs x rows x columns x width, from float32 BGR in [0, 1] with whole patches."""
        rows, columns = image.shape[0] // self.patch_size, image.shape[1] // self.patch_size
        patches = image.reshape(rows, self.patch_size, columns, self.patch_size, 3).swapaxes(1, 2)
        inputs = {
            "patches": patches.reshape(1, rows * columns, -1),
            "positions": self._interpolate_positions(rows, columns),
        }
        outputs = np.concatenate(self.get_session(thread_count).run(None, inputs))
        return outputs[:, 1:].reshape(len(outputs), rows, columns, -1)

    def get_session(self, thread_count: int = 1) -> Any:
        if thread_count not in self._sessions:
            self._sessions[thread_count] = self._open_session(thread_count)
        return self._sessions[thread_count]

    def _open_session(self, thread_count: int) -> Any:
        try:
            import onnxruntime
        except ImportError as error:
            raise ModelError(
                "the backbone needs ONNX Runtime, which is not installed: "
                "install linesvc with its extra 'deep'"
            ) from error
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count
        options.add_session_config_entry(
            "session.intra_op.allow_spinning", "0"
        )  # other workers need the cores
        options.enable_mem_pattern = False  # it would keep a plan for every shape of part
        return onnxruntime.InferenceSession(self.graph.tobytes(), options, ["CPUExecutionProvider"])

    def __getstate__(self) -> dict[str, Any]:
        """A session cannot be serialised; a Dask worker opens its own."""
        return vars(self) | {"_sessions": {}}

    def _interpolate_positions(self, rows: int, columns: int) -> np.ndarray:
        side, _, width = self.position_embeddings.shape
        row_weights, column_weights = (
            cv2.resize(np.eye(side, dtype=np.float32), (side, count), interpolation=cv2.INTER_CUBIC)
            for count in (rows, columns)
        )
        return (column_weights @ np.tensordot(row_weights, self.position_embeddings, 1)).reshape(1, -1, width)
