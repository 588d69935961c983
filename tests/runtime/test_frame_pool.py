"""The frame pool's limit in bytes, and the digest that reveals a frozen camera."""

import os

import numpy as np
import pytest

from linesvc.camera.repeat_detection import RepeatDetector, compute_frame_digest
from linesvc.runtime.frame_pool import FrameLeases, FramePool

MB = 1 << 20


def test_memory_remains_within_the_limit_for_frames_of_mixed_length():
    pool, rng, held = FramePool(FramePool.create().fd, limit_bytes=8 * MB), np.random.default_rng(0), []
    written_count = 0
    for value in range(1, 200):
        if frame_ref := pool.write(np.full((rng.integers(1, 900), 4096), value, np.uint8)):
            held.append((frame_ref, value))
            written_count += 1
        assert 512 * os.fstat(pool.fd).st_blocks <= 8 * MB + 4096
        if not frame_ref or rng.random() < 0.5:
            frame_ref, expected_value = held.pop(rng.integers(len(held)))
            assert (pool.get_view(frame_ref) == expected_value).all()
            pool.free(frame_ref)
    assert written_count > 100
    for frame_ref, _ in held:
        pool.free(frame_ref)
    assert pool.write(np.zeros((8 * MB + 1, 1), np.uint8)) is None
    assert pool.write(np.zeros((8 * MB, 1), np.uint8))


def test_pool_takes_a_slab_sized_frame():
    pool, row = FramePool.create(), np.arange(8192).astype(np.uint8)
    image = pool.get_view(pool.write(np.broadcast_to(row, (16384, 8192))))
    assert image.shape == (16384, 8192)
    assert np.array_equal(image[-1], row)


def test_restart_of_one_camera_retains_the_frames_of_another():
    pool = FramePool.create(camera_count=2)
    first_ref, second_ref = (FramePool(pool.fd, index).write(np.zeros((2, 2), np.uint8)) for index in (0, 1))
    FrameLeases(pool).free_unleased_slots(camera_index=0)
    assert (pool.is_valid(first_ref), pool.is_valid(second_ref)) == (False, True)


@pytest.mark.parametrize(("shape", "dtype"), [((101, 203), np.uint8), ((90, 70, 3), np.uint16)])
def test_any_changed_pixel_makes_a_new_frame_and_an_older_frame_is_a_repeat(shape, dtype):
    image, detector = np.random.default_rng(0).integers(1, 200, shape, dtype), RepeatDetector()
    first_image = image.copy()
    for index in (0, image.size // 2, image.size - 1, 0):
        assert detector.check_digest(compute_frame_digest(image)) is None
        image.reshape(-1)[index] += 1
    assert detector.check_digest(compute_frame_digest(first_image)).code == "camera_frozen"


@pytest.mark.parametrize("level", [0, 255])
def test_clipped_frame_may_repeat(level):
    assert compute_frame_digest(np.full((48, 64), level, np.uint8)) is None
