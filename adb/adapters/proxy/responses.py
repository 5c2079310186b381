"""OpenAI's Responses API, translated to and from the chat form that every LLM here takes."""

import secrets
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from adb.adapters.proxy.request_log import Completion, Json
from adb.errors import EpisodeError

_ADVICE = "Send the whole conversation in `input`, or use /chat/completions."


class _Request(msgspec.Struct):
    input: str | list[Json] = []
    instructions: str | None = None
    previous_response_id: str | None = None
    tools: list[Json] | None = None
    tool_choice: str | Json | None = None
    text: Json | None = None
    max_output_tokens: int | None = None


class _Stored(NamedTuple):
    previous: str | None
    messages: list[Json]


class Responses:
    """One world's responses. They are kept, as OpenAI keeps them, for `previous_response_id`."""

    def __init__(self) -> None:
        self._stored: dict[str, _Stored] = {}

    def earlier(self, body: Json) -> list[Json]:
        """The messages that the model is shown although the request only names them."""
        turns, id = [], body.get("previous_response_id")
        while id:
            if id not in self._stored:
                raise EpisodeError(f"/responses has no {id!r} in this world. {_ADVICE}")
            id, messages = self._stored[id]
            turns.append(messages)
        return [message for messages in reversed(turns) for message in messages]

    def delete(self, id: str) -> bool:
        return self._stored.pop(id, None) is not None

    def to_chat(self, body: Json) -> Json:
        asked = msgspec.convert(body, _Request)
        for key in ("conversation", "prompt", "background"):
            if body.get(key):
                raise EpisodeError(f"/responses is served without `{key}`. {_ADVICE}")
        system = [{"role": "system", "content": asked.instructions}] if asked.instructions else []
        if not (messages := [*system, *self.earlier(body), *_messages(asked.input)]):
            raise EpisodeError("/responses was sent no `input`.")
        # Hosted tools, such as web search, run at OpenAI. Here there is nothing to run them.
        tools = [_nested(tool, "function") for tool in asked.tools or [] if _is_function(tool)]
        form = (asked.text or {}).get("format") or {}
        chat = {
            "messages": messages,
            "tools": tools,
            "tool_choice": _tool_choice(asked.tool_choice, bool(tools)),
            "response_format": _nested(form, "json_schema") if "schema" in form else form,
            "max_tokens": asked.max_output_tokens,
        }
        chat = {key: value for key, value in chat.items() if value}
        if tools and body.get("parallel_tool_calls") is False:
            chat["parallel_tool_calls"] = False
        return chat

    def from_chat(self, body: Json, completion: Completion, model: str) -> Json:
        cut = completion.finish_reason == "length"
        output = list(_output(completion.message, "incomplete" if cut else "completed"))
        id, previous = _new_id("resp"), body.get("previous_response_id")
        if body.get("store") is not False:
            said = _messages(body.get("input", [])) + _messages(output)
            self._stored[id] = _Stored(previous, said)
        return {
            "id": id,
            "object": "response",
            "created_at": 0,
            "model": model,
            "status": "incomplete" if cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "error": None,
            "output": output,
            "previous_response_id": previous,
            "parallel_tool_calls": False,
            "tool_choice": body.get("tool_choice") or "auto",
            "tools": body.get("tools") or [],
            "text": body.get("text") or {"format": {"type": "text"}},
            "usage": {
                **dict.fromkeys(["input_tokens", "output_tokens", "total_tokens"], 0),
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens_details": {"reasoning_tokens": 0},
            },
        }


def events(response: Json) -> list[Json]:
    """A finished response as a stream. Clients build it up from these, so none is left out."""
    return [
        {"type": f"response.{name}", "sequence_number": n} | fields
        for n, (name, fields) in enumerate(_events(response))
    ]


