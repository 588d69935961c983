"""Image files of unlabelled parts, and the reason for which each is retained.

An image is first stored as an uncompressed NumPy file, because compressing it takes longer than inspecting
it. `capture_compression` later replaces it with a PNG. OpenCV is imported only then.
"""

import os
import threading
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Literal

import numpy as np

from linesvc.config.recording import RecordingConfig
from linesvc.errors import ImageError
from linesvc.results import Verdict
from linesvc.storage.verdicts import format_key, parse_key

RetentionReason = Literal["sample", "reject", "uninspected", "marginal", "recent"]

FILES_PER_DIRECTORY = 1000
RAW_SUFFIX, COMPRESSED_SUFFIX, PREVIEW_SUFFIX, TEMPORARY_SUFFIX = ".npy", ".png", ".jpg", ".tmp"
# A larger PNG takes too long to decode for a thumbnail, so it gets a reduced copy.
MAX_PIXELS_WITHOUT_PREVIEW = 8_000_000
PREVIEW_SIDE_PX = 2048


def get_retention_reason(verdict: Verdict, config: RecordingConfig) -> RetentionReason:
    """Sampling ignores pass and reject, so that the sampled good parts represent all good parts."""
    if verdict.verdict == "uninspected":
        return "uninspected"
    if _hash_to_unit_interval(verdict) < config.sample:
        return "sample"
    if verdict.verdict == "reject":
        return "reject"
    is_marginal = verdict.unsure or compute_threshold_distance(verdict) < config.marginal
    return "marginal" if is_marginal else "recent"


def compute_threshold_distance(verdict: Verdict) -> float:
    """Return the distance of the score from the threshold, as a fraction of the threshold."""
    if verdict.score is None or verdict.threshold is None:
        return np.inf
    return abs(verdict.score - verdict.threshold) / (abs(verdict.threshold) or 1)


def _hash_to_unit_interval(verdict: Verdict) -> float:
    """Map the run and part number deterministically to a uniformly distributed value in [0, 1)."""
    seed = zlib.crc32(verdict.run.encode())
    return np.random.SeedSequence([seed, verdict.part]).generate_state(1)[0] / 2**32


class CaptureStore:
    def __init__(self, data_directory: Path) -> None:
        self.directory = data_directory / "captures"
        self._directory_lock = threading.Lock()  # prevents an rmdir between a writer's mkdir and open

    def get_path(self, run: str, part: int) -> Path:
        return (
            self.directory / f"{run}-{part // FILES_PER_DIRECTORY}" / f"{format_key(run, part)}{RAW_SUFFIX}"
        )

    def list_paths(self) -> list[Path]:
        return [path for path in self.directory.glob("*/*") if path.suffix in (RAW_SUFFIX, COMPRESSED_SUFFIX)]

    def write_image(self, verdict: Verdict, image: np.ndarray) -> int:
        """Return the file size in bytes."""
        path = self.get_path(verdict.run, verdict.part)
        try:
            with self._directory_lock:
                path.parent.mkdir(parents=True, exist_ok=True)
                file = path.open("wb")
            with file:
                np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(image))
                file.write(image.data)
                return file.tell()
        except OSError:
            self.remove_image(verdict.run, verdict.part)
            raise

    def read_image(self, key: str, memory_map: bool = False) -> np.ndarray | None:
        """Return None if the image was never stored, was pruned, or was truncated by a power failure."""
        path = self.get_path(*parse_key(key))
        try:
            return np.load(path, mmap_mode="r" if memory_map else None, allow_pickle=False)
        except (OSError, ValueError, EOFError):
            return _decode_file(path.with_suffix(COMPRESSED_SUFFIX))

    def read_preview(self, key: str) -> tuple[np.ndarray, tuple[int, int]] | None:
        """Return the reduced copy of a large compressed image, and the original's height and width."""
        path = self.get_path(*parse_key(key))
        if (preview := _decode_file(path.with_suffix(PREVIEW_SUFFIX))) is not None:
            from linesvc.image_io import read_shape

            with suppress(ImageError):
                return preview, read_shape(path.with_suffix(COMPRESSED_SUFFIX))
        return None

    def has_image(self, key: str) -> bool:
        path = self.get_path(*parse_key(key))
        return path.exists() or path.with_suffix(COMPRESSED_SUFFIX).exists()

    def compress_image(self, key: str) -> int:
        """Replace the NumPy file with a PNG, if that is smaller. Return the bytes that the image occupies."""
        from linesvc.image_io import encode_png
        from linesvc.storage.thumbnails import encode_thumbnail

        path = self.get_path(*parse_key(key))
        with suppress(OSError, ValueError, EOFError):
            image = np.load(path, mmap_mode="r", allow_pickle=False)
            is_png_format = image.dtype in (np.uint8, np.uint16) and image.shape[2:] in ((), (3,))
            if is_png_format and len(png := encode_png(image)) < image.nbytes:
                if image.shape[0] * image.shape[1] > MAX_PIXELS_WITHOUT_PREVIEW:
                    _replace_file(path.with_suffix(PREVIEW_SUFFIX), encode_thumbnail(image, PREVIEW_SIDE_PX))
                _replace_file(path.with_suffix(COMPRESSED_SUFFIX), png)
                path.unlink()
        with suppress(OSError):
            return sum(file_path.stat().st_size for file_path in _list_files(path) if file_path.exists())
        return 0

    def remove_image(self, run: str, part: int) -> None:
        """Delete the image's files, and their directory if that is then empty."""
        path = self.get_path(run, part)
        with suppress(OSError):
            for file_path in _list_files(path):
                file_path.unlink(missing_ok=True)
            with self._directory_lock:
                path.parent.rmdir()


def _list_files(path: Path) -> list[Path]:
    """Every file that an image may have, in the order in which compression creates them."""
    return [
        path.with_suffix(suffix)
        for suffix in (RAW_SUFFIX, TEMPORARY_SUFFIX, PREVIEW_SUFFIX, COMPRESSED_SUFFIX)
    ]


def _replace_file(path: Path, content: bytes) -> None:
    """The temporary file has a fixed name, so that `remove_image` deletes one that a crash has left."""
    temporary_path = path.with_suffix(TEMPORARY_SUFFIX)
    with temporary_path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    temporary_path.replace(path)


def _decode_file(path: Path) -> np.ndarray | None:
    if not path.exists():
        return None
    import cv2

    return cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
