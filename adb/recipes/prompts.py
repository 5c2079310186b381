"""An application's context, read from the prompt that it sends to our URL."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from adb.adapters.proxy.request_log import Completion, Json, RequestLog
from adb.errors import EpisodeError
from adb.recipes.sending import flatten

# It ends each question that is only a look. A scripted reply can match it.
TAG = "adb-look"


class Prompts:
    """Stands before the LLM, and keeps the prompts that a tagged question brings about."""

    def __init__(self, requests: RequestLog) -> None:
        self._chat = requests.chat
        self._seen: dict[str, list[str]] = {}
        requests.chat = self._answer

    @contextmanager
    def of(self, question: str) -> Iterator[tuple[str, list[str]]]:
        """Give the text to send, and a list that gains each prompt which holds that text."""
        tag = f"{TAG}-{secrets.token_hex(4)}"
        seen = self._seen[tag] = []
        try:
            yield f"{question} ({tag})", seen
        finally:
            del self._seen[tag]
        if not seen:
            raise EpisodeError(
                "The question never reached adb's LLM, so there is no prompt to read. "
                "Point the application at $llm."
            )

    async def _answer(self, body: Json) -> Completion:
        [prompt] = flatten([body])
        waiting = [seen for tag, seen in self._seen.items() if tag in prompt]
        for seen in waiting:
            seen.append(prompt)
        completion = await self._chat(body)
        if waiting and _is_prose(completion):
            # A reply that copied the prompt would be stored, and so looking would make copies.
            return Completion.of_text("OK.")
        return completion


def _is_prose(completion: Completion) -> bool:
    if completion.message.get("tool_calls"):
        return False
    try:
        json.loads(completion.message.get("content") or "")
    except ValueError:
        return True
    return False
