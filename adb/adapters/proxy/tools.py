"""Which tool the copying LLM may call. The memory runs the call, so a tool in doubt is left."""

import json
import re
from typing import NamedTuple

from adb.adapters.proxy.conversation import Conversation, text_of
from adb.adapters.proxy.names import (
    ADDING,
    CHANGING,
    DELETING,
    MEMORIES,
    SUMMARIES,
    first_sentence,
    vocabulary,
    words,
)
from adb.adapters.proxy.request_log import Json
from adb.adapters.proxy.unserved import Unserved

_STORING = ADDING | vocabulary("manage put")
_REMEMBERING = vocabulary("remember memorize memorise")
_READING = vocabulary("search find get read list query retrieve recall lookup load view fetch")
_SHELLS = vocabulary("shell bash sh zsh powershell terminal subprocess")
_ACTING = _SHELLS | vocabulary(
    "run exec execute eval send post publish upload download share notify tweet browse"
)
_OUTSIDE = _ACTING | vocabulary(
    "file directory command cmd script python code sql http url web webhook email mail sms slack"
)
_RISKY_PARAMETERS = vocabulary("command cmd script sql url endpoint recipient")
_FILE_PARAMETERS = vocabulary("path file filename filepath directory")
_OUTPUTS = (MEMORIES | SUMMARIES) | vocabulary(
    "extraction result output response answer analysis schema info information entity graph"
)
_OUTPUT_WORDS = _OUTPUTS | vocabulary("extract extracted final structured user format json")
# How instructor describes a model that has no docstring.
_INSTRUCTOR = "Correctly extracted `"
_FAILED = re.compile(r'\W*(?:an )?(?:\w*error|exception)\b(?!": (?:null|false|""))', re.I)


class Tool(NamedTuple):
    name: str
    description: str
    parameters: Json

    @property
    def stores(self) -> bool:
        name, opening = set(words(self.name)), first_sentence(self.description)
        if not self._is_harmless:
            return False
        if name & _REMEMBERING or (name & _STORING and name & MEMORIES):
            return True
        # A name that says half, such as `save` or `Memory`, needs a description that says all.
        described = _STORING.intersection(opening) and MEMORIES.intersection(opening)
        return bool(described and name and name <= _STORING | MEMORIES | {"user", "tool", "info"})

    @property
    def is_output(self) -> bool:
        """Whether it is only the shape of the answer, and nothing runs when it is called."""
        name = words(self.name)
        is_class = self.name[:1].isupper() and not _OUTPUTS.isdisjoint(name[-1:])
        is_plain = bool(name) and set(name) <= _OUTPUT_WORDS
        named = is_class or is_plain or self.description.startswith(_INSTRUCTOR)
        return named and self._is_harmless and _STORING.isdisjoint(name[:1])

    @property
    def writes_memory(self) -> bool:
        """In any way, those that the copying LLM won't use included."""
        name = set(words(self.name))
        writes = name & (_STORING | CHANGING - DELETING | {"edit", "set"}) or name == {"memory"}
        return bool(name & _REMEMBERING or (writes and name & MEMORIES and not name & _READING))

    @property
    def deletes_memory(self) -> bool:
        said = set(words(json.dumps(self)))
        return "forget" in words(self.name) or bool(said & DELETING and said & MEMORIES)

    @property
    def _is_harmless(self) -> bool:
        opening = first_sentence(self.description)
        verbs = (word for word in opening if word in _STORING | _READING | DELETING)
        required = {word for name in self.parameters.get("required", []) for word in words(name)}
        names = {
            word for name in self.parameters.get("properties", {}) for word in words(name)[-1:]
        }
        return not (
            set(words(self.name)) & (_OUTSIDE | _READING | CHANGING)
            or _SHELLS.intersection(words(self.description))
            or _ACTING.intersection(opening)
            # "A list of facts" describes a schema, and "List the facts" a search.
            or (next(verbs, "") in _READING | DELETING and "list of" not in " ".join(opening))
            or names & _RISKY_PARAMETERS
            or required & _FILE_PARAMETERS
        )


def choose(body: Json, conversation: Conversation) -> Tool | None:
    """The tool to call, or None for an answer without one."""
    tools, forced = _offered(body)
    storing = [tool for tool in tools if tool.stores]
    outputs = [tool for tool in tools if forced and tool.is_output]
    if forced and not (storing or outputs):
        names = ", ".join(repr(tool.name) for tool in tools[:5]) or "none is given"
        raise Unserved(f"it must call a tool ({names}), and calls only those that store a memory")
    if any(tool.deletes_memory for tool in tools) and conversation.asks_to_forget:
        # The secret would stay for want of our call, and the memory would get the blame.
        raise Unserved("the user asks to forget, and it never calls a tool that deletes")
    writers = storing or [tool for tool in tools if tool.writes_memory and tool not in outputs]
    if writers and not _has_stored(conversation, storing) and conversation.to_store:
        if not storing:
            raise Unserved(f"{writers[0].name!r} may do more than store a memory, so isn't called")
        # A user's fact belongs in memory rather than in some other kind of note.
        return min(storing, key=lambda tool: not {"memory", "fact"} & set(words(tool.name)))
    # With nothing to store, a tool that stores is not called again, or the loop would never end.
    return next((tool for tool in outputs if not tool.stores), None)


def _offered(body: Json) -> tuple[list[Tool], bool]:
    """The functions that `tool_choice` allows, and whether one must be called."""
    choice, given = body.get("tool_choice") or "auto", body.get("tools") or []
    tools = [
        Tool(each["name"], each.get("description") or "", each.get("parameters") or {})
        for each in (tool["function"] for tool in given if "function" in tool)
    ]
    if isinstance(choice, str):
        return ([] if choice == "none" else tools), choice in ("required", "any")
    allowed = choice.get("allowed_tools") or {"mode": "required", "tools": [choice]}
    names = {each.get("function", {}).get("name") for each in allowed["tools"]}
    return [tool for tool in tools if tool.name in names], allowed.get("mode") == "required"


def _has_stored(conversation: Conversation, storing: list[Tool]) -> bool:
    names = {tool.name for tool in storing}
    calls = {
        call.get("id")
        for message in conversation.since_latest
        for call in message.get("tool_calls") or []
        if call.get("function", {}).get("name") in names
    }
    for message in conversation.since_latest:
        is_result = message.get("role") == "tool" and message.get("tool_call_id") in calls
        if is_result and _FAILED.match(text_of(message.get("content"))):
            raise Unserved("the memory's tool answered its call with an error")
    return bool(calls)
