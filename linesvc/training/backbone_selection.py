"""Whether a method uses the backbone, and with how many tokens.

Times come from a fixed cost model, never from a measurement, so that the same images give the same model.
"""

from dataclasses import replace
from pathlib import Path

from linesvc.errors import DatasetError, ModelError
from linesvc.models.dinov2.backbone import Backbone
from linesvc.models.dinov2.pretrained import TOKEN_BUDGET, load_backbone
from linesvc.models.registry import AUTO_METHOD, DEEP_METHOD

DEFAULT_TIME_BUDGET_MS = 150.0  # half of a recipe's default deadline
# On one core with AVX2.
MS_PER_TOKEN = 0.2
MS_PER_MEGAPIXEL = 20.0  # everything but the backbone
PIXELS_PER_TOKEN = 14**2  # the resolution of pretraining
MIN_TOKEN_COUNT = 200  # with fewer, a token is too coarse to add anything


def select_backbone(
    method: str, source: Backbone | Path | None, pixel_count: float, time_budget_ms: float | None
) -> tuple[Backbone | None, list[str]]:
    """Return the backbone for frames of `pixel_count` pixels, or None, and notes that give the reason."""
    if method not in (AUTO_METHOD, DEEP_METHOD):
        if source:
            raise DatasetError(f"only the methods {AUTO_METHOD!r} and {DEEP_METHOD!r} use pretrained weights")
        return None, []
    time_budget_ms = time_budget_ms or DEFAULT_TIME_BUDGET_MS
    texture_ms = MS_PER_MEGAPIXEL * pixel_count / 1e6
    useful_count = max(TOKEN_BUDGET, pixel_count / PIXELS_PER_TOKEN)
    token_count = int(min(useful_count, (time_budget_ms - texture_ms) / MS_PER_TOKEN))
    if token_count < MIN_TOKEN_COUNT and method == AUTO_METHOD:
        return None, [
            f"The backbone is not used: the time budget is {time_budget_ms:g} ms, and with it an inspection "
            f"needs about {texture_ms + MS_PER_TOKEN * MIN_TOKEN_COUNT:.0f} ms."
        ]
    try:
        backbone = load_backbone(source)
    except ModelError as error:
        if source or method == DEEP_METHOD:
            raise
        return None, [f"The backbone is not used: {error}."]
    return replace(backbone, token_budget=max(token_count, MIN_TOKEN_COUNT)), []


def describe_backbone(backbone: Backbone, duration_ms: float, time_budget_ms: float | None) -> str:
    """`duration_ms` is the measured CPU time of a whole inspection."""
    time_budget_ms = time_budget_ms or DEFAULT_TIME_BUDGET_MS
    advice = " Train with a lower time budget to reduce it." * (duration_ms > time_budget_ms)
    return (
        f"The backbone is used, with up to {backbone.token_budget} tokens for a time budget of "
        f"{time_budget_ms:g} ms. An inspection takes about {duration_ms:.0f} ms a part on one core of "
        f"this PC.{advice}"
    )
