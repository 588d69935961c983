"""Access to GenICam nodes by name, with ordered writes, read-back and descriptive errors."""

import difflib
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from linesvc.camera.base import CameraSettingError, NodeSettings
from linesvc.camera.gentl import PFNC_CODES_BY_NAME, VENDOR_ERRORS, format_vendor_error, genapi, gentl
from linesvc.ipc_messages import NodeValue

RELATIVE_TOLERANCE = 0.05  # cameras round the exposure to whole lines, and the gain to their own steps
COMMAND_TIMEOUT_S = 3.0
VALUE_NODE_TYPES = (genapi.IInteger, genapi.IFloat, genapi.IEnumeration, genapi.IBoolean, genapi.IString)


@dataclass(frozen=True)
class Feature:
    category: str
    name: str
    value: str
    allowed_values: str  # empty if the node is not writable


class NodeMap:
    """Never exposes a node object, because using one after the camera is closed is a segfault."""

    def __init__(self, node_map: genapi.NodeMap) -> None:
        self._node_map = node_map
        self._vendor_names: dict[str, str] = {}
        self._node_cache: dict[str, Any] = {}

    def close(self) -> None:
        self._node_cache.clear()
        self._node_map = None

    def set_vendor_names(self, vendor_names: dict[str, str]) -> None:
        """Map standard node names to the vendor's, for the nodes that the camera lacks."""
        self._vendor_names = vendor_names
        self._node_cache.clear()

    def apply_settings(self, settings: NodeSettings, undo_settings: NodeSettings | None = None) -> None:
        """Write and verify each setting, and prepend its inverse to `undo_settings`.

        A name that ends in `?` is optional: it is skipped if the camera rejects it.
        """
        for name, value in settings:
            if name.endswith("?"):
                with suppress(CameraSettingError):
                    self.apply_settings([(name[:-1], value)], undo_settings)
                continue
            previous = self.read_value(name) if undo_settings is not None and self.is_readable(name) else None
            self.write_value(name, value)
            if undo_settings is not None and previous is not None:
                undo_settings.insert(0, (name, previous))
            self._verify_value(name, value)

    def verify_settings(self, settings: NodeSettings) -> None:
        """Check that no later write changed an earlier one, as binning changes the width."""
        for name, value in dict(settings).items():
            if self.is_readable(name) and not self._get_node(name).node.selecting_features:
                self._verify_value(name, value, ", changed by a later setting")

    def write_value(self, name: str, value: NodeValue) -> None:
        node = self._get_node(name)
        try:
            if not genapi.is_writable(node):
                if self._has_value(name, value):
                    return
                raise CameraSettingError(
                    f"{name} cannot be written now: it is read-only, or another setting locks it"
                )
            if isinstance(node, genapi.ICommand) and value == "execute":
                node.execute()
            else:
                node.value = _convert_value(node, value)
        except (gentl.GenericException, UnicodeDecodeError) as error:  # rejected by the device, not GenApi
            if isinstance(node, genapi.IEnumeration) and self._has_value(name, value):
                return
            raise CameraSettingError(
                f"{name} cannot be {value!r} with the settings before it: {format_vendor_error(error)}"
            ) from None
        except (genapi.GenericException, ValueError, TypeError):
            raise CameraSettingError(
                f"{name} cannot be {value!r}; it takes {_describe_allowed_values(node)}"
            ) from None

    def read_value(self, name: str) -> NodeValue:
        """Read from the device, bypassing GenApi's cache."""
        return self._get_node(name).get_value(False, True)

    def read_pfnc_code(self) -> int:
        """Return the code of `PixelFormat`. For an older name such as RGB8Packed, it is the entry's value."""
        node = self._get_node("PixelFormat")
        return PFNC_CODES_BY_NAME.get(node.value) or node.get_int_value()

    def round_down_integer(self, name: str, value: int) -> int:
        """Return the largest value up to `value` that the integer node takes, or else its minimum."""
        node = self._get_node(name)
        return node.min + max(0, min(value, node.max) - node.min) // node.inc * node.inc

    def has_node(self, name: str) -> bool:
        return (node := self._find_node(name)) is not None and genapi.is_implemented(node)

    def is_readable(self, name: str) -> bool:
        return isinstance(node := self._find_node(name), VALUE_NODE_TYPES) and genapi.is_readable(node)

    def is_locked(self, name: str) -> bool:
        return (node := self._find_node(name)) is not None and not genapi.is_writable(node)

    def iter_features(self, category: str = "Root") -> Iterator[Feature]:
        for node in self._get_node(category).features:
            name = node.node.name
            if isinstance(node, genapi.ICategory):
                yield from self.iter_features(name)
                continue
            try:
                if genapi.is_available(node):
                    value = str(self.read_value(name)) if self.is_readable(name) else ""
                    allowed_values = _describe_allowed_values(node) if genapi.is_writable(node) else ""
                    yield Feature(category, name, value, allowed_values)
            except VENDOR_ERRORS as error:
                yield Feature(category, name, f"({format_vendor_error(error)})", "")

    def _has_value(self, name: str, value: NodeValue) -> bool:
        return self.is_readable(name) and _is_equivalent_value(
            self._get_node(name), value, self.read_value(name)
        )

    def _verify_value(self, name: str, expected: NodeValue, error_detail: str = "") -> None:
        node = self._get_node(name)
        if isinstance(node, genapi.ICommand):
            deadline = time.monotonic() + COMMAND_TIMEOUT_S
            while not node.is_done():
                if time.monotonic() > deadline:
                    raise CameraSettingError(f"{name} did not finish in {COMMAND_TIMEOUT_S:g} s")
                time.sleep(0.005)
        elif self.is_readable(name) and not _is_equivalent_value(
            node, expected, actual := self.read_value(name)
        ):
            raise CameraSettingError(
                f"{name} was set to {expected!r} but reads {actual!r}{error_detail};"
                f" it takes {_describe_allowed_values(node)}"
            )

    def _find_node(self, name: str) -> Any:
        """Return the node with this standard or vendor `name`, or None."""
        if name not in self._node_cache:
            node_map = self._node_map
            node_name = name if node_map.has_node(name) else self._vendor_names.get(name, name)
            self._node_cache[name] = node_map.get_node(node_name) if node_map.has_node(node_name) else None
        return self._node_cache[name]

    def _get_node(self, name: str) -> Any:
        if (node := self._find_node(name)) is None:
            feature_names = {
                candidate.node.name.lower(): candidate.node.name
                for candidate in self._node_map.nodes
                if candidate.node.is_feature()
            }
            matches = difflib.get_close_matches(name.lower(), feature_names, 3, 0.7)
            suggestions = " or ".join(feature_names[match] for match in matches)
            raise CameraSettingError(
                f"the camera has no {name}" + (f"; did you mean {suggestions}?" if suggestions else "")
            )
        return node


