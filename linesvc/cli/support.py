"""`linesvc support`"""

import io
import os
import platform
import subprocess
import zipfile
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path
from typing import Annotated

import typer
import yaml

from linesvc.camera.device_report import DeviceReport, read_device_report
from linesvc.camera.subprocess_call import call_in_subprocess
from linesvc.config import Config
from linesvc.errors import CameraError, LinesvcError

app = typer.Typer(add_completion=False)

CAMERA_TIMEOUT_S = 120.0
JOURNAL_TIMEOUT_S = 30.0
JOURNAL_COMMAND = ["journalctl", "--unit=linesvc", "--lines=5000", "--output=short-iso-precise", "--no-pager"]
MAX_LOG_BYTES = 1 << 22


@app.command("support")
def write_support_bundle(
    config_path: Annotated[Path, typer.Argument(metavar="CONFIG", help="The daemon's YAML file.")],
    output_path: Annotated[Path, typer.Argument(metavar="FILE", help="The ZIP file to create.")],
    log_path: Annotated[
        Path | None, typer.Option("--log", help="The daemon's log file.", show_default="systemd's journal")
    ] = None,
) -> None:
    """Save the cameras' XML and node values, the config without secrets, versions and recent logs.

    Stop the line first, since it has exclusive access to the cameras. No image, label or account is included.
    """
    config = Config.load(config_path)
    if output_path.exists():
        raise LinesvcError(f"{output_path} exists; choose another name")
    members: dict[str, str | bytes] = {
        "config.yaml": _dump_config(config),
        "versions.txt": _describe_versions(),
        "log.txt": _read_log_tail(log_path) if log_path else _read_journal(),
    }
    for name, camera_config in config.get_cameras().items():
        if not camera_config.replay:
            members |= {
                f"cameras/{name}/{file}": content for file, content in _iter_camera_files(config, name)
            }
    with zipfile.ZipFile(output_path, "x", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    print(f"Wrote {output_path}: {', '.join(members)}.")


def _dump_config(config: Config) -> str:
    """Dump the effective values, without the file's comments. Keys and certificates appear only as paths."""
    values = config.model_dump(mode="json", exclude={"outputs": {"mqtt": {"password"}}}, by_alias=True)
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


def _describe_versions() -> str:
    packages = sorted({f"{package.name}=={package.version}" for package in distributions()}, key=str.lower)
    system = f"{platform.platform()}, Python {platform.python_version()}, {os.cpu_count()} cores"
    return "\n".join([system, *packages, ""])


def _read_log_tail(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - MAX_LOG_BYTES))
        return file.read(MAX_LOG_BYTES)


def _read_journal() -> bytes:
    try:
        result = subprocess.run(JOURNAL_COMMAND, capture_output=True, timeout=JOURNAL_TIMEOUT_S)
    except (OSError, subprocess.TimeoutExpired) as error:
        print(f"The journal is not included ({error}); give the log file with --log.")
        return b""
    return result.stderr + result.stdout[-MAX_LOG_BYTES:]


def _iter_camera_files(config: Config, camera_name: str) -> Iterator[tuple[str, str | bytes]]:
    try:
        report = call_in_subprocess(read_device_report, DeviceReport, config, camera_name, CAMERA_TIMEOUT_S)
    except CameraError as error:
        print(f"Only an error is included for {camera_name}: {error}")
        yield "error.txt", str(error)
        return
    is_zipped = zipfile.is_zipfile(io.BytesIO(report.description_file))
    yield "device.zip" if is_zipped else "device.xml", report.description_file
    yield "nodes.txt", f"{report.identity}\n\n{report.feature_table}\n"
    if report.setting_error:
        yield "error.txt", report.setting_error
