"""Reason codes for the verdicts and aggregates that were stored before codes existed.

This is the only module that interprets the wording of a reason. Data is migrated when it is read, so an
upgrade rewrites no file, and rows restored from an old backup need no separate step.
"""

import re
from collections import Counter

from linesvc.reasons import ReasonCode
from linesvc.results import InspectionResult

# By outcome: the pattern that starts a legacy message, and its code. The first match applies.
_LEGACY_PATTERNS: dict[str, dict[str, ReasonCode]] = {
    "pass": {
        "unsure of the grade: its (colour|texture) is unlike": ReasonCode.GRADE_OUT_OF_DISTRIBUTION,
        "unsure of the grade": ReasonCode.LOW_GRADE_CONFIDENCE,
    },
    "reject": {
        r"\d+% (brighter|darker) than taught$": ReasonCode.BRIGHTNESS_OUT_OF_TOLERANCE,
        "turned$": ReasonCode.WRONG_ORIENTATION,
        "off shade: ": ReasonCode.OFF_SHADE,
        "": ReasonCode.DEFECT,  # the message lists user-defined defect classes
    },
    "uninspected": {
        "unreadable file": ReasonCode.UNREADABLE_FILE,
        "the frame is too small": ReasonCode.FRAME_TOO_SMALL,
        "other camera geometry": ReasonCode.FRAME_SIZE_MISMATCH,
        "colour missing": ReasonCode.COLOUR_MISSING,
        "the frame is too dark": ReasonCode.FRAME_TOO_DARK,
        "the frame is blown out": ReasonCode.FRAME_OVEREXPOSED,
        "no part": ReasonCode.NO_PART,
        "more than one part": ReasonCode.MULTIPLE_PARTS,
        "larger than any part": ReasonCode.PART_TOO_LARGE,
        "part cut off": ReasonCode.PART_CUT_OFF,
        "the part's outline": ReasonCode.OUTLINE_NOT_FOUND,
        "the model gave no number": ReasonCode.NON_FINITE_SCORE,
        "lost frame": ReasonCode.LOST_FRAME,
        "incomplete frame": ReasonCode.INCOMPLETE_FRAME,
        "repeated frame": ReasonCode.REPEATED_FRAME,
        "cannot decode|the flat field is for": ReasonCode.UNDECODABLE_FRAME,
        "missed trigger": ReasonCode.MISSED_TRIGGER,
        "unexpected trigger": ReasonCode.UNEXPECTED_TRIGGER,
        "count mismatch": ReasonCode.COUNT_MISMATCH,
        "the frame does not answer": ReasonCode.FRAME_OUT_OF_SEQUENCE,
        "the camera's settings changed|the frame was taken with": ReasonCode.CAMERA_SETTINGS_CHANGED,
        "optics": ReasonCode.OPTICS_FAULT,
        "overrun": ReasonCode.OVERRUN,
        "late: no frame": ReasonCode.FRAME_TIMEOUT,
        "late: no answer": ReasonCode.INSPECTION_TIMEOUT,
        "late: no count": ReasonCode.PLC_COUNT_TIMEOUT,
        "late: the line was held up": ReasonCode.LINE_STALLED,
        "worker lost": ReasonCode.WORKER_LOST,
        "inspection failed": ReasonCode.INSPECTION_FAILED,
        "starting": ReasonCode.STARTING,
        "stopping": ReasonCode.STOPPING,
        "no worker": ReasonCode.NO_WORKER,
        "no model: no recipe is chosen": ReasonCode.NO_RECIPE_SELECTED,
        r"no model: (there is no recipe|.*(recipe\.json|selected) (is|has))": ReasonCode.RECIPE_UNAVAILABLE,
        r"no model: recipe \d+ has not been taught": ReasonCode.RECIPE_NOT_TRAINED,
        "no model: an inspection takes": ReasonCode.MODEL_TOO_SLOW,
        "no model: lanes": ReasonCode.UNKNOWN_LANE_GRADE,
        "no model: ": ReasonCode.MODEL_LOAD_FAILED,
        "camera: starting": ReasonCode.CAMERA_STARTING,
        "camera: ": ReasonCode.CAMERA_FAULT,
    },
}


def add_reason_code(result: InspectionResult | None) -> None:
    """Set `result.reason_code` from a legacy message. An unrecognised message leaves it None."""
    if result and result.reason and result.reason_code is None:
        result.reason_code = infer_reason_code(result.verdict, result.reason)


def migrate_reason_counts(legacy_counts: Counter[str]) -> tuple[Counter[str], Counter[str]]:
    """Split counts keyed by legacy message prefix into counts by code and the unresolved remainder.

    A prefix ends before the first colon, so "late", "no model" and "camera" each match several codes.
    """
    code_counts: Counter[str] = Counter()
    unresolved_counts: Counter[str] = Counter()
    for prefix, count in legacy_counts.items():
        if code := infer_reason_code("uninspected", prefix):
            code_counts[code.value] += count
        else:
            unresolved_counts[prefix] += count
    return code_counts, unresolved_counts


def infer_reason_code(outcome: str, message: str) -> ReasonCode | None:
    patterns = _LEGACY_PATTERNS.get(outcome, {})
    return next((code for pattern, code in patterns.items() if re.match(pattern, message)), None)
