"""A GenICam device's description file and node values, for commissioning and for support."""

from contextlib import closing
from dataclasses import dataclass

from linesvc.camera.base import CameraSettingError
from linesvc.config import Config


@dataclass(frozen=True)
class DeviceReport:
    identity: str
    feature_table: str
    description_file: bytes  # GenICam XML, which may be zipped
    setting_error: str | None


def read_device_report(config: Config, camera_name: str, name_filter: str = "") -> DeviceReport:
    """Apply the config up to the first rejected setting, and read the nodes. No frame is acquired."""
    # Imported here because the import takes 0.5 s, and fails without libpython.
    from linesvc.camera.device_setup import apply_base_settings, configure_outputs, select_profile
    from linesvc.camera.gentl import find_camera, read_description_file, translate_vendor_errors
    from linesvc.camera.node_map import NodeMap

    camera_config, setting_error = config.get_cameras()[camera_name], None
    producer, device = find_camera(camera_config.producer, camera_config.serial)
    with closing(producer), translate_vendor_errors("cannot read the camera"):
        remote_device = producer.open_device(device).remote_device
        with closing(NodeMap(remote_device.node_map)) as nodes:
            profile = select_profile(nodes, camera_config.profile)
            try:
                apply_base_settings(nodes, profile, camera_config)
                if config.uses_camera_outputs and 0 in config.get_view_indices(camera_name):
                    configure_outputs(nodes, profile)
            except CameraSettingError as error:
                setting_error = str(error)
            lines, category = [], None
            for feature in nodes.iter_features():
                if name_filter.lower() in feature.name.lower():
                    if feature.category != category:
                        lines.append(category := feature.category)
                    allowed_values = feature.allowed_values or "(read-only)"
                    lines.append(f"  {feature.name:<34} {feature.value:<20} {allowed_values}")
        identity = f"{device} ({device.transport}), through {producer.path}, as {profile.name}"
        return DeviceReport(identity, "\n".join(lines), read_description_file(remote_device), setting_error)
