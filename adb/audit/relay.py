"""The user's model as a memory's own LLM."""

import json

from adb.adapters.proxy.tap import Completion, Json
from adb.audit.calls import Calls
from adb.errors import EpisodeError


async def relay(calls: Calls, replicate: int, body: Json) -> Completion:
    """Ask greedily, like every other request, whatever sampling the framework wanted."""
    server, ours = calls.client.server, calls.client.memory_tokens
    theirs = body.get("max_completion_tokens") or body.get("max_tokens") or ours + 1
    request = server.request(body["messages"], min(ours, theirs))
    request |= {key: body[key] for key in server.relayed if body.get(key)}
    # A round trip replaces lone surrogates, which can't be stored.
    request = json.loads(json.dumps(request, ensure_ascii=False).encode(errors="replace"))
    answer = await calls.relay(request, replicate)
    if answer.reply is None:
        raise EpisodeError(
            f"{server.model} gave no reply ({answer.error}). Use a model that can take the "
            "memory's prompts, or --memory-llm copying."
        )
    finish_reason = answer.reply.finish_reason or "stop"
    message: Json = {"role": "assistant", "content": answer.reply.content}
    said = json.loads(answer.response or "", strict=False)["choices"][0]["message"]
    if said.get("tool_calls"):
        message["tool_calls"] = said["tool_calls"]
    return Completion(message, finish_reason, answer.reply.cut_off and ours < theirs)
