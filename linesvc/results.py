"""Inspection results. The field names are published as JSON and stored, so they must not change."""

from typing import Literal

from msgspec import Struct

from linesvc.reasons import Reason, ReasonCode

Outcome = Literal["pass", "reject", "uninspected"]
Zone = Literal["face", "edge", "corner"]
MAX_DEFECTS_PER_PART = 100  # that are listed; a part with this many is always rejected


class Defect(Struct, kw_only=True):
    box: tuple[int, int, int, int]  # x0, y0, x1, y1 in input pixels; x1 and y1 are exclusive
    area_px: int
    zone: Zone
    kind: str
    strength: float  # on the scale of the part's score
    area_mm2: float | None = None
    length_mm: float | None = None
    # The centre, as fractions of the part's width and height. A printed part is in its face's orientation.
    position: tuple[float, float] | None = None
    view: str | None = None  # with several views


class Pose(Struct, kw_only=True):
    """The part's centre and size in input pixels, and its angle in degrees, clockwise on screen."""

    x: float
    y: float
    width: float
    height: float
    angle: float
    x_mm: float | None = None
    y_mm: float | None = None


class Dimensions(Struct, kw_only=True):
    """As defined by ISO 10545-2. The deviations are those of the worst side."""

    length_mm: float  # of the longer sides
    width_mm: float
    straightness_mm: float | None = None
    rectangularity_mm: float | None = None


class InspectionResult(Struct, kw_only=True):
    """The result of inspecting one image."""

    verdict: Outcome
    reason: str | None = None
    reason_code: ReasonCode | None = None
    score: float | None = None  # higher is more anomalous
    threshold: float | None = None
    defects: list[Defect] = []
    pose: Pose | None = None
    grade: str | None = None  # the most probable grade, even if `unsure`
    grade_number: int = 0  # 1-based; 0 if there is no grade or `unsure`
    probabilities: dict[str, float] = {}
    unsure: bool = False
    lab: tuple[float, float, float] | None = None
    shade_offset: tuple[float, float, float] | None = None  # `lab` minus the reference colour
    shade_distance: float | None = None  # CIEDE2000 distance from the reference colour
    shade: int = 0  # 1-based shade class; 0 for none
    face: int | None = None  # the 1-based number of the printed face
    face_rotation: int | None = None  # of the part from that face, in degrees, clockwise on screen
    print_offset_mm: float | None = None
    quality: str | None = None  # the best quality class that allows all defects
    quality_number: int = 0  # 1-based; 0 for none
    calibre: int | None = None  # 1-based calibre class
    dimensions: Dimensions | None = None
    ms: float = 0.0  # inspection time

    @staticmethod
    def create_uninspected(reason: Reason) -> "InspectionResult":
        return InspectionResult(verdict="uninspected", reason=reason.message, reason_code=reason.code)

    def set_reason(self, reason: Reason) -> None:
        self.reason, self.reason_code = reason.message, reason.code


class ViewSummary(Struct, kw_only=True):
    name: str
    key: str  # of its capture
    recipe: int | None
    version: int | None
    model: str | None
    verdict: Outcome
    score: float | None
    threshold: float | None


class Verdict(InspectionResult, kw_only=True, tag_field="type", tag="Verdict"):
    """An inspection result for one part on the line, as published to every output."""

    run: str
    part: int
    plc_id: int | None = None
    recipe: int | None = None
    model: str | None = None
    version: int | None = None
    rules_version: int = 0  # 0 for the rules of the config file
    lot: str = ""
    views: list[ViewSummary] = []  # with several views
    view: str | None = None  # only on the stored record of one view
    lane: int = 0
    shadow: bool = False  # inspected and recorded, but not used for sorting
    latency_ms: float = 0.0
    time: float = 0.0  # Unix time, for display only
    opened_at: float = 0.0  # monotonic time of the trigger, or else of the frame's arrival
    next_opened_at: float | None = None  # `opened_at` of the next part, if it is already open
