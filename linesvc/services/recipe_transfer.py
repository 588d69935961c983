"""Moves one product between lines as one file: its models, its rules and its labels, for every view.

The flat field, the lens calibration and the deadline belong to a line, and are not exported.
"""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, TypeVar
from zipfile import ZipFile

import msgspec
from msgspec.structs import replace

from linesvc.config.sorting import SortingRules
from linesvc.config.yaml_loader import validate_config
from linesvc.errors import ConflictError, StorageError
from linesvc.models.archive import ID_LENGTH, compute_file_id
from linesvc.services import recipes, rules
from linesvc.services.context import UserContext
from linesvc.services.validation import validate_text
from linesvc.storage.archives import copy_member, create_archive, open_archive, read_member
from linesvc.storage.backup import Progress
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.documents import Document, decode_document, encode_document
from linesvc.storage.effective_recipe import add_rule_version, apply_overrides, resolve_settings
from linesvc.storage.labels import KEY_PATTERN, Label, compute_file_digest
from linesvc.storage.product_identity import ProductEvidence, collect_evidence, is_same_product
from linesvc.storage.recipe_document import ModelVersion, Recipe, RuleSections

MANIFEST_MEMBER = "linesvc-recipe.json"

DocumentT = TypeVar("DocumentT", bound=Document)


class ExportManifest(Document, kw_only=True):
    """The members of view `i` are `i/recipe.json`, `i/<id>.model` and `i/labels/*`."""

    type_key: ClassVar[str] = "recipe_export"
    schema_version: ClassVar[int] = 1

    view_names: list[str] = msgspec.field(name="views")  # empty for a single view
    rules: list[RuleSections] = msgspec.field(name="rules")  # those in effect, for each view


@dataclass
class TransferResult:
    number: int
    name: str
    version_count: int = 0
    label_count: int = 0
    notes: list[str] = field(default_factory=list)

    def describe(self) -> str:
        return f"recipe {self.number}, {self.name}: versions {self.version_count}, labels {self.label_count}"


@dataclass(frozen=True)
class _ExportedView:
    archive: ZipFile
    index: int
    recipe: Recipe
    rules: SortingRules
    labels: list[Label]

    @property
    def evidence(self) -> ProductEvidence:
        model_ids = (version.model_id for version in self.recipe.versions)
        return ProductEvidence.from_contents(self.recipe, model_ids, self.labels)


def export_recipe(
    data_directory: DataDirectory, recipe_number: int, output_path: Path, progress: Progress
) -> TransferResult:
    config = data_directory.config
    product_number = config.get_product_number(recipe_number)
    views = [
        recipes.require_recipe(data_directory, number)
        for number in config.get_view_recipe_numbers(product_number)
    ]
    result = TransferResult(product_number, views[0].name)
    sections = [_dump_portable_rules(data_directory, view.number) for view in views]
    manifest = ExportManifest(view_names=config.view_names, rules=sections)
    with create_archive(output_path, MANIFEST_MEMBER, manifest) as archive:
        for index, recipe in enumerate(views):
            scale = resolve_settings(config, recipe).mm_per_pixel
            archive.writestr(f"{index}/recipe.json", encode_document(replace(recipe, mm_per_pixel=scale)))
            for path in {
                data_directory.recipes.get_model_path(recipe.number, version) for version in recipe.versions
            }:
                with path.open("rb") as file:
                    if compute_file_id(file) != path.stem:
                        raise StorageError(f"{path} is corrupt; restore it from a backup")
                archive.write(path, f"{index}/{path.name}")
            result.version_count += len(recipe.versions)
            _export_labels(data_directory, recipe.number, archive, f"{index}/labels", result, progress)
    return result


@contextmanager
def open_export(path: Path) -> Iterator[ZipFile]:
    with open_archive(path, MANIFEST_MEMBER, ExportManifest, "recipe file") as archive:
        yield archive


