"""The kinds of defect that the comparison with a template names, besides the general ones."""

from enum import StrEnum


class PrintDefectKind(StrEnum):
    STAIN = "stain"
    INK_DROP = "ink drop"
    FADED_PRINT = "faded print"
    EXTRA_PRINT = "extra print"
    NOZZLE_LINE = "nozzle line"
    CRACK = "crack"
    PINHOLE = "pinhole"
    PRINT_OFFSET = "print offset"
    UNKNOWN_FACE = "unknown face"
