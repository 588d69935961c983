"""Decoding of JPEG files that are complete, whether or not they conform to the standard.

libjpeg gives a mere warning both for a harmless oddity and for missing data, which it fills in, and reports
only the first warning. So a file with a warning is accepted if its scan data decodes without one once the
known oddities are removed: metadata, bytes between segments, invalid scan parameters, and padding.
"""

import re
import struct
from contextlib import suppress
from io import BytesIO
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import Image

SEQUENTIAL_FRAMES = (0xC0, 0xC1)
START_OF_SCAN, END_OF_IMAGE, RESTART_INTERVAL, FIRST_RESTART = 0xDA, 0xD9, 0xDD, 0xD0
METADATA_MARKERS = range(0xE0, 0xFF)
SEGMENT_MARKER_PATTERN = re.compile(rb"\xff([^\x00\xd0-\xd8\xff])")
RESTART_MARKER_PATTERN = re.compile(rb"\xff([\xd0-\xd7])")
# Padding is a run of one value, or this many arbitrary bytes. More unused data indicates corruption.
MAX_ALIGNMENT_BYTES = 8


class JpegSegment(NamedTuple):
    marker: int
    payload: bytes
    scan_data: bytes = b""

    def encode(self) -> bytes:
        return struct.pack(">BBH", 0xFF, self.marker, len(self.payload) + 2) + self.payload + self.scan_data


def decode_jpeg(content: bytes, is_grey: bool) -> np.ndarray:
    """Return grey or BGR pixels. Raise `ValueError` if any of them would be filled in."""
    try:
        pixels = simplejpeg.decode_jpeg(content, "GRAY" if is_grey else "BGR", strict=True)
    except ValueError as error:
        if not _is_jpeg_complete(_parse_segments(content)):
            raise ValueError(f"truncated or corrupt ({error})") from error
        pixels = np.asarray(Image.open(BytesIO(content)).convert("RGB"))[..., ::-1]  # ignores warnings
    return pixels[..., 0] if is_grey else pixels


def _parse_segments(content: bytes) -> list[JpegSegment]:
    """Return the segments other than metadata, or none if the end marker is missing."""
    segments: list[JpegSegment] = []
    match = SEGMENT_MARKER_PATTERN.search(content)
    while match and (marker := match[1][0]) != END_OF_IMAGE:
        start = match.end()
        end = start + int.from_bytes(content[start : start + 2])
        match = SEGMENT_MARKER_PATTERN.search(content, end)
        if match and marker not in METADATA_MARKERS:
            scan_data = content[end : match.start()] if marker == START_OF_SCAN else b""
            segments.append(JpegSegment(marker, content[start + 2 : end], scan_data))
    return segments if match else []


def _is_jpeg_complete(segments: list[JpegSegment]) -> bool:
    by_marker = {segment.marker: segment for segment in segments}
    if not segments or segments[-1].marker != START_OF_SCAN:
        return False
    *header, scan = segments
    frame = next((by_marker[marker] for marker in SEQUENTIAL_FRAMES if marker in by_marker), None)
    if frame is None or any(segment.marker == START_OF_SCAN for segment in header):
        return _is_scan_complete(header, scan)
    scan = scan._replace(payload=scan.payload[:-3] + bytes([0, 63, 0]))  # the only valid parameters
    if _is_scan_complete(header, scan):
        return True
    interval = int.from_bytes(by_marker[RESTART_INTERVAL].payload) if RESTART_INTERVAL in by_marker else 0
    return interval > 0 and _are_intervals_complete(header, frame, scan, interval)


def _are_intervals_complete(
    header: list[JpegSegment], frame: JpegSegment, scan: JpegSegment, interval: int
) -> bool:
    """Decode each restart interval as an image of one row of MCUs, since each may have its own padding."""
    height, width, component_count = struct.unpack_from(">HHB", frame.payload, 1)
    factors = frame.payload[7::3] if component_count > 1 else b"\x11"
    mcu_width = 8 * max(factor >> 4 for factor in factors)
    mcu_height = 8 * max(factor & 15 for factor in factors)
    mcu_count = -(-width // mcu_width) * -(-height // mcu_height)
    pieces = RESTART_MARKER_PATTERN.split(scan.scan_data)
    starts = range(0, mcu_count, interval)
    if pieces[1::2] != [bytes([FIRST_RESTART + index % 8]) for index in range(len(starts) - 1)]:
        return False
    for start, scan_data in zip(starts, pieces[::2], strict=True):
        size = struct.pack(">HH", mcu_height, min(65535, mcu_width * min(interval, mcu_count - start)))
        row_frame = frame._replace(payload=frame.payload[:1] + size + frame.payload[5:])
        row_header = [row_frame if segment is frame else segment for segment in header]
        if not _is_scan_complete(row_header, scan._replace(scan_data=scan_data)):
            return False
    return True


def _is_scan_complete(header: list[JpegSegment], scan: JpegSegment) -> bool:
    """Return whether `scan` decodes without a warning, for some length of padding."""
    prefix = b"\xff\xd8" + b"".join(segment.encode() for segment in header)
    data = scan.scan_data.rstrip(b"\xff")
    run_start = len(data.rstrip(data[-1:]))  # the scan itself may end in the padding's value
    lengths = {
        *range(max(0, len(data) - MAX_ALIGNMENT_BYTES), len(data) + 1),
        *range(run_start, min(len(data), run_start + MAX_ALIGNMENT_BYTES)),
    }
    for length in sorted(lengths, reverse=True):
        with suppress(ValueError):
            content = prefix + scan._replace(scan_data=data[:length]).encode() + b"\xff\xd9"
            simplejpeg.decode_jpeg(content, "BGR", strict=True, min_height=1, min_width=1)
            return True
    return False
