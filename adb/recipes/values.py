"""Values in a recipe: `$name` in its texts, and JSONPath into replies."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from string import Template
from typing import Any
from urllib.parse import quote

from jsonpath import JSONPath, JSONPathEnvironment

from adb.errors import EpisodeError

Values = Mapping[str, Any]
Keys = tuple[str | int, ...]

PRIVATE = re.compile(
    r"(?i)pass|pwd|secret|token(?!s)|credential|auth(?!or)|jwt|cookie|key(?![a-z])"
)
_RFC_9535 = JSONPathEnvironment(strict=True)


def texts_in(value: object, keys: Keys = ()) -> Iterator[tuple[Keys, str]]:
    """Give each text in a JSON value, keys among them, with the keys that lead to it."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield (*keys, key), key
            yield from texts_in(each, (*keys, key))
    elif isinstance(value, list | tuple):
        for index, each in enumerate(value):
            yield from texts_in(each, (*keys, index))
    elif isinstance(value, str):
        yield keys, value


def names_in(value: object) -> set[str]:
    return {name for _, text in texts_in(value) for name in Template(text).get_identifiers()}


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def fill(template: Any, values: Values) -> Any:
    """Put values into a JSON value. A text that is one name alone keeps the value's type."""
    if isinstance(template, dict):
        return {fill_text(key, values): fill(each, values) for key, each in template.items()}
    if isinstance(template, list):
        return [fill(each, values) for each in template]
    if not isinstance(template, str):
        return template
    if whole := re.fullmatch(r"\$(\w+)|\$\{(\w+)\}", template):
        return _value(whole[1] or whole[2], values)
    return fill_text(template, values)


def fill_text(template: object, values: Values) -> str:
    text = as_text(template)
    return Template(text).substitute({n: as_text(_value(n, values)) for n in names_in(text)})


def fill_path(template: str, values: Values) -> str:
    """Put values into a URL's path and query, so that none can change which resource it names."""
    quoted = {}
    for name in names_in(template):
        value = _value(name, values)
        # DELETE /notes/$id would become DELETE /notes/, which may delete every note.
        if value in (None, "", ".", ".."):
            raise EpisodeError(f"${name} is {json.dumps(value)}, which can't be part of a URL.")
        quoted[name] = quote(as_text(value), safe="")
    return Template(template).substitute(quoted)


def _value(name: str, values: Values) -> Any:
    if name not in values:
        raise EpisodeError(f"${name} has no value yet.")
    return values[name]


@cache
def compile_path(path: str) -> JSONPath:
    compiled = _RFC_9535.compile(path)
    assert isinstance(compiled, JSONPath)  # Only the library's extensions make another kind.
    return compiled


def select(path: str, reply: Any) -> list[Any]:
    return _matches(compile_path(path), reply)


def has_stem(path: str, reply: Any) -> bool:
    """Whether the reply has the path's fixed start, such as `$.results` in `$.results[*].text`."""
    segments = compile_path(path).segments
    stems = (JSONPath(env=_RFC_9535, segments=segments[:n]) for n in range(len(segments), -1, -1))
    stem = next(each for each in stems if each.singular_query())
    found = _matches(stem, reply)
    if len(stem.segments) == len(segments):
        return bool(found)
    return bool(found) and isinstance(found[0], list | dict | None)


def _matches(path: JSONPath, reply: Any) -> list[Any]:
    if isinstance(reply, str):  # The library would parse it as JSON.
        return [] if path.segments else [reply]
    return path.findall(reply)
