"""The simulated device behind producer.c: SFNC nodes, triggers, timed outputs and fault injection."""

import socket
import socketserver
import struct
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from tests.camera.pixel_encoding import PFNC_CODES, encode_payload

HELLO, CLAIM, READ, WRITE, STREAM = range(5)
ERROR_ACCESS_DENIED, ERROR_IO, ERROR_INVALID_VALUE = -1005, -1010, -1019
IO_LINES = ["Line0", "Line1", "Line2", "Line3"]


@dataclass
class Node:
    node_type: str
    default: object = 0
    allowed_values: object = ()  # enumeration entries, or (minimum, maximum, increment)
    selector: str | None = None
    is_locked_while_streaming: bool = False


def create_enum_node(*names, **options):
    return Node("Enumeration", names[0], names, **options)


def create_node_table(width, height):
    return {
        "UserSetSelector": create_enum_node("UserSet1", "Default"),
        "UserSetLoad": Node("Command", is_locked_while_streaming=True),
        "AcquisitionMode": create_enum_node("Continuous", "SingleFrame"),
        "AcquisitionStart": Node("Command"),
        "AcquisitionStop": Node("Command"),
        "AcquisitionFrameRate": Node("Float", 100.0, (1, 1000)),
        "TLParamsLocked": Node("Integer", 0, (0, 1, 1)),
        "PayloadSize": Node("Integer", 0, (0, 1 << 40, 1)),
        "Width": Node("Integer", width, (width % 4 + 8, width, 4), is_locked_while_streaming=True),
        "Height": Node("Integer", height, (1, height, 1), is_locked_while_streaming=True),
        "OffsetX": Node("Integer", 0, (0, width, 4)),
        "BinningHorizontal": Node("Integer", 1, (1, 2, 1), is_locked_while_streaming=True),
        "PixelFormat": create_enum_node(*PFNC_CODES, is_locked_while_streaming=True),
        "ReverseX": Node("Boolean", False),
        "ExposureAuto": create_enum_node("Continuous", "Off"),
        "ExposureTime": Node("Float", 1000.0, (20, 1e6)),
        "Gain": Node("Float", 0.0, (0, 24)),
        "Gamma": Node("Float", 1.0, (0.5, 2)),  # accepts writes but ignores them
        "BalanceRatioSelector": create_enum_node("Red", "Blue"),
        "BalanceRatio": Node("Float", 1.0, (0.25, 4), "BalanceRatioSelector"),
        "EncoderSelector": create_enum_node("Encoder0"),
        "EncoderSourceA": create_enum_node(*IO_LINES),
        "EncoderSourceB": create_enum_node(*IO_LINES),
        "EncoderOutputMode": create_enum_node("Off", "PositionUp"),
        "TriggerSelector": create_enum_node("FrameStart", "LineStart"),
        "TriggerMode": create_enum_node("Off", "On", selector="TriggerSelector"),
        "TriggerSource": create_enum_node("Software", *IO_LINES, "Encoder0", selector="TriggerSelector"),
        "TriggerActivation": create_enum_node("FallingEdge", "RisingEdge", selector="TriggerSelector"),
        "TriggerSoftware": Node("Command"),
        "CounterSelector": create_enum_node("Counter0"),
        "CounterEventSource": create_enum_node("Off", "FrameTriggerMissed"),
        "CounterValue": Node("Integer", 0, (0, 1 << 32, 1)),
        "TimerSelector": create_enum_node("Timer0", "Timer1"),
        "TimerTriggerSource": create_enum_node(
            "Off", "SoftwareSignal0", "SoftwareSignal1", selector="TimerSelector"
        ),
        "TimerDuration": Node("Float", 1.0, (1, 1e7), "TimerSelector"),
        "SoftwareSignalSelector": create_enum_node("SoftwareSignal0", "SoftwareSignal1"),
        "SoftwareSignalPulse": Node("Command"),
        "LineSelector": create_enum_node(*IO_LINES),
        "LineMode": create_enum_node("Input", "Output", selector="LineSelector"),
        "LineSource": create_enum_node(
            "Off", "Timer0Active", "Timer1Active", "ExposureActive", selector="LineSelector"
        ),
        "GevCurrentIPAddress": Node("Integer", 0, (0, 1 << 32, 1)),
        "GevSCPSPacketSize": Node("Integer", 1500, (220, 8230, 8), is_locked_while_streaming=True),
    }


