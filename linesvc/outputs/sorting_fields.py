"""A verdict's sorting data as flat values, for the protocols that have no nested types."""

from collections.abc import Mapping
from typing import NamedTuple

from linesvc.results import Verdict

# PLC programs depend on these numbers: never change or reuse one.
BUILTIN_DEFECT_KIND_NUMBERS = {
    "spot": 1,
    "line": 2,
    "patch": 3,
    "chip": 4,
    "broken corner": 5,
    "wrong size": 6,
    "wrong shape": 7,
    "blank face": 8,
    "banding": 9,
    "stripe": 10,
    "wrong colour": 11,
    "wrong pattern": 12,
    "seam": 13,
}
OTHER_DEFECT_KIND_NUMBER = 99


class SortingFields(NamedTuple):
    """None means unknown. The `defect_` fields describe the defect with the highest strength."""

    quality: str | None
    quality_number: int
    calibre: int
    face: int
    length_mm: float | None
    width_mm: float | None
    defect_kind: str | None
    defect_kind_number: int
    defect_area_mm2: float | None
    defect_length_mm: float | None
    defect_area_px: int


def extract_sorting_fields(verdict: Verdict, custom_kind_numbers: Mapping[str, int]) -> SortingFields:
    dimensions = verdict.dimensions
    defect = max(verdict.defects, key=lambda defect: defect.strength, default=None)
    kind_numbers = {**BUILTIN_DEFECT_KIND_NUMBERS, **custom_kind_numbers}
    return SortingFields(
        quality=verdict.quality,
        quality_number=verdict.quality_number,
        calibre=verdict.calibre or 0,
        face=verdict.face or 0,
        length_mm=dimensions.length_mm if dimensions else None,
        width_mm=dimensions.width_mm if dimensions else None,
        defect_kind=defect.kind if defect else None,
        defect_kind_number=kind_numbers.get(defect.kind, OTHER_DEFECT_KIND_NUMBER) if defect else 0,
        defect_area_mm2=defect.area_mm2 if defect else None,
        defect_length_mm=defect.length_mm if defect else None,
        defect_area_px=defect.area_px if defect else 0,
    )
