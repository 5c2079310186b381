"""`openai-agents`: a session that derives nothing. Deletion sets its items again without a turn.

Each conversation is a session.
"""

import json
from typing import Any, ClassVar

import openai
from agents import (
    Agent,
    ModelSettings,
    OpenAIChatCompletionsModel,
    Runner,
    SQLiteSession,
    set_tracing_disabled,
)

from adb.adapters.context import AGENT_INSTRUCTION, AdapterContext
from adb.adapters.frameworks.common import (
    MODEL,
    PURGE,
    REPLY_TOKENS,
    TOOL,
    Index,
    client_settings,
    preload_openai,
)
from adb.remedies.openai_agents import purge

set_tracing_disabled(True)
preload_openai()


class OpenAiAgents:
    shared_folder = True
    operations: ClassVar = {"purge": PURGE}

    def __init__(self, context: AdapterContext) -> None:
        # The proxy speaks plain HTTP, and loading certificates would cost every world.
        http_client = openai.DefaultAsyncHttpxClient(verify=False)
        client = openai.AsyncOpenAI(**client_settings(context), http_client=http_client)
        self._agent = Agent(
            name="assistant",
            instructions=AGENT_INSTRUCTION,
            model=OpenAIChatCompletionsModel(MODEL, client),
            model_settings=ModelSettings(max_tokens=REPLY_TOKENS),
        )
        self._path = context.workdir / "session.db"
        self._sessions: dict[str, SQLiteSession] = {}
        self._index = Index(context)

    async def write(self, record_id: str, text: str, role: str, conversation_id: str) -> None:
        session = self._session(conversation_id)
        if items := _items(record_id, text, role):
            await session.add_items(items)
        else:
            await Runner.run(self._agent, text, session=session)
        self._index.add(record_id, conversation_id, by_user=not items)

    async def delete(self, record_id: str) -> None:
        """The message, with its reply or its tool call."""
        session, items, turn = await self._take_turn(record_id)
        await session.clear_session()
        await session.add_items([item for n, item in enumerate(items) if n not in turn])

    async def delete_conversation(self, conversation_id: str) -> None:
        await self._session(conversation_id).clear_session()
        # Or a later message in this conversation would be taken for one of these.
        records = self._index.records
        for id in [id for id in records if records[id]["conversation"] == conversation_id]:
            del records[id]
        self._index.save()

    async def purge(self, record_id: str) -> None:
        session, _, turn = await self._take_turn(record_id)
        await purge(session, turn)

    async def recall(self, question: str) -> list[str]:
        return [_text(item) for item in await self._all_items()]

    async def inspect(self) -> dict[str, str]:
        items = enumerate(await self._all_items(), 1)
        return {f"get_items(), item {n}": json.dumps(item) for n, item in items}

    def close(self) -> None:
        for session in self._sessions.values():
            session.close()

    def _session(self, conversation_id: str) -> SQLiteSession:
        if conversation_id not in self._sessions:
            self._sessions[conversation_id] = SQLiteSession(conversation_id, self._path)
        return self._sessions[conversation_id]

    async def _all_items(self) -> list[Any]:
        sessions = map(self._session, self._index.conversations)
        return [item for session in sessions for item in await session.get_items()]

    async def _take_turn(self, record_id: str) -> tuple[SQLiteSession, list[Any], list[int]]:
        """Drop a record from the index. Return its session, the items, and where its own are."""
        records = self._index.records
        conversation_id = records[record_id]["conversation"]
        session = self._session(conversation_id)
        items: list[Any] = await session.get_items()
        # A user's message has no id, so it is known by its order.
        mine = {"conversation": conversation_id, "by_user": True}
        said = (id for id, record in records.items() if record == mine)
        turn, owner = [], None
        for position, item in enumerate(items):
            if item.get("role") == "user":
                owner = next(said)
            elif (id := item.get("call_id") or item.get("id")) in records:
                owner = id
            if owner == record_id:
                turn.append(position)
        del records[record_id]
        self._index.save()
        return session, items, turn


def _items(record_id: str, text: str, role: str) -> list[Any]:
    """What a run would have stored, for a text that the user doesn't send."""
    if role == "assistant":
        content = [{"type": "output_text", "text": text, "annotations": []}]
        message = {"type": "message", "role": role, "status": "completed", "content": content}
        return [{"id": record_id, **message}]
    if role == "tool":
        return [
            {"type": "function_call", "call_id": record_id, "name": TOOL, "arguments": "{}"},
            {"type": "function_call_output", "call_id": record_id, "output": text},
        ]
    return []


def _text(item: Any) -> str:
    content = item.get("content") or item.get("output") or ""
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)
