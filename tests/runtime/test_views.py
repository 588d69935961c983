"""Several views of a part, from two cameras or from one, through the real daemon."""

import cv2
import pytest

from linesvc.config import Config
from linesvc.config.yaml_loader import validate_config
from linesvc.errors import ConfigError
from linesvc.image_io import encode_png, read_image
from linesvc.reasons import ReasonCode
from linesvc.simulation.conveyor import VIEW_NODE
from linesvc.simulation.harness import run_simulated_line
from linesvc.storage.data_directory import DataDirectory
from linesvc.storage.reports import ReportFilter, build_report
from tests.runtime.driver import read_stored_captures, trigger_parts

VIEW_NAMES = ["top", "side"]
DEFECT_VIEWS = [[], ["top"], ["side"], VIEW_NAMES]  # of each part
CAMERA = {"fire_within_ms": 5000, "frame_timeout_ms": 1000, "optics": {"enabled": False}}


@pytest.fixture(scope="module")
def view_directory(product, tmp_path_factory):
    directory = tmp_path_factory.mktemp("views")
    for view_index, name in enumerate(VIEW_NAMES):
        (directory / name).mkdir()
        for index, defect_views in enumerate(DEFECT_VIEWS):
            image = product.generate_tile(1 + view_index).image
            if name in defect_views:
                cv2.circle(image, (100, 90), 8, 30, cv2.FILLED)
            (directory / name / f"{index}.png").write_bytes(encode_png(image))
    return directory


@pytest.fixture
def start_views(tmp_path, model_path, view_directory):
    def create_line(side_settings=None, **settings):
        side_recipe = {"number": 10_001, "model": model_path, "camera": side_settings or {}}
        return run_simulated_line(
            tmp_path,
            view_directory,
            workers=1,
            recipe_defaults={"deadline_ms": 5000},
            recipes=[{"number": 1, "model": model_path}, side_recipe],
            web={"enabled": False},
            **settings,
        )

    return create_line


def assert_views_decide(verdicts):
    for verdict, defect_views in zip(verdicts, DEFECT_VIEWS, strict=True):
        assert verdict.verdict == ("reject" if defect_views else "pass"), verdict.reason
        assert [view.name for view in verdict.views if view.verdict == "reject"] == defect_views
        assert [defect.view for defect in verdict.defects] == defect_views[:1]  # one defect counts once
        assert [view.recipe for view in verdict.views] == [1, 10_001]


def test_two_cameras_return_one_verdict_and_a_capture_for_each_view(start_views, view_directory):
    cameras = dict.fromkeys(VIEW_NAMES, CAMERA | {"trigger": "software"})
    with start_views(cameras=cameras) as (daemon, conveyor):
        assert [(view.name, view.version) for view in daemon.wait_until_ready().views] == [
            ("top", 1),
            ("side", 1),
        ]
        assert_views_decide(verdicts := trigger_parts(daemon, 4))
        conveyor.select_image(0)
        for name, fault in ("top", "lost"), ("side", "incomplete"), ("side", "crash"):
            conveyor.inject_fault(fault, name)
            (verdict,) = trigger_parts(daemon)
            assert verdict.verdict == "uninspected"
            assert verdict.reason.endswith(f"(view {name})")
        daemon.wait_until(lambda: "camera side" in (daemon.heartbeat.reason or ""))
        daemon.wait_until_ready()
        assert trigger_parts(daemon)[0].verdict == "pass"

    data_directory = DataDirectory(daemon.config)
    report = build_report(data_directory, ReportFilter())
    assert (report.part_count, report.pass_count, report.reject_count) == (8, 2, 3)
    captures = {capture.key: capture.verdict for capture in read_stored_captures(daemon)}
    for view in verdicts[2].views:
        assert (captures[view.key].recipe, captures[view.key].verdict) == (view.recipe, view.verdict)
        assert (
            data_directory.captures.read_image(view.key) == read_image(view_directory / view.name / "2.png")
        ).all()


def test_one_camera_applies_the_settings_of_each_view_to_its_exposure(start_views):
    camera = CAMERA | {"trigger": "software", "views": VIEW_NAMES}
    with start_views({VIEW_NODE: 1}, camera=camera, recording={"enabled": False}) as (daemon, _):
        daemon.wait_until_ready()
        assert_views_decide(trigger_parts(daemon, 4))


@pytest.mark.parametrize(
    "cameras", [dict.fromkeys(VIEW_NAMES, CAMERA), {"one": CAMERA | {"views": VIEW_NAMES}}], ids=len
)
def test_hardware_trigger_pairs_views_by_count(start_views, cameras):
    with start_views(cameras=cameras, view_window_ms=250, recording={"enabled": False}) as (daemon, conveyor):
        daemon.wait_until_ready()
        conveyor.start(1.25, 4)
        assert_views_decide(daemon.wait_for_verdicts(4))
        conveyor.inject_fault("lost")
        conveyor.start(1.25, 2)
        *_, half_seen, following = daemon.wait_for_verdicts(6)
    assert (half_seen.verdict, half_seen.reason_code) == ("uninspected", ReasonCode.VIEW_MISSING)
    assert [view.verdict for view in following.views] == ["reject", "pass"]


@pytest.mark.parametrize(
    ("settings", "expected_text"),
    [
        ({"cameras": {"a": {}}, "camera": {"serial": 1}}, "not both"),
        ({"cameras": {"a": {}, "b": {"trigger": "software"}}}, "the same trigger"),
        ({"cameras": {"a": {}, "b": {"views": ["a", "c"]}}}, "distinct views"),
        ({"camera": {"views": list("abcdefg")}}, "at most 6"),
        ({"camera": {"views": ["a", "b"], "trigger": "free"}}, "several `views` need"),
        ({"cameras": {"a": {}, "b": {}}, "recipes": [{"number": 20_001}]}, "none of the 2 views"),
    ],
)
def test_inconsistent_views_are_rejected(settings, expected_text):
    with pytest.raises(ConfigError, match=expected_text):
        validate_config(settings, Config)
