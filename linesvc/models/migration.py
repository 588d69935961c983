"""Migration of a model document from format version 1, whose keys were Python names, to version 2."""

import re
from typing import Any

Fields = dict[str, Any]

# Version 1 class: the type key, and the fields whose keys changed.
_COMPONENTS: dict[str, tuple[str, dict[str, str]]] = {
    "Inspector": (
        "inspector",
        {"locator": "localizer", "defects": "detector", "witness": "reference_sample"},
    ),
    "Witness": ("reference_sample", {}),
    "Shade": ("shade_classifier", {}),
    "Belt": ("background", {"cut": "threshold", "area": "part_area", "cut_off": "allows_cut_off"}),
    "Presentation": ("presentation_reference", {"faces": "fingerprints", "lays": "orientations"}),
    "Examples": ("knn_defect_classifier", {"descriptions": "descriptors"}),
    "Network": ("mlp", {}),
    "Backbone": ("backbone", {"budget": "token_budget"}),
    "Transformer": ("onnx_transformer", {"positions": "position_embeddings", "patch": "patch_size"}),
    "Prototypes": ("memory_bank", {"good": "good_prototypes", "bad": "defect_prototypes"}),
    "Describer": ("grade_features", {"octaves": "octave_count", "shrink": "downsample_factor"}),
    "Space": (
        "grade_scaler",
        {
            "centre": "offset",
            "spread": "scale",
            "emphasis": "feature_weights",
            "bounds": "group_bounds",
            "damping": "nuisance_directions",
        },
    ),
    "Discriminant": ("grade_discriminant", {"offsets": "intercepts"}),
    "Panel": (
        "grade_ensemble",
        {
            "describer": "feature_extractor",
            "space": "scaler",
            "points": "training_points",
            "relevance": "inverse_length_scales",
            "votes": "dual_coefficients",
            "reach": "ood_thresholds",
        },
    ),
    "Grader": (
        "grade_classifier",
        {"panels": "ensembles", "trust": "stacking_weights", "prior": "intercepts"},
    ),
    "Nearest": ("nearest_neighbour", {}),
    "Svm": ("svm", {"vectors": "support_vectors", "pairs": "class_pairs"}),
    "PaperDefects": ("baseline_detector", {"learner": "classifier"}),
    "PaperGrader": ("baseline_grader", {"learner": "classifier"}),
}
_FRAME_LIMIT_KEYS = {
    "sides": "side_ranges",
    "colour": "is_colour",
    "darkest": "min_level",
    "balance": "min_channel_balance",
    "clipped": "max_saturated_fraction",
}
# Applied in order to each score map's name, before spaces become underscores.
_MAP_NAME_SUBSTITUTIONS = (
    (r"^(darker|brighter) than along", r"\1 than column"),
    (r" (than|over) all$", r" \1 global"),
    (r"^(dark|bright)er than", r"\1 contrast"),
    (r"^(blue|red) over", r"\1 contrast"),
    (r", at the rim too$", " with border"),
    (r"^rough (.*)", r"energy \1"),
    (r"^smooth (.*)", r"energy \1 low"),
    (r" bands ", " banding "),
    (r"^blank", "pattern energy low"),
    (r"^busy", "pattern energy"),
    (r"^grained$", "anisotropy"),
    (r"^too little (.*)", r"mean \1 low"),
    (r"^too (.*)", r"mean \1"),
    (r"^narrow$", "width low"),
    (r"^wide$", "width"),
    (r"^short$", "length low"),
    (r"^long$", "length"),
    (r"^tapered$", "taper"),
    (r"^skewed$", "skew"),
    (r"^network run$", "mlp line"),
    (r"^network", "mlp"),
    (r"^specialist$", "supervised mlp"),
    (r"^structure$", "memory bank"),
)
_FUSION_GROUPS = {"specialist": "supervised_mlp", "eye": "backbone"}


def migrate_version_1(stored: Any) -> Any:
    match stored:
        case {"class": class_name, "fields": fields}:
            return _migrate_component(
                class_name, {key: migrate_version_1(item) for key, item in fields.items()}
            )
        case list():
            return [migrate_version_1(item) for item in stored]
    return stored


def _migrate_component(class_name: str, fields: Fields) -> Fields:
    match class_name:
        case "Inspector" if fields["shade"]:
            fields["shade"]["fields"].update(
                min_level=fields["locator"]["fields"]["limits"]["fields"]["min_level"],
                checks_colour=fields["grader"] is None,
            )
        case "Locator":
            limits = _make_component(
                "frame_limits", **{new: fields[old] for old, new in _FRAME_LIMIT_KEYS.items()}
            )
            return _make_component("localizer", limits=limits, background=fields["belt"])
        case "Gauge":
            return _make_component(
                "score_normalizer",
                map_names=[_migrate_map_name(name) for name in fields["names"]],
                fusion_groups=[_FUSION_GROUPS.get(family, "primary") for family in fields["families"]],
                offset=fields["zero"],
                scale=fields["unit"],
            )
        case "Eye":
            return _make_component(
                "memory_bank_scorer", backbone=fields["backbone"], memory_bank=fields["prototypes"]
            )
        case "Detector":
            mlp_scorer = _make_component(
                "patch_mlp_scorer",
                synthetic_ensemble=fields["networks"],
                supervised_ensemble=fields["specialists"],
            )
            return _make_component(
                "detector",
                scorers=[_make_component("statistical_scorer"), mlp_scorer, *fields["eyes"]],
                normalizer=fields["gauge"],
                threshold=fields["threshold"],
                presentation=fields["presentation"],
                kinds=fields["kinds"],
                defect_classifier=fields["examples"],
            )
    type_key, new_keys = _COMPONENTS[class_name]
    return _make_component(type_key, **{new_keys.get(key, key): item for key, item in fields.items()})


def _make_component(type_key: str, /, **fields: Any) -> Fields:
    return {"type": type_key, "version": 1, "fields": fields}


def _migrate_map_name(name: str) -> str:
    for pattern, replacement in _MAP_NAME_SUBSTITUTIONS:
        name = re.sub(pattern, replacement, name)
    return name.replace(" ", "_")