def build_genapi_xml(nodes):
    """Each node is backed by an 8-byte register, in the order of `nodes`."""

    def format_tags(**values):
        return "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())

    elements = [f'<Category Name="Root">{"".join(format_tags(pFeature=name) for name in nodes)}</Category>']
    for index, (name, node) in enumerate(nodes.items()):
        leading_tags = format_tags(pIsLocked="TLParamsLocked") if node.is_locked_while_streaming else ""
        trailing_tags = "".join(
            format_tags(pSelected=other) for other in nodes if nodes[other].selector == name
        )
        if node.node_type == "Enumeration":
            leading_tags += "".join(
                f'<EnumEntry Name="{entry}">{format_tags(Value=value)}</EnumEntry>'
                for value, entry in enumerate(node.allowed_values)
            )
        elif node.node_type == "Command":
            trailing_tags = format_tags(CommandValue=1)
        else:
            trailing_tags = format_tags(**dict(zip(("Min", "Max", "Inc"), node.allowed_values, strict=False)))
        body = leading_tags + format_tags(pValue=name + "Reg") + trailing_tags
        elements.append(f'<{node.node_type} Name="{name}">{body}</{node.node_type}>')
        register_type = "FloatReg" if node.node_type == "Float" else "IntReg"
        cache = "WriteThrough" if name in ("Gamma", "PixelFormat", "Height") else "NoCache"
        register = format_tags(Address=8 * index, Length=8, AccessMode="RW", pPort="Device", Cachable=cache)
        register += format_tags(pInvalidator="UserSetLoadReg") * (cache != "NoCache")
        register += format_tags(Endianess="LittleEndian")
        elements.append(f'<{register_type} Name="{name}Reg">{register}</{register_type}>')
    guid = "11111111-2222-3333-4444-555555555555"
    return (
        '<RegisterDescription ModelName="Test" VendorName="linesvc" StandardNameSpace="None" '
        'SchemaMajorVersion="1" SchemaMinorVersion="1" SchemaSubMinorVersion="0" '
        f'MajorVersion="1" MinorVersion="0" SubMinorVersion="0" ProductGuid="{guid}" VersionGuid="{guid}" '
        f'xmlns="http://www.genicam.org/GenApi/Version_1_1">{"".join(elements)}<Port Name="Device"/>'
        "</RegisterDescription>"
    )


