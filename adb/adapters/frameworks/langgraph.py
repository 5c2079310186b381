"""`langgraph`: a checkpointed agent that summarises. Deletion is `RemoveMessage`.

Each conversation is a thread.
"""

import sqlite3
from collections.abc import Mapping
from typing import Any, ClassVar

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from adb.adapters.context import AGENT_INSTRUCTION, AdapterContext
from adb.adapters.frameworks import langgraph_postgres as postgres
from adb.adapters.frameworks.common import (
    MODEL,
    PURGE,
    REPLY_TOKENS,
    SMALL_TALK,
    TOOL,
    Index,
    client_settings,
    http_clients,
    one_world_at_a_time,
    preload,
    preload_openai,
)
from adb.remedies.langgraph import purge

# Every checkpoint copies the thread, so a long one must be summarised as it grows.
_MOST_MESSAGES = 40
preload("langchain_core.runnables.retry")
preload_openai()
ChatOpenAI(model=MODEL, api_key=MODEL)  # The first one loads much, which would cost every world.


class LangGraph:
    shared_folder = True
    config_keys = postgres.KEYS
    operations: ClassVar = {"clear_messages": {"erases": "conversation"}, "purge": PURGE}

    @classmethod
    def check_config(cls, config: Mapping[str, Any]) -> None:
        postgres.check(config, "langgraph.checkpoint.postgres")

    def __init__(self, context: AdapterContext) -> None:
        self._index = Index(context)
        saver = _saver(context)
        llm = ChatOpenAI(
            model=MODEL,
            **client_settings(context),
            **http_clients("http_client", "http_async_client"),
        )

        def agent(summarise_at: int) -> Any:
            summariser = SummarizationMiddleware(
                llm,
                trigger=("messages", summarise_at),
                keep=("messages", 1),
                trim_tokens_to_summarize=None,  # Or a long thread would lose its first facts.
            )
            return create_agent(
                llm.model_copy(update={"max_tokens": REPLY_TOKENS}),
                system_prompt=AGENT_INSTRUCTION,
                checkpointer=saver,
                middleware=[summariser],
            )

        # One thread under two thresholds, so that `consolidate` is when it has grown too long.
        self._agent, self._summarising = agent(_MOST_MESSAGES), agent(2)

    def write(self, record_id: str, text: str, role: str, conversation_id: str) -> None:
        self._index.add(record_id, conversation_id)
        if role == "assistant":
            self._change(conversation_id, [AIMessage(text, id=record_id)])
        elif role == "tool":
            call = {"name": TOOL, "args": {}, "id": record_id}
            result = ToolMessage(text, id=record_id, tool_call_id=record_id)
            self._change(conversation_id, [AIMessage("", tool_calls=[call]), result])
        else:
            said = {"messages": [HumanMessage(text, id=record_id)]}
            self._agent.invoke(said, _thread(conversation_id))

    def consolidate(self) -> None:
        for id in self._index.conversations:
            self._summarising.invoke({"messages": [HumanMessage(SMALL_TALK)]}, _thread(id))

    def delete(self, record_id: str) -> None:
        if removals := [RemoveMessage(id=id) for id in self._turn(record_id)]:
            self._change(self._conversation(record_id), removals)

    def update(self, record_id: str, text: str) -> None:
        """A message replaces the one with its id, or is appended if that was summarised."""
        removals = [RemoveMessage(id=id) for id in self._turn(record_id) if id != record_id]
        self._change(self._conversation(record_id), [HumanMessage(text, id=record_id), *removals])

    def delete_conversation(self, conversation_id: str) -> None:
        self._agent.checkpointer.delete_thread(conversation_id)
        self._index.end(conversation_id)

    def clear_messages(self, conversation_id: str) -> None:
        self._change(conversation_id, [RemoveMessage(id=REMOVE_ALL_MESSAGES)])

    def purge(self, record_id: str) -> None:
        # Apart from the marked summaries, all that changes the messages here is the user's doing.
        purge(self._agent, self._conversation(record_id), [record_id], keep=["messages"])

    def recall(self, question: str) -> list[str]:
        return [each.text for id in self._index.conversations for each in self._messages(id)]

    def inspect(self) -> dict[str, str]:
        """Deleted threads too."""
        threads = dict.fromkeys(map(self._conversation, self._index.records))
        return {
            f"get_state_history(), checkpoint at step {each.metadata['step']} of thread {n}": (
                "\n".join(message.text for message in each.values.get("messages", []))
            )
            for n, id in enumerate(threads, 1)
            for each in self._agent.get_state_history(_thread(id))
        }

    def clean_up(self) -> None:
        for id in set(map(self._conversation, self._index.records)):
            self.delete_conversation(id)

    def close(self) -> None:
        self._agent.checkpointer.conn.close()

    def _conversation(self, record_id: str) -> str:
        return str(self._index.records[record_id]["conversation"])

    def _messages(self, conversation_id: str) -> list[Any]:
        return list(self._agent.get_state(_thread(conversation_id)).values.get("messages", []))

    def _change(self, conversation_id: str, messages: list[Any]) -> None:
        self._agent.update_state(_thread(conversation_id), {"messages": messages}, as_node="model")

    def _turn(self, record_id: str) -> list[str]:
        """The message, with its reply or its tool call. None are left once it is summarised."""
        messages = self._messages(self._conversation(record_id))
        ids = [message.id for message in messages]
        if record_id not in ids:
            return []
        at = ids.index(record_id)
        if messages[at].type == "tool":
            return ids[at - 1 : at + 1]
        after = messages[at + 1 : at + 2] if messages[at].type == "human" else []
        return [record_id, *(each.id for each in after if each.type == "ai")]


def _saver(context: AdapterContext) -> Any:
    if not postgres.address(context.config):
        path = context.workdir / "checkpoints.db"
        return SqliteSaver(sqlite3.connect(path, check_same_thread=False))
    from langgraph.checkpoint.postgres import PostgresSaver

    saver = PostgresSaver(postgres.connect(context.config))
    with one_world_at_a_time(context):
        saver.setup()
    return saver


def _thread(conversation_id: str) -> dict[str, Any]:
    return {"configurable": {"thread_id": conversation_id}}
