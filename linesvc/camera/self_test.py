"""Tests the configured cameras, as `linesvc check` does."""

from contextlib import closing

from linesvc.camera.subprocess_call import call_in_subprocess
from linesvc.config import Config
from linesvc.errors import CameraError

SELF_TEST_TIMEOUT_S = 30.0
FRAME_TIMEOUT_S = 5.0


def run_camera_self_test(config: Config, timeout_s: float = SELF_TEST_TIMEOUT_S) -> str:
    """Return a description of the cameras. Raises `CameraError` if the line could not use one."""
    descriptions = []
    for name in config.get_cameras():
        prefix = f"{name}: " if config.cameras else ""
        try:
            descriptions.append(prefix + call_in_subprocess(exercise_camera, str, config, name, timeout_s))
        except CameraError as error:
            raise CameraError(f"{prefix}{error}") from None
    return ". ".join(descriptions)


def exercise_camera(config: Config, camera_name: str) -> str:
    """Open the camera, apply the settings of each of its recipes, and capture one frame."""
    # Imported here because only the child process needs OpenCV and Numba.
    from linesvc.camera.base import CameraSettingError
    from linesvc.camera.snapshot import ExposureStatistics, capture_images, disable_trigger, open_named_camera

    camera_config = config.get_cameras()[camera_name]
    with closing(open_named_camera(config, camera_name)) as camera:
        notes = camera.describe()
        for recipe in config.recipes:
            try:
                if config.get_camera_name(recipe.number) == camera_name:
                    camera.apply_settings(recipe.camera_settings)
            except CameraSettingError as error:
                raise CameraSettingError(f"recipe {recipe.number}: {error}") from None
        if camera_config.replay or camera.is_line_scan:
            return "; ".join(notes)
    if camera_config.trigger == "hardware":
        camera_config = disable_trigger(camera_config)
    with closing(open_named_camera(config, camera_name, camera_config)) as camera:
        image = next(capture_images(camera, camera_config, FRAME_TIMEOUT_S))
        statistics = ExposureStatistics.from_image(image)
        return "; ".join([*notes, f"{image.shape[1]} x {image.shape[0]}, {statistics}"])