def import_recipe(
    context: UserContext,
    archive: ZipFile,
    progress: Progress,
    number: int | None = None,
    name: str | None = None,
) -> TransferResult:
    """Add the product of `archive` as recipe `number`, by default under the number that it has here or had.

    A recipe of the same product gains the models and labels that it lacks. Any other is never changed.
    """
    context.require_role("engineer")
    data_directory, store = context.data_directory, context.data_directory.recipes
    views = _read_views(data_directory, archive)
    source = views[0].recipe
    with data_directory.disk.lock_directory(data_directory.root):
        existing_number = _find_number_by_identity(data_directory, source.identity)
        number = number or existing_number or source.number
        numbers = data_directory.config.get_view_recipe_numbers(number)
        result = TransferResult(number, validate_text(name, "the recipe name") if name else source.name)
        for view, view_number in zip(views, numbers, strict=True):
            _check_target(data_directory, view, view_number)
        if not store.has_recipe(number):
            recipes.check_number_is_free(data_directory, number)
        if store.has_recipe(number) and not (stored_recipe := store.get_recipe(number)).has_default_name:
            result.name = stored_recipe.name
        else:
            recipes.check_name_is_free(data_directory, result.name, number)
        audit_text = f"Imported {source.name} from {Path(archive.filename or '').name} as recipe {number}"
        with context.audit_change("import", audit_text, number):
            for view, view_number in zip(views, numbers, strict=True):
                is_copy = existing_number not in (None, number)  # it becomes a product of its own
                _import_models(context, view, view_number, is_copy, result)
    for view, view_number in zip(views, numbers, strict=True):
        result.label_count += _import_labels(data_directory, view, view_number, progress)
    return result


def _dump_portable_rules(data_directory: DataDirectory, recipe_number: int) -> RuleSections:
    """The scale is exported as a calibration instead, so that the other line can replace it with its own."""
    return rules.get_rules(data_directory, recipe_number).rules.dump_sections() | {"mm_per_pixel": None}


def _export_labels(
    data_directory: DataDirectory,
    recipe_number: int,
    archive: ZipFile,
    member_directory: str,
    result: TransferResult,
    progress: Progress,
) -> None:
    labels, directory = data_directory.labels.list_all_labels(recipe_number), data_directory.labels.directory
    for label_number, label in enumerate(labels, 1):
        progress("Exporting", label_number, len(labels))
        if missing_names := [name for name in label.file_names if not (directory / name).exists()]:
            result.notes.append(f"Label {label.key} was left out: {missing_names[0]} is missing.")
            continue
        for name in label.file_names:
            archive.write(directory / name, f"{member_directory}/{name}")
        archive.writestr(f"{member_directory}/{label.key}.json", encode_document(label))
        result.label_count += 1


def _read_views(data_directory: DataDirectory, archive: ZipFile) -> list[_ExportedView]:
    """Decode and verify everything, so that an invalid file changes nothing."""
    manifest = _read_document(archive, MANIFEST_MEMBER, ExportManifest)
    view_names = data_directory.config.view_names
    if manifest.view_names != view_names or len(manifest.rules) != (len(view_names) or 1):
        exported, actual = (
            ", ".join(names) or "a single view" for names in (manifest.view_names, view_names)
        )
        raise ConflictError(f"the recipe is for {exported}, but this line has {actual}")
    views, members = [], set(archive.namelist())
    for index, sections in enumerate(manifest.rules):
        recipe = _read_document(archive, f"{index}/recipe.json", Recipe)
        label_members = sorted(filter(re.compile(rf"{index}/labels/.*\.json").fullmatch, members))
        labels = [_read_document(archive, member, Label) for member in label_members]
        model_members = {f"{index}/{version.model_id}.model": version.model_id for version in recipe.versions}
        image_members = {f"{index}/labels/{name}" for label in labels for name in label.file_names}
        if missing_members := (model_members.keys() | image_members) - members:
            raise StorageError(f"{archive.filename} is corrupt: {min(missing_members)} is missing")
        for member, model_id in model_members.items():
            with archive.open(member) as file:
                if compute_file_digest(file)[:ID_LENGTH] != model_id:
                    raise StorageError(f"{archive.filename} is corrupt: {member} has another digest")
        for version_number in recipe.promotion_history:
            recipe.get_version(version_number)
        views.append(_ExportedView(archive, index, recipe, validate_config(sections, SortingRules), labels))
    return views


def _read_document(archive: ZipFile, member: str, document_type: type[DocumentT]) -> DocumentT:
    try:
        return decode_document(read_member(archive, member), document_type, Path(archive.filename or ""))
    except (KeyError, ValueError) as error:
        raise StorageError(f"{archive.filename} is corrupt: {member}: {error}") from error


def _find_number_by_identity(data_directory: DataDirectory, identity: str | None) -> int | None:
    for summary in recipes.list_recipes(data_directory, include_archived=True):
        is_readable = summary.read_error is msgspec.UNSET
        if (
            identity
            and is_readable
            and data_directory.recipes.get_recipe(summary.number).identity == identity
        ):
            return summary.number
    return None


