"""Corrects two faults of harvesters and of the GenTL binding, at run time."""

import re
import time
from collections.abc import Callable
from types import BuiltinFunctionType, ModuleType, SimpleNamespace
from typing import Any

# The GC_ERROR codes of the GenTL standard that callers distinguish.
_EXCEPTION_NAMES = {
    -1003: "NotImplementedException",
    -1004: "ResourceInUseException",
    -1005: "AccessDeniedException",
    -1008: "NoDataException",
    -1009: "InvalidParameterException",
    -1011: "TimeoutException",
    -1014: "NotAvailableException",
}


def apply_patches(gentl: ModuleType, harvesters_core: ModuleType) -> None:
    # harvesters times its waits with the wall clock, so a backward step would block the camera process.
    vars(harvesters_core)["time"] = SimpleNamespace(time=time.monotonic, sleep=time.sleep)
    vars(gentl)["_gentl"] = _ErrorRestoringBinding(gentl._gentl)


class _ErrorRestoringBinding:
    """Since Python 3.11, an error whose text is not UTF-8, as Hikrobot's is, becomes a `UnicodeDecodeError`.

    harvesters then fails on errors that it would otherwise ignore, such as an unimplemented query.
    """

    def __init__(self, binding: ModuleType) -> None:
        self._binding = binding

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._binding, name)
        if isinstance(attribute, BuiltinFunctionType):
            setattr(self, name, attribute := self._wrap_function(attribute))
        return attribute

    def _wrap_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call_function(*arguments: Any) -> Any:
            try:
                return function(*arguments)
            except UnicodeDecodeError as error:
                text = error.object.decode(errors="replace")
            code = int(match[1]) if (match := re.search(r"\(ID: (-\d+)\)", text)) else 0
            raise getattr(self._binding, _EXCEPTION_NAMES.get(code, "ErrorException"))(text)

        return call_function
