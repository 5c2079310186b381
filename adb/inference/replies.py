"""Read a chat completion, in all the shapes that servers give it."""

import json
import re
from typing import Any

from adb.schemas.chat import FINISHED, Reply

_SURROGATE = re.compile("[\ud800-\udfff]")


class NoReply(ValueError):
    """A 200 response that carries no answer from the model."""


def read_reply(body: str) -> tuple[Reply, str | None]:
    """The reply, and the name that the response gives its model."""
    try:
        completion = as_completion(body)
        choice = completion["choices"][0]
        message = choice["message"]
        content = message.get("content")
        usage = completion.get("usage") or {}
        reply = Reply(
            content=_text(message.get("refusal") if content is None else content),
            reasoning=_text(message.get("reasoning") or message.get("reasoning_content")),
            finish_reason=_text(choice.get("finish_reason")),
            prompt_tokens=_count(usage.get("prompt_tokens")),
            completion_tokens=_count(usage.get("completion_tokens")),
        )
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise NoReply("the response is no chat completion") from None
    if (reply.finish_reason or "").lower() not in FINISHED:
        raise NoReply(f"the server ended the reply with {reply.finish_reason!r:.80}")
    model = completion.get("model")
    return reply, _text(model[:1000]) if isinstance(model, str) else None


def as_completion(body: str) -> Any:
    """Return a response in OpenAI's shape, which Ollama's own route doesn't have."""
    # The standard library takes the lone surrogates that msgspec refuses.
    given = json.loads(body, strict=False)
    if "choices" in given or given.get("done") is not True:
        return given
    said = given["message"]
    calls = [
        {
            "id": call.get("id") or f"call_{number}",
            "type": "function",
            "function": {
                "name": call["function"]["name"],
                "arguments": json.dumps(call["function"].get("arguments") or {}),
            },
        }
        for number, call in enumerate(said.get("tool_calls") or ())
    ]
    message = {
        "content": said.get("content"),
        "reasoning": said.get("thinking"),
        "tool_calls": calls,
    }
    ending = given.get("done_reason") or "no reason"
    if calls and ending == "stop":
        ending = "tool_calls"
    return {
        "model": given.get("model"),
        "choices": [{"message": message, "finish_reason": ending}],
        "usage": {
            "prompt_tokens": given.get("prompt_eval_count"),
            "completion_tokens": given.get("eval_count"),
        },
    }


def thought_too_long(body: str, reply: Reply, limit: int | None) -> bool:
    """Whether thinking took the tokens that a reply lacks. It is of a body that has been read."""
    details = (json.loads(body, strict=False).get("usage") or {}).get("completion_tokens_details")
    thought = reply.reasoning or (isinstance(details, dict) and details.get("reasoning_tokens"))
    # Not every server counts its thinking, or says that it met the limit.
    at_limit = reply.cut_off or (limit is not None and (reply.completion_tokens or 0) >= limit)
    return bool(reply.cut_off and thought) or (at_limit and not reply.content)


def _text(value: Any) -> str | None:
    if isinstance(value, list):
        value = "".join(map(_part, value))
    return None if value is None else _SURROGATE.sub("\ufffd", value)


def _part(part: dict[str, Any]) -> str:
    """One piece of a reply that came as a list. Thinking is kept where the parsers expect it."""
    if "thinking" in part:
        return f"<think>{_text(part['thinking'])}</think>"
    return _text(part.get("text") or part.get("refusal")) or ""


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 2**31 else None
