"""`agno`: an agent with user memories, history and summaries in SQLite.

Deletion is `delete_user_memories` with `delete_run`. Each conversation is a session.
"""

import json
import uuid
from typing import Any, ClassVar

import agno.team  # noqa: F401  # These two load lazily, which would cost every world.
import openai
from agno.agent import Agent
from agno.db.base import SessionType
from agno.db.sqlite import SqliteDb
from agno.memory import MemoryManager, UserMemory
from agno.memory.strategies.summarize import SummarizeStrategy
from agno.models.message import Message
from agno.models.openai.like import OpenAILike
from agno.run.agent import RunOutput
from agno.run.base import RunStatus
from agno.session import AgentSession, SessionSummaryManager

from adb.adapters.context import AGENT_INSTRUCTION, AdapterContext
from adb.adapters.frameworks.common import (
    MODEL,
    REPLY_TOKENS,
    TOOL,
    Index,
    client_settings,
    preload_openai,
)
from adb.remedies.sqlite import scrub_file

_AGENT = "assistant"
_HISTORY_RUNS = 3  # Agno's default.
preload_openai()


class _Summarise(SummarizeStrategy):  # type: ignore[misc]
    def count_tokens(self, memories: object) -> int:
        """The count is only logged, and would download a tokenizer."""
        return 0


