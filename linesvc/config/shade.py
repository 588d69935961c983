"""The rules of shade sorting."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from linesvc.config.base import ConfigSection

MIN_WHITE_REFERENCE_SIDE_PX = 8

Lab = tuple[
    Annotated[float, Field(ge=0, le=100)],
    Annotated[float, Field(ge=-128, le=128)],
    Annotated[float, Field(ge=-128, le=128)],
]


class WhiteReference(ConfigSection):
    """A matt white patch that is fixed in the frame, beside the part."""

    box: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt, NonNegativeInt]  # x0, y0, x1, y1 in pixels
    colour: Lab | None = None  # under nominal light; None: as in the training images

    @model_validator(mode="after")
    def _validate_box(self) -> Self:
        x0, y0, x1, y1 = self.box
        if min(x1 - x0, y1 - y0) < MIN_WHITE_REFERENCE_SIDE_PX:
            raise ValueError(
                f"box must be [x0, y0, x1, y1] with sides of at least {MIN_WHITE_REFERENCE_SIDE_PX} px, "
                f"not {list(self.box)}"
            )
        return self


class ShadeRules(ConfigSection):
    """Distances are CIEDE2000."""

    reference: Lab | None = None  # None: the colour of the good training parts
    tolerance: PositiveFloat = 1.5  # radius of a shade class
    classes: list[Lab] = Field(default_factory=list, max_length=255)  # empty: steps of lightness
    reject_beyond: PositiveFloat | None = None
    drift_limit: PositiveFloat = 2.0
    drift_parts: Annotated[int, Field(ge=5, le=500)] = 50
    white_reference: WhiteReference | None = None
