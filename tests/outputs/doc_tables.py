"""Run `python -m tests.outputs.doc_tables` to regenerate the tables of docs/plc.md, and examples/plc."""

import re
from pathlib import Path

from linesvc.outputs import register_map
from linesvc.outputs.opcua import address_space
from linesvc.outputs.sorting_fields import BUILTIN_DEFECT_KIND_NUMBERS
from tests.outputs.plc_sources import SOURCE_DIRECTORY, SOURCES

PAGE_PATH = Path(__file__).parents[2] / "docs" / "plc.md"


def format_table(header, rows):
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in [header, ["---"] * len(header), *rows])


def format_field_table(title, fields, first_index=0):
    descriptions = fields if isinstance(fields, dict) else {field.name: field.description for field in fields}
    rows = [(index, f"`{name}`", descriptions[name]) for index, name in enumerate(descriptions, first_index)]
    return format_table([title, "Name", "Meaning"], rows)


def format_variable_table(title, variables):
    rows = [(f"`{variable.name}`", variable.data_type, variable.description) for variable in variables]
    return format_table([title, "Type", "Meaning"], rows)


def format_ring_table():
    addresses = register_map.RING_ADDRESSES
    rows = [
        (f"{address} + {addresses.step} n", f"`{field.name}`")
        for address, field in enumerate(register_map.RING_ENTRY_REGISTERS, addresses[0])
    ]
    return format_table([f"Register, for n from 0 to {len(addresses) - 1}", "As in the held result"], rows)


def format_kind_table():
    rows = [(number, f"`{kind}`") for kind, number in BUILTIN_DEFECT_KIND_NUMBERS.items()]
    return format_table(["`defect_kind`", "Kind"], rows)


SORTING_OFFSET = len(register_map.STATUS_REGISTERS) + len(register_map.RESULT_REGISTERS)
TABLES = {
    "sorting": format_field_table("Word", register_map.SORTING_REGISTERS, SORTING_OFFSET),
    "defect kinds": format_kind_table(),
    "structured text": f"```iecst\n{SOURCES['modbus.st']}```\n",
    "status": format_field_table("Register", register_map.STATUS_REGISTERS),
    "status bits": format_field_table("Bit of `status`", register_map.STATUS_BITS),
    "result": format_field_table("Register", register_map.RESULT_REGISTERS, register_map.RESULT_ADDRESS),
    "flag bits": format_field_table("Bit of `flags`", register_map.FLAG_BITS),
    "last result": format_field_table(
        "Register", register_map.LAST_RESULT_REGISTERS, register_map.LAST_RESULT_ADDRESS
    ),
    "ring": format_ring_table(),
    "commands": format_field_table(
        "Holding register", register_map.COMMAND_REGISTERS, register_map.COMMAND_ADDRESS
    ),
    "control bits": format_field_table("Bit of `control`", register_map.CONTROL_BITS),
    "opcua status": format_variable_table("`Status.`", address_space.STATUS_VARIABLES),
    "opcua result": format_variable_table(
        "`Result.`", address_space.RESULT_VARIABLES + address_space.SORTING_VARIABLES
    ),
}


def insert_tables(page):
    for name, table in TABLES.items():
        page, match_count = re.subn(f"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", rf"\1\n{table}\n\2", page)
        assert match_count == 1, f"expected one marker <!-- {name} -->, found {match_count}"
    return page


if __name__ == "__main__":
    PAGE_PATH.write_text(insert_tables(PAGE_PATH.read_text()))
    for name, source in SOURCES.items():
        (SOURCE_DIRECTORY / name).write_bytes(source.encode())
