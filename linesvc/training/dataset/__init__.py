"""The dataset reader of `train`, `evaluate`, `compare`, `captures import` and the Python API.

`file_index` lists the files, `formats` parses the annotations, `labelling` gives each image its label, and
`reader` joins these steps, none of which decodes a part's image. `verification` then checks the pixels.
"""

from linesvc.training.dataset.options import (
    DEFAULT_OPTIONS,
    DatasetFormat,
    DatasetOptions,
    Task,
    UnannotatedPolicy,
)
from linesvc.training.dataset.reader import (
    Dataset,
    Purpose,
    TaskMismatchError,
    count_classes,
    load_dataset,
    read_dataset,
)

__all__ = [
    "DEFAULT_OPTIONS",
    "Dataset",
    "DatasetFormat",
    "DatasetOptions",
    "Purpose",
    "Task",
    "TaskMismatchError",
    "UnannotatedPolicy",
    "count_classes",
    "load_dataset",
    "read_dataset",
]
