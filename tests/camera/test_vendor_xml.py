"""Applies the profiles to real cameras' GenICam XML. This checks node names and values, but not their order.

The files are those of areaDetector's ADGenICam. The tests skip unless `LINESVC_CAMERA_XML`, or else
../shared/data/camera-xml, holds them.
"""

import os
from contextlib import closing
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

import pytest

from linesvc.camera.base import CameraSettingError
from linesvc.camera.device_setup import apply_base_settings, configure_outputs, select_profile
from linesvc.camera.gentl import genapi
from linesvc.camera.node_map import NodeMap
from linesvc.config.camera import CameraConfig
from linesvc.config.camera_profile import expand_steps, list_builtin_profiles

XML_DIRECTORY = Path(
    os.environ.get("LINESVC_CAMERA_XML", Path(__file__).parents[3] / "shared/data/camera-xml")
)
ALVIUM, MAKO = "Allied_Vision_1800_U-811m", "AVT_Mako_G234C"
ACE, ACE_2 = "Basler-acA2440-20gm", "Basler-a2A2600-20gmBAS"
BLACKFLY_S, IMAGING_SOURCE = "FLIR-BFS-PGE-50S4C", "TIS_DMK_33GX174"
CAMERAS_BY_PROFILE = {
    "allied-vision-alvium": [ALVIUM],
    "allied-vision-mako": [MAKO],
    "basler-ace": [ACE],
    "basler-ace2": [ACE_2],
    "flir-blackfly-s": [BLACKFLY_S],
    "imaging-source": [IMAGING_SOURCE],
    "generic": [ALVIUM, MAKO, ACE, ACE_2, BLACKFLY_S, IMAGING_SOURCE],
}
PROFILES_WITHOUT_XML = ("daheng", "dalsa-linea", "generic-line-scan", "hikrobot", "ids-ueye")
CASES = [(profile, camera) for profile, cameras in CAMERAS_BY_PROFILE.items() for camera in cameras]
FEATURE_TAGS = {"Enumeration", "Integer", "Float", "Boolean", "Command"}
DEVICE_STATE_TAGS = {"pIsImplemented", "pIsAvailable", "pIsLocked", "pMin", "pMax", "pInc", "pValueCopy"}

requires_xml = pytest.mark.skipif(not XML_DIRECTORY.is_dir(), reason="requires the cameras' XML files")


@cache
def read_detached_xml(camera):
    """Return the XML with each feature's value stored in its node, instead of in the device."""
    content = (XML_DIRECTORY / f"{camera}.xml").read_bytes()
    root = ElementTree.fromstring(content[content.index(b"<") :])  # some files start with the camera's name
    namespace = root.tag.removesuffix("RegisterDescription")
    for node in root.iter():
        for child in list(node):
            tag = child.tag.removeprefix(namespace)
            if tag in DEVICE_STATE_TAGS:
                node.remove(child)
            elif tag == "pValue" and node.tag.removeprefix(namespace) in FEATURE_TAGS:
                first_entry = node.findtext(f"{namespace}EnumEntry/{namespace}Value")
                child.tag, child.text = f"{namespace}Value", first_entry or "0"
    ElementTree.register_namespace("", namespace.strip("{}"))
    return ElementTree.tostring(root, encoding="unicode")


def open_node_map(camera):
    node_map = genapi.NodeMap()
    node_map.load_xml_from_string(read_detached_xml(camera))
    return closing(NodeMap(node_map))


def test_every_profile_has_a_camera_or_is_listed_as_lacking_one():
    untested = set(list_builtin_profiles()) - CAMERAS_BY_PROFILE.keys()
    assert all(name.startswith(PROFILES_WITHOUT_XML) for name in untested)


@requires_xml
@pytest.mark.parametrize(("profile_name", "camera"), CASES)
def test_camera_accepts_every_step_of_its_profile(profile_name, camera):
    with open_node_map(camera) as nodes:
        profile = select_profile(nodes, profile_name)
        for trigger in "free", "hardware", "software":
            apply_base_settings(nodes, profile, CameraConfig(trigger=trigger, settings={"ExposureTime": 500}))
            assert nodes.read_value("TriggerMode") == ("Off" if trigger == "free" else "On")
        nodes.apply_settings(expand_steps(profile.fire))
        assert all(map(nodes.has_node, profile.names.values()))
        if profile.missed_triggers:
            nodes.apply_settings(expand_steps(profile.missed_triggers.setup))
        for output in profile.outputs.values():
            configure_outputs(nodes, profile)
            nodes.apply_settings(expand_steps(output.width + output.pulse, us=50_000))


@requires_xml
def test_profile_of_another_family_is_rejected_with_advice():
    with (
        open_node_map(ALVIUM) as nodes,
        pytest.raises(CameraSettingError, match=r"PASS output .* I/O module"),
    ):
        configure_outputs(nodes, select_profile(nodes, "basler-ace2"))
