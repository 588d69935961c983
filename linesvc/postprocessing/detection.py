"""One segmented defect, before it is named and checked against the rules."""

from typing import NamedTuple

from linesvc.postprocessing.region_properties import RegionProperties
from linesvc.postprocessing.regions import Region


class Detection(NamedTuple):
    region: Region
    properties: RegionProperties
    defect_kind: str | None  # as implied by the score maps or the outline

    def with_score(self, score: float) -> "Detection":
        return self._replace(region=self.region._replace(score=score))
