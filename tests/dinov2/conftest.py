import pytest

from linesvc.models.dinov2.pretrained import load_backbone
from linesvc.models.dinov2.weights import read_weights


@pytest.fixture(scope="session")
def weights():
    """The real ones, from the model hub or its cache."""
    return read_weights()


@pytest.fixture(scope="session")
def backbone(weights):
    return load_backbone(weights.directory)
