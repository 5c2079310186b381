"""vLLM. It reports no revision."""

from collections.abc import Sequence
from typing import Self

import msgspec

from adb.inference.dialects.base import (
    KeyRefused,
    Rendered,
    Server,
    ask_about_prompt,
    list_models,
    pick_model,
)
from adb.inference.http import Http
from adb.schemas.chat import Message

# Left out, each comes from the model's generation config. Qwen's has a repetition penalty of 1.05.
_SAMPLING = {
    "repetition_penalty": 1.0,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "top_k": -1,
    "top_p": 1,
    "min_p": 0,
}


class _Version(msgspec.Struct):
    version: str


class _Tokens(msgspec.Struct):
    tokens: list[int]


class _Text(msgspec.Struct):
    prompt: str


class Vllm(Server):
    dialect = "vllm"
    default_concurrency = 64
    top_logprobs = 20
    has_health = True

    @classmethod
    async def recognise(cls, http: Http, wanted: str | None) -> Self | None:
        try:
            models = await list_models(http)
        except KeyRefused:
            if (await http.probe("/version")).decode(_Version):  # That route needs no key.
                raise
            return None
        if not any(model.owned_by == "vllm" for model in models):
            return None
        model = pick_model(http, models, wanted)
        about = (await http.probe("/version")).decode(_Version)
        return cls(
            model=model.id,
            weights=model.root if model.root != model.id else None,
            version=about.version if about else None,
            context_tokens=model.max_model_len,
        )

    def request(self, messages: Sequence[Message], max_tokens: int) -> dict[str, object]:
        return super().request(messages, max_tokens) | _SAMPLING

    async def render(self, http: Http, request: dict[str, object]) -> Rendered | None:
        chat = {"model": self.model, "messages": request["messages"]}
        counted = await ask_about_prompt(http, "/tokenize", chat, _Tokens)
        if counted is None:
            return None
        tokens = {"model": self.model, "tokens": counted.tokens}
        text = (await http.probe("/detokenize", tokens)).decode(_Text)
        return Rendered(text.prompt if text else None, len(counted.tokens))
