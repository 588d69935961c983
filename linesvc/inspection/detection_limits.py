"""What a model can see, as measured at training time with planted defects."""

from dataclasses import dataclass
from typing import ClassVar, Literal

ProbeKind = Literal["spot", "line", "stain", "chip"]


@dataclass(frozen=True)
class DetectionLimit:
    type_key: ClassVar[str] = "detection_limit"
    schema_version: ClassVar[int] = 1

    kind: ProbeKind
    size_px: float  # the diameter of a spot or stain, the width of a line, the length of a chip
    contrast: float | None  # the fraction by which it differs from the surface; None for a chip
    is_detected: bool = True  # False: it passed even at this size and contrast

    def describe(self, mm_per_pixel: float | None = None) -> str:
        size = f"{self.size_px * mm_per_pixel:.2g} mm" if mm_per_pixel else f"{self.size_px:.0f} px"
        contrast = f" at {self.contrast:.0%} contrast" if self.contrast else ""
        return f"{'' if self.is_detected else 'not even '}a {self.kind} of {size}{contrast}"
