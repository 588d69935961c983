"""The message catalogues are complete, and hold nothing that the page does not use."""

import json
import re
from typing import get_args

import pytest

from linesvc.errors import ErrorCode
from linesvc.models.print_template.kinds import PrintDefectKind
from linesvc.postprocessing.defect_classifier import DefectKind
from linesvc.reasons import ReasonCode
from linesvc.services.recipes import DEFAULT_DEFECT_KINDS
from linesvc.web.app import STATIC_DIRECTORY


def read_catalogue(language):
    return json.loads((STATIC_DIRECTORY / "i18n" / "catalogues" / f"{language}.json").read_bytes())


def list_forms(message):
    return [message] if isinstance(message, str) else [message["other"], *message.values()]


def find_placeholders(text):
    return set(re.findall(r"{(\w+)}", text))


@pytest.mark.parametrize("language", ["es", "it", "pt", "tr"])
def test_translation_has_every_message_with_its_placeholders(language):
    english, translation = read_catalogue("en"), read_catalogue(language)
    assert translation.pop("_provenance") == "model-translated"
    assert translation.keys() == english.keys()
    for key, message in translation.items():
        expected_placeholders = find_placeholders(list_forms(english[key])[0])
        assert all(
            text and find_placeholders(text) == expected_placeholders for text in list_forms(message)
        ), key


def test_every_code_and_built_in_kind_has_a_message():
    def list_names(group):
        return {key.partition(".")[2] for key in read_catalogue("en") if key.startswith(f"{group}.")}

    assert list_names("reason") == set(ReasonCode)
    assert list_names("error_code") == set(get_args(ErrorCode))
    kinds = {*DefectKind, *PrintDefectKind, *DEFAULT_DEFECT_KINDS}
    assert list_names("kind") >= {kind.replace(" ", "_") for kind in kinds}


def test_page_uses_exactly_the_catalogued_messages():
    source = "".join(path.read_text("utf-8") for path in STATIC_DIRECTORY.rglob("*.js"))
    keys = read_catalogue("en").keys()
    assert set(re.findall(r'\bt\(\s*"([\w.]+)"', source)) <= keys
    computed_groups = {*re.findall(r"`(\w+)\.\${", source), *re.findall(r'findMessage\("(\w+)"', source)}
    assert [
        key for key in keys if f'"{key}"' not in source and key.split(".")[0] not in computed_groups
    ] == []