def _convert_value(node: Any, value: NodeValue) -> NodeValue:
    """Convert `value` to the type of `node`. GenApi does no implicit conversion."""
    text = str(value)
    match node:
        case genapi.IBoolean() if text.lower() in ("true", "on", "1", "false", "off", "0"):
            return text.lower() in ("true", "on", "1")
        case genapi.IInteger() if isinstance(value, int) or float(text).is_integer():
            return int(text) if isinstance(value, int) else int(float(text))
        case genapi.IFloat() if math.isfinite(float(text)):
            return float(text)
        case genapi.IEnumeration() | genapi.IString():
            return text
    raise ValueError(text)


def _is_equivalent_value(node: Any, expected: NodeValue, actual: NodeValue) -> bool:
    if isinstance(actual, float):
        step = node.inc if node.has_inc() else 0.1
        return math.isclose(actual, float(expected), rel_tol=RELATIVE_TOLERANCE, abs_tol=step)
    return actual == _convert_value(node, expected)


def _describe_allowed_values(node: Any) -> str:
    match node:
        case genapi.IEnumeration():
            return ", ".join(node.symbolics)
        case genapi.IInteger() if node.inc_mode == genapi.EIncMode.listIncrement:
            return ", ".join(map(str, node.list_of_valid_values))
        case genapi.IInteger():
            return f"{node.min} to {node.max} in steps of {node.inc}"
        case genapi.IFloat():
            return f"{node.min:g} to {node.max:g} {node.unit}".strip()
        case genapi.IBoolean():
            return "true, false"
        case genapi.ICommand():
            return "execute"
    return "text"
