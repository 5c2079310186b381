"""Replies that a user scripts, for requests that the copying LLM would not answer as needed."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import msgspec

from adb.adapters.proxy import tools
from adb.adapters.proxy.conversation import Conversation
from adb.adapters.proxy.names import CONTENT, Kind, kind_of
from adb.adapters.proxy.request_log import Chat, Completion, Json, mark
from adb.errors import EpisodeError
from adb.schemas.findings import Gap, Place

_PLACEHOLDER = re.compile(r"\{(\{\w+\})\}|\{(\w+)\}")
_USER_TEXTS = ("said", "message")
_MAX_VALUES = 10_000
_MAX_DEPTH = 32


class ScriptedReply(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One of `text`, `json` and `call`, for a request that meets every condition given.

    `contains` is looked for in all messages, and `pattern` in the user's latest. `tool` must be on
    offer. In a reply, {message} is that latest message, {said} is its new part, and {NAME} or {1}
    is a group of the pattern. A list item with a group in it is repeated for each match.
    """

    contains: str | list[str] = []
    pattern: str = ""
    tool: str | None = None
    text: str | None = None
    json: dict[str, Any] | list[Any] | None = None
    call: str | None = None
    arguments: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if [self.text, self.json, self.call].count(None) != 2:
            raise ValueError("A reply needs exactly one of `text`, `json` and `call`")
        if self.arguments is not None and self.call is None:
            raise ValueError("`arguments` needs `call`, the name of a tool")
        try:
            pattern = re.compile(self.pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"`pattern` is not a regular expression: {error}") from None
        known = [*_USER_TEXTS, *pattern.groupindex, *map(str, range(1, pattern.groups + 1))]
        for key in ("text", "json", "arguments"):
            _check(key, getattr(self, key), known)


class Script:
    """Answers with the first reply that matches, and leaves other requests to `otherwise`."""

    def __init__(self, replies: Sequence[ScriptedReply], otherwise: Chat) -> None:
        self._replies, self._otherwise = replies, otherwise
        self._offered: set[str] = set()

    async def __call__(self, body: Json) -> Completion:
        if not self._replies:
            return await self._otherwise(body)
        conversation = Conversation(body["messages"])
        offered = {tool.name for tool in tools.offered(body)[0]}
        self._offered |= offered
        has_called = False
        for reply in self._replies:
            if not (matches := _matches(reply, conversation, offered)):
                continue
            if reply.call not in conversation.results:
                return _complete(reply, conversation, matches)
            # Once a turn, or an agent's loop would never end.
            if tools.has_failed(conversation.results[reply.call]):
                raise EpisodeError(
                    f"The scripted call of {reply.call!r} was answered with an error."
                )
            has_called = True
        return Completion.of_text("Done.") if has_called else await self._otherwise(body)

    def gaps(self) -> list[Gap]:
        """Return a gap for each tool that a reply names, if only others were ever on offer."""
        if not self._offered:
            return []
        named = {name for each in self._replies for name in (each.tool, each.call) if name}
        offered = ", ".join(sorted(self._offered))
        return [
            Gap("tool-not-offered", place=Place(name), detail=offered)
            for name in sorted(named - self._offered)
        ]


def _matches(reply: ScriptedReply, said: Conversation, offered: set[str]) -> list[re.Match[str]]:
    needed = [reply.contains] if isinstance(reply.contains, str) else reply.contains
    # Either side may be wrapped, or have another kind of space.
    texts = [" ".join(text.split()) for text in said.texts] if needed else []
    if not all(any(" ".join(part.split()) in text for text in texts) for part in needed):
        return []
    if not {reply.tool, reply.call} - {None} <= offered:
        return []
    return list(re.finditer(reply.pattern or r"\A", said.latest, re.MULTILINE))


def _complete(reply: ScriptedReply, said: Conversation, matches: list[re.Match[str]]) -> Completion:
    def look_up(match: re.Match[str], kind: Kind, placeholder: re.Match[str]) -> str:
        escaped, name = placeholder.groups()
        if escaped:
            return escaped
        if name in _USER_TEXTS:
            text = said.new if name == "said" else said.latest
        else:
            text = match[int(name) if name.isdecimal() else name] or ""
        # In a field of unknown use, a group of one word may be an id or a choice.
        is_prose = name in _USER_TEXTS or " " in text
        return mark(text) if kind in CONTENT or (kind is Kind.UNKNOWN and is_prose) else text

    def fill(value: Any, key: str, matches: list[re.Match[str]]) -> Any:
        if isinstance(value, dict):
            return {fill(k, "key", matches): fill(v, k, matches) for k, v in value.items()}
        if isinstance(value, list):
            items = []
            for item in value:
                if _has_group(item):
                    items += [fill(item, key, [match]) for match in matches]
                else:
                    items.append(fill(item, key, matches))
            return items
        if not isinstance(value, str):
            return msgspec.to_builtins(value)  # YAML reads a date as one.
        return _PLACEHOLDER.sub(partial(look_up, matches[0], kind_of(key)), value)

    if reply.call:
        return Completion.of_calls({reply.call: fill(reply.arguments or {}, "", matches)})
    if reply.text is not None:
        return Completion.of_text(fill(reply.text, "", matches))
    return Completion.of_text(json.dumps(fill(reply.json, "", matches), ensure_ascii=False))


def _check(key: str, template: object, known: list[str]) -> None:
    values = list(islice(_values(template), _MAX_VALUES + 1))
    if len(values) > _MAX_VALUES:
        raise ValueError(f"`{key}` has over {_MAX_VALUES:,} values")
    for value in values:
        for name in _placeholders(value):
            if name not in known:
                raise ValueError(f"`{key}` has {{{name}}}, which is none of: {', '.join(known)}")
        # YAML reads an unquoted {said} as a mapping.
        if isinstance(value, dict) and list(value.values()) == [None] and str(*value) in known:
            raise ValueError(f'`{key}` needs quotes around "{{{str(*value)}}}"')


def _values(value: object, depth: int = 0) -> Iterator[object]:
    if depth > _MAX_DEPTH:
        raise ValueError(f"A reply has over {_MAX_DEPTH} levels")
    yield value
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for each in value:
            yield from _values(each, depth + 1)


def _placeholders(value: object) -> list[str]:
    if not isinstance(value, str):
        return []
    return [name for _, name in _PLACEHOLDER.findall(value) if name]


def _has_group(template: object) -> bool:
    return any(
        name not in _USER_TEXTS for each in _values(template) for name in _placeholders(each)
    )
