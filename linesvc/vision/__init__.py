"""Image processing kernels on NumPy arrays."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from linesvc.vision.lbp import lbp_histogram

__all__ = ["lbp_histogram"]


def __getattr__(name: str) -> Any:
    """Import lazily, so that the line process can use the other modules here without loading Numba."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from linesvc.vision import lbp

    return getattr(lbp, name)
