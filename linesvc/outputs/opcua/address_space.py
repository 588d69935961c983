"""The variables of the OPC UA address space. The tables in docs/plc.md are generated from them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Generic, TypeVar

from linesvc.outputs.line_state import LineState
from linesvc.outputs.sorting_fields import SortingFields
from linesvc.reasons import get_reason_number
from linesvc.results import Verdict

SourceT = TypeVar("SourceT")

RESULT_COMPLETED, RESULT_FAILED = 1, 4  # values of ResultStateDataType in OPC 40100


@dataclass(frozen=True)
class OpcUaVariable(Generic[SourceT]):
    name: str
    data_type: str  # a member of `ua.VariantType`
    description: str
    get_value: Callable[[SourceT], Any]


def _encode_string(value: object) -> str:
    return "" if value is None else str(value)


def _encode_double(value: float | None) -> float:
    return math.nan if value is None else value


def _format_result_id(verdict: Verdict) -> str:
    return f"{verdict.run}-{verdict.part}"


STATUS_VARIABLES: list[OpcUaVariable[LineState]] = [
    OpcUaVariable(
        "Heartbeat",
        "UInt64",
        "Increments ten times a second while the verdict loop runs",
        lambda s: s.heartbeat.count,
    ),
    OpcUaVariable(
        "Ready", "Boolean", "Parts are being inspected, and the line is sorting", lambda s: s.is_ready
    ),
    OpcUaVariable(
        "Reason", "String", "Why the line is not ready", lambda s: _encode_string(s.not_ready_reason)
    ),
    OpcUaVariable(
        "ReasonCode",
        "UInt16",
        "The reason code of the not-ready state; 0 while ready",
        lambda s: get_reason_number(s.not_ready_code),
    ),
    OpcUaVariable("Shadow", "Boolean", "Shadow mode: not sorting", lambda s: s.heartbeat.shadow),
    OpcUaVariable("Boot", "UInt32", "The daemon's start count", lambda s: s.heartbeat.boot),
    OpcUaVariable(
        "Recipe", "UInt16", "The active recipe; 0 while none can run", lambda s: s.active_recipe or 0
    ),
    OpcUaVariable("RecipeBusy", "Boolean", "A recipe change is in progress", lambda s: s.is_changing_recipe),
    OpcUaVariable(
        "RecipeFault",
        "String",
        "Why the requested recipe cannot run",
        lambda s: _encode_string(s.recipe_fault),
    ),
    OpcUaVariable(
        "Alarms",
        "String",
        "The messages of the active alarms, one per line",
        lambda s: "\n".join(s.heartbeat.alarms.values()),
    ),
    OpcUaVariable(
        "AlarmCode",
        "UInt16",
        "The reason code of the first active alarm; 0 for none",
        lambda s: get_reason_number(s.first_alarm_code),
    ),
    OpcUaVariable("Lot", "String", "The current lot; empty for none", lambda s: s.heartbeat.lot),
]

RESULT_VARIABLES: list[OpcUaVariable[Verdict]] = [
    OpcUaVariable("ResultId", "String", "The run id and the part's number", _format_result_id),
    OpcUaVariable("JobId", "String", "Equal to `ResultId`, because a job is one part", _format_result_id),
    OpcUaVariable(
        "PartId", "String", "The id of its trigger; empty for none", lambda v: _encode_string(v.plc_id)
    ),
    OpcUaVariable("IsPartial", "Boolean", "Always false", lambda _: False),
    OpcUaVariable(
        "ResultState",
        "Int32",
        f"{RESULT_COMPLETED} completed (passed or rejected), {RESULT_FAILED} failed (uninspected)",
        lambda v: RESULT_FAILED if v.verdict == "uninspected" else RESULT_COMPLETED,
    ),
    OpcUaVariable("InternalRecipeId", "String", "The recipe's number", lambda v: _encode_string(v.recipe)),
    OpcUaVariable("InternalConfigurationId", "String", "The model's id", lambda v: _encode_string(v.model)),
    OpcUaVariable(
        "CreationTime", "DateTime", "The time of the verdict", lambda v: datetime.fromtimestamp(v.time, UTC)
    ),
    OpcUaVariable("Verdict", "String", "`pass`, `reject` or `uninspected`", lambda v: v.verdict),
    OpcUaVariable("Reason", "String", "The reason for the verdict", lambda v: _encode_string(v.reason)),
    OpcUaVariable(
        "ReasonCode",
        "UInt16",
        "The result's reason code; 0 for none",
        lambda v: get_reason_number(v.reason_code),
    ),
    OpcUaVariable("Shadow", "Boolean", "Inspected in shadow mode", lambda v: v.shadow),
    OpcUaVariable("Lane", "UInt16", "The lane that the recipe assigns", lambda v: v.lane),
    OpcUaVariable(
        "Grade",
        "String",
        "Empty for none or low confidence",
        lambda v: "" if v.unsure else _encode_string(v.grade),
    ),
    OpcUaVariable("Shade", "UInt16", "From 1; 0 for none", lambda v: v.shade),
    OpcUaVariable(
        "Score",
        "Double",
        "The anomaly score: higher is worse; NaN for none",
        lambda v: _encode_double(v.score),
    ),
    OpcUaVariable(
        "X",
        "Double",
        "The centre, in mm; NaN for none",
        lambda v: _encode_double(v.pose.x_mm if v.pose else None),
    ),
    OpcUaVariable(
        "Y",
        "Double",
        "The centre, in mm; NaN for none",
        lambda v: _encode_double(v.pose.y_mm if v.pose else None),
    ),
    OpcUaVariable(
        "Angle",
        "Double",
        "In degrees, clockwise; NaN for none",
        lambda v: _encode_double(v.pose.angle if v.pose else None),
    ),
]

SORTING_VARIABLES: list[OpcUaVariable[SortingFields]] = [
    OpcUaVariable(
        "Quality", "String", "The quality class; empty for none", lambda s: _encode_string(s.quality)
    ),
    OpcUaVariable("QualityNumber", "UInt16", "From 1; 0 for none", lambda s: s.quality_number),
    OpcUaVariable("Calibre", "UInt16", "From 1; 0 for none", lambda s: s.calibre),
    OpcUaVariable(
        "Length", "Double", "The longer side, in mm; NaN for none", lambda s: _encode_double(s.length_mm)
    ),
    OpcUaVariable(
        "Width", "Double", "The shorter side, in mm; NaN for none", lambda s: _encode_double(s.width_mm)
    ),
    OpcUaVariable("Face", "UInt16", "The printed face, from 1; 0 for none", lambda s: s.face),
    OpcUaVariable(
        "DefectKind",
        "String",
        "The worst defect's kind; empty for none",
        lambda s: _encode_string(s.defect_kind),
    ),
    OpcUaVariable(
        "DefectArea", "Double", "Its area, in mm²; NaN for none", lambda s: _encode_double(s.defect_area_mm2)
    ),
    OpcUaVariable(
        "DefectLength",
        "Double",
        "Its length, in mm; NaN for none",
        lambda s: _encode_double(s.defect_length_mm),
    ),
    OpcUaVariable("DefectPixels", "UInt32", "Its area, in pixels; 0 for none", lambda s: s.defect_area_px),
]


def evaluate_variables(variables: list[OpcUaVariable[SourceT]], source: SourceT) -> dict[str, Any]:
    return {variable.name: variable.get_value(source) for variable in variables}
