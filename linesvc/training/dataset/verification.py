"""The checks of a dataset that need its pixels. They share one decoding of each image."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

import numpy as np

from linesvc.errors import DatasetError, ImageError
from linesvc.image_io import UNKNOWN_ENCODING
from linesvc.parallel import Progress, parallel_map
from linesvc.samples import Sample
from linesvc.training.dataset.names import format_list

MAX_MASK_COVERAGE = 0.9  # of the image; a larger mask is inverted, or does not localise its defect
MAX_DEFECT_CLASS_COVERAGE = 0.4  # without good parts, a class with larger marks probably outlines the part
MAX_14_BIT_VALUE = 16383
MIN_MOSAIC_CONTRAST = 0.01  # of the red or blue sites against the green ones
MOSAIC_BLOCK_COUNT = 128  # 2 x 2 blocks that are sampled along each side


class VerifiedSample(NamedTuple):
    """A sample whose image and mask are readable."""

    sample: Sample
    digest: bytes
    pixel_count: int


class ImageProperties(NamedTuple):
    verified: VerifiedSample
    is_colour: bool | None  # None for a blank frame, whose channels are equal in any camera
    bit_depth: int
    may_be_14_bit: bool
    bayer_patterns: str | None  # those that fit, if it is an undeclared mosaic
    is_binary: bool
    mask_coverage: float


def verify_samples(samples: Sequence[Sample], progress: Progress) -> tuple[list[VerifiedSample], list[str]]:
    """Return the usable samples sorted by content, and the findings. Refuse inconsistent images."""
    if not any(sample.label or sample.grade for sample in samples):
        raise DatasetError("there are no labelled parts to train on")
    images = measure_samples(samples, progress)
    _check_colour(images)
    _check_annotated_classes(images)
    verified, findings = resolve_annotations(images)
    verified.sort(key=lambda item: (item.digest, item.sample.label or "", item.sample.grade or ""))
    return verified, [_describe_pixels(images), *findings]


def measure_samples(samples: Sequence[Sample], progress: Progress) -> list[ImageProperties]:
    """Decode every sample. Refuse all unreadable files together, and pixels that the line would not give."""
    results = list(parallel_map(_measure_sample, samples, "Reading", progress))
    if errors := [result for result in results if isinstance(result, str)]:
        raise DatasetError(
            f"cannot read {len(errors)} of the parts; fix or remove them:{format_list(errors)}"
        )
    images = [result for result in results if isinstance(result, ImageProperties)]
    _check_encoding(images)
    if masks := [image for image in images if image.is_binary]:
        raise DatasetError(
            "these defective parts have only black and one other value, so they seem to be masks. Move them "
            f"to a directory named `masks`:{_format_paths(masks)}"
        )
    return images


def resolve_annotations(images: list[ImageProperties]) -> tuple[list[VerifiedSample], list[str]]:
    """Drop the masks that localise nothing, and the good label of an image that is also defective."""
    defective_digests = {image.verified.digest for image in images if image.verified.sample.is_defective}
    verified, remarks = [], defaultdict(list)
    for image in images:
        sample = image.verified.sample
        if sample.is_good and image.verified.digest in defective_digests:
            remarks["These are also labelled defective, and count as such"].append(image)
            continue
        if sample.is_localized and not 0 < image.mask_coverage <= MAX_MASK_COVERAGE:
            problem = "cover the whole image, or are inverted" if image.mask_coverage else "are empty"
            remarks[f"The masks of these parts {problem}, so only their labels are used"].append(image)
            sample = replace(sample, mask_path=None, boxes=(), drawings=())
        verified.append(image.verified._replace(sample=sample))
    return verified, [f"{remark}:{_format_paths(group)}" for remark, group in remarks.items()]


def _measure_sample(sample: Sample) -> ImageProperties | str:
    try:
        image, mask = sample.load_image(), sample.load_mask()
    except ImageError as error:
        return str(error)
    encoding = sample.encoding or UNKNOWN_ENCODING
    subsample = image[::8, ::8]
    is_blank = bool(subsample.min() == subsample.max())
    return ImageProperties(
        VerifiedSample(sample, hashlib.sha256(image.data).digest(), math.prod(image.shape[:2])),
        is_colour=None if is_blank else image.ndim == 3,
        bit_depth=min(_measure_bit_depth(subsample), encoding.bit_depth or 16),
        may_be_14_bit=image.itemsize == 2 and not encoding.bit_depth and int(image.max()) <= MAX_14_BIT_VALUE,
        bayer_patterns=_detect_mosaic(image) if image.ndim == 2 and not encoding.bayer else None,
        is_binary=sample.is_defective
        and _is_binary_image(subsample)
        and not is_blank
        and _is_binary_image(image),
        mask_coverage=0 if mask is None else np.count_nonzero(mask) / mask.size,
    )


def _measure_bit_depth(image: np.ndarray) -> int:
    """Return the number of bits down to the lowest one that any sample uses."""
    used_bits = int(np.bitwise_or.reduce(image, axis=None)) | 256
    return 8 if image.dtype == np.uint8 else 17 - (used_bits & -used_bits).bit_length()


def _is_binary_image(image: np.ndarray) -> bool:
    return image.ndim == 2 and not image.all() and bool(((image == 0) | (image == image.max())).all())


def _detect_mosaic(image: np.ndarray) -> str | None:
    """Return the fitting Bayer patterns, if two diagonal sites agree and another differs in every block."""
    if min(image.shape) < 16:
        return None
    row_step, column_step = (2 * max(1, side // (2 * MOSAIC_BLOCK_COUNT)) for side in image.shape)
    height, width = (side // 2 * 2 for side in image.shape)
    sites = [
        image[row:height:row_step, column:width:column_step].astype(np.float32)
        for row in (0, 1)
        for column in (0, 1)
    ]
    for green_indices, patterns in (((1, 2), "RG or BG"), ((0, 3), "GR or GB")):
        first_green, second_green = (sites[index] for index in green_indices)
        green = (first_green + second_green) / 2
        green_mismatch = abs(first_green.mean() - second_green.mean())
        for index in {0, 1, 2, 3}.difference(green_indices):
            difference = sites[index] - green
            standard_error = difference.std() / math.sqrt(difference.size)
            limit = max(MIN_MOSAIC_CONTRAST * green.mean(), 8 * standard_error, 3 * green_mismatch)
            if abs(difference.mean()) > limit:
                return patterns
    return None


def _check_encoding(images: list[ImageProperties]) -> None:
    mosaics = [image for image in images if image.bayer_patterns]
    if 2 * len(mosaics) > sum(image.is_colour is False for image in images):
        raise DatasetError(
            "these grey images are raw Bayer frames, which the line would demosaic. Add --bayer with the "
            f"pattern in the camera's PixelFormat ({mosaics[0].bayer_patterns}), or --bayer none if the "
            f"camera is monochrome:{_format_paths(mosaics)}"
        )
    deep_images = [image for image in images if image.bit_depth > 8]
    unaligned = [image for image in deep_images if image.bit_depth > 14]
    if unaligned and all(image.may_be_14_bit for image in deep_images):
        raise DatasetError(
            f"no 16-bit image has a value above {MAX_14_BIT_VALUE}. Add --bit-depth 14 if they hold "
            f"14-bit data, or --bit-depth 16 if they are dark:{_format_paths(unaligned)}"
        )


def _check_colour(images: list[ImageProperties]) -> None:
    grey, colour = ([image for image in images if image.is_colour is flag] for flag in (False, True))
    if grey and colour:
        name, minority = ("grey", grey) if len(grey) <= len(colour) else ("colour", colour)
        raise DatasetError(
            f"{len(grey)} images are grey and {len(colour)} are in colour, but a model takes one camera's "
            f"images. Remove or replace the {name} ones:{_format_paths(minority)}"
        )


def _check_annotated_classes(images: list[ImageProperties]) -> None:
    if any(image.verified.sample.is_good for image in images):
        return
    marked = [image for image in images if image.verified.sample.drawings]
    if marked and (coverage := median(image.mask_coverage for image in marked)) > MAX_DEFECT_CLASS_COVERAGE:
        raise DatasetError(
            f"no image is good, and the annotations cover {coverage:.0%} of a typical image (limit "
            f"{MAX_DEFECT_CLASS_COVERAGE:.0%}). If a class outlines the part itself, add --good NAME"
        )


def _describe_pixels(images: list[ImageProperties]) -> str:
    colour = "colour" if any(image.is_colour for image in images) else "grey"
    counts = Counter(image.bit_depth + image.bit_depth % 2 for image in images)
    depths = [
        f"{bits} bits" + f" ({count} images)" * (len(counts) > 1) for bits, count in sorted(counts.items())
    ]
    return f"Pixels: {colour}, {', '.join(depths)}"


def _format_paths(images: list[ImageProperties]) -> str:
    return format_list(image.verified.sample.path for image in images)
