"""Ollama, by its own chat route. Its /v1 can't turn off the repeat penalty, or cutting a prompt."""

import json
import re
from collections.abc import Sequence
from typing import Any, Self

import msgspec

from adb.errors import InputError
from adb.inference.address import Address
from adb.inference.dialects.base import Listed, Rendered, Server, list_models, pick_model
from adb.inference.http import Http
from adb.schemas.chat import Message

_SMALLEST_DEFAULT_CONTEXT = 4096
# An earlier version ignores `truncate`. A build from source calls itself 0.0.0.
_FIRST_TO_REFUSE, _FROM_SOURCE = (0, 12, 6), (0, 0, 0)
# Left out, each comes from the model's own parameters or from Ollama's defaults.
_SAMPLING = {
    "repeat_penalty": 1.0,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "top_k": 0,
    "top_p": 1,
    "min_p": 0,
    "typical_p": 1,
}
# Every other key of a request is one of its options.
_TOP_LEVEL = ("model", "tools", "think", "format", "keep_alive", "logprobs", "top_logprobs")


class _Version(msgspec.Struct):
    version: str


class _Model(msgspec.Struct):
    name: str
    digest: str | None = None
    context_length: int | None = None


class _Models(msgspec.Struct):
    models: list[_Model]


class _Prompt(msgspec.Struct):
    rendered_template: str


class _Debugged(msgspec.Struct):
    prompt: _Prompt = msgspec.field(name="_debug_info")


class Ollama(Server):
    dialect = "ollama"
    default_concurrency = 1
    relayed = ("tools", "stop", "response_format")
    unchecked = "This Ollama can't show how it templates a prompt, so it might drop a part of one."

    @classmethod
    async def recognise(cls, http: Http, wanted: str | None) -> Self | None:
        about = (await http.probe("/api/version")).decode(_Version)
        if about is None:
            return None
        if _FROM_SOURCE < tuple(map(int, re.findall(r"\d+", about.version)[:3])) < _FIRST_TO_REFUSE:
            raise InputError(
                f"Ollama {about.version} cuts a long prompt in silence, which would hide a leak. "
                "Upgrade it to 0.12.6 or later."
            )
        models = [
            Listed(model.id, aliases=[model.id.removesuffix(":latest")])
            for model in await list_models(http)
        ]
        name = pick_model(http, models, wanted).id
        # The context length shows only while the model is loaded. With no prompt, this loads it.
        await http.probe("/api/generate", {"model": name})
        running = (await http.probe("/api/ps")).decode(_Models) or _Models([])
        model = next((model for model in running.models if model.name == name), _Model(name))
        return cls(
            model=name,
            # The digest covers the weights, the template and the model's own parameters.
            revision=model.digest,
            version=about.version,
            context_tokens=model.context_length or _SMALLEST_DEFAULT_CONTEXT,
        )

    def request(self, messages: Sequence[Message], max_tokens: int) -> dict[str, object]:
        return super().request(messages, max_tokens) | _SAMPLING

    def on_the_wire(self, address: Address, request: dict[str, object]) -> tuple[str, object]:
        options: dict[str, Any] = msgspec.to_builtins(request)
        body = {key: options.pop(key) for key in _TOP_LEVEL if key in options}
        body["messages"] = [_native(message) for message in options.pop("messages")]
        for key in ("max_tokens", "max_completion_tokens"):
            if key in options:
                options["num_predict"] = options.pop(key)
        if isinstance(options.get("stop"), str):
            options["stop"] = [options["stop"]]
        if effort := options.pop("reasoning_effort", None):
            body["think"] = False if effort == "none" else effort
        match options.pop("response_format", None):
            case {"json_schema": {"schema": schema}}:
                body["format"] = schema
            case {"type": "json_object"}:
                body["format"] = "json"
        if isinstance(options.get("options"), dict):
            options |= options.pop("options")
        whole = {"options": options, "stream": False, "truncate": False, "shift": False}
        return f"{address.root}/api/chat", body | whole

    async def render(self, http: Http, request: dict[str, object]) -> Rendered | None:
        """It can't count a prompt beforehand, but it refuses one that is too long."""
        _, chat = self.on_the_wire(http.address, request | {"max_tokens": 1})
        assert isinstance(chat, dict)
        shown = await http.probe("/api/chat", chat | {"_debug_render_only": True})
        debugged = shown.decode(_Debugged)
        return Rendered(debugged.prompt.rendered_template, 0) if debugged else None


def _native(message: dict[str, Any]) -> dict[str, Any]:
    """A framework's message may have its text in parts, and a call's arguments as JSON text."""
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "\n".join(part.get("text", "") for part in content)
    role = "system" if message["role"] == "developer" else message["role"]
    native: dict[str, Any] = message | {"role": role, "content": content}
    for function in (call["function"] for call in native.get("tool_calls") or ()):
        if isinstance(function.get("arguments"), str):
            function["arguments"] = json.loads(function["arguments"] or "{}")
    return native
