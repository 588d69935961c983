"""Conversion between model components and the JSON document of a model file.

A component is stored under its `type_key` and `schema_version`. It is rebuilt from type hints and the
registry, so a file cannot name code to run. Equal arrays are stored once, and equal components are loaded
as one object. docs/development.md has the rules for changing a component.
"""

import dataclasses
import json
import struct
import zipfile
from collections.abc import Callable
from functools import cache, partial
from io import BytesIO
from types import UnionType
from typing import Any, BinaryIO, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from linesvc.models import registry
from linesvc.models.archive import (
    ZIP_HEADER_BYTES,
    Members,
    compute_content_id,
    make_version_error,
    open_archive,
    pack_archive,
    translate_errors,
)
from linesvc.models.base import AnomalyScorer
from linesvc.models.shared_file import is_sealed_file

MIN_MAPPED_BYTES = 64 << 10

Model = TypeVar("Model")


def encode_model(model: object) -> bytes:
    """Equal models give equal bytes."""
    members: Members = {}
    return pack_archive(_serialize_value(model, members), members)


def decode_model(content: bytes, model_type: type[Model]) -> Model:
    with translate_errors("the model"):
        return read_model(BytesIO(content), model_type)


def read_model(file: BinaryIO, model_type: type[Model]) -> Model:
    """Only the arrays that the document references are read, each once."""
    archive, stored = open_archive(file)
    model = _deserialize_value(stored, model_type, cache(partial(_read_array, file, archive)), {})
    if not isinstance(model, get_candidate_types(model_type)):
        raise ValueError(f"its document holds a {type(model).__name__}")
    return model


@cache
def get_stored_fields(component_type: Any) -> dict[str, tuple[str, Any]]:
    """Map each stored key to its attribute and type. `field(metadata={"key": ...})` keeps a renamed one."""
    hints = get_type_hints(component_type)
    return {
        field.metadata.get("key", field.name): (field.name, hints[field.name])
        for field in dataclasses.fields(component_type)
        if field.init
    }


def get_candidate_types(hint: Any) -> tuple[Any, ...]:
    if hint is AnomalyScorer:
        return tuple(entry.scorer_type for entry in registry.SCORERS)
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _serialize_value(value: Any, members: Members) -> Any:
    """Return `value` as JSON data, and add its arrays to `members`."""
    match value:
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case np.ndarray():
            content = BytesIO()
            np.save(content, value, allow_pickle=False)
            name = f"{compute_content_id(content.getvalue())}.npy"
            members[name] = content.getvalue()
            return {"array": name}
        case list() | tuple():
            return [_serialize_value(item, members) for item in value]
        case dict():
            return {"items": _serialize_value(list(value.items()), members)}
        case _ if hasattr(value, "type_key"):
            fields = {
                key: _serialize_value(getattr(value, attribute), members)
                for key, (attribute, _) in get_stored_fields(value.__class__).items()
            }
            return {"type": value.type_key, "version": value.schema_version, "fields": fields}
    raise TypeError(f"a model cannot hold a {type(value).__name__}, which has no type_key")


def _deserialize_value(
    stored: Any, hint: Any, read_array: Callable[[str], np.ndarray], components: dict[str, Any]
) -> Any:
    deserialize = partial(_deserialize_value, read_array=read_array, components=components)
    candidates = get_candidate_types(hint)
    match stored:
        case {"array": name}:
            return read_array(name)
        case {"type": type_key, "version": version, "fields": fields}:
            component_type = _find_component_type(candidates, type_key, version)
            schema = get_stored_fields(component_type)
            if unknown_keys := fields.keys() - schema.keys():
                raise make_version_error(f"unknown field {type_key}.{min(unknown_keys)}")
            if (identity := json.dumps(stored)) not in components:
                arguments = {
                    schema[key][0]: deserialize(item, schema[key][1]) for key, item in fields.items()
                }
                components[identity] = component_type(**arguments)
            return components[identity]
        case {"items": items}:
            key_hint, item_hint = _find_container_type(candidates, dict)[1] or (Any, Any)
            return {deserialize(key, key_hint): deserialize(item, item_hint) for key, item in items}
        case list():
            container, item_hints = _find_container_type(candidates, list, tuple)
            if container is list or not item_hints or item_hints[-1] is ...:
                item_hints = (item_hints[0] if item_hints else Any,) * len(stored)
            return container(deserialize(*pair) for pair in zip(stored, item_hints, strict=True))
    return stored


def _read_array(file: BinaryIO, archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """Verify and return an array. A large one of a `SharedModelFile` is a read-only map."""
    with archive.open(name) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):  # reaching the end verifies the CRC
            raise ValueError(f"{name} is longer than its array")
    info = archive.getinfo(name)
    if (
        array.nbytes < MIN_MAPPED_BYTES
        or info.compress_type != zipfile.ZIP_STORED
        or not is_sealed_file(file)
    ):
        return array
    file.seek(info.header_offset + ZIP_HEADER_BYTES - 4)
    end = info.header_offset + ZIP_HEADER_BYTES + sum(struct.unpack("<HH", file.read(4))) + info.file_size
    order: Literal["C", "F"] = "F" if array.flags.fnc else "C"
    mapped = np.asarray(np.memmap(file, array.dtype, "r", end - array.nbytes, array.shape, order))
    return mapped if mapped.flags.aligned else array  # format version 1 does not align


def _find_component_type(candidates: tuple[Any, ...], type_key: str, version: int) -> Any:
    for candidate in candidates:
        if getattr(candidate, "type_key", None) == type_key:
            if version > candidate.schema_version:
                raise make_version_error(f"{type_key} version {version}, maximum {candidate.schema_version}")
            return candidate
    raise make_version_error(f"unknown component {type_key}")


def _find_container_type(candidates: tuple[Any, ...], *containers: type) -> tuple[type, tuple[Any, ...]]:
    """Return the first of `containers` that a hint names, and its type arguments."""
    for candidate in candidates:
        if (container := get_origin(candidate) or candidate) in containers:
            return container, get_args(candidate)
    return containers[0], ()
