"""Pretrained DINOv2 weights, from a directory, the installation or the model hub.

`python -m linesvc.models.dinov2.weights DIRECTORY` copies them there, for a PC without internet.
"""

import json
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from linesvc.errors import ModelError

HUB_MODEL = "facebook/dinov2-small"
CONFIG_FILE, TENSOR_FILE = "config.json", "model.safetensors"
REQUIRED_FILES = f"{CONFIG_FILE} and {TENSOR_FILE} of {HUB_MODEL}"
INSTALLED_DIRECTORY = Path(sys.prefix, "share", "linesvc", "dinov2-small")


@dataclass
class PretrainedWeights:
    directory: Path
    tensors: dict[str, np.ndarray]
    block_count: int
    head_count: int
    patch_size: int
    epsilon: float

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.tensors or not np.isfinite(self.tensors[name]).all():
            raise ModelError(f"{self.directory / TENSOR_FILE}: {name} is missing or damaged")
        return self.tensors[name].astype(np.float32)


def read_weights(directory: Path | None = None) -> PretrainedWeights:
    """Without `directory`, read the installed copy, or the hub's cache, which is filled on first use."""
    directory = directory or (INSTALLED_DIRECTORY if INSTALLED_DIRECTORY.is_dir() else _download_weights())
    if missing := [name for name in (CONFIG_FILE, TENSOR_FILE) if not (directory / name).is_file()]:
        raise ModelError(f"{directory}: no {missing[0]} there. The directory must hold {REQUIRED_FILES}")
    try:
        config = json.loads((directory / CONFIG_FILE).read_bytes())
        if config["model_type"] != "dinov2" or config.get("use_swiglu_ffn"):
            raise ModelError(f"{directory}: only DINOv2 small, base or large can be the backbone")
        sizes = (config[key] for key in ("num_hidden_layers", "num_attention_heads", "patch_size"))
        return PretrainedWeights(
            directory, load_file(directory / TENSOR_FILE), *sizes, config["layer_norm_eps"]
        )  # type: ignore[call-arg]
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise ModelError(f"{directory}: damaged, or not {REQUIRED_FILES} ({error})") from error


def export_weights(output_directory: Path) -> None:
    source_directory = read_weights().directory
    output_directory.mkdir(parents=True, exist_ok=True)
    for name in (CONFIG_FILE, TENSOR_FILE):
        shutil.copyfile(source_directory / name, output_directory / name)


def _download_weights() -> Path:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    for name in (CONFIG_FILE, TENSOR_FILE):
        try:
            cached = try_to_load_from_cache(HUB_MODEL, name)
            path = cached if isinstance(cached, str) else hf_hub_download(HUB_MODEL, name)
        except Exception as error:  # the client and its transport raise many exception types
            raise ModelError(
                f"cannot fetch {HUB_MODEL} from the model hub ({type(error).__name__}). "
                f"Without internet, copy {REQUIRED_FILES} into a directory and name it with --weights"
            ) from error
    return Path(path).parent


if __name__ == "__main__":
    export_weights(Path(sys.argv[1]))
