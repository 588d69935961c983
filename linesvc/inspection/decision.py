"""The verdict of a part, as a pure function of its views' results and the rules. It imports no NumPy."""

import math
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from linesvc.config.rules import Rules
from linesvc.inspection.acceptance import find_disallowed_defects
from linesvc.reasons import Reason, ReasonCode
from linesvc.results import MAX_DEFECTS_PER_PART, Defect, InspectionResult

SAME_DEFECT_DISTANCE = 0.01  # between two views, as a fraction of the part's sides
# A merged result takes each group of fields from the first view that has the group's first field.
_FIELD_GROUPS = (
    ("pose",),
    ("grade", "grade_number", "probabilities", "unsure"),
    ("lab", "shade_offset", "shade_distance", "shade"),
    ("face", "face_rotation", "print_offset_mm"),
    ("dimensions", "calibre"),
)


def find_quality_class(defects: Sequence[Defect], rules: Rules) -> int | Reason:
    """Return the 1-based number of the best class that allows `defects` (0 without classes), or why not."""
    disallowed = defects
    if len(defects) < MAX_DEFECTS_PER_PART:  # a full list may be incomplete
        allowances = [[*rules.defects.allow, *quality.allow] for quality in rules.quality]
        for number, allowed in enumerate(allowances or [rules.defects.allow], bool(allowances)):
            if not (disallowed := find_disallowed_defects(defects, allowed)):
                return number
    return Reason(ReasonCode.DEFECT, ", ".join(dict.fromkeys(defect.kind for defect in disallowed)))


def apply_defect_rules(result: InspectionResult, rules: Rules) -> None:
    """Set the quality class of a part that has passed every other check, or reject it for its defects."""
    result.quality, result.quality_number = None, 0
    outcome = find_quality_class(result.defects, rules)
    if isinstance(outcome, Reason):
        if result.verdict != "reject":
            result.verdict = "reject"
            result.set_reason(outcome)
    elif outcome and result.verdict == "pass":
        result.quality, result.quality_number = rules.quality[outcome - 1].name, outcome


def decide(results: Mapping[str, InspectionResult], rules: Rules) -> InspectionResult:
    """Merge the results of a part's views, by view name.

    Any reject rejects. Otherwise any uninspected view leaves the part uninspected. The allowances apply to
    the defects of all views together.
    """
    name, worst = max(results.items(), key=lambda item: _rank_result(item[1]))
    merged = replace(worst, defects=_merge_defects(results), ms=max(view.ms for view in results.values()))
    if merged.reason and len(results) > 1:
        merged.reason = f"{merged.reason} (view {name})"
    for fields in _FIELD_GROUPS:
        source = next((view for view in results.values() if getattr(view, fields[0]) is not None), worst)
        for field in fields:
            setattr(merged, field, getattr(source, field))
    apply_defect_rules(merged, rules)
    return merged


def _rank_result(result: InspectionResult) -> tuple[int, float]:
    margin = -math.inf if result.score is None else result.score - (result.threshold or 0)
    return ("pass", "uninspected", "reject").index(result.verdict), margin


def _merge_defects(results: Mapping[str, InspectionResult]) -> list[Defect]:
    """A defect that two views show counts once, with the larger of each measurement."""
    merged: list[Defect] = []
    for name, result in results.items():
        unmatched = list(merged)
        for defect in result.defects:
            defect = replace(defect, view=name)
            twin = next((other for other in unmatched if _is_same_defect(defect, other)), None)
            if twin is None:
                merged.append(defect)
                continue
            unmatched = [other for other in unmatched if other is not twin]
            for field in ("area_px", "area_mm2", "length_mm", "strength"):
                values = [value for item in (twin, defect) if (value := getattr(item, field)) is not None]
                setattr(twin, field, max(values, default=None))
    return sorted(merged, key=lambda defect: -defect.strength)[:MAX_DEFECTS_PER_PART]


def _is_same_defect(defect: Defect, other: Defect) -> bool:
    """Two kinds stay two defects, so that an allowed kind cannot hide another."""
    if defect.position is None or other.position is None:
        return False
    is_near = math.dist(defect.position, other.position) <= SAME_DEFECT_DISTANCE
    return is_near and (defect.kind, defect.zone) == (other.kind, other.zone)
