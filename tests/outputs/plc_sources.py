"""Generates examples/plc from the register map. `python -m tests.outputs.doc_tables` writes the files."""

import textwrap
from pathlib import Path
from typing import NamedTuple

import jinja2

from linesvc.config.outputs import LogixConfig, S7Config
from linesvc.outputs import register_map

SOURCE_DIRECTORY = Path(__file__).parents[2] / "examples" / "plc"
LOGIC_TEMPLATE = Path(__file__).with_name("plc_logic.st.jinja").read_text()
SLOT_COUNT = 64
COMMAND_NAMES, IMAGE_NAMES = list(register_map.COMMAND_REGISTERS), register_map.PROCESS_IMAGE_NAMES
LOGIX_PREFIX = "Linesvc_"


class PlcVariable(NamedTuple):
    name: str
    data_type: str
    comment: str = ""
    length: int = 0  # of an array


INPUTS = [
    PlcVariable("ElapsedMs", "DINT", "Time since the previous scan"),
    PlcVariable("BeltAdvance", "DINT", "Encoder counts since the previous scan, or else ElapsedMs"),
    PlcVariable("GateDistance", "DINT", "From the camera to the gate, in the unit of BeltAdvance"),
    PlcVariable("PartArrived", "BOOL", "For one scan: a part has reached the camera"),
    PlcVariable("HardwareTrigger", "BOOL", "The part sensor is wired to the camera too"),
    PlcVariable("TriggerWindowMs", "DINT", "With a software trigger: the time in view, less fire_within_ms"),
    PlcVariable("Recipe", "INT", "0 leaves the recipe to the operator"),
    PlcVariable("Lot", "DINT", "0 leaves the lot to the operator"),
]
OUTPUTS = [
    PlcVariable("Ready", "BOOL"),
    PlcVariable("Shadow", "BOOL", "Not sorting: bypass the ejector"),
    PlcVariable("AtGate", "BOOL", "For one scan, with Release and Lane"),
    PlcVariable("Release", "BOOL"),
    PlcVariable("Lane", "INT", "0: no valid result, so recheck the part"),
]
STATE = [
    *(PlcVariable(name, "DINT") for name in ("AliveMs", "NewestAgeMs", "Newest", "Slot")),
    *(PlcVariable(name, "INT") for name in ("LastHeartbeat", "ResultNumber")),
    *(PlcVariable(name, "INT", length=SLOT_COUNT) for name in ("PartId", "PartRecipe", "PartLane")),
    PlcVariable("PartDistance", "DINT", length=SLOT_COUNT),
    *(
        PlcVariable(name, "BOOL", length=SLOT_COUNT)
        for name in ("PartInTransit", "PartTriggered", "PartPassed")
    ),
]


def render_logic(format_command, format_image_word, is_logix=False):
    """Logix has no function block instances, TRUE or explicit conversions."""

    def format_bit_test(register, bits, name):
        mask = 1 << [bit.name for bit in bits].index(name)
        return f"({format_image_word(register)}{f' / {mask}' * (mask > 1)} MOD 2 = 1)"

    return jinja2.Template(
        LOGIC_TEMPLATE, undefined=jinja2.StrictUndefined, keep_trailing_newline=True
    ).render(
        {variable.name: LOGIX_PREFIX * is_logix + variable.name for variable in INPUTS + OUTPUTS + STATE},
        tx=format_command,
        rx=format_image_word,
        status_bit=lambda name: format_bit_test("status", register_map.STATUS_BITS, name),
        flag_bit=lambda name: format_bit_test("result_flags", register_map.FLAG_BITS, name),
        control_mask=lambda name: 1 << list(register_map.CONTROL_BITS).index(name),
        to_int=lambda expression: expression if is_logix else f"DINT_TO_INT({expression})",
        true_literal="1" if is_logix else "TRUE",
        false_literal="0" if is_logix else "FALSE",
        pass_number=register_map.VERDICT_NUMBERS["pass"],
        slot_count=SLOT_COUNT,
    )


def create_array_formatter(array_name, names):
    return lambda name: f"{array_name}[{names.index(name)}]"


