import json
import shutil
from collections import Counter

import cv2
import msgspec
import numpy as np
import pytest
from pycocotools.coco import COCO

from linesvc.errors import DatasetError
from linesvc.services.captures import load_image
from linesvc.services.label_import_export import (
    convert_to_sample,
    export_coco,
    export_labels,
    import_labels,
    import_training_set,
)
from linesvc.services.labels import set_label, undo_label
from linesvc.services.recipes import get_recipe
from linesvc.training.dataset import DatasetOptions, read_dataset
from tests.storage_harness import StorageHarness
from tests.training.exports import (
    EXPORTERS,
    create_parts,
    describe_samples,
    write_directories,
    write_file,
    write_mvtec,
)

PARTS = create_parts()


@pytest.fixture
def harness(tmp_path):
    return StorageHarness(tmp_path / "data").create_recipe()


def list_samples(harness):
    store = harness.data_directory.labels
    return [convert_to_sample(store.directory, label) for label in store.list_labels(1)]


def run_import(harness, directory, **keywords):
    return import_labels(harness.data_directory, 1, directory, "engineer", **keywords)


def test_labels_round_trip_through_export_and_import(tmp_path):
    harness = StorageHarness(tmp_path / "data").create_recipe()
    annotations = [
        ("good", "A/1", [], False),
        ("crack", None, [(1, 2, 10, 12)], True),
        ("crack", None, [(3, 4, 8, 9)], False),
        ("crack", None, [], False),
        ("../up", None, [], False),
    ]
    for annotation in annotations:
        set_label(harness.operator, harness.record_capture(), *annotation)
    source, output_directory = harness.data_directory, tmp_path / "nested" / "output"
    assert export_labels(source, 1, output_directory) == 5
    assert list(output_directory.parent.iterdir()) == [output_directory]
    samples = {sample.path.stem: sample for sample in read_dataset(output_directory, "both")}
    assert [key for key, sample in samples.items() if sample.mask_path] == ["abc-2"]
    assert samples["abc-2"].load_mask().sum() == 90
    assert import_labels(source, 1, output_directory, "engineer") == (0, 5, 0, 0)

    target = StorageHarness(tmp_path / "target").create_recipe().data_directory
    assert [import_labels(target, 1, output_directory, "engineer") for _ in range(2)] == [
        (5, 5, 0, 0),
        (0, 5, 0, 0),
    ]
    imported_by_digest = {label.digest: label for label in target.labels.list_labels(1)}
    for label in source.labels.list_labels(1):
        imported_label = imported_by_digest[label.digest]
        assert (imported_label.annotation, imported_label.is_holdout) == (label.annotation, label.is_holdout)
        assert np.array_equal(load_image(target, imported_label.key), load_image(source, label.key))


def test_import_without_sidecars_retains_masks_and_holds_out_a_fifth(tmp_path, product):
    data_directory = StorageHarness(tmp_path / "data").create_recipe().data_directory
    input_directory = product.write_dataset(
        tmp_path / "input", good_count=5, defective_count=5, kinds=["dot"]
    )
    import_labels(data_directory, 1, input_directory, "engineer")
    assert msgspec.to_builtins(get_recipe(data_directory, 1).label_counts) == {
        "teaching": 0,
        "good": 5,
        "bad": 5,
        "locked_good": 1,
        "locked_bad": 1,
    }
    export_labels(data_directory, 1, tmp_path / "output")
    input_mask_areas, output_mask_areas = (
        sorted(sample.load_mask().sum() for sample in read_dataset(directory) if sample.is_defective)
        for directory in (input_directory, tmp_path / "output")
    )
    assert input_mask_areas == output_mask_areas


@pytest.mark.parametrize(
    "write_export", [EXPORTERS["coco-roboflow"], EXPORTERS["yolo-label-studio"], write_mvtec]
)
def test_import_reads_every_split_of_an_export(tmp_path, harness, write_export):
    write_export(tmp_path / "input", PARTS)
    assert run_import(harness, tmp_path / "input") == (len(PARTS), len(PARTS), 0, 0)
    assert describe_samples(list_samples(harness)) == sorted(part.description for part in PARTS)


def test_second_import_corrects_labels_and_masks_and_retains_the_history(tmp_path, harness):
    good_part, defective_part = PARTS[0], PARTS[-1]
    wrong_parts = [
        good_part._replace(label="chip"),
        *PARTS[1:-1],
        defective_part._replace(boxes=[(1, 1, 5, 5)]),
    ]
    write_directories(tmp_path / "wrong", wrong_parts)
    write_directories(tmp_path / "right", PARTS)
    run_import(harness, tmp_path / "wrong")
    store = harness.data_directory.labels
    stored_files = {path: path.read_bytes() for path in store.directory.glob("*.png")}

    assert [run_import(harness, tmp_path / "right").corrected_count for _ in range(2)] == [2, 0]
    assert describe_samples(list_samples(harness)) == sorted(part.description for part in PARTS)
    assert all(path.read_bytes() == content for path, content in stored_files.items())
    for label in store.list_labels(1):
        if len(label.annotations) > 1:
            undo_label(harness.engineer, label.key)
    assert describe_samples(list_samples(harness)) == sorted(part.description for part in wrong_parts)


