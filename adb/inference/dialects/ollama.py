"""Ollama. It cuts a prompt that is too long, and answers as if it hadn't."""

from typing import Self

import msgspec

from adb.inference.dialects.base import Listed, Rendered, Server, list_models, pick_model
from adb.inference.http import Http

_SMALLEST_DEFAULT_CONTEXT = 4096
_TEMPLATE_ALLOWANCE = 256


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
    cuts_prompts = True
    unchecked = (
        "Ollama cuts a prompt that is too long in silence, which would hide a leak, and can't "
        "count its tokens beforehand. adb counts a token for every byte and refuses what may not "
        "fit. To make room, raise OLLAMA_CONTEXT_LENGTH."
    )

    @classmethod
    async def recognise(cls, http: Http, wanted: str | None) -> Self | None:
        about = (await http.probe("/api/version")).decode(_Version)
        if about is None:
            return None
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

    async def render(self, http: Http, request: dict[str, object]) -> Rendered | None:
        chat = {
            "model": self.model,
            "messages": request["messages"],
            "stream": False,
            "truncate": False,
            "_debug_render_only": True,
            # An old version ignores that, and answers.
            "options": {"num_predict": 1},
        }
        shown = (await http.probe("/api/chat", chat)).decode(_Debugged)
        text = shown.prompt.rendered_template if shown else None
        # No token is shorter than a byte, so this can only overestimate.
        guess = len(msgspec.json.encode(request["messages"])) + _TEMPLATE_ALLOWANCE
        return Rendered(text, max(guess, len((text or "").encode())))
