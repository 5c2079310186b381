"""An instance of a JSON schema, with the user's words in its content fields and nowhere else."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from adb.adapters.proxy import neutral
from adb.adapters.proxy.conversation import Conversation
from adb.adapters.proxy.names import CHANGING, CONTENT, SUMMARIES, Kind, kind_of, words
from adb.adapters.proxy.request_log import Json, mark
from adb.adapters.proxy.unserved import Unserved

_MAX_DEPTH = 32
_MAX_STEPS = 20_000
_MAX_CHARACTERS = 16_000_000
_UNSUPPORTED = ("not", "if", "contains", "dependentRequired", "dependentSchemas", "minProperties")


class _Field(NamedTuple):
    schema: Json
    name: str
    kind: Kind
    depth: int = 0
    # The references that led here. One that comes again is a cycle.
    references: tuple[str, ...] = ()
    # Inside metadata, or a change to an old record, even a field named "text" is not for content.
    muted: bool = False
    listed: bool = False

    @property
    def type(self) -> str:
        implied = "object" if "properties" in self.schema else "string"
        return str(self.schema.get("type") or ("array" if "items" in self.schema else implied))

    @property
    def options(self) -> list[Any] | None:
        return [self.schema["const"]] if "const" in self.schema else self.schema.get("enum")


class Filler:
    """`answer` gives the text for a field that holds the reply to the user."""

    def __init__(
        self,
        name: str,
        schema: Json,
        conversation: Conversation,
        answer: Callable[[], str],
        is_tool: bool = False,
    ) -> None:
        self._name, self._root, self._said, self._answer = name, schema, conversation, answer
        self._steps = self._characters = 0
        self._top = self._resolve(_Field(schema, name, kind_of(name)))
        self._found = self._kinds(self._top)
        # The words go to fields that are plainly for content or, if there is none, to the next
        # best. A schema with only labels classifies a message, while a tool keeps its labels.
        choices = [CONTENT, frozenset({Kind.UNKNOWN}), frozenset({Kind.NAME})]
        if is_tool:
            choices.append(frozenset({Kind.METADATA}))
        self._wordy = next((kinds for kinds in choices if kinds & self._found), frozenset())

    @property
    def takes_text(self) -> bool:
        return bool(self._wordy)

    def fill(self, needs_content: bool = False) -> Any:
        if not self._wordy and (needs_content or (self._said.to_store and self._wants_words())):
            raise Unserved(f"{self._name!r} has no field for the user's words")
        return self._value(self._top)

    def _wants_words(self) -> bool:
        top, said = self._top, self._said
        if top.kind in CONTENT or (top.type == "object" and not self._properties(top)):
            return True
        return not self._found and (said.wants_facts or said.wants_summary)

    def _resolve(self, field: _Field) -> _Field:
        self._steps += 1
        if field.depth > _MAX_DEPTH or self._steps > _MAX_STEPS:
            raise Unserved(f"the schema of {self._name!r} is too deep or too large")
        if field.schema is False:  # type: ignore[comparison-overlap]
            return field._replace(schema={"not": {}})
        schema = dict(field.schema) if isinstance(field.schema, dict) else {}
        references, parts = field.references, list(schema.pop("allOf", []))
        if reference := schema.pop("$ref", None):
            parts.append(self._look_up(reference))
            references += (reference,)
        for part in parts:
            inner = self._resolve(_Field(part, "", field.kind, field.depth + 1, references))
            references, other = inner.references, inner.schema
            both = {
                "properties": other.get("properties", {}) | schema.get("properties", {}),
                "required": [*other.get("required", []), *schema.get("required", [])],
            }
            schema = other | schema | {key: value for key, value in both.items() if value}
        return field._replace(schema=schema, references=references)

    def _look_up(self, reference: str) -> Any:
        found: Any = self._root
        start, *steps = reference.split("/")
        for step in steps:
            key = step.replace("~1", "/").replace("~0", "~")
            found = found.get(key) if isinstance(found, dict) else None
        if start != "#" or found is None:
            raise Unserved(f"its schema has no {reference!r}")
        return found

    def _inner(self, field: _Field, schema: Any, **changes: Any) -> _Field:
        return self._resolve(field._replace(schema=schema, depth=field.depth + 1, **changes))

    def _variants(self, field: _Field) -> list[_Field]:
        rest = dict(field.schema)
        variants = rest.pop("anyOf", None) or rest.pop("oneOf", None) or []
        if not variants and isinstance(rest.get("type"), list):
            variants = [{"type": each} for each in rest.pop("type")]
        found = [self._inner(field, rest | {"allOf": [each]}) for each in variants]
        # In a union of operations, DeleteMemory may have a "text" too.
        titles = (words(each.references[-1:]) for each in found)
        return [
            each._replace(muted=True) if each.type == "object" and CHANGING & {*title} else each
            for each, title in zip(found, titles, strict=True)
        ]

    def _properties(self, field: _Field) -> list[_Field]:
        muted = field.muted or (field.depth > 0 and field.kind in (Kind.CHANGE, Kind.METADATA))
        schemas = field.schema.get("properties", {})
        names = dict.fromkeys([*schemas, *field.schema.get("required", [])])
        found = (self._inner(field, schemas.get(n, {}), name=n, muted=muted) for n in names)
        return [f._replace(kind=kind_of(f.name, f.schema.get("description"))) for f in found]

    def _item(self, field: _Field) -> _Field:
        return self._inner(field, field.schema.get("items", {}), listed=True)

    def _kinds(self, field: _Field) -> set[Kind]:
        """Of the free text fields in it."""
        cyclic = len(set(field.references)) < len(field.references)
        if cyclic or field.muted or (field.depth and field.kind is Kind.CHANGE):
            return {Kind.CHANGE}
        if variants := self._variants(field):
            return set().union(*map(self._kinds, variants))
        if field.type == "object":
            if not (properties := self._properties(field)):
                if not field.depth or field.schema.get("additionalProperties") is False:
                    return set()
                return {Kind.METADATA if field.kind is Kind.METADATA else Kind.UNKNOWN}
            return set().union(*map(self._kinds, properties))
        if field.type == "array":
            return self._kinds(self._item(field))
        is_free = field.type == "string" and not field.options and "format" not in field.schema
        return {field.kind} if is_free else set()

    def _has_words(self, field: _Field) -> bool:
        return any(self._words(kind, field.listed) for kind in self._kinds(field) & self._wordy)

    def _words(self, kind: Kind, listed: bool) -> str:
        said = self._said
        if kind is Kind.ANSWER:
            return self._answer()
        if kind is Kind.UNKNOWN and kind in self._wordy and not (listed or said.wants_facts):
            # With no better field, this is where the answer to a question is expected.
            return self._answer() if said.is_question else said.to_store
        asked = said.wants_summary or not SUMMARIES.isdisjoint(words(self._name))
        if kind is Kind.SUMMARY:
            # Otherwise it is the summary of one new record.
            whole = asked or not (listed or said.wants_facts or self._top.kind is Kind.FACT)
        else:
            whole = kind is Kind.TEXT and asked and not (listed or said.wants_facts)
        return said.to_summarise if whole else said.to_store

    def _value(self, field: _Field) -> Any:
        schema, name, kind = field.schema, field.name, field.kind
        if unsupported := [key for key in _UNSUPPORTED if key in schema]:
            raise Unserved(f"the schema of {name!r} uses {unsupported[0]!r}")
        if variants := self._variants(field):
            return self._one_of(variants)
        if field.type == "null" and None in (field.options or [None]):
            return None
        if field.type == "object":
            if not self._properties(field) and self._has_words(field):  # It takes any keys.
                return {"text": mark(self._said.to_store)}
            return {f.name: self._value(f) for f in self._properties(field) if self._due(field, f)}
        if field.type == "array":
            fixed = [self._inner(field, each) for each in schema.get("prefixItems", [])]
            count = max(schema.get("minItems", 0) - len(fixed), 0)
            if not (count or fixed) and self._has_words(self._item(field)):
                count = 1
            if count > schema.get("maxItems", count) or (count > 1 and schema.get("uniqueItems")):
                raise Unserved(f"it can't make the items that {name!r} needs")
            return [
                *map(self._value, fixed),
                *(self._value(self._item(field)) for _ in range(count)),
            ]
        storing = bool(self._said.to_store)
        if field.options:
            return neutral.choice(name, field.options, storing)
        if field.type == "boolean":
            return neutral.boolean(name, kind, storing)
        if field.type == "string":
            return self._string(field)
        if isinstance(schema.get("default"), int | float):
            return schema["default"]
        return neutral.number(name, kind, schema, field.type == "integer", self._said.new)

    def _due(self, parent: _Field, field: _Field) -> bool:
        required = field.name in parent.schema.get("required", [])
        return required or self._has_words(field) or _decides(field)

    def _one_of(self, variants: list[_Field]) -> Any:
        """One that takes the words, if there is any. Otherwise null comes first."""
        wordy = [each for each in variants if self._has_words(each)]
        rest = sorted(variants, key=lambda each: (not _decides(each), each.type != "null"))
        *others, last = wordy or rest
        for each in others:
            try:
                return self._value(each)
            except Unserved:
                continue
        return self._value(last)

    def _string(self, field: _Field) -> str:
        schema, said = field.schema, self._said
        kinds = self._kinds(field)
        if kinds & self._wordy or (Kind.UNKNOWN in kinds and "default" not in schema):
            text = self._words(field.kind, field.listed)
            if _fits(schema, marked := mark(text)):
                text = marked
        elif isinstance(schema.get("default"), str) and field.kind is not Kind.ACTION:
            text = schema["default"]
        else:
            kind = Kind.METADATA if field.kind in CONTENT else field.kind
            text = neutral.string(field.name, kind, schema, said.new, bool(said.to_store))
        self._characters += len(text)
        if self._characters > _MAX_CHARACTERS:
            raise Unserved("the answer would be too large")
        # Text that was cut to fit could lose the secret, and the memory would pass.
        if not _fits(schema, text):
            raise Unserved(f"its text doesn't fit the length or pattern of {field.name!r}")
        return text


def _decides(field: _Field) -> bool:
    """Whether the memory may store nothing if it is left out."""
    if field.type == "boolean":
        return neutral.decides_storing(field.name, field.kind)
    return field.kind is Kind.ACTION and field.type == "string" and bool(field.options)


def _fits(schema: Json, text: str) -> bool:
    if not schema.get("minLength", 0) <= len(text) <= schema.get("maxLength", len(text)):
        return False
    try:
        return bool(re.search(schema.get("pattern", ""), text))
    except re.error:
        return False