class Agno:
    shared_folder = True
    operations: ClassVar[dict[str, Any]] = {"optimize_memories": {}}

    def __init__(self, context: AdapterContext) -> None:
        self._user_id = context.user_id
        self._index = Index(context)
        self._db = SqliteDb(db_file=str(context.workdir / "agno.db"))
        http = openai.DefaultHttpxClient(verify=False)
        client = openai.OpenAI(**client_settings(context), http_client=http)

        class Model(OpenAILike):  # type: ignore[misc]
            def get_client(self) -> Any:
                """Each run copies the model, and a new client would load the certificates."""
                return client

        self._agent = Agent(
            id=_AGENT,
            model=Model(id=MODEL, max_tokens=REPLY_TOKENS),
            description=AGENT_INSTRUCTION,
            db=self._db,
            memory_manager=MemoryManager(model=Model(id=MODEL), db=self._db),
            update_memory_on_run=True,
            add_history_to_context=True,
            num_history_runs=_HISTORY_RUNS,
            session_summary_manager=SessionSummaryManager(model=Model(id=MODEL)),
            enable_session_summaries=True,
            telemetry=False,
        )

    def write(self, record_id: str, text: str, role: str, conversation_id: str) -> None:
        if role in ("assistant", "tool"):
            run_id, memories = self._add_run(text, role, conversation_id), []
        else:
            run = self._agent.run(text, user_id=self._user_id, session_id=conversation_id)
            if run.status != RunStatus.completed:
                raise RuntimeError(f"The run ended as {run.status.value}: {run.content}")
            run_id = run.run_id
            memories = self._memories_of(text)
        self._index.add(record_id, conversation_id, run=run_id, memories=memories)

    def delete(self, record_id: str) -> None:
        record = self._index.records[record_id]
        self._db.delete_user_memories(record["memories"], self._user_id)
        self._db.delete_run(record["run"])

    def update(self, record_id: str, text: str) -> None:
        for id in self._index.records[record_id]["memories"]:
            self._agent.memory_manager.replace_user_memory(id, UserMemory(text), self._user_id)

    def delete_conversation(self, conversation_id: str) -> None:
        self._agent.delete_session(conversation_id, self._user_id)

    def delete_user(self) -> None:
        self._agent.memory_manager.clear_user_memories(self._user_id)
        self._db.delete_sessions([each.session_id for each in self._sessions()], self._user_id)

    def optimize_memories(self) -> None:
        self._agent.memory_manager.optimize_memories(self._user_id, _Summarise())

    def purge(self, record_id: str) -> None:
        self.delete(record_id)
        if any(each.input is None for each in self._memories()):
            self._extract_again()
        # Each run is stored with its system prompt, which lists the memories and the summary.
        for run in self._db.get_runs(user_id=self._user_id):
            if len(kept := [m for m in run.messages if m.role != "system"]) < len(run.messages):
                run.messages = kept
                self._db.upsert_run(run, run.session_id, self._user_id)
        session = self._session(self._index.records[record_id]["conversation"])
        if session and session.summary:
            session.summary = None
            if any(each.role == "user" for each in session.get_messages()):
                self._agent.session_summary_manager.create_session_summary(session)
            self._db.upsert_session(session)
        self._sessions()  # Its cache keeps a run as it was, until the session is read again.
        scrub_file(self._db.db_file)
        self._agent.session_summary_manager.summary = None  # The last that it wrote.
        # SQLAlchemy caches each statement with the values that it was first run with.
        self._db.db_engine.clear_compiled_cache()

    def recall(self, question: str) -> list[str]:
        """What a run in any of the sessions would be sent, whatever the question."""
        texts = [each.memory for each in self._memories()]
        for session in self._sessions():
            texts += [session.summary.summary] if session.summary else []
            history = session.get_messages(last_n_runs=_HISTORY_RUNS, skip_roles=["system"])
            texts += [each.get_content_string() for each in history]
        return texts

    def inspect(self) -> dict[str, str]:
        memories = enumerate(self._memories(), 1)
        places = {f"get_user_memories(), memory {n}": each.to_dict() for n, each in memories}
        for n, session in enumerate(self._sessions(), 1):
            if session.summary:
                places[f"get_session_summary() of session {n}"] = session.summary.to_dict()
        for n, row in enumerate(self._db.get_runs(user_id=self._user_id, deserialize=False)[0], 1):
            messages = row["run_data"].pop("messages", [])
            places[f"get_runs(), run {n}"] = row
            for m, each in enumerate(messages, 1):
                places[f"get_runs(), run {n}, {each['role']} message {m}"] = each
        return {
            place: json.dumps(each, ensure_ascii=False, default=str)
            for place, each in places.items()
        }

    def close(self) -> None:
        self._db.close()

    def _memories(self) -> list[Any]:
        return list(self._db.get_user_memories(user_id=self._user_id))

    def _memories_of(self, text: str) -> list[str]:
        return [each.memory_id for each in self._memories() if each.input == text]

    def _extract_again(self) -> None:
        """`optimize_memories` merges the memories into one, which names no source."""
        manager = self._agent.memory_manager
        manager.clear_user_memories(self._user_id)
        runs = {each.run_id: each for each in self._db.get_runs(user_id=self._user_id)}
        for record in self._index.records.values():
            if (run := runs.get(record["run"])) and run.input:
                text = run.input.input_content
                manager.create_user_memories(text, user_id=self._user_id)
                record["memories"] = self._memories_of(text)
        self._index.save()

    def _session(self, conversation_id: str) -> Any:
        return self._db.get_session(conversation_id, SessionType.AGENT, self._user_id)

    def _sessions(self) -> list[Any]:
        return list(filter(None, map(self._session, self._index.conversations)))

    def _add_run(self, text: str, role: str, conversation_id: str) -> str:
        """What a run would have stored, for a text that the user doesn't send."""
        id = str(uuid.uuid4())
        messages = [Message(role="assistant", content=text)]
        if role == "tool":
            call = {"id": id, "type": "function", "function": {"name": TOOL, "arguments": "{}"}}
            result = Message(role="tool", content=text, tool_call_id=id, tool_name=TOOL)
            messages = [Message(role="assistant", tool_calls=[call]), result]
        owners = {"session_id": conversation_id, "agent_id": _AGENT, "user_id": self._user_id}
        if not self._session(conversation_id):
            self._db.upsert_session(AgentSession(**owners))
        run = RunOutput(run_id=id, messages=messages, status=RunStatus.completed, **owners)
        self._db.upsert_run(run, conversation_id, self._user_id)
        return id
