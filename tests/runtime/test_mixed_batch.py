"""Sorting by quality, calibre and shade, and rules that change while the line runs."""

import numpy as np

from linesvc.config.rules import Rules
from linesvc.image_io import encode_png
from linesvc.inspection.inspector import Inspector
from linesvc.reasons import ReasonCode
from linesvc.simulation.plc import SimulatedPlc
from linesvc.simulation.tiles import Product
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.effective_recipe import add_rule_version
from linesvc.storage.reports import ReportFilter, build_report
from linesvc.training.dataset import read_dataset
from linesvc.training.trainer import train_inspector
from tests.runtime.driver import trigger_parts

LIGHT, DARK = 0, 5  # CIEDE2000 from the nominal colour
SMALL, LARGE, OVERSIZE = 239, 242, 249  # lengths in pixels, which are 1 mm wide
SPOT, BLOTCH = 8, 24  # diameters
REJECT_LANE = 2
LANE_BY_TILE = {
    (SMALL, LIGHT, None): 11,
    (SMALL, DARK, None): 12,
    (LARGE, LIGHT, None): 13,
    (LARGE, DARK, None): 14,
    (SMALL, LIGHT, SPOT): 20,
    (LARGE, DARK, SPOT): 20,
    (SMALL, DARK, BLOTCH): REJECT_LANE,
    (OVERSIZE, LIGHT, None): REJECT_LANE,
    (OVERSIZE, DARK, SPOT): REJECT_LANE,
}


def render_tile(number, length, shade, dot_size=None):
    frame = Product(300, 230, colour=True).generate_empty_frame(number)
    face = Product(OVERSIZE, 180, colour=True, vein_strength=0.3, illumination_variation=0.005)
    image = face.generate_tile(number, shade=shade).image[:, :length]
    if dot_size:
        rows, columns = np.ogrid[:180, :length]
        image[np.hypot(rows - 70, columns - 60 - number % 90) < dot_size / 2] //= 4
    top, left = 20 + number % 7, 20 + number % 11
    frame[top : top + 180, left : left + length] = image
    return frame


def write_images(directory, images):
    directory.mkdir(parents=True)
    for index, image in enumerate(images):
        (directory / f"{index:02}.png").write_bytes(encode_png(image))
    return directory


def test_plc_sorts_a_mixed_batch_and_the_report_matches(start_line, tmp_path):
    clean_tiles = [tile for tile, lane in LANE_BY_TILE.items() if 10 < lane < 20]
    write_images(tmp_path / "training/good", [render_tile(n, *clean_tiles[n % 4]) for n in range(32)])
    model_path = tmp_path / "tile.model"
    train_inspector(read_dataset(tmp_path / "training"), "linesvc").inspector.save(model_path)
    inspector = Inspector.load(model_path)
    recipe = {
        "number": 1,
        "model": model_path,
        "mm_per_pixel": 1,
        "quality": [{"name": "first"}, {"name": "second", "lane": 20, "allow": [{"max_area_mm2": 120}]}],
        "size": {
            "nominal_mm": [240, 180],
            "tolerance_mm": 4,
            "calibres": [{"min_mm": 236, "max_mm": 240.5}, {"min_mm": 240.5, "max_mm": 244}],
        },
        "shade": {
            "classes": [
                inspector.inspect(render_tile(0, SMALL, shade), Rules()).lab for shade in (LIGHT, DARK)
            ],
            "tolerance": 2.4,
        },
        "lanes": {
            "table": [
                {"quality": "first", "calibre": calibre, "shade": shade, "lane": 8 + 2 * calibre + shade}
                for calibre in (1, 2)
                for shade in (1, 2)
            ]
        },
    }
    batch = list(LANE_BY_TILE) * 2
    image_directory = write_images(
        tmp_path / "batch", [render_tile(100 + index, *tile) for index, tile in enumerate(batch)]
    )
    settings = {"camera": {"trigger": "software", "fire_within_ms": 3000}, "recording": {"enabled": True}}
    daemon, conveyor = start_line(image_directory, recipes=[recipe], workers=1, **settings)
    with SimulatedPlc(daemon.config.outputs.modbus.port, gate_delay_s=4, trigger_window_s=3) as plc:
        plc.lot = 4711
        daemon.wait_until(lambda: plc.is_ready and daemon.heartbeat.lot == "4711")
        for index, tile in enumerate(batch):
            conveyor.select_image(index)
            part = plc.add_part(tile)
            daemon.wait_until(lambda part=part: part.result)
        daemon.wait_until(lambda: plc.is_idle)
    daemon.stop()

    expected_lanes = [LANE_BY_TILE[tile] for tile in batch]
    assert [part.result.lane for part in plc.parts] == expected_lanes
    assert [part.is_released for part in plc.parts] == [lane != REJECT_LANE for lane in expected_lanes]
    report = build_report(DataDirectory(daemon.config), ReportFilter(lot="4711"))
    assert (report.part_count, report.pass_count, report.reject_count) == (18, 12, 6)
    assert {item.name: item.part_count for item in report.qualities} == {"first": 8, "second": 4}
    assert {item.name: item.part_count for item in report.calibres} == {"1": 6, "2": 6}
    assert dict(report.reject_codes) == {"defect": 2, "size_out_of_tolerance": 4}
    assert dict(report.shades) == {"1": 6, "2": 6}


def test_stored_rules_apply_between_parts_persist_across_a_restart_and_are_rejected_with_a_cause(start_line):
    daemon, conveyor = start_line(workers=1, camera={"trigger": "software"})
    recipes = DataDirectory(daemon.config).recipes
    conveyor.select_image(2)

    def store_rules(**sections):
        with recipes.edit_recipe(1) as recipe:
            add_rule_version(daemon.config, recipe, sections, "engineer", "")

    def inspect_part():
        (verdict,) = trigger_parts(daemon)
        return verdict.rules_version, verdict.quality, verdict.lane

    assert inspect_part() == (0, None, 2)
    store_rules(quality=[{"name": "second", "lane": 12, "allow": [{"max_area_px": 2000}]}])
    while (outcome := inspect_part()) != (1, "second", 12):
        assert outcome == (0, None, 2)

    metric_rules = {"quality": [{"name": "third", "lane": 13, "allow": [{"max_area_mm2": 500}]}]}
    for sections, expected_text in [
        (metric_rules, "limits in mm"),
        ({"lanes": {"table": [{"grade": "A", "lane": 5}]}}, "the grade 'A'"),
    ]:
        store_rules(**sections)
        daemon.wait_until(lambda text=expected_text: text in daemon.heartbeat.alarms.get("model", ""))
        assert daemon.heartbeat.alarm_codes["model"] is ReasonCode.RULES_ACTIVATION_FAILED
        daemon.wait_until(lambda: recipes.get_recipe(1).rules_version == 1)
        assert expected_text in recipes.get_recipe(1).rule_versions[-1].load_error
        assert inspect_part() == (1, "second", 12)

    recipes.save_calibration(1, mm_per_pixel=0.5)
    store_rules(**metric_rules)
    daemon.kill_and_restart()
    assert daemon.wait_until_ready().rules_version == 4
    assert inspect_part() == (4, "third", 13)
