"""Detects a frozen camera. A sensor never repeats its noise, so equal pixels are a stale buffer."""

import hashlib
from collections.abc import Iterable

import numpy as np

from linesvc.reasons import Reason, ReasonCode

HISTORY_SIZE = 2048  # above `camera.buffers`, since a driver may cycle through all its stale buffers
BLOCK_WORD_COUNT = 512
CLIPPING_GRID_SIZE = 32
MAX_CLIPPED_FRACTION = 0.99
FROZEN_REASON = Reason(ReasonCode.CAMERA_FROZEN, "frozen camera: the pixels equal those of an earlier frame")


def compute_frame_digest(image: np.ndarray) -> int | None:
    """Return a 64-bit digest of every pixel, or None for a clipped frame, which has no noise."""
    grid = image[:: 1 + len(image) // CLIPPING_GRID_SIZE, :: 1 + image.shape[1] // CLIPPING_GRID_SIZE]
    clipped_count = np.count_nonzero((grid == 0) | (grid == np.iinfo(image.dtype).max))
    if clipped_count > MAX_CLIPPED_FRACTION * grid.size:
        return None
    content = np.ascontiguousarray(image).reshape(-1).view(np.uint8)
    tail_start = content.size - content.size % (8 * BLOCK_WORD_COUNT)
    # Summing blocks runs at memory speed; hashing all pixels would take longer than the copy to the pool.
    block_sums = content[:tail_start].view(np.uint64).reshape(-1, BLOCK_WORD_COUNT).sum(axis=1)
    digest = hashlib.blake2b(block_sums.tobytes() + content[tail_start:].tobytes(), digest_size=8)
    return int.from_bytes(digest.digest(), signed=True)


class RepeatDetector:
    """Remembers the digests of the last `HISTORY_SIZE` distinct frames."""

    def __init__(self, digests: Iterable[int] = ()) -> None:
        self._digests: dict[int, None] = {}  # an ordered set
        for digest in digests:
            self.check_digest(digest)

    def check_digest(self, digest: int | None) -> Reason | None:
        """Add `digest`, and return a reason if it was already there."""
        if digest is None:
            return None
        if digest in self._digests:
            return FROZEN_REASON
        self._digests[digest] = None
        if len(self._digests) > HISTORY_SIZE:
            del self._digests[next(iter(self._digests))]
        return None
