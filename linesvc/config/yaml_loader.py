"""Loads a YAML file into a pydantic model, and reports each error with its line and key."""

import difflib
import re
import reprlib
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from linesvc.errors import ConfigError

MAX_FILE_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_NODE_COUNT = 50_000  # keys and values, with aliases expanded
MAX_INTEGER_LENGTH = 64  # characters
MAX_REPORTED_ERROR_COUNT = 20
SECRET_KEY = "password"  # no message repeats its value

Model = TypeVar("Model", bound=BaseModel)


class _StrictLoader(yaml.SafeLoader):
    """A SafeLoader with size limits, which rejects duplicate keys and YAML 1.1's ambiguous scalar forms."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self._depth = self._node_count = 0
        self._expanded_sizes: dict[yaml.Node, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event, initial_count = self.peek_event(), self._node_count
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise _create_error(f"nested deeper than the limit of {MAX_DEPTH} levels", event)
        node = super().compose_node(parent, index)
        self._depth -= 1
        if not isinstance(event, yaml.AliasEvent):
            self._node_count += 1
            self._expanded_sizes[node] = self._node_count - initial_count
        elif node in self._expanded_sizes:
            self._node_count += self._expanded_sizes[node]
        else:
            raise _create_error(f"the alias *{event.anchor} is inside its own anchor", event)
        if self._node_count > MAX_NODE_COUNT:
            raise _create_error(f"more than the limit of {MAX_NODE_COUNT:,} values, counting aliases", event)
        if isinstance(event, yaml.ScalarEvent) and re.search("[\0\ud800-\udfff]", event.value):
            raise _create_error(f"{reprlib.repr(event.value)} contains a NUL or a surrogate", event)
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError, OverflowError) as error:  # PyYAML lets these escape
            type_name = node.tag.rpartition(":")[2]
            raise _create_error(
                f"{reprlib.repr(node.value)} is not a valid {type_name} ({str(error)[:100]}); "
                "put it in quotes if it is text",
                node,
            ) from error

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen_keys:
                    raise _create_error(f"{key.value[:100]} is given twice", key)
                seen_keys.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_integer(self, node: yaml.ScalarNode) -> Any:
        """Parse 010 as 10 and 06:30 as a string. YAML 1.1 gives 8 (octal) and 390 (base 60)."""
        if len(node.value) > MAX_INTEGER_LENGTH:
            raise ValueError(f"{len(node.value)} characters, limit {MAX_INTEGER_LENGTH}")
        if node.value.isdecimal():
            return int(node.value)
        return node.value if ":" in node.value else self.construct_yaml_int(node)

    def construct_boolean(self, node: yaml.ScalarNode) -> Any:
        """Keep On and Off as strings, for GenICam enumerations. Boolean fields still coerce them."""
        return self.construct_yaml_bool(node) if node.value.lower() in ("true", "false") else node.value


def _create_error(problem: str, source: Any) -> yaml.MarkedYAMLError:
    """`source` is the event or the node that gives the line."""
    return yaml.MarkedYAMLError(problem=problem, problem_mark=source.start_mark)


_StrictLoader.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(r"0[0-9]+$"), ["0"])
_StrictLoader.add_constructor("tag:yaml.org,2002:int", _StrictLoader.construct_integer)
_StrictLoader.add_constructor("tag:yaml.org,2002:bool", _StrictLoader.construct_boolean)


def read_yaml(path: Path, model: type[Model]) -> Model:
    """Validate the file at `path` as `model`. Relative paths resolve against the file's directory."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ConfigError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes")
        if not content.strip(b"\0 \r\n"):  # typical of an interrupted write
            raise ConfigError(f"{path} is empty; write {{}} in it to use the defaults")
        raw = yaml.load(content, _StrictLoader)
        return model.model_validate({} if raw is None else raw, context={"directory": path.parent})
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        is_secret = SECRET_KEY.encode() in b"".join(content.splitlines()[line - 1 : line])
        problem = f"invalid YAML; put the {SECRET_KEY} in quotes" if is_secret else error.problem
        raise ConfigError(f"{path}, line {line}: {problem}") from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"{path}: {error.reason} at byte {error.position}; save it as UTF-8") from error
    except ValidationError as error:
        root = yaml.compose(content, _StrictLoader)
        reported_errors = error.errors()[:MAX_REPORTED_ERROR_COUNT]
        messages = [_format_error(path, root, details, model) for details in reported_errors]
        if omitted_count := error.error_count() - len(reported_errors):
            messages.append(f"and {omitted_count} more errors")
        raise ConfigError("\n".join(dict.fromkeys(messages))) from error
    except (ValueError, OverflowError, RuntimeError) as error:  # an invalid escape, or an unknown `~user`
        raise ConfigError(f"{path}: {error}") from error


def validate_config(raw: dict[str, Any], model: type[Model]) -> Model:
    """Validate `raw`, built from command-line options, as `model`."""
    try:
        return model.model_validate(raw)
    except ValidationError as error:
        messages = [f"{_format_key(details)}: {details['msg']}" for details in error.errors()]
        raise ConfigError("\n".join(messages).replace("Value error, ", "").removeprefix(": ")) from error


def _format_error(path: Path, root: yaml.Node | None, details: ErrorDetails, model: type[BaseModel]) -> str:
    message = details["msg"].removeprefix("Value error, ")
    if details["type"] == "extra_forbidden":
        schema = model.model_json_schema()
        known_keys = {
            key for part in (schema, *schema.get("$defs", {}).values()) for key in part.get("properties", ())
        }
        unknown_key = str(details["loc"][-1])[:100]
        message = "unknown key" + "".join(
            f"; did you mean {key}?"
            for key in difflib.get_close_matches(unknown_key.lower(), known_keys - {unknown_key}, 1, 0.75)
        )
    elif details["type"] == "model_type":
        message = "expected keys and values here"
    elif not isinstance(details["input"], dict | list) and SECRET_KEY not in details["loc"]:
        message += f" (got {details['input']!r:.100})"
    if not details["loc"]:
        return f"{path}: {message}"
    return f"{path}, line {_find_line_number(root, details['loc'])}: {_format_key(details)}: {message}"


def _format_key(details: ErrorDetails) -> str:
    return ".".join(str(step)[:100] for step in details["loc"])


def _find_line_number(node: yaml.Node | None, location: tuple[int | str, ...]) -> int:
    """Return the 1-based line of the deepest element of `location` that exists under `node`."""
    line_index = 0
    for step in location:
        if isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
            node = node.value[step]
            line_index = node.start_mark.line
        elif isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if key.value == step:
                    line_index, node = key.start_mark.line, value
    return line_index + 1
