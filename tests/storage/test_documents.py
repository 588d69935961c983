import json

import pytest

from linesvc.errors import StorageError
from linesvc.storage.accounts import AccountStore
from linesvc.storage.disk import Disk
from linesvc.storage.documents import NewerSchemaError, read_document
from linesvc.storage.lot import Lot, start_lot

NEWER_CONTENT = '{"format": 2}'


def test_document_stores_type_key_and_schema_version(tmp_path):
    Disk(tmp_path).write_file(tmp_path / "lot.json", Lot(name="L1"))
    expected = {"type": "lot", "format": 1, "name": "L1", "since": 0.0, "before": ""}
    assert json.loads((tmp_path / "lot.json").read_text()) == expected


def test_document_of_another_type_is_rejected(tmp_path):
    path = tmp_path / "lot.json"
    path.write_text('{"type": "account", "format": 1, "name": "ann"}')
    with pytest.raises(StorageError, match="expected type 'lot', got 'account'"):
        read_document(path, Lot)


def test_document_with_newer_schema_is_not_read_or_overwritten(tmp_path):
    path = tmp_path / "lot.json"
    path.write_text(NEWER_CONTENT)
    with pytest.raises(NewerSchemaError, match="schema version 2"):
        read_document(path, Lot)
    with pytest.raises(NewerSchemaError):
        start_lot(Disk(tmp_path), "L1")
    assert path.read_text() == NEWER_CONTENT


def test_corrupt_document_can_be_overwritten(tmp_path):
    path = tmp_path / "lot.json"
    path.write_text("{")
    start_lot(Disk(tmp_path), "L1")
    assert read_document(path, Lot).name == "L1"


def test_session_cleanup_retains_session_with_newer_schema(tmp_path):
    store = AccountStore(Disk(tmp_path))
    store.add_account("ann", "viewer")
    token = store.open_session("ann")
    (path,) = store.directory.glob("sessions/*.json")
    path.write_text(NEWER_CONTENT)
    store.open_session("ann")
    assert store.get_account_for_token(token) is None
    assert path.read_text() == NEWER_CONTENT
