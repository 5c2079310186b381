"""Hugging Face's Text Generation Inference."""

from collections.abc import Sequence
from typing import Self

import msgspec

from adb.inference.dialects.base import Listed, Rendered, Server, ask_about_prompt, pick_model
from adb.inference.http import Http
from adb.schemas.chat import Message


class _Info(msgspec.Struct):
    model_id: str
    max_total_tokens: int
    model_sha: str | None = None
    max_input_tokens: int | None = None
    max_concurrent_requests: int | None = None
    version: str | None = None


class _Tokenized(msgspec.Struct):
    templated_text: str
    tokenize_response: list[msgspec.Raw]


class Tgi(Server):
    dialect = "tgi"
    has_health = True
    # TGI generates in rounds of this size, and past one round it can stop early or overshoot.
    max_reply_tokens = 1024
    # Its response_format is not OpenAI's.
    relayed = ("tools", "tool_choice", "stop")

    @classmethod
    async def recognise(cls, http: Http, wanted: str | None) -> Self | None:
        info = (await http.probe("/info")).decode(_Info)
        if info is None:
            return None
        pick_model(http, [Listed(info.model_id, aliases=["tgi"])], wanted)
        return cls(
            model=info.model_id,
            revision=info.model_sha,
            version=info.version,
            slots=info.max_concurrent_requests,
            context_tokens=info.max_total_tokens,
            input_tokens=info.max_input_tokens,
        )

    def request(self, messages: Sequence[Message], max_tokens: int) -> dict[str, object]:
        # Any other name is tried as an adapter's.
        return super().request(messages, max_tokens) | {"model": "tgi"}

    async def render(self, http: Http, request: dict[str, object]) -> Rendered | None:
        found = await ask_about_prompt(http, "/chat_tokenize", request, _Tokenized)
        return Rendered(found.templated_text, len(found.tokenize_response)) if found else None
