"""The label of each image, from its directory and its annotations."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property

from linesvc.errors import DatasetError
from linesvc.image_io import UNKNOWN_ENCODING
from linesvc.image_io.shapes import ShapeDrawing
from linesvc.samples import GOOD_LABEL, Sample
from linesvc.training.dataset.annotations import Annotations
from linesvc.training.dataset.file_index import DatasetFile, FileIndex
from linesvc.training.dataset.formats.mask_files import DEFAULT_DEFECT_LABEL, read_mask_marks
from linesvc.training.dataset.formats.record import ShapeAnnotation
from linesvc.training.dataset.names import (
    BACKGROUND_NAMES,
    fold_name,
    format_list,
    is_usual_good_name,
    normalize_name,
    parse_split_name,
)
from linesvc.training.dataset.options import DatasetOptions, Task


class SampleLabeller:
    """In an export, a directory is a class only if it is evidently one. Otherwise every top directory is."""

    def __init__(
        self, index: FileIndex, annotations: Annotations, task: Task | None, options: DatasetOptions
    ) -> None:
        self._index, self._annotations, self._task, self._options = index, annotations, task, options
        self._encoding = None if options.encoding == UNKNOWN_ENCODING else options.encoding
        self.remarks: dict[str, list[DatasetFile]] = defaultdict(list)  # what was inferred, and for which
        self.conflicts: list[DatasetFile] = []  # in the good class, but marked as defective

        all_names = {image.location.names for image in index.images}
        self.is_export = bool(annotations.records or annotations.class_map)
        self._has_split_directories = all(names and parse_split_name(names[0]) for names in all_names)
        self._paths = {names: self._remove_splits(names) for names in all_names}
        mark_labels = [
            mark.label for records in annotations.records.values() for item in records for mark in item.marks
        ]
        # `Crack` and `crack` are one class.
        self._spellings = {
            fold_name(label): normalize_name(label.strip())
            for label in sorted({*mark_labels, *annotations.class_map.values()})
        }
        self.good_names = [] if task == "grade" else self._find_good_names()
        self._good_keys = {GOOD_LABEL, *map(fold_name, self.good_names)}
        self.is_export |= self._has_flat_masks()
        self._class_depths = {path: self._find_class_depth(path) for path in self._paths.values()}
        defect_directories = {self._get_directory_label(path)[0] for path in self._class_depths}
        # One class for all marks, such as `defect`, says less than the directories do.
        self._prefers_directories = (
            len(self._spellings) == 1 and len(defect_directories - {None, GOOD_LABEL}) > 1
        )

    def get_split(self, image: DatasetFile) -> str | None:
        is_split_by_directory = self.is_export or self._has_split_directories
        return self._annotations.splits.get(image, image.location.split if is_split_by_directory else None)

    def create_sample(self, image: DatasetFile) -> Sample | None:
        """Return None if nothing labels `image`."""
        path = self._paths[image.location.names]
        if self._task == "grade":
            return Sample(image.path, None, grade=path[0], encoding=self._encoding) if path else None
        directory_label, grade = self._get_directory_label(path)
        records, mask = self._annotations.records.get(image, []), self._annotations.masks.get(image)
        marks = self._select_defects(mark for record in records for mark in record.marks)
        if mask and directory_label in (None, GOOD_LABEL):
            mask_marks = self._select_defects(read_mask_marks(mask, self._annotations.class_map))
            marks += [mark for mark in mask_marks if not marks or mark.label != DEFAULT_DEFECT_LABEL]
            if not mask_marks and not marks:
                return Sample(image.path, GOOD_LABEL, grade=grade, encoding=self._encoding)
        if (label := self._choose_label(image, directory_label, marks)) is None:
            return None
        if label == GOOD_LABEL:
            return Sample(image.path, label, grade=grade, encoding=self._encoding)
        drawings = [
            ShapeDrawing(record.source, shapes, record.image_shape)
            for record in records
            if (
                shapes := tuple(shape for mark in self._select_defects(record.marks) for shape in mark.shapes)
            )
        ]
        return Sample(
            image.path,
            label,
            mask.path if mask else None,
            is_fully_annotated=not drawings or all(record.is_complete for record in records),
            drawings=tuple(drawings),
            encoding=self._encoding,
        )

    def _choose_label(
        self, image: DatasetFile, directory_label: str | None, marks: list[ShapeAnnotation]
    ) -> str | None:
        if marks:
            counts = Counter(self._spellings.get(fold_name(mark.label), mark.label) for mark in marks)
            if len(counts) > 1:
                self.remarks["have defects of several classes, and count as the most frequent"].append(image)
            if directory_label == GOOD_LABEL:
                self.conflicts.append(image)
            elif directory_label and (directory_label in counts or self._prefers_directories):
                return directory_label
            return min(counts, key=lambda label: (-counts[label], label)) or DEFAULT_DEFECT_LABEL
        if directory_label:
            if directory_label != GOOD_LABEL and image in self._annotations.records:
                self.remarks["have no annotation, and count as defective by their directory"].append(image)
            return directory_label
        if image in self._annotations.listed_images or self._options.unannotated == "good":
            if image not in self._annotations.records:
                self.remarks["have no annotation file, and count as good"].append(image)
            return GOOD_LABEL
        return None

    def _select_defects(self, marks: Iterable[ShapeAnnotation]) -> list[ShapeAnnotation]:
        return [
            mark
            for mark in marks
            if (key := fold_name(mark.label)) not in self._good_keys and key not in BACKGROUND_NAMES
        ]

    def _remove_splits(self, names: tuple[str, ...]) -> tuple[str, ...]:
        if self.is_export:
            return tuple(name for name in names if not parse_split_name(name))
        return names[1:] if self._has_split_directories else names

    def _find_good_names(self) -> list[str]:
        paths = set(self._paths.values())
        directory_names = {name for path in paths for name in (path if self.is_export else path[:1])}
        names = {fold_name(name): name for name in sorted({*directory_names, *self._spellings.values()})}
        if requested_keys := {fold_name(name) for name in self._options.good_names}:
            if unknown_keys := requested_keys - {GOOD_LABEL, *names}:
                raise DatasetError(
                    f"--good {min(unknown_keys)}: {self._index.directory} has no such class. Its classes "
                    f"are:{format_list(names.values())}"
                )
            return [name for key, name in names.items() if key in (GOOD_LABEL, *requested_keys)]
        good_names = [name for name in names.values() if is_usual_good_name(name)]
        if len(good_names) > 1:
            raise DatasetError(
                f"{self._index.directory}: each of {', '.join(map(repr, good_names))} may mean good parts. "
                "Add --good NAME for each one that does"
            )
        for path in () if self.is_export else sorted(paths):
            if path and not is_usual_good_name(path[0]):
                for name in path[1:]:
                    if fold_name(name) == GOOD_LABEL or (not good_names and is_usual_good_name(name)):
                        raise DatasetError(
                            f"{self._index.directory}: {'/'.join(path)} seems to hold good parts, but would "
                            f"be in the defect class {path[0]!r}. Give the directory of one product, whose "
                            "subdirectories are its classes or its splits"
                        )
        return good_names

    def _has_flat_masks(self) -> bool:
        """Return whether all images are in one directory, such as `photos`, that the masks do not repeat."""
        masks = self._annotations.masks
        return (
            bool(masks)
            and not self.good_names
            and len({path[:1] for path in self._paths.values()}) == 1
            and all(image.location.key[:1] != mask.location.key[:1] for image, mask in masks.items())
        )

    def _find_class_depth(self, path: tuple[str, ...]) -> int | None:
        """Return the index of the class directory in `path`, or None if there is none."""
        if not self.is_export:
            return 0 if path else None
        for known_keys in (self._good_keys, self._spellings):
            for depth, name in enumerate(path):
                if fold_name(name) in known_keys:
                    return depth
        return next((depth for depth in range(len(path)) if path[:depth] in self._good_parents), None)

    @cached_property
    def _good_parents(self) -> set[tuple[str, ...]]:
        """The directories that contain the good class, and whose other subdirectories are classes too."""
        return {
            path[:depth]
            for path in self._paths.values()
            for depth, name in enumerate(path)
            if fold_name(name) in self._good_keys
        }

    def _get_directory_label(self, path: tuple[str, ...]) -> tuple[str | None, str | None]:
        """Return the label and the grade."""
        if (depth := self._class_depths[path]) is None:
            return None, None
        name, *nested_names = path[depth:]
        if (key := fold_name(name)) not in self._good_keys:
            return self._spellings.get(key, name), None
        return GOOD_LABEL, nested_names[0] if nested_names and self._task == "both" else None
