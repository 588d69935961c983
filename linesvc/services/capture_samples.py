"""Recorded parts as samples for the training code, read in place."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from linesvc.image_io import canonicalize_image
from linesvc.samples import GOOD_LABEL, Sample
from linesvc.services.captures import load_image
from linesvc.storage.data_directory import DataDirectory


@dataclass(frozen=True, kw_only=True)
class CaptureSample(Sample):
    """Its `path` is only the capture's key, since compression may replace the file at any time."""

    data_directory: DataDirectory = field(compare=False)

    def load_image(self) -> np.ndarray:
        return canonicalize_image(load_image(self.data_directory, self.path.name))


def create_good_samples(data_directory: DataDirectory, keys: list[str]) -> list[Sample]:
    return [CaptureSample(Path(key), GOOD_LABEL, data_directory=data_directory) for key in keys]
