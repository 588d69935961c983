import pytest

from tests.print_template.support import PRODUCT, train_on_images


@pytest.fixture(scope="session")
def training_result(tmp_path_factory):
    images = [PRODUCT.generate_tile(number).image for number in range(16)]
    return train_on_images(images, tmp_path_factory.mktemp("printed"))


@pytest.fixture(scope="session")
def inspector(training_result):
    return training_result.inspector
