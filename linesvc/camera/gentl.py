"""Device discovery and opening through harvesters, with its global side effects contained."""

import logging
import os
import re
import signal
import sysconfig
import threading
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from linesvc.camera.gentl_patches import apply_patches
from linesvc.errors import CameraError

try:
    from genicam import genapi, gentl
except ImportError as error:  # the wheel links to libpython, which a minimal installation may lack
    package = f"libpython{sysconfig.get_python_version()}"
    raise CameraError(f"the GenICam library does not load ({error}); install {package}") from error

with warnings.catch_warnings():  # the import modifies the warning filters
    import harvesters.core
    from harvesters.core import Callback, Harvester, ImageAcquirer, ParameterKey, ParameterSet, RemoteDevice
    from harvesters.util import pfnc

apply_patches(gentl, harvesters.core)

PFNC_CODES_BY_NAME: dict[str, int] = pfnc.dict_by_names
# The two GenericException classes are unrelated, and a producer's error text may not be UTF-8.
VENDOR_ERRORS = (gentl.GenericException, genapi.GenericException, UnicodeDecodeError)
SEARCH_PATH_VARIABLE = "GENICAM_GENTL64_PATH"
# Vendors' SDKs install these beside their real producers, as Vimba X does VimbaCameraSimulatorTL.cti.
SIMULATOR_NAME_PATTERN = re.compile("simulat|camemu", re.IGNORECASE)


@dataclass(frozen=True)
class DeviceInfo:
    serial: str
    vendor: str
    model: str
    transport: str

    def __str__(self) -> str:
        return f"{self.vendor} {self.model}, serial {self.serial}"


class WarningCollector(logging.Handler):
    """harvesters only logs the errors of discovery, and logs a traceback for each error that it raises."""

    def __init__(self) -> None:
        super().__init__()
        self.messages: deque[str] = deque(maxlen=4)

    def emit(self, record: logging.LogRecord) -> None:
        if isinstance(record.msg, Exception):
            self.messages.append(format_vendor_error(record.msg))


class EventCounter(Callback):
    count = 0

    def emit(self, context: object = None) -> None:
        self.count += 1


def format_vendor_error(error: Exception) -> str:
    """Return the message of `error` on one line, without the C++ source location that GenApi appends."""
    text = error.object.decode(errors="replace") if isinstance(error, UnicodeDecodeError) else str(error)
    return " ".join(text.split(" : ")[0].removeprefix("GenTL exception:").split()) or type(error).__name__


@contextmanager
def translate_vendor_errors(message_prefix: str) -> Iterator[None]:
    """Re-raise vendor and OS errors as `CameraError`."""
    try:
        yield
    except (*VENDOR_ERRORS, OSError) as error:
        cause = format_vendor_error(error)
    else:
        return
    # Raised outside the handler so that no traceback keeps a node alive: use after close is a segfault.
    raise CameraError(f"{message_prefix}: {cause}")


def find_producers(configured_path: Path | None) -> list[Path]:
    """Return `configured_path`, or if it is None, every .cti file on the search path but simulators."""
    if configured_path:
        if not configured_path.is_file():
            raise CameraError(f"the producer {configured_path} is not a file")
        return [configured_path.resolve()]
    directories = filter(None, os.environ.get(SEARCH_PATH_VARIABLE, "").split(os.pathsep))
    paths = [path for directory in directories for path in sorted(Path(directory).glob("*.cti"))]
    paths = [path for path in paths if not SIMULATOR_NAME_PATTERN.search(path.name)]
    if not paths:
        raise CameraError(
            f"no GenTL producer: specify a .cti file, or add its directory to {SEARCH_PATH_VARIABLE}"
        )
    return list(dict.fromkeys(path.resolve() for path in paths))


class Producer:
    """A loaded GenTL producer. A `Harvester` cannot be reused after a reset, so each instance has its own."""

    def __init__(self, path: Path) -> None:
        logger = logging.Logger("harvesters", logging.WARNING)
        logger.addHandler(warning_collector := WarningCollector())
        self.path, self._harvester = path, Harvester(logger=logger)
        try:
            with translate_vendor_errors(f"cannot use the producer {path}"):
                self._harvester.add_file(str(path), check_existence=True, check_validity=True)
                self._harvester.update()
        except CameraError:
            self.close()
            raise
        self.discovery_errors = list(dict.fromkeys(warning_collector.messages))
        self.devices = [
            DeviceInfo(info["serial_number"] or info["id_"], info["vendor"], info["model"], info["tl_type"])
            for info in (device.property_dict for device in self._harvester.device_info_list)
        ]

    def open_device(self, device: DeviceInfo) -> ImageAcquirer:
        sigint_handler = signal.getsignal(signal.SIGINT)
        parameters = ParameterSet({ParameterKey.ENABLE_AUTO_CHUNK_DATA_UPDATE: False})
        try:
            with translate_vendor_errors(f"cannot open camera {device.serial}"):
                try:
                    return self._harvester.create(self.devices.index(device), config=parameters)
                except (gentl.AccessDeniedException, gentl.ResourceInUseException) as error:
                    cause = format_vendor_error(error)
            raise CameraError(
                f"cannot open camera {device.serial} (in use by another program, or no permission?): {cause}"
            )
        finally:
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGINT, sigint_handler)  # harvesters installs its own

    def describe_devices(self) -> str:
        serials = ", ".join(device.serial for device in self.devices)
        errors = "".join(f" ({error})" for error in self.discovery_errors)
        return f"{self.path.name} lists {serials or 'none'}{errors}"

    def close(self) -> None:
        # On a disconnected camera the first destroy() fails partway, and the second completes.
        for acquirer in 2 * self._harvester.image_acquirers:
            with suppress(*VENDOR_ERRORS):
                acquirer.destroy()
        with suppress(*VENDOR_ERRORS):
            self._harvester.reset()


def read_description_file(remote_device: RemoteDevice) -> bytes:
    """Return the device's GenICam XML, zipped if the device stores it so."""
    is_temporary, path = remote_device._retrieve_file_path(port=remote_device.port)
    if not path:
        return b""
    content = Path(path).read_bytes()
    if is_temporary:
        remote_device._remove_intermediate_file(path)
    return content


def find_camera(producer_path: Path | None, serial: str | None) -> tuple[Producer, DeviceInfo]:
    """Return the camera, and the first producer that lists it. The caller closes the producer.

    Without `serial`, all producers together must list exactly one camera.
    """
    search_log, producers = [], []
    matches: dict[str, tuple[Producer, DeviceInfo]] = {}  # by serial
    for path in find_producers(producer_path):
        try:
            producers.append(producer := Producer(path))
        except CameraError as error:  # one vendor's broken installation must not hide another's camera
            search_log.append(str(error))
            continue
        search_log.append(producer.describe_devices())
        for device in producer.devices:
            # Leading zeros are ignored, because YAML parses the serial 0123 as a number.
            if not serial or device.serial.lstrip("0") == serial.lstrip("0"):
                matches.setdefault(device.serial, (producer, device))
        if serial and matches:
            break
    match = next(iter(matches.values())) if len(matches) == 1 else None
    for producer in producers:
        if not match or producer is not match[0]:
            producer.close()
    if match:
        return match
    if matches:
        raise CameraError(f"there are several cameras; set camera.serial to one of {', '.join(matches)}")
    raise CameraError(f"no camera{f' with serial {serial}' if serial else ''}: {'; '.join(search_log)}")
