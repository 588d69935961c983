"""Construction of the backbone from pretrained weights."""

from pathlib import Path

from linesvc.errors import ModelError
from linesvc.models.dinov2.backbone import Backbone

OUTPUT_DEPTH_FRACTIONS = (0.5, 0.75)  # later blocks encode objects, not surfaces
TOKEN_BUDGET = 440


def load_backbone(source: Backbone | Path | None = None) -> Backbone:
    """Load from a directory of weights, by default the model hub's. A trained model's backbone is reused."""
    if isinstance(source, Backbone):
        return source
    try:
        from linesvc.models.dinov2.onnx_export import GraphBuilder
        from linesvc.models.dinov2.weights import read_weights

        weights = read_weights(source)
    except ImportError as error:
        raise ModelError(
            f"the backbone needs {error.name}, which is not installed: install linesvc with its extra 'deep'"
        ) from error
    output_blocks = [round(fraction * weights.block_count) for fraction in OUTPUT_DEPTH_FRACTIONS]
    transformer = GraphBuilder(weights).build_transformer(output_blocks)
    transformer.get_session()  # so that a missing runtime is reported at once
    return Backbone(transformer, TOKEN_BUDGET)
