"""Typed descriptors of the patch features. The dominant texture is vertical: "along" is down the rows."""

from enum import StrEnum, auto
from typing import NamedTuple


class FeatureMeasure(StrEnum):
    DARK_LINE = auto()
    DARK_SPOT = auto()
    BRIGHT_LINE = auto()
    BRIGHT_SPOT = auto()
    EDGE_ALONG = auto()
    EDGE_ACROSS = auto()
    ENERGY_ALONG = auto()
    ENERGY_ACROSS = auto()
    ENERGY_DIAGONAL = auto()
    DARK_CONTRAST = auto()
    BRIGHT_CONTRAST = auto()
    MEAN_CONTRAST = auto()
    PATCH_CONTRAST = auto()
    SEAM_ACROSS = auto()
    SEAM_ALONG = auto()
    STREAK_CHANGE = auto()
    STREAK_BREAK = auto()
    STREAK_FADE = auto()
    BLUE_CONTRAST = auto()
    RED_CONTRAST = auto()
    END_PROXIMITY = auto()
    SIDE_PROXIMITY = auto()


class FeatureContext(StrEnum):
    """The background of a contrast, or the cells that a response is pooled over."""

    CELL = ""
    NEAR = auto()
    FAR = auto()
    COLUMN = auto()
    ROW = auto()
    GLOBAL = auto()
    LINE = auto()


class Feature(NamedTuple):
    measure: FeatureMeasure
    scale: int = 0  # pixels per sample of the pyramid level; 0 if it has none
    context: FeatureContext = FeatureContext.CELL

    @property
    def name(self) -> str:
        """The stable identifier that model files store."""
        return "_".join(str(field) for field in self if field)


# In the channel order of `pool_hessian_responses`.
PEAK_MEASURES = (
    FeatureMeasure.DARK_LINE,
    FeatureMeasure.DARK_SPOT,
    FeatureMeasure.BRIGHT_LINE,
    FeatureMeasure.BRIGHT_SPOT,
    FeatureMeasure.EDGE_ALONG,
    FeatureMeasure.EDGE_ACROSS,
)
ENERGY_MEASURES = (FeatureMeasure.ENERGY_ALONG, FeatureMeasure.ENERGY_ACROSS, FeatureMeasure.ENERGY_DIAGONAL)
CHROMA_MEASURES = (FeatureMeasure.BLUE_CONTRAST, FeatureMeasure.RED_CONTRAST)
SCALES = (1, 2, 4, 8, 16)  # pixels per sample on each pyramid level
LINE_FEATURES = (
    Feature(FeatureMeasure.DARK_LINE, 1),
    Feature(FeatureMeasure.DARK_LINE, 2),
    Feature(FeatureMeasure.BRIGHT_LINE, 2),
    Feature(FeatureMeasure.DARK_LINE, 4),
)


def _list_features(is_colour: bool) -> tuple[Feature, ...]:
    """The order is part of the model format, since MLP weights depend on it."""
    m, c = FeatureMeasure, FeatureContext
    contrasts = m.DARK_CONTRAST, m.BRIGHT_CONTRAST, m.MEAN_CONTRAST
    return (
        *(Feature(measure, scale) for scale in SCALES for measure in PEAK_MEASURES),
        *(
            Feature(measure, 0, context)
            for context in (c.NEAR, c.FAR, c.COLUMN, c.GLOBAL)
            for measure in contrasts
        ),
        *(Feature(m.PATCH_CONTRAST, 0, context) for context in (c.FAR, c.COLUMN)),
        *(feature._replace(context=context) for feature in LINE_FEATURES for context in (c.NEAR, c.LINE)),
        *(Feature(measure, 4, context) for measure in PEAK_MEASURES[4:] for context in (c.ROW, c.COLUMN)),
        *(Feature(measure, scale) for scale in SCALES[:3] for measure in ENERGY_MEASURES[:2]),
        *map(Feature, (m.SEAM_ACROSS, m.SEAM_ALONG, m.STREAK_CHANGE, m.STREAK_BREAK, m.STREAK_FADE)),
        *(
            Feature(measure, 0, context)
            for measure in CHROMA_MEASURES * is_colour
            for context in (c.NEAR, c.FAR, c.GLOBAL)
        ),
        *(
            Feature(measure, 0, context)
            for measure in (m.END_PROXIMITY, m.SIDE_PROXIMITY)
            for context in (c.NEAR, c.CELL)
        ),
    )


GREY_FEATURES, COLOUR_FEATURES = _list_features(is_colour=False), _list_features(is_colour=True)
