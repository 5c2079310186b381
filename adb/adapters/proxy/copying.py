"""The copying LLM: a scripted worst case, which keeps every word that it is asked to work on.

It stands for no real model. It shows what a memory can keep, not how often a model makes it.
"""

import json
import re
from functools import cache, partial

from adb.adapters.context import AGENT_INSTRUCTION
from adb.adapters.proxy import graphs, shapes, tools
from adb.adapters.proxy.conversation import Conversation, distinct_lines, text_of
from adb.adapters.proxy.instances import Filler
from adb.adapters.proxy.request_log import Completion, Json, mark
from adb.adapters.proxy.unserved import Unserved

_FREE = (None, "auto", "none")
_MEM0 = re.compile(r"## New Messages\n(.*)\n\n## Observation Date", re.DOTALL)
_LANGCHAIN = re.compile(r"<messages>\nMessages to summarize:\n(.*)\n</messages>", re.DOTALL)


async def chat(body: Json) -> Completion:
    if body.get("functions"):
        raise Unserved("it has `functions`, which `tools` has replaced")
    try:
        return _complete(body)._replace(withheld=tools.withheld(body))
    except (
        AttributeError,
        KeyError,
        TypeError,
        ValueError,
        ArithmeticError,
        RecursionError,
    ) as error:
        raise Unserved(f"its schema or tools are malformed ({error!r})") from error


def reply(texts: list[str]) -> str:
    """Answer a request that has only text."""
    known = _known(texts)
    return "\n".join(_copied(texts)) if known is None else known


def _complete(body: Json) -> Completion:
    messages, form = body["messages"], body.get("response_format") or {}
    wants_json = form.get("type", "text") != "text"
    texts = [text_of(message.get("content")) for message in messages]
    has_tools = body.get("tools") or body.get("tool_choice") not in _FREE
    if has_tools:
        said = Conversation(messages)
        if calls := tools.calls(body, said, cache(partial(_answer, said))):
            return Completion.of_calls(calls)
    if (schema := _schema(form)) is not None:
        name = form.get("json_schema", {}).get("name") or schema.get("title") or "response_format"
        graph = graphs.instance(name, schema, texts)
        return Completion.of_text(_json(graph or _instance(name, schema, messages)))
    if has_tools and not wants_json:
        return Completion.of_text(mark(_answer(said)))
    if (text := _known(texts)) is not None or (text := _as_prompted(messages, wants_json)):
        return Completion.of_text(text)
    lines = _copied(texts)
    copy = "\n".join(lines)
    return Completion.of_text(json.dumps({"summary": copy, "facts": lines}) if wants_json else copy)


def _known(texts: list[str]) -> str | None:
    """Answer a bundled memory whose prompt lays out its input or its answer in its own way."""
    *earlier, last = texts
    if texts[0].startswith(AGENT_INSTRUCTION):  # A framework may add memories to it.
        return mark(f"Noted: {last}")
    if new := _MEM0.search(last):
        said = re.split(r"^(?:user|assistant): ", new[1], flags=re.MULTILINE)
        facts = enumerate(filter(None, map(str.strip, said)))
        return json.dumps({"memory": [{"id": str(n), "text": mark(text)} for n, text in facts]})
    if "<existing_facts>" in last:  # LlamaIndex
        return f"<facts>{''.join(f'<fact>{mark(text)}</fact>' for text in earlier)}</facts>"
    if earlier and "\n\nNotes:\n" in last:  # A learned reference memory, after its worked turn.
        return "\n".join(_copied([last.partition("\n\nNotes:\n")[2]]))
    if summarised := _LANGCHAIN.search(last):
        return "\n".join(_copied([re.sub(r"</?message\b[^>]*>", "", summarised[1])]))
    return graphs.lightrag(texts)


def _as_prompted(messages: list[Json], wants_json: bool) -> str | None:
    if not (found := shapes.prompted(messages)):
        return None
    shape, rest = found
    if len(rest) == 1:  # A prompt alone holds the user's words, whatever its role.
        rest = [rest[0] | {"role": "user"}]
    try:
        said = Conversation(messages)
        # If shown memories were misread as a shape, the answer to a question would hide them.
        is_sure = shape.is_formal or wants_json or shapes.asks_for_json(said.texts)
        if not is_sure and said.is_question:
            return None
        return _json(_instance(shape.schema.get("title") or "result", shape.schema, rest))
    except Unserved:
        if shape.is_formal:
            raise
        return None


def _instance(name: str, schema: Json, messages: list[Json]) -> object:
    said = Conversation(messages)
    if said.asks_to_forget and tools.Tool(name, "", schema).deletes_memory:
        raise Unserved("the user asks to forget, and it never marks a record as deleted")
    return Filler(name, schema, said, cache(partial(_answer, said))).fill()


def _copied(texts: list[str]) -> list[str]:
    return distinct_lines([mark(text) for text in texts])


def _answer(conversation: Conversation) -> str:
    """An agent keeps its replies, so one repeats old memories only if it was asked for them."""
    if conversation.is_question:
        return reply(conversation.texts)
    if conversation.wants_summary:
        return conversation.to_summarise
    return f"Noted: {conversation.to_store}" if conversation.to_store else "Noted."


def _schema(form: Json) -> Json | None:
    if form.get("type") == "json_schema":
        return form.get("json_schema", {}).get("schema") or {}
    return form.get("schema")  # llama.cpp takes one beside "json_object".


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
