"""Everything that a dataset's masks and annotation files say, by image."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Self

from linesvc.errors import DatasetError
from linesvc.training.dataset.file_index import DatasetFile, FileIndex
from linesvc.training.dataset.formats import read_records
from linesvc.training.dataset.formats.image_lists import read_image_lists
from linesvc.training.dataset.formats.mask_files import Colour, pair_masks, read_class_map
from linesvc.training.dataset.formats.record import ImageRecord
from linesvc.training.dataset.names import format_list
from linesvc.training.dataset.options import DatasetFormat


@dataclass
class Annotations:
    records: dict[DatasetFile, list[ImageRecord]]
    masks: dict[DatasetFile, DatasetFile]
    class_map: dict[Colour, str]
    listed_images: set[DatasetFile]  # good, unless something marks them
    splits: dict[DatasetFile, str]
    orphans: list[str]  # annotations and masks without an image

    @classmethod
    def create_empty(cls) -> Self:
        return cls({}, {}, {}, set(), {}, [])

    @classmethod
    def read(cls, index: FileIndex, selected_format: DatasetFormat | None) -> Self:
        masks, orphan_masks = pair_masks(index)
        records: dict[DatasetFile, list[ImageRecord]] = defaultdict(list)
        orphan_records = []
        for record in read_records(index, selected_format):
            if record.image:
                records[record.image].append(record)
            else:
                orphan_records.append(record)
        orphans = [f"{record.source}: {record.reference}" for record in orphan_records]
        if orphans and not records:
            raise DatasetError(
                "no annotation matches an image. Add the annotated images under their original "
                f"names, or add --format directories to skip the annotation files:{format_list(orphans)}"
            )
        orphans += [str(mask.path) for mask in orphan_masks]
        annotations = cls(dict(records), masks, {}, set(records), {}, orphans)
        if selected_format != "directories" and (records or masks):
            annotations.class_map = read_class_map(index)
            if records or annotations.class_map:
                listed_images, annotations.splits = read_image_lists(index)
                annotations.listed_images |= listed_images
        annotations._merge_records()
        # YOLO omits the label file of an image without objects, but so does a renamed image.
        if annotations.formats == ["yolo"] and not orphan_records:
            labelled_directories = {image.location.parts for image in records}
            annotations.listed_images.update(
                image for image in index.images if image.location.parts in labelled_directories
            )
        return annotations

    @property
    def formats(self) -> list[DatasetFormat]:
        return sorted({record.format for records in self.records.values() for record in records})

    def _merge_records(self) -> None:
        """Take each image's split from its records, and refuse records that contradict each other."""
        for image, (first, *others) in self.records.items():
            for record in (first, *others):
                if record.format != first.format:
                    raise DatasetError(
                        f"{image.path} is annotated in both {first.source} and {record.source}; "
                        f"select one with --format {first.format} or --format {record.format}"
                    )
                if record.split and (split := self.splits.setdefault(image, record.split)) != record.split:
                    raise DatasetError(
                        f"{record.source} puts {image.path} in the split {record.split}, but it is also in "
                        f"the split {split}; keep each image in one split"
                    )