def _events(response: Json) -> Iterator[tuple[str, Json]]:
    begun = {"status": "in_progress"}
    for name in ("created", "in_progress"):
        yield name, {"response": response | begun | {"output": [], "usage": None}}
    for index, item in enumerate(response["output"]):
        at = {"output_index": index}
        within = at | {"item_id": item["id"]}
        if item["type"] == "function_call":
            yield "output_item.added", at | {"item": item | begun | {"arguments": ""}}
            yield "function_call_arguments.delta", within | {"delta": item["arguments"]}
            whole = {"name": item["name"], "arguments": item["arguments"]}
            yield "function_call_arguments.done", within | whole
        else:
            [part] = item["content"]
            within["content_index"] = 0
            yield "output_item.added", at | {"item": item | begun | {"content": []}}
            yield "content_part.added", within | {"part": part | {"text": ""}}
            yield "output_text.delta", within | {"delta": part["text"], "logprobs": []}
            yield "output_text.done", within | {"text": part["text"], "logprobs": []}
            yield "content_part.done", within | {"part": part}
        yield "output_item.done", at | {"item": item}
    yield response["status"], {"response": response}


def _messages(items: str | list[Json]) -> list[Json]:
    if isinstance(items, str):
        return [{"role": "user", "content": items}]
    messages: list[Json] = []
    for item in items:
        kind = item.get("type") or ("message" if "role" in item else "item_reference")
        if kind == "message":
            # Few chat templates know the developer role.
            role = "system" if item["role"] == "developer" else item["role"]
            messages.append({"role": role, "content": _text(item["content"])})
        elif kind == "function_call":
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": ""})
            function = {"name": item["name"], "arguments": item["arguments"]}
            call = {"id": item["call_id"], "type": "function", "function": function}
            messages[-1].setdefault("tool_calls", []).append(call)
        elif kind == "function_call_output":
            result = {"tool_call_id": item["call_id"], "content": _text(item["output"])}
            messages.append({"role": "tool"} | result)
        elif kind != "reasoning":
            raise EpisodeError(f"/responses is served without {kind!r} items. {_ADVICE}")
    return messages


def _text(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return content
    if other := [part for part in content if "text" not in part and "refusal" not in part]:
        raise EpisodeError(f"/responses takes only text, not {other[0].get('type')!r}. Send text.")
    return "\n".join(part.get("text") or part.get("refusal") or "" for part in content)


def _output(message: Json, status: str) -> Iterator[Json]:
    calls = message.get("tool_calls") or []
    if message.get("content") or not calls:
        part: Json = {
            "type": "output_text",
            "text": message.get("content") or "",
            "annotations": [],
        }
        about = {"type": "message", "id": _new_id("msg"), "status": status}
        yield about | {"role": "assistant", "content": [part]}
    for call in calls:
        arguments = call["function"]["arguments"]
        if not isinstance(arguments, str):  # Some servers send an object.
            arguments = msgspec.json.encode(arguments).decode()
        yield {
            "type": "function_call",
            "id": _new_id("fc"),
            "status": status,
            "call_id": str(call.get("id") or _new_id("call")),
            "name": call["function"]["name"],
            "arguments": arguments,
        }


def _tool_choice(choice: str | Json | None, has_functions: bool) -> Any:
    if choice in (None, "auto", "none"):
        return choice if has_functions else None
    if has_functions and isinstance(choice, str):
        return choice
    if has_functions and isinstance(choice, dict):
        if _is_function(choice):
            return _nested(choice, "function")
        if choice.get("type") == "allowed_tools":
            tools = [_nested(each, "function") for each in choice["tools"] if _is_function(each)]
            return _nested(choice | {"tools": tools}, "allowed_tools")
    raise EpisodeError(
        "/responses runs no hosted tool, and `tool_choice` forces one. Use functions."
    )


def _is_function(tool: Json) -> bool:
    return tool.get("type") == "function"


def _nested(flat: Json, kind: str) -> Json:
    """The chat form has under a key of its type what this one has beside the type."""
    return {"type": kind, kind: {k: v for k, v in flat.items() if k != "type" and v is not None}}


def _new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"
