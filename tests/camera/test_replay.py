import numpy as np
import pytest

from linesvc.errors import CameraError
from linesvc.image_io import encode_png
from linesvc.reasons import ReasonCode


def test_corrupt_file_is_faulty_frame_and_replay_ends_without_loop(open_test_camera, tmp_path):
    png_bytes = encode_png(np.full((8, 8), 7, np.uint8))
    for name, content in {"a.png": png_bytes[:40], "b.png": png_bytes, "b_mask.png": png_bytes}.items():
        (tmp_path / name).write_bytes(content)
    camera = open_test_camera(replay={"folder": tmp_path, "rate": 1000, "loop": False})
    camera.start()
    fault = camera.grab_frame(10).fault
    assert (fault.code, "a.png" in fault.message) == (ReasonCode.INCOMPLETE_FRAME, True)
    assert camera.grab_frame(10).image.max() == 7
    assert camera.grab_frame(0.05) is None


def test_raw_files_are_aligned_and_demosaiced(open_test_camera, tmp_path):
    (tmp_path / "a.png").write_bytes(encode_png(np.tile(np.uint16([[3072, 2048], [2048, 1024]]), (4, 4))))
    camera = open_test_camera(replay={"folder": tmp_path, "rate": 1000, "bit_depth": 12, "bayer": "RG"})
    image = camera.grab_frame(10).image
    assert np.allclose(image[4, 4] / np.iinfo(image.dtype).max, (0.25, 0.5, 0.75), atol=0.01)


@pytest.mark.parametrize(
    ("directory_name", "expected_message"), [("", "contains no images"), ("absent", "no such file")]
)
def test_empty_or_missing_directory_is_rejected(open_test_camera, tmp_path, directory_name, expected_message):
    with pytest.raises(CameraError, match=expected_message):
        open_test_camera(replay={"folder": tmp_path / directory_name})
