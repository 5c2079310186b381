"""A YAML file that knows the line of each value, so that errors can name it."""

import re
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml
from jsonschema import Draft202012Validator, ValidationError

from adb.errors import InputError, reading
from adb.recipes.values import Keys

MAX_CHARACTERS = 1_000_000
_MOST_VALUES, _DEEPEST = 50_000, 40
_TYPES = {
    "object": "keys with values",
    "array": "a list",
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "null": "null",
}
# As in JSON. YAML 1.1 would also turn `no`, `on`, `1:30` and dates into something else than text.
_PLAIN: list[tuple[re.Pattern[str], Callable[[str], object]]] = [
    (re.compile(r"true|True|TRUE|false|False|FALSE"), lambda text: text.lower() == "true"),
    (re.compile(r"null|Null|NULL|~|"), lambda text: None),
    (re.compile(r"-?(0|[1-9]\d{0,30})"), int),
    (re.compile(r"-?(0|[1-9]\d{0,30})\.\d+"), float),
]


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[Keys, int] = {(): 1}
        with reading(path), path.open(encoding="utf-8-sig") as file:
            self.text = file.read(MAX_CHARACTERS + 1)
        if len(self.text) > MAX_CHARACTERS:
            raise InputError(f"{path} is over {MAX_CHARACTERS:,} characters long.")
        try:
            root = yaml.compose(self.text, yaml.BaseLoader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise InputError(
                f"{path}, line {line}: It is not YAML: {error.problem}. Indent with spaces, and "
                "put quotes around text that holds any of { } [ ] , : # ?"
            ) from None
        except (yaml.YAMLError, RecursionError):
            raise InputError(f"{path} is not YAML, or is nested too deeply.") from None
        if root is None:
            raise InputError(f"{path} is empty.")
        self._count = 0
        self.value = self._read(root, ())

    def error(self, keys: Keys, message: str) -> InputError:
        """Make the error about a value. It names the nearest line that the file has."""
        known = (keys[:n] for n in range(len(keys), -1, -1))
        line = next(self._lines[each] for each in known if each in self._lines)
        where = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)
        if where:
            return InputError(f"{self.path}, line {line}, {where[1:]}: {message}")
        return InputError(f"{self.path}, line {line}: {message}")

    def check(self, schema: dict[str, Any]) -> None:
        """Raise the schema's complaint about the earliest line. It never quotes a value."""
        errors = [_explain(each) for each in Draft202012Validator(schema).iter_errors(self.value)]
        if errors:
            # A misspelt key explains a missing one, which has no line and so comes last.
            raise self.error(*min(errors, key=lambda e: self._lines.get(e[0], MAX_CHARACTERS)))

    def _read(self, node: yaml.Node, keys: Keys) -> Any:
        self._count += 1
        if self._count > _MOST_VALUES or len(keys) > _DEEPEST:
            raise self.error(keys[:2], f"It has over {_MOST_VALUES:,} values or {_DEEPEST} levels.")
        self._lines.setdefault(keys, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self._read(each, (*keys, n)) for n, each in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._read_mapping(node, keys)
        assert isinstance(node, yaml.ScalarNode)
        for pattern, convert in _PLAIN:
            if not node.style and pattern.fullmatch(node.value):
                return convert(node.value)
        return node.value

    def _read_mapping(self, node: yaml.MappingNode, keys: Keys) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self.error(keys, "A key must be text. Put quotes around it.")
            self._lines[(*keys, key.value)] = key.start_mark.line + 1
            if key.value in own:
                raise self.error((*keys, key.value), "It is given twice.")
            own[key.value] = self._read(value, (*keys, key.value))
        merged = own.pop("<<", {})
        if not isinstance(merged, dict):
            raise self.error((*keys, "<<"), "It must refer to one mapping.")
        return merged | own


def _explain(error: ValidationError) -> tuple[Keys, str]:
    keys: Keys = tuple(error.absolute_path)
    rule: Any = error.validator_value
    schema: Any = error.schema
    value: Any = error.instance
    if error.validator == "anyOf":
        return _explain_choice(error)
    if error.validator == "additionalProperties":
        known = list(schema["properties"])
        key = next(each for each in value if each not in known)
        return (*keys, key), f"Unknown key. {suggest(key, known)}"
    if error.validator == "required":
        return (*keys, next(each for each in rule if each not in value)), "It is missing."
    if error.validator == "type":
        advice = " Put quotes around it." if rule == "string" else ""
        return keys, f"It must be {_TYPES[rule]}.{advice}"
    if error.validator == "pattern":
        if "propertyNames" in error.schema_path:
            keys = (*keys, value)
        return keys, f"It must be {schema.get('description', 'a lower-case name')}."
    if error.validator == "enum":
        return keys, f"It must be one of {', '.join(map(str, rule))}."
    if error.validator == "minItems":
        return keys, "It is empty."
    return keys, f"{error.message}."  # What is left is a number's range.


def _explain_choice(error: ValidationError) -> tuple[Keys, str]:
    """Explain the alternative that has the value's type, or else name the types."""
    causes = error.context or []
    other_types = [each for each in causes if each.validator == "type" and not each.relative_path]
    ruled_out = {each.relative_schema_path[0] for each in other_types}
    fitting = [each for each in causes if each.relative_schema_path[0] not in ruled_out]
    if fitting:
        return _explain(min(fitting, key=lambda each: each.validator == "required"))
    types = dict.fromkeys(_TYPES[str(each.validator_value)] for each in other_types)
    return tuple(error.absolute_path), f"It must be {', or '.join(types)}."


def suggest(name: str, known: list[str]) -> str:
    if close := get_close_matches(name.lower(), known, n=1):
        return f"Did you mean {close[0]}?"
    return f"Choose from: {', '.join(known)}."
