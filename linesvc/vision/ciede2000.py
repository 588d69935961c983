"""The CIEDE2000 colour difference (Sharma, Wu and Dalal, 2005), with kL = kC = kH = 1."""

from collections.abc import Sequence
from math import atan2, cos, degrees, exp, hypot, radians, sin, sqrt


def ciede2000(first: Sequence[float], second: Sequence[float]) -> float:
    """Return the difference between two Lab colours. A just noticeable difference is about 1."""
    a_scale = 1.5 - _compute_chroma_factor((hypot(*first[1:]) + hypot(*second[1:])) / 2) / 2
    (l1, c1, h1), (l2, c2, h2) = (
        (lightness, hypot(a_scale * a, b), degrees(atan2(b, a_scale * a)) % 360)
        for lightness, a, b in (first, second)
    )
    hue_delta, mean_hue = h2 - h1, (h1 + h2) / 2
    if abs(hue_delta) > 180:  # wrap to the shorter arc
        hue_delta, mean_hue = hue_delta - 360 * round(hue_delta / 360), (mean_hue + 180) % 360
    mean_chroma, squared_lightness_offset = (c1 + c2) / 2, ((l1 + l2) / 2 - 50) ** 2
    hue_weight = 1 + sum(
        amplitude * cos(radians(harmonic * mean_hue + phase))
        for amplitude, harmonic, phase in ((-0.17, 1, -30), (0.24, 2, 0), (0.32, 3, 6), (-0.20, 4, -63))
    )
    lightness_term = (l2 - l1) / (1 + 0.015 * squared_lightness_offset / sqrt(20 + squared_lightness_offset))
    chroma_term = (c2 - c1) / (1 + 0.045 * mean_chroma)
    hue_term = 2 * sqrt(c1 * c2) * sin(radians(hue_delta / 2)) / (1 + 0.015 * mean_chroma * hue_weight)
    rotation_angle = radians(60 * exp(-(((mean_hue - 275) / 25) ** 2)))
    rotation_term = -2 * _compute_chroma_factor(mean_chroma) * sin(rotation_angle)
    return sqrt(lightness_term**2 + chroma_term**2 + hue_term**2 + rotation_term * chroma_term * hue_term)


def _compute_chroma_factor(chroma: float) -> float:
    return sqrt(chroma**7 / (chroma**7 + 25**7))
