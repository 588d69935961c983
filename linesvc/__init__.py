"""Inspects ceramic tiles and stone slabs on a running production line.

The names in `__all__` are the Python API. They are imported on first use, so that importing this
package does not load NumPy, OpenCV or Numba.
"""

import importlib
from typing import TYPE_CHECKING

from linesvc.errors import LinesvcError

__all__ = [
    "DatasetOptions",
    "Evaluation",
    "LinesvcError",
    "Model",
    "Result",
    "Rules",
    "TrainingSummary",
    "evaluate_model",
    "load_model",
    "load_rules",
    "train_model",
]

if TYPE_CHECKING:
    from linesvc.api import (
        Evaluation,
        Model,
        Result,
        TrainingSummary,
        evaluate_model,
        load_model,
        load_rules,
        train_model,
    )
    from linesvc.config.rules import Rules
    from linesvc.training.dataset import DatasetOptions
else:  # hidden from type checkers, which would otherwise accept any attribute

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module("linesvc.api"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
