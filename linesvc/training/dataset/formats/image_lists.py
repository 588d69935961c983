"""Splits that files declare: VOC's `ImageSets`, Darknet's `train.txt`, and Ultralytics' `data.yaml`."""

from linesvc.training.dataset.file_index import DatasetFile, FileIndex
from linesvc.training.dataset.formats.record import read_lines
from linesvc.training.dataset.formats.yolo import read_split_entries
from linesvc.training.dataset.names import fold_name, parse_split_name

# An image that is in several splits belongs to the last of these, so that it is never trained and tested on.
SPLIT_PRECEDENCE = (None, "trainval", "test", "val", "train")


def read_image_lists(index: FileIndex) -> tuple[set[DatasetFile], dict[DatasetFile, str]]:
    """Return the images that a list names, and the split of each image that has one."""
    split_entries = [(split, parts) for split, parts in read_split_entries(index) if parts]
    split_by_list_name = {parts[-1]: split for split, parts in split_entries}
    listed_images: set[DatasetFile] = set()
    assignments: list[tuple[str | None, DatasetFile]] = []
    for file in index.list_unread_files(".txt"):
        split = parse_split_name(file.stem) or split_by_list_name.get(file.name)
        if file.stem == "trainval":
            split = file.stem
        if split or file.stem == "default":  # CVAT's name for no split
            references = [line.strip('"') for line in read_lines(file.path) if line]
            if images := [image for text in references if (image := index.find_referenced_image(file, text))]:
                index.mark_read(file)
                listed_images.update(images)
                assignments += [(split, image) for image in images]
    for image in index.images if split_entries else ():
        parts = tuple(map(fold_name, image.location.parts))
        for split, entry in split_entries:
            if parts and (parts[-len(entry) :] == entry or entry[-len(parts) :] == parts):
                assignments.append((split, image))
    assignments.sort(key=lambda assignment: SPLIT_PRECEDENCE.index(assignment[0]))
    splits = {image: "train" if split == "trainval" else split for split, image in assignments if split}
    return listed_images, splits
