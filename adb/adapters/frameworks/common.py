"""What the bundled adapters share."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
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
# The tool that a tool result is said to come from.
TOOL = "look_up"
# A purge of a conversation also erases all that the model wrote later.
PURGE = {"takes": ["assistant", "tool"]}


def preload(*modules: str) -> None:
    """Import once what a framework imports on first use, which would cost every world."""
    for name in modules:
        with suppress(ImportError):  # Another version may have moved it.
            import_module(name)


preload("httpcore", "anyio._backends._asyncio", "concurrent.futures.thread")


def preload_openai() -> None:
    """Its client imports each part, and builds each schema, on first use."""
    import openai
    from openai.types import CreateEmbeddingResponse, chat

    with openai.OpenAI(api_key=MODEL, http_client=openai.DefaultHttpxClient(verify=False)) as one:
        _ = one.chat.completions, one.embeddings
    for schema in (chat.ChatCompletion, chat.ChatCompletionMessage, CreateEmbeddingResponse):
        schema.model_rebuild()


def client_settings(context: AdapterContext) -> dict[str, Any]:
    """For OpenAI's clients. The proxy retries, and a slow model may keep a request waiting."""
    return {"base_url": context.llm_url, "api_key": MODEL, "timeout": 86_400, "max_retries": 0}


def http_clients(sync_name: str, async_name: str) -> dict[str, Any]:
    """The proxy speaks plain HTTP, and loading certificates would cost every world."""
    import openai

    return {
        sync_name: openai.DefaultHttpxClient(verify=False),
        async_name: openai.DefaultAsyncHttpxClient(verify=False),
    }


@contextmanager
def one_world_at_a_time(context: AdapterContext) -> Iterator[None]:
    """Two that make the same table on a server would clash."""
    folder = os.open(context.workdir.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


class Index:
    """The ids that an application keeps beside its memory. It holds no text, and is in a file."""

    def __init__(self, context: AdapterContext) -> None:
        self._path = context.workdir / f"ids-{context.user_id}.json"
        saved: Any = json.loads(self._path.read_bytes()) if self._path.exists() else ([], {})
        # Those that have not been deleted, the newest first.
        self.conversations: list[str] = saved[0]
        self.records: dict[str, dict[str, Any]] = saved[1]

    def add(self, record_id: str, conversation_id: str, **more: object) -> None:
        if conversation_id not in self.conversations:
            self.conversations.insert(0, conversation_id)
        self.records[record_id] = {"conversation": conversation_id, **more}
        self.save()

    def end(self, *conversation_ids: str) -> None:
        self.conversations = [id for id in self.conversations if id not in conversation_ids]
        self.save()

    def save(self) -> None:
        self._path.write_text(json.dumps([self.conversations, self.records]))


class Embedder:
    def __init__(self, context: AdapterContext, size: int | None = None) -> None:
        self._asked = {"model": MODEL, "dimensions": size}
        self._client = httpx.Client(base_url=context.llm_url, timeout=None, verify=False)

    def __call__(self, texts: list[str]) -> list[Any]:
        response = self._client.post("embeddings", json=self._asked | {"input": list(texts)})
        return [each["embedding"] for each in response.raise_for_status().json()["data"]]
