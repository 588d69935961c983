"""Sorting by defects, grade and shade with one recipe, as seen by a subscriber and a PLC."""

from dataclasses import replace
from unittest.mock import patch

import pytest
from pyModbusTCP.client import ModbusClient

from linesvc.config.rules import Rules
from linesvc.image_io import encode_png
from linesvc.inspection.inspector import Inspector
from linesvc.outputs.handshake import PlcCommands
from linesvc.outputs.register_map import (
    COMMAND_ADDRESS,
    RESULT_ADDRESS,
    RESULT_REGISTERS,
    STATUS_REGISTERS,
    decode_registers,
    encode_commands,
)
from linesvc.preprocessing import part_image
from linesvc.preprocessing.part_image import PartImage
from linesvc.reasons import ReasonCode
from linesvc.simulation.tiles import Product
from linesvc.training.dataset import read_dataset
from linesvc.training.trainer import train_inspector

PRODUCT = Product(240, 200, colour=True, vein_strength=0.5, illumination_variation=0.005)


def train_model_file(directory, method="linesvc", defective_count=0, product=PRODUCT):
    product.write_dataset(directory, good_count=24, defective_count=defective_count, grades="AC")
    model_path = directory / "both.model"
    train_inspector(read_dataset(directory, "both"), method).inspector.save(model_path)
    return model_path


def write_images(directory, tiles):
    directory.mkdir()
    for index, tile in enumerate(tiles):
        (directory / f"{index}.png").write_bytes(encode_png(tile.image))
    return directory


def test_one_recipe_sorts_by_defects_grade_and_shade_and_detects_drift(start_line, tmp_path):
    model_path = train_model_file(tmp_path / "training")
    grade_a, grade_c = PRODUCT.generate_tile(100, grade="A"), PRODUCT.generate_tile(101, grade="C")
    dark_tile = PRODUCT.generate_tile(102, grade="A", shade=25)
    tiles = [
        grade_a,
        grade_c,
        PRODUCT.generate_tile(103, "dot", size=14, grade="A"),
        *[dark_tile] * 5,
        grade_c,
    ]
    colours = [Inspector.load(model_path).inspect(tile.image, Rules()).lab for tile in (grade_a, grade_c)]
    recipe = {
        "number": 1,
        "model": model_path,
        "shade": {"classes": colours, "tolerance": 0.5, "drift_parts": 5},
        "lanes": {"table": [{"grade": "A", "shade": 1, "lane": 10}, {"grade": "C", "shade": 2, "lane": 11}]},
    }
    daemon, conveyor = start_line(write_images(tmp_path / "tiles", tiles), recipes=[recipe], workers=1)
    conveyor.start(10, 8)
    first, second, defective, off_shade, *_ = daemon.wait_for_verdicts(8)

    assert (first.verdict, first.grade_number, first.shade, first.lane) == ("pass", 1, 1, 10)
    assert (second.verdict, second.grade_number, second.shade, second.lane) == ("pass", 2, 2, 11)
    assert (defective.verdict, defective.lane, len(defective.defects)) == ("reject", 2, 1)
    assert defective.reason_code == ReasonCode.DEFECT
    assert (off_shade.unsure, off_shade.shade, off_shade.lane in (2, 3)) == (True, 0, True)
    daemon.wait_until(lambda: "darker" in daemon.heartbeat.alarms.get("shade_drift", ""))

    plc = ModbusClient("127.0.0.1", daemon.config.outputs.modbus.port)

    def read_status():
        return decode_registers(STATUS_REGISTERS, plc.read_input_registers(0, len(STATUS_REGISTERS)))

    def read_result():
        words = plc.read_input_registers(0, RESULT_ADDRESS + len(RESULT_REGISTERS))
        return decode_registers(RESULT_REGISTERS, words, RESULT_ADDRESS)

    daemon.wait_until(lambda: read_status()["last_part"] == 8)
    commands = PlcCommands(read_status()["session"], hold=True)
    assert plc.write_multiple_registers(COMMAND_ADDRESS, encode_commands(commands))
    conveyor.start(10, 1)
    daemon.wait_until(lambda: read_result()["part"] == 9)
    assert [read_result()[name] for name in ("grade", "shade", "lane")] == [2, 2, 11]


@pytest.mark.parametrize("method", ["tile-paper:LBP_riu243", "marble-paper"])
def test_baseline_method_returns_the_same_results_online_and_offline(start_line, tmp_path, method):
    model_path = train_model_file(tmp_path / "training", method, defective_count=4)
    tiles = [PRODUCT.generate_tile(number, grade="AC"[number % 2]) for number in range(100, 104)]
    image_directory = write_images(tmp_path / "tiles", tiles)
    daemon, conveyor = start_line(image_directory, recipes=[{"number": 1, "model": model_path}], workers=1)
    conveyor.start(10, len(tiles))
    for verdict, tile in zip(daemon.wait_for_verdicts(len(tiles)), tiles, strict=True):
        expected = Inspector.load(model_path).inspect(tile.image, Rules())
        assert (verdict.verdict, verdict.grade) == (expected.verdict, expected.grade)
        assert verdict.score == pytest.approx(expected.score)
        assert verdict.grade_number == "AC".index(verdict.grade) + 1


def test_part_is_rectified_and_converted_to_lab_only_once(tmp_path):
    product = replace(PRODUCT, on_belt=True)
    inspector = Inspector.load(train_model_file(tmp_path, product=product))
    with (
        patch.object(
            PartImage, "rectify_layer", autospec=True, side_effect=PartImage.rectify_layer
        ) as rectify_spy,
        patch.object(part_image, "sample_lab_colours", wraps=part_image.sample_lab_colours) as conversion_spy,
    ):
        result = inspector.inspect(product.generate_tile(100, grade="C").image, Rules())
    assert (result.grade, result.threshold is not None, result.lab is not None) == ("C", True, True)
    assert (rectify_spy.call_count, conversion_spy.call_count) == (1, 1)
