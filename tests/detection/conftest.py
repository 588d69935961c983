import pytest

from linesvc.simulation.tiles import Product
from linesvc.training.dataset import read_dataset
from linesvc.training.trainer import train_inspector


@pytest.fixture(scope="session")
def belt_product():
    return Product(400, 320, colour=True, on_belt=True, vein_strength=0.6)


@pytest.fixture(scope="session")
def belt_training_result(belt_product, tmp_path_factory):
    return train_inspector(
        read_dataset(belt_product.write_dataset(tmp_path_factory.mktemp("belt"), good_count=16)), "linesvc"
    )


@pytest.fixture(scope="session")
def inspect_image(belt_training_result):
    from linesvc.config.rules import Rules

    return lambda image, **rules: belt_training_result.inspector.inspect(image, Rules(**rules))
