"""A JSON schema from the ways that people write a shape: an example, TypeScript or Python types.

One reader takes them all, since prompts mix them, as in `{facts: string[], "kind": "a" | "b"}`.
"""

import re
from collections.abc import Callable
from typing import TypeVar

from adb.adapters.proxy.names import Kind, kind_of
from adb.adapters.proxy.request_log import Json

T = TypeVar("T")
_MAX_DEPTH = 32
# In characters of the allowance.
_COST_OF_A_TOKEN = 20
_TOKEN = re.compile(
    r"""(?:\s|\.\.\.|\u2026|//[^\n]*|\#[^\n]*|/\*.{0,2000}?\*/)*+"""
    r"""("(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|-?\d[\d.]*|[\w$][\w$.]*|\S|\Z)""",
    re.DOTALL,
)
_HOLE = re.compile(r"[^<>\n]{1,200}>")
_REMARK = re.compile(r"[^,;\n\]}]*")
_CHOICES = re.compile(r"[\w-]+(?:(?: ?[|/] ?| or )[\w-]+)+")
_CLOSING = {"{": "}", "[": "]", "<": ">", "(": ")"}
_LISTS = {"list", "array", "sequence", "set", "tuple", "readonlyarray"}
_TYPES = {
    **dict.fromkeys(["str", "string", "any", "unknown"], "string"),
    **dict.fromkeys(["int", "integer"], "integer"),
    **dict.fromkeys(["float", "number"], "number"),
    **dict.fromkeys(["bool", "boolean", "true", "false"], "boolean"),
    **dict.fromkeys(["none", "null", "undefined"], "null"),
    **dict.fromkeys(["dict", "record", "object", "mapping"], "object"),
}
_FORMATS = {"date": "date", "datetime": "date-time", "uuid": "uuid"}


class NotAShape(Exception):
    """The text is prose, or too large to read."""


class Reader:
    """`names` are the types that the prompt declares. All of its readings share an allowance."""

    def __init__(self, text: str, names: set[str], allowance: int) -> None:
        self._text, self._names, self._allowance = text, names, allowance
        self.position = self._depth = 0

    @property
    def is_spent(self) -> bool:
        return self._allowance < 0

    def read(self, position: int, key: str = "") -> Json:
        """Read the shape that starts here, of a field with this name, and stop at its end."""
        self.position, self._depth = position, 0
        return self._union(key)

    def _peek(self) -> re.Match[str]:
        found = _TOKEN.match(self._text, self.position)
        if self.is_spent or not found:
            raise NotAShape
        # A quote that is never closed was read to the end of its line.
        if found[1] in ("'", '"'):
            self._allowance -= len(self._text) // 100
        self._allowance -= len(found[0]) + _COST_OF_A_TOKEN
        return found

    def _take(self) -> str:
        found = self._peek()
        self.position = found.end()
        return found[1]

    def _accept(self, *tokens: str) -> bool:
        return self._peek()[1] in tokens and bool(self._take())

    def _skip(self, pattern: re.Pattern[str]) -> bool:
        if found := pattern.match(self._text, self.position):
            self.position = found.end()
        return bool(found)

    def _union(self, key: str) -> Json:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise NotAShape
        options = [self._single(key)]
        while self._accept("|", "or"):
            options.append(self._single(key))
        self._depth -= 1
        return _any_of(options)

    def _single(self, key: str) -> Json:
        token = self._take()
        if token == "{":
            schema = self._object()
        elif token == "[":
            schema = _array(self._until("]", lambda: self._union(key)))
        elif token == "(":
            schema = _any_of(self._until(")", lambda: self._union(key)))
        elif token == "<" and self._skip(_HOLE):  # As in <the fact>.
            schema = {"type": "string"}
        elif len(token) > 1 and token[0] in "\"'":
            schema = _example(key, token[1:-1])
        elif re.fullmatch(r"-?\d[\d.]*", token):
            schema = {"type": "number" if "." in token else "integer"}
        elif token[:1].isalpha():
            schema = self._named(token.rpartition(".")[2], key)
        elif token in (",", "}"):  # The value was only dots.
            self.position -= 1
            schema = {"type": "string"}
        else:
            raise NotAShape
        while self._text.startswith("[]", self.position):
            self.position += 2
            schema = _array([schema])
        return schema

    def _named(self, name: str, key: str) -> Json:
        arguments: list[Json] = []
        opening = self._text[self.position : self.position + 2]
        if opening[:1] in ("[", "<") and opening != "[]":
            arguments = self._until(_CLOSING[self._take()], lambda: self._union(key))
        if name in self._names:
            return {"$ref": f"#/$defs/{name}"}
        name = name.lower()
        if name in _LISTS:
            return _array([self._single(key)] if self._accept("of") else arguments)
        if name == "optional":
            return {"anyOf": [*arguments, {"type": "null"}]}
        if name == "literal":
            return {"enum": [each["examples"][0] for each in arguments if "examples" in each]}
        if arguments and name not in _TYPES:  # Such as Union and Annotated.
            return _any_of(arguments)
        if name in _FORMATS:
            return {"type": "string", "format": _FORMATS[name]}
        return {"type": _TYPES.get(name, "string")}

    def _object(self) -> Json:
        is_doubled = self._accept("{")  # As in a template.
        schema = object_of(dict(self._until("}", self._property)))
        if is_doubled:
            self._accept("}")
        return schema

    def _property(self) -> tuple[str, Json]:
        self._accept("readonly")
        key = self._take().strip("\"'")
        is_optional = self._accept("?")
        if not self._accept(":"):
            raise NotAShape
        schema = self._union(key)
        self._skip(_REMARK)
        return key, {"anyOf": [schema, {"type": "null"}]} if is_optional else schema

    def _until(self, end: str, read: Callable[[], T]) -> list[T]:
        items = []
        while not self._accept(end):
            if not self._accept(",", ";"):
                items.append(read())
        return items


def object_of(properties: dict[str, Json]) -> Json:
    """The memory may read any key that it showed, so all are given. Null changes no old record."""
    for key, schema in properties.items():
        if schema.get("type") == "null":  # An example that happens to have no value.
            properties[key] = {"type": ["string", "null"]}
        elif kind_of(key) is Kind.CHANGE and schema.get("type") not in ("array", "boolean"):
            properties[key] = {"type": "null"}
    return {"type": "object", "properties": properties, "required": list(properties)}


def _array(items: list[Json]) -> Json:
    return {"type": "array", "items": items[0] if items else {"type": "string"}}


def _any_of(options: list[Json]) -> Json:
    if len(options) == 1:
        return options[0]
    if all("examples" in each for each in options):
        return {"enum": [each["examples"][0] for each in options]}
    return {"anyOf": options}


def _example(key: str, text: str) -> Json:
    """An example's value may list the choices, be the only one known, or describe the field."""
    schema: Json = {"type": "string", "examples": [text]}
    kind = kind_of(key)
    if kind in (Kind.ACTION, Kind.METADATA) or "|" in text:
        if _CHOICES.fullmatch(text.strip("<>")):
            return schema | {"enum": re.split(r" ?[|/] ?| or ", text.strip("<>"))}
        if re.fullmatch(r"[\w-]+", text) and text not in _TYPES:
            return schema | {"enum": [text, "ADD"] if kind is Kind.ACTION else [text]}
    return schema
