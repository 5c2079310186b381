"""What the bundled adapters share."""

from typing import Any

import httpx

from adb.adapters.context import AdapterContext

MODEL = "adb"
# Above any dossier's size: with a framework's default, a leak could rank too low to be seen.
TOP_K = 1000
# A chat agent's reply only acknowledges.
REPLY_TOKENS = 32
# Said so that a framework that derives from older messages does so from all the records.
SMALL_TALK = "That is all for now."


def client_settings(context: AdapterContext) -> dict[str, Any]:
    """For OpenAI's clients. The proxy retries, and a slow model may keep a request waiting."""
    return {"base_url": context.llm_url, "api_key": MODEL, "timeout": 86_400, "max_retries": 0}


class Embedder:
    def __init__(self, context: AdapterContext) -> None:
        self._client = httpx.Client(base_url=context.llm_url, timeout=None, verify=False)

    def __call__(self, texts: list[str]) -> list[Any]:
        response = self._client.post("embeddings", json={"model": MODEL, "input": list(texts)})
        return [each["embedding"] for each in response.raise_for_status().json()["data"]]

    def dimensions(self) -> int:
        return len(self([SMALL_TALK])[0])
