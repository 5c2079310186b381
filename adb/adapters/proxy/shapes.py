"""The shape that a prompt asks its answer to have, when `response_format` gives none."""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from adb.adapters.proxy.conversation import text_of
from adb.adapters.proxy.notation import NotAShape, Reader, object_of
from adb.adapters.proxy.request_log import Json

_MAX_READ = 2_000_000
_MAX_SHAPES = 200
# How far before a shape the words that ask for it may stand.
_LEAD = 300
_VERB = r"\b(?:respond|reply|return|output|answer)"
_DEMAND = re.compile(
    rf"\b(?:json|format|schema|structure|shape)|{_VERB}\w*(?:\W+\w+){{0,2}}\W*\Z|{_VERB}.*\btype\b",
    re.I,
)
# The words before data that is only shown, or before the parameters of a tool.
_SHOWN = re.compile(
    r"\b(?:arguments|args|parameters|input|data|context|interface \w+|"
    r"(?:from|using|on) (?:this|these|the following) (?:json|memories|facts|notes|records)|"
    r"(?:old|existing|previous|current|known|stored|retrieved|relevant) [\w ()]{1,30})\W*\Z",
    re.I,
)
_OPENING = re.compile(r"\{|\[(?=\s*[\"'{<])|\b(?:[Ll]ist\[|Array<|string\[\])")
_TYPESCRIPT = re.compile(r"\b(?:interface (\w+)(?= ?\{)|type (\w+) ?=)")
_CLASS = re.compile(r"^([ \t]*+)class (\w+)(?:\(.*\))?:.*((?:\n\1[ \t].*|\n(?=\n))+)", re.M)
_ATTRIBUTE = re.compile(r"^[ \t]+(\w+): ", re.M)
_LIST = re.compile(r"\bJSON[ -](?:list|array)\b|\b(?:list|array) of \w+,? (?:in|as) JSON", re.I)
_IN_WORDS = re.compile(rf"(?:{_VERB}|\bgive|\bas)\b[^.\n]{{0,80}}\bJSON\b", re.I)
_KEY = re.compile(r"""["'`](\w+)["'`]""")


class Shape(NamedTuple):
    schema: Json
    # Whether it was written as a schema or a type. An example or a sentence may be misread.
    is_formal: bool
    spans: list[tuple[int, int]]


def prompted(messages: list[Json]) -> tuple[Shape, list[Json]] | None:
    """Return the shape that is asked for, and the messages without it, so that it is not copied."""
    roles = [message.get("role", "user") for message in messages]
    asking = [n for n, role in enumerate(roles) if role == "user"][-1:]
    asking += [n for n, role in enumerate(roles) if role in ("system", "developer")]
    texts = {n: text_of(messages[n].get("content")) for n in asking}
    for find in (_declared, _written, _described):
        found = [(shape, n) for n, text in texts.items() for shape in find(text)]
        if found:
            # Of several examples, the largest shows the most fields.
            shape, n = max(found, key=lambda each: (each[0].is_formal, len(str(each[0].schema))))
            if roles[n] == "user" and not shape.is_formal:
                return shape, messages  # It may be the user's own data, which must not be lost.
            text = texts[n]
            for start, end in sorted(shape.spans, reverse=True):
                text = text[:start] + text[end:]
            return shape, [*messages[:n], messages[n] | {"content": text}, *messages[n + 1 :]]
    return None


def asks_for_json(texts: list[str]) -> bool:
    return any(map(_IN_WORDS.search, texts))


def _declared(text: str) -> Iterator[Shape]:
    """TypeScript's interfaces and Python's classes. The answer is the one that no other uses."""
    interfaces = list(islice(_TYPESCRIPT.finditer(text), _MAX_SHAPES))
    classes = list(islice(_CLASS.finditer(text), _MAX_SHAPES))
    names = {each[1] or each[2] for each in interfaces} | {each[2] for each in classes}
    reader, types, spans = Reader(text, names, _MAX_READ), {}, []
    try:
        for found in interfaces:
            types[found[1] or found[2]] = reader.read(found.end())
            spans.append((found.start(), reader.position))
        for found in classes:
            fields = _ATTRIBUTE.finditer(text, *found.span(3))
            properties = {field[1]: reader.read(field.end(), field[1]) for field in fields}
            types[found[2]] = object_of(properties) if properties else {"type": "string"}
            spans.append(found.span())
    except NotAShape:
        return
    used = set(re.findall(r"#/\$defs/(\w+)", json.dumps(types)))
    records = [name for name, schema in types.items() if schema.get("type") in ("object", "array")]
    if not records:
        return
    name = ([each for each in records if each not in used] or records)[-1]
    # Code in a user's document is no demand.
    if not re.search(rf"{_VERB}\b[^.\n]{{0,80}}\b(?:{name}|JSON|type)", text, re.I):
        return
    schema = types[name] | {"title": name}
    several = rf"(?:list|array) of `?{name}|\b{name}\[\]|list\[{name}\]"
    if name not in used and re.search(several, text, re.I):
        schema = {"type": "array", "items": schema}
    yield Shape(schema | {"$defs": types}, True, spans)


def _written(text: str) -> Iterator[Shape]:
    """Schemas, examples and unnamed types that follow a demand."""
    reader, end, schemas = Reader(text, set(), _MAX_READ), 0, []
    for opening in _OPENING.finditer(text):
        if reader.is_spent:
            break
        if (start := opening.start()) < end:
            continue
        # A code fence shows data as often as it shows a shape.
        lead = text[max(end, start - _LEAD) : start].replace("```json", "")
        if not _DEMAND.search(lead):
            continue
        try:
            shape = reader.read(start)
        except NotAShape:
            if ":" in text[start : reader.position]:  # A part of it would be the wrong shape.
                end = reader.position
            continue
        end = reader.position
        if _SHOWN.search(lead) or shape.get("properties") == {}:
            continue
        if schema := _as_schema(text[start:end]):
            schemas.append(Shape(schema, True, [(start, end)]))
            continue
        has_list = any(each.get("type") == "array" for each in shape.get("properties", {}).values())
        if shape.get("type") == "object" and not has_list and _LIST.search(lead):
            shape = {"type": "array", "items": shape}
        yield Shape(shape, False, [(start, end)])
    # LangChain explains what a schema is, with one of its own, before it gives the real one.
    yield from schemas[-1:]


def _as_schema(text: str) -> Json | None:
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError):
            value = parse(text)
            if not isinstance(value, dict):
                return None
            fields = value.get("properties")
            is_object = isinstance(fields, dict) and all(
                isinstance(f, dict) for f in fields.values()
            )
            is_other = value.get("type") == "array" or "$ref" in value
            return value if (fields and is_object) or is_other else None
    return None


def _described(text: str) -> Iterator[Shape]:
    """Sentences such as "Return a JSON list of strings", or those that name the keys in quotes."""
    if not (found := _IN_WORDS.search(text)):
        return
    rest = re.split(r"\.\s|[\n\[{]", text[found.end() : found.end() + _LEAD])[0]
    sentence, keys = found[0] + rest, _KEY.findall(rest)
    schema: Json = {"type": "string"}
    if keys:
        strings = {"type": "array", "items": schema}
        is_list = len(keys) == 1 and not _LIST.search(sentence) and re.search("list|array", rest)
        is_plural = re.compile(r"[^su]s$").search
        schema = object_of({key: strings if is_list or is_plural(key) else schema for key in keys})
    if _LIST.search(sentence):
        yield Shape({"type": "array", "items": schema}, False, [])
    elif keys:
        yield Shape(schema, False, [])
