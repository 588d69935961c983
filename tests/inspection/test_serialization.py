import json
import tracemalloc
import zipfile
from dataclasses import dataclass, field, make_dataclass
from io import BytesIO
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from linesvc.errors import ModelError
from linesvc.inspection.inspector import Inspector
from linesvc.models import archive
from linesvc.models.serialization import (
    decode_model,
    encode_model,
    get_candidate_types,
    get_stored_fields,
    read_model,
)
from linesvc.models.shared_file import SharedModelFile


@dataclass
class Layer:
    type_key, schema_version = "layer", 1
    weights: np.ndarray


@dataclass
class Interval:
    type_key, schema_version = "interval", 1
    bounds: tuple[float, float]


@dataclass
class Container:
    type_key, schema_version = "container", 1
    head: Layer | Interval | None
    heads: list[Layer | Interval] = field(default_factory=list)
    table: dict[int, tuple[str, ...]] = field(default_factory=dict)
    size: tuple[int, int] | None = None


WEIGHTS = np.arange(12, dtype=np.float32).reshape(3, 4)
MODEL = Container(
    Layer(WEIGHTS), [Interval((np.float32(0.5), np.inf))], {3: ("é", "array")}, (4, np.int64(5))
)


def make_container_type(*fields, version=1):
    return make_dataclass("Renamed", fields, namespace={"type_key": "container", "schema_version": version})


def test_round_trip_preserves_types():
    decoded = decode_model(encode_model(MODEL), Container)
    np.testing.assert_array_equal(decoded.head.weights, WEIGHTS, strict=True)
    assert (decoded.heads, decoded.table, decoded.size) == (MODEL.heads, MODEL.table, (4, 5))
    assert decoded.heads[0].bounds == (0.5, np.inf)
    assert encode_model(decoded) == encode_model(MODEL)


def test_truncation_and_bit_flips_are_detected():
    content = encode_model(MODEL)
    for position in range(len(content)):
        with pytest.raises(ModelError):
            decode_model(content[:position], Container)
        corrupt = bytearray(content)
        corrupt[position] ^= 0x10
        try:
            assert encode_model(decode_model(bytes(corrupt), Container)) == content  # such as a ZIP timestamp
        except ModelError as error:
            assert "damaged" in str(error)


def test_newer_format_version_raises_model_error(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT_VERSION", archive.FORMAT_VERSION + 1)
        (tmp_path / "model").write_bytes(encode_model(MODEL))
    with pytest.raises(ModelError, match="newer release"):
        archive.read_model_id(tmp_path / "model")


def test_older_schema_opens_and_newer_schema_raises_model_error():
    older, newer = (make_container_type(("head", Layer | None), version=version) for version in (1, 2))
    assert decode_model(encode_model(older(None)), Container) == Container(None)
    with pytest.raises(ModelError, match=r"newer release.*container\.heads"):
        decode_model(encode_model(MODEL), older)
    with pytest.raises(ModelError, match=r"newer release.*interval"):
        decode_model(encode_model(older(Interval((0, 1)))), older)
    with pytest.raises(ModelError, match=r"newer release.*container version 2"):
        decode_model(encode_model(newer(None)), older)


def test_renamed_attribute_retains_its_stored_key():
    renamed = make_container_type(("first", Interval, field(metadata={"key": "head"})))
    assert decode_model(encode_model(renamed(Interval((0, 1)))), Container).head == Interval((0, 1))


def test_stored_keys_match_the_committed_schema():
    """A failure means a format change: see docs/development.md."""
    schema, hints = {}, [Inspector]
    while hints:
        for candidate in get_candidate_types(hints.pop()):
            hints += get_args(candidate)
            if (
                hasattr(candidate, "type_key")
                and (key := f"{candidate.type_key}:{candidate.schema_version}") not in schema
            ):
                schema[key] = " ".join(fields := get_stored_fields(candidate))
                hints += [hint for _, hint in fields.values()]
    assert schema == json.loads(Path(__file__).with_name("model_schema.json").read_text())


def test_object_arrays_are_never_stored():
    with pytest.raises(ValueError, match="pickle"):
        encode_model(Layer(np.array([print])))


def test_shared_component_is_stored_once_and_remains_shared():
    layer = Layer(np.ones(10_000))
    content = encode_model(Container(layer, [layer, Layer(WEIGHTS)]))
    assert len(content) < 1.1 * layer.weights.nbytes
    decoded = decode_model(content, Container)
    assert decoded.head is decoded.heads[0] is not decoded.heads[1]


def test_oversized_model_raises_model_error(monkeypatch):
    monkeypatch.setattr(archive, "MAX_FILE_BYTES", 100)
    with pytest.raises(ModelError, match="more than the limit"):
        decode_model(encode_model(MODEL), Container)


@pytest.mark.parametrize("name", ["model.json", "array.npy"])
def test_decompression_bomb_is_rejected_in_little_memory(tmp_path, name):
    with zipfile.ZipFile(path := tmp_path / "model", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bomb:
        for member_name, size in {"model.json": 2, name: 64 << 20}.items():
            bomb.writestr(member_name, b" " * size)
    tracemalloc.start()
    for read in (Inspector.load, archive.read_model_id):
        with pytest.raises(ModelError, match="more than the limit"):
            read(path)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 1 << 20


JSON_VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.sampled_from(["container", "layer", "model.json", "../x"]),
    lambda children: (
        st.lists(children)
        | st.dictionaries(
            st.sampled_from(["type", "version", "fields", "array", "items", "head", "class"]), children
        )
    ),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.sampled_from(["head", "heads", "table", "size"]), JSON_VALUES)
def test_any_document_loads_or_raises_model_error(key, value):
    stored = {"type": "container", "version": 1, "fields": {"head": None, key: value}}
    try:
        assert isinstance(decode_model(archive.pack_archive(stored, {}), Container), Container)
    except ModelError as error:
        assert str(error).startswith("the model: ")


@pytest.mark.parametrize("document", ["[" * 100_000, '{"format": "linesvc model", "version": 2, "model": 7}'])
def test_document_that_is_no_model_raises_model_error(document):
    with zipfile.ZipFile(content := BytesIO(), "w") as file:
        file.writestr("model.json", document)
    with pytest.raises(ModelError, match="damaged"):
        decode_model(content.getvalue(), Container)


@pytest.mark.parametrize("order", "CF")
def test_shared_file_is_mapped_and_outlives_changes_to_the_original(tmp_path, order):
    weights = np.arange(90_000, dtype=np.float32).reshape(200, -1).copy(order)
    (path := tmp_path / "model").write_bytes(encode_model(Layer(weights)))
    shared = SharedModelFile(path)
    path.write_bytes(b"")
    with archive.open_model_file(shared.path) as file:
        loaded = read_model(file, Layer).weights
    del shared
    assert isinstance(loaded.base, np.memmap)
    np.testing.assert_array_equal(loaded, weights, strict=True)
