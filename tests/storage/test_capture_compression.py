import cv2
import numpy as np
import pytest

from linesvc.services.capture_images import render_layer
from linesvc.storage import capture_compression, captures
from tests.storage_harness import StorageHarness, generate_noise_image
from tests.support import wait_until


def generate_smooth_image(shape, dtype=np.uint8):
    return cv2.GaussianBlur(generate_noise_image(0, shape, dtype), None, 3)


@pytest.fixture
def harness(tmp_path):
    harness = StorageHarness(tmp_path)
    yield harness
    harness.writer.close()


def test_images_are_compressed_without_loss_and_the_budget_counts_their_new_size(harness, monkeypatch):
    monkeypatch.setattr(capture_compression, "DELAY_S", 0)
    monkeypatch.setattr(capture_compression, "BATCH_IMAGE_COUNT", 2)
    monkeypatch.setattr(
        capture_compression.os, "sched_setscheduler", lambda *_: None
    )  # tests leave no idle core
    images = [generate_smooth_image((300, 400)), generate_smooth_image((200, 300, 3), np.uint16)]
    images.append(generate_noise_image(0, (300, 400)))  # incompressible
    keys, store = [harness.record_capture(image=image) for image in images], harness.data_directory.captures

    def is_index_current():
        harness.writer.write_pending()
        with harness.data_directory.database.open_connection() as connection:
            (indexed_bytes,) = connection.execute("SELECT sum(bytes) FROM images").fetchone()
        paths = sorted(store.directory.glob("*/*"))
        has_expected_files = [path.suffix for path in paths] == [".png", ".png", ".npy"]
        return has_expected_files and indexed_bytes == sum(path.stat().st_size for path in paths)

    wait_until(is_index_current)
    for key, image in zip(keys, images, strict=True):
        stored_image = store.read_image(key)
        assert (
            store.has_image(key) and stored_image.dtype == image.dtype and np.array_equal(stored_image, image)
        )


def test_large_image_gets_a_preview_that_is_deleted_with_it(harness, monkeypatch):
    monkeypatch.setattr(captures, "MAX_PIXELS_WITHOUT_PREVIEW", 1000)
    key, store = (
        harness.record_capture(image=generate_smooth_image((60, 3000))),
        harness.data_directory.captures,
    )
    store.compress_image(key)
    assert store.read_preview(key)[0].shape == (41, 2048)
    assert render_layer(harness.data_directory, key, "image", 100, None).original_shape == (60, 3000)
    store.remove_image("abc", 1)
    assert not list(store.directory.iterdir())
