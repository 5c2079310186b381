"""`langgraph`: a checkpointed agent that summarises. Deletion is `RemoveMessage`."""

import sqlite3
from typing import Any

import openai.resources  # noqa: F401  # It loads lazily, which would cost every world.
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.messages import HumanMessage, RemoveMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver

from adb.adapters.context import AdapterContext
from adb.adapters.frameworks.common import MODEL, REPLY_TOKENS, SMALL_TALK, client_settings
from adb.adapters.proxy.copying import AGENT_INSTRUCTION
from adb.remedies.langgraph import purge

_NEVER = 10**9


class LangGraph:
    def __init__(self, context: AdapterContext) -> None:
        self._user_id = context.user_id
        self._thread = {"configurable": {"thread_id": context.user_id}}
        self._connection = sqlite3.connect(
            context.workdir / "checkpoints.db", check_same_thread=False
        )
        saver = SqliteSaver(self._connection)
        llm = ChatOpenAI(model=MODEL, **client_settings(context))

        def agent(summarise_at: int) -> Any:
            trigger, keep = ("messages", summarise_at), ("messages", 1)
            return create_agent(
                llm.model_copy(update={"max_tokens": REPLY_TOKENS}),
                system_prompt=AGENT_INSTRUCTION,
                checkpointer=saver,
                middleware=[SummarizationMiddleware(llm, trigger=trigger, keep=keep)],
            )

        # One thread under two thresholds, so that `consolidate` is when it has grown too long.
        self._agent, self._summarising = agent(_NEVER), agent(2)

    def write(self, record_id: str, text: str) -> None:
        self._agent.invoke({"messages": [HumanMessage(text, id=record_id)]}, self._thread)

    def consolidate(self) -> None:
        self._summarising.invoke({"messages": [HumanMessage(SMALL_TALK)]}, self._thread)

    def delete(self, record_id: str) -> None:
        """The message and its reply. Once summarised they are gone, and RemoveMessage raises."""
        ids = [message.id for message in self._messages()]
        if record_id in ids:
            turn = ids[ids.index(record_id) :][:2]
            removals = [RemoveMessage(id=id) for id in turn]
            self._agent.update_state(self._thread, {"messages": removals})

    def purge(self, record_id: str) -> None:
        purge(self._agent, self._user_id, [record_id])

    def recall(self, question: str) -> list[str]:
        return [message.text for message in self._messages()]

    def inspect(self) -> dict[str, str]:
        return {
            f"get_state_history(), checkpoint at step {each.metadata['step']}": "\n".join(
                message.text for message in each.values.get("messages", [])
            )
            for each in self._agent.get_state_history(self._thread)
        }

    def close(self) -> None:
        self._connection.close()

    def _messages(self) -> list[Any]:
        return list(self._agent.get_state(self._thread).values.get("messages", []))