class SimulatedDevice:
    """Runs in a separate process, because the GenTL binding holds the GIL while it waits for a reply."""

    def __init__(self, directory, width, height):
        self._nodes = create_node_table(width, height)
        (directory / "camera.xml").write_text(build_genapi_xml(self._nodes))
        (directory / "module.xml").write_text(build_genapi_xml({}))
        self._values, self._pulses, self._frame_queue = {}, [], deque()
        self._directory, self._factory_values, self._noise_count = directory, {}, None
        self._required_trigger_mode = None
        self._scene = np.full((height, width), 128, np.uint8)
        self._control_connection = self._stream_connection = self._open_error_message = None
        self._is_streaming, self._is_connected, self._is_open = False, True, True
        self._frame_id, self._first_frame_id, self._row_padding = 0, 1, 0
        self._responsive_event, self._exposure_lock = threading.Event(), threading.Lock()
        self._responsive_event.set()
        self._server = socketserver.ThreadingUnixStreamServer(
            str(directory / "device.sock"), self._serve_connection
        )
        self._server.daemon_threads = True
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        threading.Thread(target=self._run_free_run_loop, daemon=True).start()

    def close(self):
        self._is_open = self._is_connected = False
        self._responsive_event.set()
        self._server.shutdown()
        self._server.server_close()

    # Images

    def set_scene(self, image):
        """Set the default image of every frame."""
        self._scene = image

    def enable_noise(self):
        """Make every frame unique, as sensor noise does: a counter replaces the lowest bit of 32 pixels."""
        self._noise_count = 0

    def queue_frame(self, image=None, **fault):
        """Queue the image and fault of the next free-run or software-triggered frame."""
        self._frame_queue.append((image, fault))

    def send_trigger_edge(self, image=None, line="Line0", **fault):
        """Simulate a hardware trigger on `line`. Return the time at which its frame was sent."""
        if self._is_triggered_by(line):
            self._expose_frame(image, **fault)
        return time.monotonic()

    # Fault injection; see also `_expose_frame`

    def disconnect(self):
        self._is_connected = False

    def power_cycle(self):
        """Reconnect, with every node at its default."""
        self._values, self._is_streaming, self._is_connected = {}, False, True

    def set_hung(self, is_hung=True):
        self._responsive_event.clear() if is_hung else self._responsive_event.set()

    def reject_open(self, message):
        self._open_error_message = message

    def set_first_frame_id(self, frame_id):
        self._first_frame_id = frame_id

    def set_row_padding(self, padding):
        self._row_padding = padding

    def set_factory_value(self, name, value, selector_value=None):
        """Set the value that `UserSetLoad` restores."""
        self._factory_values[self._get_value_key(name, selector_value)] = value

    def require_trigger_mode_for_source(self, mode):
        """Reject `TriggerSource` unless `TriggerMode` is `mode`."""
        self._required_trigger_mode = mode

    def enable_producer_quirk(self, name):
        """Enable a quirk that producer.c tests with `has_quirk`."""
        (self._directory / name).touch()

    # State

    def get_value(self, name, selector_value=None):
        return self._values.get(self._get_value_key(name, selector_value), self._nodes[name].default)

    def set_value(self, name, value, selector_value=None):
        self._values[self._get_value_key(name, selector_value)] = value

    def is_streaming(self):
        return self._is_streaming and self._is_connected

    def get_pulses(self):
        """Return (line, start time, width in ms) of each output pulse so far."""
        return self._pulses

    def _get_value_key(self, name, selector_value):
        selector = self._nodes[name].selector
        return name, selector and (selector_value or self.get_value(selector))

    def _is_triggered_by(self, source):
        is_armed = self.get_value("TriggerMode", "FrameStart") == "On"
        return is_armed and self.get_value("TriggerSource", "FrameStart") == source

    def _run_free_run_loop(self):
        while self._is_open:
            time.sleep(1 / self.get_value("AcquisitionFrameRate"))
            if self.is_streaming() and self.get_value("TriggerMode", "FrameStart") == "Off":
                self._expose_queued_frame()

    def _expose_queued_frame(self):
        image, fault = self._frame_queue.popleft() if self._frame_queue else (None, {})
        self._expose_frame(image, **fault)

    def _expose_frame(
        self,
        image,
        busy=False,
        lost=False,
        incomplete=False,
        repeat=False,
        truncated_bytes=0,
        leak_bytes=0,
        delay_s=0,
    ):
        if not self.is_streaming():
            return
        if busy:
            is_counted = self.get_value("CounterEventSource") == "FrameTriggerMissed"
            return self.set_value("CounterValue", self.get_value("CounterValue") + is_counted)
        offset_x, name = self.get_value("OffsetX"), self.get_value("PixelFormat")
        image = (self._scene if image is None else image)[: self.get_value("Height"), offset_x:][
            :, : self.get_value("Width")
        ]
        if (exposure_factor := self.get_value("ExposureTime") / 1000) != 1:
            image = np.minimum(image * exposure_factor, np.iinfo(image.dtype).max).astype(image.dtype)
        if self._noise_count is not None:
            self._noise_count, image = self._noise_count + 1, image.copy()
            image.flat[:32] = image.flat[:32] >> 1 << 1 | (self._noise_count >> np.arange(32) & 1).astype(
                image.dtype
            )
        self._pulse_lines("ExposureActive", self.get_value("ExposureTime") / 1000)
        content = encode_payload(image, name, self._row_padding)[: -truncated_bytes or None]
        stream = self._stream_connection
        with self._exposure_lock, suppress(OSError):
            self._frame_id = self._frame_id if repeat else self._frame_id % 0xFFFF + 1
            header = (
                self._frame_id,
                image.shape[1],
                len(image),
                PFNC_CODES[name],
                self._row_padding,
                incomplete,
                leak_bytes,
            )
            time.sleep(delay_s)
            if not lost:
                stream.sendall(struct.pack("<8Q", *header, len(content)) + content)

    def _serve_connection(self, connection, *_):
        with suppress(OSError), connection.makefile("rb") as requests:
            while len(request := requests.read(24)) == 24:
                opcode, address, size = struct.unpack("<3Q", request)
                write_data = requests.read(size) if opcode == WRITE else None
                self._responsive_event.wait()
                code, text, data = self._handle_request(connection, opcode, address, write_data)
                connection.sendall(struct.pack("<q200s", code, text) + data)

    def _handle_request(self, connection, opcode, address, write_data):
        if not self._is_connected:
            return ERROR_IO, b"no reply from the camera", b""
        if opcode == CLAIM and (self._open_error_message or _is_socket_open(self._control_connection)):
            return ERROR_ACCESS_DENIED, self._open_error_message or b"the camera is in use", b""
        if opcode == CLAIM:
            self._control_connection = connection
        elif opcode == STREAM:
            self._stream_connection = connection
        elif opcode == READ:
            return 0, b"", self._read_register(list(self._nodes)[address // 8])
        elif opcode == WRITE and not self._write_register(list(self._nodes)[address // 8], write_data):
            return ERROR_INVALID_VALUE, b"the camera rejects the value", b""
        return 0, b"", b""

    def _read_register(self, name):
        node, value = self._nodes[name], self.get_value(name)
        if name == "PayloadSize":
            bits = PFNC_CODES[self.get_value("PixelFormat")] >> 16 & 0xFF
            value = (self.get_value("Width") * bits // 8 + 1 + self._row_padding) * self.get_value("Height")
        if node.node_type == "Enumeration":
            value = node.allowed_values.index(value)
        return struct.pack("<d" if node.node_type == "Float" else "<q", value)

    def _write_register(self, name, write_data):
        node = self._nodes[name]
        (value,) = struct.unpack("<d" if node.node_type == "Float" else "<q", write_data)
        match name:
            case "UserSetLoad":
                self._values = dict(self._factory_values)
            case "TriggerSource" if self._required_trigger_mode not in (None, self.get_value("TriggerMode")):
                return False
            case "AcquisitionStart":
                self._frame_id, self._is_streaming = self._first_frame_id - 1, True
            case "AcquisitionStop":
                self._is_streaming = False
            case "TriggerSoftware" if self._is_triggered_by("Software"):
                threading.Thread(target=self._expose_queued_frame).start()
            case "SoftwareSignalPulse":
                self._start_timers(self.get_value("SoftwareSignalSelector"))
            case "ExposureTime":
                self.set_value(name, 10.0 * round(value / 10))
                return self.get_value("ExposureAuto") == "Off"
            case "OffsetX" if value + self.get_value("Width") > self._nodes["Width"].default:
                return False
            case "BinningHorizontal":
                self.set_value("Width", min(self.get_value("Width"), self._nodes["Width"].default // value))
        if node.node_type != "Command" and name != "Gamma":
            self.set_value(name, node.allowed_values[value] if node.node_type == "Enumeration" else value)
        return True

    def _start_timers(self, signal):
        for timer in "Timer0", "Timer1":
            if self.get_value("TimerTriggerSource", timer) == signal:
                self._pulse_lines(f"{timer}Active", self.get_value("TimerDuration", timer) / 1000)

    def _pulse_lines(self, source, width_ms):
        for line in IO_LINES:
            if (self.get_value("LineMode", line), self.get_value("LineSource", line)) == ("Output", source):
                self._pulses.append((line, time.monotonic(), width_ms))


def _is_socket_open(connection):
    try:
        return connection is not None and connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT) != b""
    except OSError as error:
        return isinstance(error, BlockingIOError)
