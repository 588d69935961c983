"""Decides whether a stored recipe and one from a backup or an export are the same product.

A number is no evidence, since each line numbers its own recipes. Release 0.1.0 stored no identity, and a
corrupt recipe has none, so their models and labels decide.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from linesvc.errors import StorageError
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.labels import Label
from linesvc.storage.recipe_document import Recipe


@dataclass(frozen=True)
class ProductEvidence:
    recipe: Recipe | None  # None if it is missing or unreadable
    model_ids: frozenset[str]
    label_digests: frozenset[str]
    captures: frozenset[tuple[str, str]]  # the key and digest of each labelled part that a line recorded

    @classmethod
    def from_contents(
        cls, recipe: Recipe | None, model_ids: Iterable[str], labels: list[Label]
    ) -> "ProductEvidence":
        captures = frozenset((label.key, label.digest) for label in labels if label.verdict)
        return cls(recipe, frozenset(model_ids), frozenset(label.digest for label in labels), captures)

    @property
    def has_contents(self) -> bool:
        return bool(self.model_ids or self.label_digests)

    @property
    def name(self) -> str:
        return self.recipe.name if self.recipe else "(damaged)"


def collect_evidence(data_directory: DataDirectory, number: int) -> ProductEvidence:
    recipe = None
    with suppress(StorageError):
        recipe = data_directory.recipes.get_recipe(number)
    model_ids = (path.stem for path in data_directory.recipes.directory.glob(f"{number}/*.model"))
    return ProductEvidence.from_contents(recipe, model_ids, data_directory.labels.list_all_labels(number))


def is_same_product(stored: ProductEvidence, other: ProductEvidence) -> bool:
    """Also true if nothing is stored, or only a recipe of the same name with no model and no label."""
    if stored.captures & other.captures:
        return True
    has_shared_images = bool(stored.label_digests & other.label_digests)
    if not (stored.recipe and other.recipe):
        is_either_empty = not (stored.has_contents and (other.has_contents or other.recipe))
        return is_either_empty or has_shared_images or bool(stored.model_ids & other.model_ids)
    if _list_lineage(stored.recipe) & _list_lineage(other.recipe):
        return True
    if not stored.recipe.has_default_name and _list_names(stored.recipe).isdisjoint(
        _list_names(other.recipe)
    ):
        return False
    if not stored.model_ids:
        return has_shared_images or not stored.has_contents
    # A new PC has imported the same model from the config. An earlier model may be another product's.
    current_numbers = stored.recipe.active_number, stored.recipe.configured_version
    return any(
        version.number in current_numbers and version.model_id in other.model_ids
        for version in stored.recipe.versions
    )


def _list_lineage(recipe: Recipe) -> set[tuple[str, float] | str | None]:
    """Return the values that only copies of one recipe share."""
    return {recipe.identity, *((version.model_id, version.creation_time) for version in recipe.versions)} - {
        None
    }


def _list_names(recipe: Recipe) -> set[str]:
    return {name.casefold() for name in (recipe.name, recipe.configured_name) if name}
