"""Frame assembly for a hardware or software trigger."""

from linesvc.camera.assembly.base import PartFrame
from linesvc.camera.base import Frame


class TriggeredAssembler:
    """Each frame is one part. Counter gaps are preserved, because each lost frame is a lost part."""

    def add_frame(self, frame: Frame) -> list[PartFrame]:
        return [PartFrame(frame.counter, frame.arrival_time, frame.image, frame.fault)]