def format_declarations(keyword, variables):
    lines = [keyword]
    for name, data_type, comment, length in variables:
        declaration = f"    {name} : {f'ARRAY[0..{length - 1}] OF ' * bool(length)}{data_type};"
        lines.append(f"{declaration:36}(* {comment} *)" if comment else declaration)
    return "\n".join([*lines, "END_VAR\n"])


def generate_iec_source():
    image = PlcVariable(
        "Rx", "INT", f"Read from register {register_map.PROCESS_IMAGE_ADDRESS}", len(IMAGE_NAMES)
    )
    commands = PlcVariable(
        "Tx", "INT", f"Write to register {register_map.COMMAND_ADDRESS}", len(COMMAND_NAMES)
    )
    return (
        "FUNCTION_BLOCK Inspection\n"
        + format_declarations("VAR_INPUT", [*INPUTS, image])
        + format_declarations("VAR_OUTPUT", [*OUTPUTS, commands])
        + format_declarations("VAR", STATE)
        + "\n"
        + render_logic(create_array_formatter("Tx", COMMAND_NAMES), create_array_formatter("Rx", IMAGE_NAMES))
        + "END_FUNCTION_BLOCK\n"
    )


def generate_scl_source():
    members = [f"Tx_{name}" for name in COMMAND_NAMES] + [f"Rx_{name}" for name in IMAGE_NAMES]
    return (
        f"// Give this block the number in outputs.s7.db, by default {S7Config().db}.\n"
        "DATA_BLOCK \"Linesvc\"\n{ S7_Optimized_Access := 'FALSE' }\nVERSION : 0.1\nNON_RETAIN\nSTRUCT\n"
        f"    Signature : INT := {register_map.S7_SIGNATURE};  // DBW0\n"
        + "".join(f"    {member} : INT;  // DBW{2 * index}\n" for index, member in enumerate(members, 1))
        + 'END_STRUCT;\nBEGIN\nEND_DATA_BLOCK\n\nFUNCTION_BLOCK "Inspection"\n'
        + format_declarations("VAR_INPUT", INPUTS)
        + format_declarations("VAR_OUTPUT", OUTPUTS)
        + format_declarations("VAR", STATE)
        + "BEGIN\n"
        + textwrap.indent(render_logic('"Linesvc".Tx_{}'.format, '"Linesvc".Rx_{}'.format), "    ")
        + "END_FUNCTION_BLOCK\n"
    )


def generate_logix_routine():
    config = LogixConfig()
    return render_logic(
        create_array_formatter(config.command_tag, COMMAND_NAMES),
        create_array_formatter(config.status_tag, IMAGE_NAMES),
        is_logix=True,
    )


def generate_logix_tags():
    def format_tag(name, data_type, comment, length, access="Read Only"):
        attributes = f"(RADIX := Decimal, Constant := false, ExternalAccess := {access})"
        return f'TAG,,{name},"{comment}","{data_type}{f"[{length}]" * bool(length)}","","{attributes}"'

    config = LogixConfig()
    rows = ['remark,"CSV-Import-Export"', "0.3", "TYPE,SCOPE,NAME,DESCRIPTION,DATATYPE,SPECIFIER,ATTRIBUTES"]
    for tag, comment, names, access in [
        (config.command_tag, "The commands that linesvc reads", COMMAND_NAMES, "Read Only"),
        (config.status_tag, "The process image that linesvc writes", IMAGE_NAMES, "Read/Write"),
    ]:
        rows.append(format_tag(tag, "INT", comment, len(names), access))
        rows += [f'COMMENT,,{tag},"{name}",,"{tag}[{index}]"' for index, name in enumerate(names)]
    rows += [format_tag(LOGIX_PREFIX + name, *rest) for name, *rest in INPUTS + OUTPUTS + STATE]
    return "\r\n".join([*rows, ""])


SOURCES = {
    "modbus.st": generate_iec_source(),
    "s7.scl": generate_scl_source(),
    "logix.st": generate_logix_routine(),
    "logix-tags.csv": generate_logix_tags(),
}
