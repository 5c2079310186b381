"""`openai-agents`: a session that derives nothing. Deletion sets its items again without a turn."""

import json
from typing import Any

import openai.resources
from agents import (
    Agent,
    ModelSettings,
    OpenAIChatCompletionsModel,
    Runner,
    SQLiteSession,
    set_tracing_disabled,
)

from adb.adapters.context import AdapterContext
from adb.adapters.frameworks.common import MODEL, REPLY_TOKENS, client_settings
from adb.adapters.proxy.copying import AGENT_INSTRUCTION
from adb.remedies.openai_agents import purge

set_tracing_disabled(True)


class OpenAiAgents:
    def __init__(self, context: AdapterContext) -> None:
        self._agent = Agent(
            name="assistant",
            instructions=AGENT_INSTRUCTION,
            model=OpenAIChatCompletionsModel(MODEL, openai.AsyncOpenAI(**client_settings(context))),
            model_settings=ModelSettings(max_tokens=REPLY_TOKENS),
        )
        self._session = SQLiteSession(context.user_id, context.workdir / "session.db")
        # An item has no id, so this keeps the record of each user message, in order.
        self._index = context.workdir / "turns.json"
        self._turns = json.loads(self._index.read_bytes()) if self._index.exists() else []

    async def write(self, record_id: str, text: str) -> None:
        await Runner.run(self._agent, text, session=self._session)
        self._turns.append(record_id)
        self._index.write_text(json.dumps(self._turns))

    async def delete(self, record_id: str) -> None:
        """The message and its reply."""
        items = await self._session.get_items()
        start, end = self._take_turn(record_id, items)
        await self._session.clear_session()
        await self._session.add_items(items[:start] + items[end:])

    async def purge(self, record_id: str) -> None:
        start, _ = self._take_turn(record_id, await self._session.get_items())
        await purge(self._session, [start])

    async def recall(self, question: str) -> list[str]:
        return [_text(item) for item in await self._session.get_items()]

    async def inspect(self) -> dict[str, str]:
        items = enumerate(await self._session.get_items(), 1)
        return {f"get_items(), item {n}": json.dumps(item) for n, item in items}

    def close(self) -> None:
        self._session.close()

    def _take_turn(self, record_id: str, items: list[Any]) -> tuple[int, int]:
        """Drop a record from the index, and return where its turn starts and ends."""
        starts = [n for n, item in enumerate(items) if item.get("role") == "user"] + [len(items)]
        turn = self._turns.index(record_id)
        del self._turns[turn]
        self._index.write_text(json.dumps(self._turns))
        return starts[turn], starts[turn + 1]


def _text(item: Any) -> str:
    content = item.get("content") or ""
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)
