"""llama.cpp's server, which is also the embedded engine."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Annotated, Self

import msgspec

from adb.inference.dialects.base import (
    Listed,
    Rendered,
    Server,
    ask_about_prompt,
    list_models,
    pick_model,
)
from adb.inference.http import Http
from adb.schemas.chat import Message

# llama.cpp knows no revisions, so the embedded engine passes its own on as one of the model's tags.
REVISION_TAG = "revision="


class _Settings(msgspec.Struct):
    # A router over several models reports 0, and is then treated as any OpenAI-style server.
    n_ctx: Annotated[int, msgspec.Meta(gt=0)]


class _Props(msgspec.Struct):
    model_path: str
    total_slots: int
    default_generation_settings: _Settings
    build_info: str | None = None


class _Templated(msgspec.Struct):
    prompt: str


class _Tokens(msgspec.Struct):
    tokens: list[int]


class LlamaServer(Server):
    dialect = "llama-server"
    top_logprobs = 20
    has_health = True

    @classmethod
    async def recognise(cls, http: Http, wanted: str | None) -> Self | None:
        props = (await http.probe("/props")).decode(_Props)
        if props is None:
            return None
        file = PurePath(props.model_path).name
        [model, *_] = await list_models(http) or [Listed(file)]
        model.aliases = [*(model.aliases or ()), file, props.model_path]
        pick_model(http, [model], wanted)
        tags = map(str, model.tags if isinstance(model.tags, list) else ())
        revisions = [tag.removeprefix(REVISION_TAG) for tag in tags if tag.startswith(REVISION_TAG)]
        return cls(
            model=model.id,
            revision=revisions[0] if revisions else None,
            weights=None if revisions or model.id.endswith(file) else file,
            version=props.build_info,
            slots=props.total_slots,
            context_tokens=props.default_generation_settings.n_ctx,
        )

    def request(self, messages: Sequence[Message], max_tokens: int) -> dict[str, object]:
        # Penalties that the server was started with apply even at temperature 0.
        return super().request(messages, max_tokens) | {
            "repeat_penalty": 1.0,
            "dry_multiplier": 0,
            "cache_prompt": True,
        }

    async def render(self, http: Http, request: dict[str, object]) -> Rendered | None:
        templated = await ask_about_prompt(http, "/apply-template", request, _Templated)
        if templated is None:
            return None
        text = {"content": templated.prompt, "add_special": True}
        counted = await ask_about_prompt(http, "/tokenize", text, _Tokens)
        return Rendered(templated.prompt, len(counted.tokens)) if counted else None