def _check_target(data_directory: DataDirectory, view: _ExportedView, number: int) -> None:
    stored = collect_evidence(data_directory, number)
    if not is_same_product(stored, view.evidence):
        raise ConflictError(
            f"recipe {number} is another product here: {stored.name}. Nothing was imported;"
            f" give {view.recipe.name} a free number with --number",
            code="other_product",
        )
    apply_overrides(data_directory.config, number, view.rules.dump_sections())  # validates them


def _import_models(
    context: UserContext, view: _ExportedView, number: int, is_copy: bool, result: TransferResult
) -> None:
    """A recipe with an active version keeps it, and its rules: only a promotion changes what a line runs."""
    data_directory, store, source = context.data_directory, context.data_directory.recipes, view.recipe
    for model_id in {version.model_id for version in source.versions}:
        if not (path := store.get_path(number, f"{model_id}.model")).exists():
            copy_member(data_directory.disk, view.archive, f"{view.index}/{model_id}.model", path)
    name = recipes.format_recipe_name(data_directory.config, result.name, number)
    if not store.has_recipe(number):
        identity = None if is_copy else source.identity
        store.add_recipe(Recipe(number=number, name=name, identity=identity))
    with store.edit_recipe(number) as recipe:
        if recipe.has_default_name:
            recipe.name = name
        was_active, local_numbers = recipe.active_version is not None, {}
        for source_number, version in enumerate(source.versions, 1):
            twin = next((other for other in recipe.versions if _is_same_version(version, other)), None)
            if twin is None:
                twin = replace(
                    version, number=len(recipe.versions) + 1, load_error=None, load_error_code=None
                )
                if is_copy:  # an equal creation time would mark the two recipes as one product
                    twin.creation_time = time.time()
                recipe.versions.append(twin)
                result.version_count += 1
            local_numbers[source_number] = twin.number
        if was_active:
            active_number = source.active_number and local_numbers[source.active_number]
            if active_number not in (None, recipe.active_number):
                result.notes.append(
                    f"Recipe {number} keeps its active version."
                    f" The file's is version {active_number}: compare and promote it."
                )
            if _dump_portable_rules(data_directory, number) != view.rules.dump_sections():
                result.notes.append(f"Recipe {number} keeps its rules, which differ from the file's.")
            return
        recipe.promotion_history = [
            local_numbers[source_number] for source_number in source.promotion_history
        ]
        recipe.task, recipe.grades = source.task, source.grades
        if source.mm_per_pixel and not resolve_settings(data_directory.config, recipe).mm_per_pixel:
            recipe.mm_per_pixel = source.mm_per_pixel
            result.notes.append(
                f"Recipe {number} has the other line's scale, {source.mm_per_pixel:g} mm a pixel."
                " Calibrate it here."
            )
        if source.calibration_file and not recipe.calibration_file:
            result.notes.append(f"Recipe {number} was trained with a flat field. Calibrate one here.")
        overrides = rules.compute_overrides(data_directory, recipe, view.rules)
        overrides.pop("mm_per_pixel", None)
        if overrides != recipe.get_rule_overrides():
            add_rule_version(data_directory.config, recipe, overrides, context.username, "imported")


def _is_same_version(version: ModelVersion, other: ModelVersion) -> bool:
    return (version.model_id, version.camera_settings) == (other.model_id, other.camera_settings)


def _import_labels(
    data_directory: DataDirectory, view: _ExportedView, number: int, progress: Progress
) -> int:
    """Add the labels whose images the recipe lacks. Keys name the recipe, so no other recipe's is touched."""
    store, imported_count = data_directory.labels, 0
    existing_digests = {label.digest for label in store.list_all_labels(number)}
    for label_number, label in enumerate(view.labels, 1):
        progress("Importing", label_number, len(view.labels))
        key = f"file{number}-{label.digest}"
        if not re.fullmatch(KEY_PATTERN, key):
            raise StorageError(f"{view.archive.filename} is corrupt: label {label.key} has an invalid digest")
        with store.lock_labels():
            if label.digest in existing_digests or store.get_label(key):
                continue
            new_names = {name: f"{key}.{name.partition('.')[2]}" for name in label.file_names}
            for name, new_name in new_names.items():
                copy_member(
                    data_directory.disk,
                    view.archive,
                    f"{view.index}/labels/{name}",
                    store.directory / new_name,
                )
            annotations = [
                replace(annotation, mask_file=annotation.mask_file and new_names[annotation.mask_file])
                for annotation in label.annotations
            ]
            image_file = new_names[label.image_file]
            store.save_label(
                replace(label, key=key, recipe=number, image_file=image_file, annotations=annotations), {}
            )
            imported_count += 1
    return imported_count