def test_second_import_corrects_the_task_and_excludes_masks_that_were_parts(tmp_path, harness):
    write_mvtec(directory := tmp_path / "input", PARTS)
    shutil.copytree(directory / "ground_truth/crack", tmp_path / "wrong/A")
    for path in (tmp_path / "wrong/A").iterdir():
        path.rename(path.with_stem(path.stem.removesuffix("_mask")))
    shutil.copytree(directory / "test/crack", tmp_path / "wrong/B")
    run_import(harness, tmp_path / "wrong", task="grade")
    run_import(harness, directory)
    assert describe_samples(list_samples(harness)) == sorted(part.description for part in PARTS)


def test_unchanged_dataset_does_not_undo_a_review(tmp_path, harness):
    write_directories(directory := tmp_path / "input", PARTS)
    run_import(harness, directory)
    export_labels(harness.data_directory, 1, tmp_path / "export")
    first_key, second_key = [sample.path.stem for sample in list_samples(harness) if sample.is_good][:2]
    set_label(harness.operator, first_key, "chip")
    set_label(harness.operator, second_key, None)
    expected = describe_samples(list_samples(harness))
    for source_directory in (directory, tmp_path / "export"):
        assert run_import(harness, source_directory) == (0, len(PARTS), 0, 2)
    assert describe_samples(list_samples(harness)) == expected


def test_config_import_does_not_undo_a_correction(tmp_path):
    write_directories(tmp_path / "wrong", [PARTS[0]._replace(label="chip"), *PARTS[1:]])
    write_directories(tmp_path / "right", PARTS)
    recipes = [{"number": 1, "teaching": tmp_path / "wrong"}]
    harness = StorageHarness(tmp_path / "data", recipes=recipes).create_recipe()
    import_training_set(harness.data_directory, 1)
    run_import(harness, tmp_path / "right")
    import_training_set(harness.data_directory, 1)
    assert describe_samples(list_samples(harness)) == sorted(part.description for part in PARTS)


def test_second_import_corrects_the_bayer_pattern(tmp_path, harness):
    raw = PARTS[0].image[..., 0].copy()
    raw[::2, ::2] //= 2
    write_file(tmp_path / "input/good/1.bmp", raw)
    with pytest.raises(DatasetError, match="--bayer"):
        run_import(harness, tmp_path / "input")
    for pattern, conversion in [("BG", cv2.COLOR_BayerBGGR2BGR), ("RG", cv2.COLOR_BayerRGGB2BGR)] * 2:
        run_import(harness, tmp_path / "input", options=DatasetOptions(bayer=pattern))
        (sample,) = list_samples(harness)
        assert np.array_equal(sample.load_image(), cv2.cvtColor(raw, conversion))


def test_unknown_good_directory_is_not_imported_as_a_grade(tmp_path, model_path):
    harness = StorageHarness(tmp_path / "data").create_recipe(model_path)
    write_file(tmp_path / "input/sane/1.png", PARTS[0].image)
    write_file(tmp_path / "input/rotte/2.png", PARTS[-1].image)
    with pytest.raises(DatasetError, match="--good NAME"):
        run_import(harness, tmp_path / "input")
    run_import(harness, tmp_path / "input", options=DatasetOptions(good="sane"))
    assert Counter(sample.label for sample in list_samples(harness)) == {"good": 1, "rotte": 1}


def test_coco_export_round_trips_and_takes_corrections(tmp_path, harness, product):
    run_import(harness, product.write_dataset(tmp_path / "input", 2, 2))
    for boxes, is_complete in (
        ([(1, 2, 10, 12), (20, 5, 25, 9)], True),
        ([(3, 4, 8, 9)], False),
        ([], False),
    ):
        set_label(harness.operator, harness.record_capture(), "裂纹", None, boxes, is_complete)
    stored = {sample.path.name: sample for sample in list_samples(harness)}
    directory = tmp_path / "coco"
    assert export_coco(harness.data_directory, 1, directory) == 7

    exported = read_dataset(directory)
    assert describe_samples(exported) == describe_samples(stored.values())
    localized = [sample for sample in exported if sample.is_localized]
    assert all(
        sample.is_fully_annotated == stored[sample.path.name].is_fully_annotated for sample in localized
    )
    coco = COCO(annotation_path := directory / "annotations/instances_default.json")
    masks = [annotation for annotation in coco.anns.values() if annotation["iscrowd"]]
    assert masks and all(coco.annToMask(annotation).sum() == annotation["area"] for annotation in masks)

    assert run_import(harness, directory) == (0, 7, 0, 0)
    document = json.loads(annotation_path.read_bytes())
    document["annotations"] = [item for item in document["annotations"] if item["bbox"] != [3, 4, 5, 5]]
    annotation_path.write_text(json.dumps(document))
    assert run_import(harness, directory) == (0, 7, 1, 0)
    assert sum(sample.is_good for sample in list_samples(harness)) == 3
