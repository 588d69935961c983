"""One small product, a model trained on it once, and the real daemon."""

from contextlib import ExitStack

import pytest

from linesvc.image_io import encode_png
from linesvc.parallel import limit_library_threads
from linesvc.simulation.harness import merge_settings, run_simulated_line
from linesvc.simulation.tiles import Product


@pytest.fixture(scope="session", autouse=True)
def library_thread_limit():
    """As in every linesvc process. With more threads, a score's last digits differ from the daemon's."""
    with limit_library_threads():
        yield


@pytest.fixture(scope="session")
def product():
    return Product(320, 240, vein_strength=0.5)


@pytest.fixture(scope="session")
def training_directory(product, tmp_path_factory):
    return product.write_dataset(tmp_path_factory.mktemp("training"), good_count=16)


@pytest.fixture(scope="session")
def model_path(training_directory, tmp_path_factory):
    from linesvc.training.dataset import read_dataset
    from linesvc.training.trainer import train_inspector

    path = tmp_path_factory.mktemp("models") / "tile.model"
    train_inspector(read_dataset(training_directory), "linesvc").inspector.save(path)
    return path


@pytest.fixture(scope="session")
def permissive_model_path(model_path):
    """Passes the defective parts too, so a verdict shows which model gave it."""
    from linesvc.inspection.inspector import Inspector

    Inspector.load(model_path).with_threshold(1e9).save(path := model_path.with_name("permissive.model"))
    return path


@pytest.fixture(scope="session")
def image_directory(product, tmp_path_factory):
    """Six images for the conveyor. The model rejects the third and the sixth, whose names end in `bad`."""
    directory = tmp_path_factory.mktemp("parts")
    for number in range(1, 7):
        tile = product.generate_tile(number, None if number % 3 else "dot", size=14)
        (directory / f"{number}-{'good' if tile.is_good else 'bad'}.png").write_bytes(encode_png(tile.image))
    return directory


@pytest.fixture
def start_line(tmp_path, model_path, image_directory):
    """`daemon, conveyor = start_line(**config)`: the model is recipe 1; no page and no recorder."""
    defaults = {
        "workers": 2,
        "recipe_defaults": {"deadline_ms": 3000},
        "recipes": [{"number": 1, "model": model_path}],
        "camera": {"fire_within_ms": 1000, "optics": {"enabled": False}},
        "recording": {"enabled": False},
        "web": {"enabled": False},
    }
    with ExitStack() as stack:

        def start_daemon(images=image_directory, ready=True, **config):
            settings = merge_settings(defaults, config)
            daemon, conveyor = stack.enter_context(run_simulated_line(tmp_path, images, **settings))
            if ready:
                daemon.wait_until_ready()
            return daemon, conveyor

        yield start_daemon
