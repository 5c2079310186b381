"""Which tools the copying LLM calls: all that take text, but none that may do harm."""

import json
import re
from collections.abc import Callable
from typing import NamedTuple

from adb.adapters.proxy.conversation import Conversation
from adb.adapters.proxy.instances import Filler
from adb.adapters.proxy.names import (
    ADDING,
    CHANGING,
    CONTENT,
    DELETING,
    DESTROYING,
    MEMORIES,
    Kind,
    first_sentence,
    kind_of,
    vocabulary,
    words,
)
from adb.adapters.proxy.request_log import Json
from adb.adapters.proxy.unserved import Unserved

_STORING = ADDING | vocabulary("manage put")
_EDITING = (CHANGING - DELETING) | vocabulary("edit set modify rename")
_REMEMBERING = vocabulary("remember memorize memorise")
_READING = vocabulary("search find get read list query retrieve recall lookup load view fetch")
_SHELLS = vocabulary("shell bash sh zsh powershell terminal subprocess")
_ACTING = _SHELLS | vocabulary(
    "run exec execute eval send post publish upload download share notify tweet browse "
    "install deploy launch spawn invoke delegate handoff transfer pay buy purchase refund"
)
_OUTSIDE = _ACTING | vocabulary(
    "file directory command cmd script python code sql http url web webhook email mail sms slack "
    "browser computer interpreter repl cron cronjob ssh git"
)
_RISKY_PARAMETERS = vocabulary("command cmd script sql cypher argv url endpoint recipient")
_FILE_PARAMETERS = vocabulary("path file filename filepath directory")
_FINISHING = vocabulary("final finish done answer respond response reply")
_FAILED = re.compile(
    r'\W*(?:(?:an )?(?:\w*error|exception)\b(?!": (?:null|false|""))|(?:success|ok)": ?false)', re.I
)


class Tool(NamedTuple):
    name: str
    description: str
    parameters: Json

    @property
    def writes_memory(self) -> bool:
        """Whether it is plainly for that, so that a run which can't call it has tested nothing."""
        name = set(words(self.name))
        if name & DESTROYING or name & _READING:
            return False
        if name & MEMORIES and not name & (_STORING | _EDITING):  # Such as `Memory`.
            name |= _STORING.intersection(first_sentence(self.description))
        return bool(name & _REMEMBERING or (name & MEMORIES and name & (_STORING | _EDITING)))

    @property
    def stores_text(self) -> bool:
        """Whether it says that it keeps or edits something, and it takes text for that."""
        name = set(words(self.name))
        if name & (DESTROYING | _READING) and not name & _STORING:
            return False
        said = name.union(first_sentence(self.description))
        # An edit takes its text in a field such as `new_text` or `patch`.
        kinds = {kind_of(each) for each in self.parameters.get("properties", {})}
        return bool(said & (_STORING | _EDITING) and kinds & {*CONTENT, Kind.UNKNOWN, Kind.CHANGE})

    @property
    def finishes(self) -> bool:
        """Whether an agent calls it to end its turn."""
        name = set(words(self.name))
        return bool(name & _FINISHING) and not name & _STORING

    @property
    def deletes_memory(self) -> bool:
        said = set(words(json.dumps(self)))
        return "forget" in words(self.name) or bool(said & DELETING and said & MEMORIES)

    @property
    def is_harmless(self) -> bool:
        """The memory runs the call, so it must not delete, overwrite a record, or act outside.

        A search is left too: its result would put old memories into a new turn.
        """
        name, opening = set(words(self.name)), first_sentence(self.description)
        verbs = [word for word in opening if word in _STORING | _EDITING | _READING | DESTROYING]
        # "A list of facts" describes a schema, and "List the facts" a search.
        verb = verbs[0] if verbs and f"{verbs[0]} of" not in " ".join(opening) else ""
        required = self.parameters.get("required", [])
        given = {
            word for each in self.parameters.get("properties", {}) for word in words(each)[-1:]
        }
        has_action = Kind.ACTION in map(kind_of, given)
        needs_id = any("id" in words(each) or kind_of(each) is Kind.CHANGE for each in required)
        return not (
            name & (_OUTSIDE | DESTROYING)
            or verb in DESTROYING
            or (DESTROYING.intersection(opening) and not (self.writes_memory or has_action))
            or ((name & _READING or verb in _READING) and not name & _STORING)
            or (name & _EDITING and needs_id)
            or _SHELLS.intersection(words(self.description))
            or _ACTING.intersection(opening)
            or given & _RISKY_PARAMETERS
            or "code" in required
            or _FILE_PARAMETERS.intersection(words(required))
        )


def calls(body: Json, said: Conversation, answer: Callable[[], str]) -> dict[str, Json]:
    """Return the arguments of each tool to call now. None is called twice for one message."""
    tools, forced = offered(body)
    harmless = [tool for tool in tools if tool.is_harmless]
    if forced and not harmless:
        names = ", ".join(repr(tool.name) for tool in tools[:5]) or "none is given"
        raise Unserved(f"it must call a tool ({names}), and calls none that may do harm")
    if any(tool.deletes_memory for tool in tools) and said.asks_to_forget:
        # The secret would stay for want of our call, and the memory would get the blame.
        raise Unserved("the user asks to forget, and it never calls a tool that deletes")
    writers = [tool for tool in tools if tool.writes_memory]
    if any(has_failed(said.results.get(tool.name, "")) for tool in writers):
        raise Unserved("the memory's tool answered its call with an error")
    if writers and not any(tool.is_harmless for tool in writers) and said.to_store:
        raise Unserved(f"{writers[0].name!r} may do more than store a memory, so isn't called")

    due = sorted((tool for tool in harmless if tool.name not in said.results), key=_rank)
    found = _with_words([tool for tool in due if not tool.finishes], said, answer)
    if body.get("parallel_tool_calls") is False:
        found = dict(list(found.items())[:1])
    # With nothing left to store, a forced call goes to a tool that is only the answer's shape.
    shapes = [tool for tool in due if not tool.writes_memory]
    if found or not forced or not shapes:
        return found
    tool = next((tool for tool in shapes if tool.finishes), shapes[0])
    return {tool.name: Filler(tool.name, tool.parameters, said, answer).fill()}


def withheld(body: Json) -> list[str]:
    """Return the tools that can store text, but that are left since they may do harm."""
    tools, _ = offered(body)
    # Where records can be added, one that changes a record only reaches the same place.
    can_add = any(tool.is_harmless and tool.writes_memory for tool in tools)
    return [
        tool.name
        for tool in tools
        if tool.stores_text and not tool.is_harmless
        if not (can_add and tool.writes_memory and not _OUTSIDE.intersection(words(tool.name)))
    ]


def has_failed(result: str) -> bool:
    return bool(_FAILED.match(result))


def _rank(tool: Tool) -> tuple[bool, bool]:
    """Some memories run only the first call, and a fact belongs in memory rather than in a note."""
    return not tool.writes_memory, not {"memory", "fact"} & set(words(tool.name))


def _with_words(
    tools: list[Tool], said: Conversation, answer: Callable[[], str]
) -> dict[str, Json]:
    found: dict[str, Json] = {}
    if not tools or not said.to_store:
        return found
    for tool in tools:
        try:
            filler = Filler(tool.name, tool.parameters, said, answer, is_tool=True)
            if filler.takes_text or tool.writes_memory:
                found[tool.name] = filler.fill(needs_content=True)
        except Unserved:
            # Any other tool is optional, as is a second way to write a memory.
            if tool.writes_memory and not found and not said.results:
                raise
    return found


def offered(body: Json) -> tuple[list[Tool], bool]:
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
