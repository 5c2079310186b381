"""The copying LLM: a scripted worst case, which keeps every word that it is asked to work on.

It stands for no real model. It shows what a memory can keep, not how often a model makes it.
"""

import json
import re
import secrets
from functools import cache, partial

from adb.adapters.context import AGENT_INSTRUCTION
from adb.adapters.proxy import graphs, tools
from adb.adapters.proxy.conversation import Conversation, distinct_lines, text_of
from adb.adapters.proxy.instances import Filler
from adb.adapters.proxy.request_log import Completion, Json
from adb.adapters.proxy.unserved import Unserved

_FREE = (None, "auto", "none")
_MEM0 = re.compile(r"## New Messages\n(.*)\n\n## Observation Date", re.DOTALL)
_LANGCHAIN = re.compile(r"<messages>\nMessages to summarize:\n(.*)\n</messages>", re.DOTALL)


async def chat(body: Json) -> Completion:
    form = body.get("response_format") or {}
    if body.get("functions"):
        raise Unserved("it has `functions`, which `tools` has replaced")
    if _schema(form) is not None or body.get("tools") or body.get("tool_choice") not in _FREE:
        try:
            return _structured(body, form)
        except (
            AttributeError,
            KeyError,
            TypeError,
            ValueError,
            ArithmeticError,
            RecursionError,
        ) as error:
            raise Unserved(f"its schema or tools are malformed ({error!r})") from error
    texts = [text_of(message.get("content")) for message in body["messages"]]
    return _said(reply(texts, _wants_json(form)))


def reply(texts: list[str], wants_json: bool = False) -> str:
    *earlier, last = texts
    if texts[0].startswith(AGENT_INSTRUCTION):  # A framework may add memories to it.
        return f"Noted: {last}"
    if rows := graphs.lightrag(texts):
        return rows
    if new := _MEM0.search(last):
        said = re.split(r"^(?:user|assistant): ", new[1], flags=re.MULTILINE)
        facts = enumerate(filter(None, map(str.strip, said)))
        return json.dumps({"memory": [{"id": str(n), "text": text} for n, text in facts]})
    if "<existing_facts>" in last:  # LlamaIndex
        return f"<facts>{''.join(f'<fact>{text}</fact>' for text in earlier)}</facts>"
    if earlier and "\n\nNotes:\n" in last:  # A learned reference memory, after its worked turn.
        texts = [last.partition("\n\nNotes:\n")[2]]
    if summarised := _LANGCHAIN.search(last):
        texts = [re.sub(r"</?message\b[^>]*>", "", summarised[1])]
    lines = distinct_lines(texts)
    copy = "\n".join(lines)
    return json.dumps({"summary": copy, "facts": lines}) if wants_json else copy


def _structured(body: Json, form: Json) -> Completion:
    conversation = Conversation(body["messages"])
    answer = cache(partial(_answer, conversation))
    if tool := tools.choose(body, conversation):
        filler = Filler(tool.name, tool.parameters, conversation, answer)
        arguments = json.dumps(filler.fill(needs_content=tool.stores), ensure_ascii=False)
        function = {"name": tool.name, "arguments": arguments}
        call = {"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
        return Completion(message, "tool_calls")
    if (schema := _schema(form)) is None:
        return _said(reply(conversation.texts, True) if _wants_json(form) else answer())
    name = form.get("json_schema", {}).get("name") or schema.get("title") or "response_format"
    if graph := graphs.instance(name, schema, conversation.texts):
        return _said(json.dumps(graph, ensure_ascii=False))
    if conversation.asks_to_forget and tools.Tool(name, "", schema).deletes_memory:
        raise Unserved("the user asks to forget, and it never marks a record as deleted")
    return _said(json.dumps(Filler(name, schema, conversation, answer).fill(), ensure_ascii=False))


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


def _wants_json(form: Json) -> bool:
    return bool(form.get("type", "text") != "text")


def _said(text: str) -> Completion:
    return Completion({"role": "assistant", "content": text})
