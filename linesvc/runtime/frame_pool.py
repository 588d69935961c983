"""A pool of frame slots in shared memory, and the leases that keep them allocated.

The memory is anonymous, so the kernel frees it when the last process that maps it exits.
Each slot has a generation number, which is 0 while the slot is free. Each camera has its own slots. Only its
process sets their generations and only the line process clears them, so no lock is needed.
"""

import mmap
import os
import time
from collections.abc import Container
from typing import Literal, Self

import numpy as np

from linesvc.ipc_messages import FrameRef

SLOT_COUNT = 64  # for each camera
SLOT_SIZE_BYTES = 1 << 30  # address space only: a page uses memory once a frame is written to it

LeaseHolder = Literal["tracker", "recorder"] | int  # an int is a worker's pid


class FramePool:
    """`write` uses the slots of `camera_index`, and keeps their memory within `limit_bytes`."""

    def __init__(self, fd: int, camera_index: int = 0, limit_bytes: int = SLOT_SIZE_BYTES) -> None:
        self.fd, self._camera_index, self._limit_bytes = fd, camera_index, limit_bytes
        self.max_frame_bytes = min(limit_bytes, SLOT_SIZE_BYTES)
        self._memory = mmap.mmap(fd, 0)
        slot_count = len(self._memory) // SLOT_SIZE_BYTES
        self._camera_count = slot_count // SLOT_COUNT
        self._generations, self._resident_bytes = np.ndarray(
            (2, slot_count), np.int64, self._memory, slot_count * SLOT_SIZE_BYTES
        )

    @classmethod
    def create(cls, camera_count: int = 1) -> Self:
        fd = os.memfd_create("linesvc-frames")
        os.ftruncate(fd, camera_count * (SLOT_COUNT * SLOT_SIZE_BYTES + mmap.PAGESIZE))
        return cls(fd)

    def write(self, image: np.ndarray) -> FrameRef | None:
        """Copy `image` to the lowest free slot, to touch the fewest pages. Return None if it has no room."""
        slots = _get_slots(self._camera_index)
        slot = slots.start + int(self._generations[slots].argmin())
        if self._generations[slot] or image.nbytes > self.max_frame_bytes:
            return None
        if image.nbytes > self._resident_bytes[slot] and not self._grow_slot(slot, image.nbytes):
            return None
        generation = time.monotonic_ns() * self._camera_count + self._camera_index
        frame_ref = FrameRef(slot, generation, image.shape, "uint16" if image.itemsize == 2 else "uint8")
        self._map_array(frame_ref)[...] = image
        self._generations[slot] = generation
        return frame_ref

    def get_view(self, frame_ref: FrameRef) -> np.ndarray:
        """Return a read-only view. Check `is_valid` after using it, since the slot may have been reused."""
        image = self._map_array(frame_ref)
        image.flags.writeable = False
        return image

    def is_valid(self, frame_ref: FrameRef) -> bool:
        return bool(self._generations[frame_ref.slot] == frame_ref.generation)

    def free(self, frame_ref: FrameRef) -> None:
        if self.is_valid(frame_ref):
            self._generations[frame_ref.slot] = 0

    def free_all_except(self, camera_index: int, generations: Container[int]) -> None:
        camera_generations = self._generations[_get_slots(camera_index)]
        camera_generations[[item not in generations for item in camera_generations.tolist()]] = 0

    def _grow_slot(self, slot: int, size_bytes: int) -> bool:
        """Account for `size_bytes` in `slot`. At the limit, return the pages of free slots to the kernel."""
        slots = _get_slots(self._camera_index)
        max_resident_bytes = self._limit_bytes - size_bytes + self._resident_bytes[slot]
        for other in reversed(range(slot + 1, slots.stop)):
            if self._resident_bytes[slots].sum() <= max_resident_bytes:
                break
            if self._resident_bytes[other] and not self._generations[other]:
                self._memory.madvise(mmap.MADV_REMOVE, other * SLOT_SIZE_BYTES, SLOT_SIZE_BYTES)
                self._resident_bytes[other] = 0
        if self._resident_bytes[slots].sum() > max_resident_bytes:
            return False
        self._resident_bytes[slot] = size_bytes
        return True

    def _map_array(self, frame_ref: FrameRef) -> np.ndarray:
        return np.ndarray(frame_ref.shape, frame_ref.dtype, self._memory, frame_ref.slot * SLOT_SIZE_BYTES)


def _get_slots(camera_index: int) -> slice:
    return slice(camera_index * SLOT_COUNT, (camera_index + 1) * SLOT_COUNT)


class FrameLeases:
    """Tracks the holders of each frame in the line process, and frees its slot after the last release."""

    def __init__(self, frame_pool: FramePool) -> None:
        self._frame_pool = frame_pool
        self._leases: dict[int, tuple[FrameRef, set[LeaseHolder]]] = {}  # by generation

    def acquire(self, frame_ref: FrameRef, holder: LeaseHolder) -> None:
        self._leases.setdefault(frame_ref.generation, (frame_ref, set()))[1].add(holder)

    def list_leases(self, holder: LeaseHolder) -> list[FrameRef]:
        return [frame_ref for frame_ref, holders in self._leases.values() if holder in holders]

    def release(self, generation: int, holder: LeaseHolder) -> None:
        if generation in self._leases:
            frame_ref, holders = self._leases[generation]
            holders.discard(holder)
            if not holders:
                del self._leases[generation]
                self._frame_pool.free(frame_ref)

    def release_all(self, holder: LeaseHolder) -> None:
        for generation in list(self._leases):
            self.release(generation, holder)

    def free_unleased_slots(self, camera_index: int) -> None:
        """Reclaim the slots that a terminated camera process wrote but never announced."""
        self._frame_pool.free_all_except(camera_index, self._leases)
