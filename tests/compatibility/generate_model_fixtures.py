"""Write fixtures/models with release b00ea5f: one model for each method, test images and expected results.

This script imports that release, not the current package. Run it from a checkout of b00ea5f:

    PYTHONPATH=. python PATH/TO/generate_model_fixtures.py
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from linesvc.images import encode_png
from linesvc.sim.tiles import Product
from linesvc.training.teach import teach
from safetensors.numpy import save_file

from linesvc.training.dataset import read_folder

OUTPUT_DIRECTORY = Path(__file__).parent / "fixtures" / "models"
GREY_PRODUCT = Product(128, 96, veins=0.5)
COLOUR_PRODUCT = Product(128, 96, colour=True)
BELT_PRODUCT = Product(192, 144, colour=True, belt=True, veins=0.5)
PRINTED_PRODUCT = Product(144, 144, belt=True, faces=2, veins=0.8)

# Fixture name: product, method, task, and the arguments of the training set's generator
MODEL_SPECS = {
    "good-only": (GREY_PRODUCT, "linesvc", "defects", {"good": 16}),
    "labelled-belt": (BELT_PRODUCT, "linesvc", "defects", {"good": 20, "bad": 12}),
    "printed-faces": (PRINTED_PRODUCT, "linesvc", "defects", {"good": 20}),
    "grades": (COLOUR_PRODUCT, "linesvc", "grade", {"good": 24, "grades": "ABC"}),
    "deep": (GREY_PRODUCT, "deep", "both", {"good": 16, "bad": 6, "kinds": ["crack"], "grades": "AC"}),
    "tile-paper": (GREY_PRODUCT, "tile-paper:LBP_riu81", "defects", {"good": 12, "bad": 8}),
    "marble-paper": (COLOUR_PRODUCT, "marble-paper", "grade", {"good": 24, "grades": "ABC"}),
}


def write_random_backbone(directory, width=16, block_count=4, patch_size=14):
    """Write a tiny DINOv2 with random weights, in the layout of the published one."""
    rng = np.random.default_rng(0)
    shapes = {
        "embeddings.cls_token": (1, 1, width),
        "embeddings.position_embeddings": (1, 17, width),
        "embeddings.patch_embeddings.projection.weight": (width, 3, patch_size, patch_size),
        "embeddings.patch_embeddings.projection.bias": (width,),
    }
    linear_layers = [f"attention.attention.{role}" for role in ("query", "key", "value")]
    linear_layers += ["attention.output.dense", "mlp.fc1", "mlp.fc2"]
    norm_layers = ["layernorm"]
    for block_index in range(block_count):
        prefix = f"encoder.layer.{block_index}"
        norm_layers += [f"{prefix}.norm1", f"{prefix}.norm2"]
        shapes |= {f"{prefix}.layer_scale{number}.lambda1": (width,) for number in (1, 2)}
        shapes |= {f"{prefix}.{layer}.weight": (width, width) for layer in linear_layers}
        shapes |= {f"{prefix}.{layer}.bias": (width,) for layer in linear_layers}
    tensors = {name: rng.normal(0, 0.1, shape).astype(np.float32) for name, shape in shapes.items()}
    tensors |= {f"{layer}.weight": np.ones(width, np.float32) for layer in norm_layers}
    tensors |= {f"{layer}.bias": np.zeros(width, np.float32) for layer in norm_layers}
    config = {
        "model_type": "dinov2",
        "num_hidden_layers": block_count,
        "num_attention_heads": 2,
        "patch_size": patch_size,
        "layer_norm_eps": 1e-6,
    }
    directory.mkdir()
    save_file(tensors, directory / "model.safetensors")
    (directory / "config.json").write_text(json.dumps(config))
    return directory


def write_test_images(directory, product, grades):
    first_grade, last_grade = (grades[0], grades[-1]) if grades else (None, None)
    images = {
        "good": product.tile(100, grade=first_grade).image,
        "crack": product.tile(101, "crack", grade=last_grade).image,
        "dot": product.tile(102, "dot", size=14, grade=first_grade).image,
    }
    images["black"] = np.zeros_like(images["good"])
    for name, image in images.items():
        (directory / f"{name}.png").write_bytes(encode_png(image))


def write_model_fixture(name, scratch_directory):
    product, method, task, dataset_arguments = MODEL_SPECS[name]
    training_directory = product.write_folder(scratch_directory / "training", **dataset_arguments)
    samples = read_folder(training_directory / "good" if task == "grade" else training_directory, task)
    backbone = write_random_backbone(scratch_directory / "backbone") if method == "deep" else None

    directory = OUTPUT_DIRECTORY / name
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    teach(samples, method, backbone=backbone).inspector.save(model_path := directory / "released.model")
    write_test_images(directory, product, dataset_arguments.get("grades"))
    command = [sys.executable, "-m", "linesvc", "inspect", model_path, directory, "--json", "--jobs", "1"]
    results = map(json.loads, subprocess.check_output(command).splitlines())
    lines = [json.dumps(result | {"path": Path(result["path"]).name}) + "\n" for result in results]
    (directory / "expected.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    for fixture_name in sys.argv[1:] or MODEL_SPECS:
        with tempfile.TemporaryDirectory() as scratch:
            write_model_fixture(fixture_name, Path(scratch))
