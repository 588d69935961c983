"""Brings an opened GenICam device into the state that its profile and its config describe."""

import ipaddress
import socket
from contextlib import suppress

from linesvc.camera.base import CameraSettingError
from linesvc.camera.node_map import NodeMap
from linesvc.config.camera import CameraConfig
from linesvc.config.camera_profile import CameraProfile, expand_steps, load_profile

PACKET_SIZE_NODE, IP_ADDRESS_NODE = "GevSCPSPacketSize", "GevCurrentIPAddress"
MAX_PACKET_BYTES = 9000
GIGE_CONTROL_PORT = 3956
IP_MTU = 14  # linux/in.h


def select_profile(nodes: NodeMap, name: str) -> CameraProfile:
    """Load the profile `name`, or its variant for this device, and give `nodes` its vendor names."""
    profile = load_profile(name)
    for variant, node_names in profile.variants.items():
        if all(map(nodes.has_node, node_names)):
            profile = load_profile(variant)
            break
    nodes.set_vendor_names(profile.names)
    return profile


def apply_base_settings(nodes: NodeMap, profile: CameraProfile, config: CameraConfig) -> None:
    """Reset the camera and disable its PASS and READY lines. Then apply `config.settings` and the trigger."""
    settings, trigger_line = expand_steps(config.settings), config.trigger_line or profile.trigger_line
    # A killed process leaves the camera streaming, with its parameters locked.
    nodes.apply_settings([("AcquisitionStop?", "execute"), ("TLParamsLocked?", 0)])
    packet_size = _choose_packet_size(nodes)
    nodes.apply_settings(expand_steps(profile.reset + profile.line_trigger))
    _disable_outputs(nodes, profile)
    if packet_size:
        with suppress(CameraSettingError):
            nodes.write_value(PACKET_SIZE_NODE, nodes.round_down_integer(PACKET_SIZE_NODE, packet_size))
    nodes.apply_settings(settings)
    nodes.verify_settings(settings)
    trigger_steps = profile.get_trigger_steps(config.trigger)
    nodes.apply_settings(expand_steps(trigger_steps, line=trigger_line, edge=config.trigger_edge))


def configure_outputs(nodes: NodeMap, profile: CameraProfile) -> None:
    """Connect the PASS and READY lines to their timers."""
    if "pass" not in profile.outputs:
        raise CameraSettingError(f"the profile for {profile.name} has no timed output: use an I/O module")
    for name, steps in profile.outputs.items():
        try:
            nodes.apply_settings(expand_steps(steps.setup))
        except CameraSettingError as error:
            raise CameraSettingError(
                f"the {name.upper()} output of the profile for {profile.name} does not fit this camera"
                f" ({error}): choose its own profile, or use an I/O module"
            ) from None


def _disable_outputs(nodes: NodeMap, profile: CameraProfile) -> None:
    """A line's factory source may be `ExposureActive`, which would make every exposure a PASS pulse."""
    for steps in profile.outputs.values():
        if line := dict(expand_steps(steps.setup)).get("LineSelector"):
            with suppress(CameraSettingError):  # the camera has no such line
                nodes.apply_settings(
                    [("LineSelector", line), ("LineSource?", "Off"), ("StrobeEnable?", False)]
                )


def _choose_packet_size(nodes: NodeMap) -> int | None:
    """Return the MTU of the route to a GigE camera, or else the size that its producer has negotiated."""
    if not nodes.is_readable(PACKET_SIZE_NODE):
        return None
    if nodes.is_readable(IP_ADDRESS_NODE) and (address := int(nodes.read_value(IP_ADDRESS_NODE))):
        with suppress(OSError, ValueError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect((str(ipaddress.IPv4Address(address)), GIGE_CONTROL_PORT))  # sends nothing
            return min(probe.getsockopt(socket.IPPROTO_IP, IP_MTU), MAX_PACKET_BYTES)
    return int(nodes.read_value(PACKET_SIZE_NODE))
