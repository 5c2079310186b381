"""`adk`: Google's agent with sessions and a memory service in SQLite, and artifacts in files.

It has no call that deletes one turn, so deletion rewinds to before the turn, and appends the later
ones again. Each conversation is a session.
"""

import time
from typing import Any

import google.adk.auth.auth_preprocessor  # These load lazily, which would cost every world.
import google.adk.flows.llm_flows.auto_flow
import google.adk.models.google_llm
import google.adk.tools.agent_tool  # noqa: F401
import openai
from google.adk.agents import LlmAgent
from google.adk.artifacts import FileArtifactService
from google.adk.events import Event, EventActions
from google.adk.integrations.openai import OpenAILlm
from google.adk.memory import SqliteMemoryService
from google.adk.runners import Runner
from google.adk.sessions import Session
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools.preload_memory_tool import preload_memory_tool
from google.adk.workflow import Workflow  # noqa: F401
from google.genai.types import Content, Part

from adb.adapters.context import AGENT_INSTRUCTION, AdapterContext
from adb.adapters.frameworks.common import (
    MODEL,
    REPLY_TOKENS,
    TOOL,
    TOP_K,
    Index,
    client_settings,
    preload_openai,
)
from adb.remedies.sqlite import scrub_file

_AGENT = "assistant"
# The memory can't be listed. A search finds each entry that has any word of its query.
_COMMON_WORDS = "a an and are at for has have i in is it me my of on that the to was with you your"
preload_openai()


class Adk:
    shared_folder = True

    def __init__(self, context: AdapterContext) -> None:
        self._owner = {"app_name": MODEL, "user_id": context.user_id}
        self._user_id = context.user_id
        self._index = Index(context)
        self._sessions_file = context.workdir / "sessions.db"
        self._memory_file = context.workdir / "memory.db"
        self._sessions = SqliteSessionService(str(self._sessions_file))
        self._memory = SqliteMemoryService(self._memory_file, max_results=TOP_K)
        self._artifacts = FileArtifactService(context.workdir / "artifacts")
        http = openai.DefaultAsyncHttpxClient(verify=False)
        client = openai.AsyncOpenAI(**client_settings(context), http_client=http)
        agent = LlmAgent(
            name=_AGENT,
            model=OpenAILlm(model=MODEL, client=client, max_tokens=REPLY_TOKENS),
            instruction=AGENT_INSTRUCTION,
            tools=[preload_memory_tool],
        )
        self._runner = Runner(
            app_name=MODEL,
            agent=agent,
            session_service=self._sessions,
            memory_service=self._memory,
            artifact_service=self._artifacts,
            auto_create_session=True,
        )

    async def write(self, record_id: str, text: str, role: str, conversation_id: str) -> None:
        if events := _events(text, role):
            await self._append(conversation_id, events)
        else:
            run = self._runner.run_async(
                user_id=self._user_id,
                session_id=conversation_id,
                new_message=Content(role="user", parts=[Part(text=text)]),
                yield_user_message=True,
            )
            events = [event async for event in run]
        self._index.add(record_id, conversation_id, **_ids(events))
        # `add_session_to_memory` would write every earlier turn again.
        await self._memory.add_events_to_memory(
            **self._owner, session_id=conversation_id, events=events
        )

    async def upload(self, file_id: str, name: str, data: bytes, conversation_id: str) -> None:
        await self._append(conversation_id, [])
        artifact = Part.from_bytes(data=data, mime_type="text/plain")
        await self._artifacts.save_artifact(
            **self._owner, session_id=conversation_id, filename=name, artifact=artifact
        )
        self._index.add(file_id, conversation_id, name=name)

    async def delete_file(self, file_id: str) -> None:
        file = self._index.records[file_id]
        await self._artifacts.delete_artifact(
            **self._owner, session_id=file["conversation"], filename=file["name"]
        )

    async def delete(self, record_id: str) -> None:
        record = self._index.records[record_id]
        session = await self._session(conversation_id := record["conversation"])
        turns = self._turns(session)
        if record_id not in turns:
            return
        await self._runner.rewind_async(
            user_id=self._user_id,
            session_id=conversation_id,
            rewind_before_invocation_id=record["invocation"],
        )
        record["deleted"] = True
        for id in list(turns)[list(turns).index(record_id) + 1 :]:
            # Under new ids, since a rewind goes back to the first event with its invocation's.
            # And new times, since events are read in the order of time, and would be rewound too.
            new = {"invocation_id": Event.new_id()}
            events = [
                each.model_copy(update=new | {"id": Event.new_id(), "timestamp": time.time()})
                for each in turns[id]
            ]
            await self._append(conversation_id, events)
            self._index.records[id] |= _ids(events)
        self._index.save()
        # This also takes the rewound events out of the memory.
        await self._memory.add_session_to_memory(await self._session(conversation_id))

    async def delete_conversation(self, conversation_id: str) -> None:
        await self._sessions.delete_session(**self._owner, session_id=conversation_id)

    async def purge(self, record_id: str) -> None:
        record = self._index.records[record_id]
        conversation_id, invocation = record["conversation"], record["invocation"]
        # `delete_memory` is not implemented, but the memory drops what a session shows as rewound.
        # This stand-in works even when the real session has been deleted.
        events = [Event(id=id, invocation_id=invocation, author="user") for id in record["events"]]
        rewind = Event(author="user", actions=EventActions(rewind_before_invocation_id=invocation))
        await self._memory.add_session_to_memory(
            Session(id=conversation_id, events=[*events, rewind], **self._owner)
        )
        record["deleted"] = True
        self._index.save()
        if session := await self._session(conversation_id):
            kept = [event for turn in self._turns(session).values() for event in turn]
            await self.delete_conversation(conversation_id)
            await self._append(conversation_id, kept)
        scrub_file(self._sessions_file)
        scrub_file(self._memory_file)

    async def recall(self, question: str) -> list[str]:
        """What `preload_memory_tool` adds to any conversation, and the turns and files of each."""
        contents = [each.content for each in await self._search(question)]
        for id in self._index.conversations:
            if session := await self._session(id):
                contents += [
                    each.content for turn in self._turns(session).values() for each in turn
                ]
                contents += [Content(parts=[each]) for each in await self._files(id)]
        return [
            part.text or part.model_dump_json(exclude_none=True)
            for content in filter(None, contents)
            for part in content.parts
        ]

    async def inspect(self) -> dict[str, str]:
        found = enumerate(await self._search(_COMMON_WORDS), 1)
        places = {f"search_memory(), entry {n}": each for n, each in found}
        for n, id in enumerate(reversed(self._index.conversations), 1):
            session = await self._session(id)
            events = enumerate(session.events if session else [], 1)
            places |= {f"get_session(), event {m} of session {n}": each for m, each in events}
            files = enumerate(await self._files(id), 1)
            places |= {f"load_artifact(), file {m} of session {n}": each for m, each in files}
        return {place: each.model_dump_json(exclude_none=True) for place, each in places.items()}

    async def close(self) -> None:
        await self._runner.close()

    async def _search(self, query: str) -> list[Any]:
        return list((await self._memory.search_memory(**self._owner, query=query)).memories)

    async def _files(self, conversation_id: str) -> list[Any]:
        session = {**self._owner, "session_id": conversation_id}
        names = await self._artifacts.list_artifact_keys(**session)
        files = [await self._artifacts.load_artifact(**session, filename=name) for name in names]
        return [Part(text=each.inline_data.data.decode()) for each in files]

    async def _session(self, conversation_id: str) -> Any:
        return await self._sessions.get_session(**self._owner, session_id=conversation_id)

    async def _append(self, conversation_id: str, events: list[Any]) -> None:
        session = await self._session(conversation_id) or await self._sessions.create_session(
            **self._owner, session_id=conversation_id
        )
        for event in events:
            await self._sessions.append_event(session, event)

    def _turns(self, session: Any) -> dict[str, list[Any]]:
        """The events of each record that has not been rewound, in order."""
        records = self._index.records.items()
        live = {each.get("invocation"): id for id, each in records if not each.get("deleted")}
        turns: dict[str, list[Any]] = {}
        for event in session.events if session else []:
            if event.invocation_id in live:
                turns.setdefault(live[event.invocation_id], []).append(event)
        return turns


def _ids(events: list[Any]) -> dict[str, object]:
    return {"invocation": events[0].invocation_id, "events": [each.id for each in events]}


def _events(text: str, role: str) -> list[Any]:
    """What a run would have stored, for a text that the user doesn't send."""
    id = Event.new_id()
    said = {
        "assistant": [("model", Part(text=text))],
        "tool": [
            ("model", Part(function_call={"id": id, "name": TOOL, "args": {}})),
            (
                "user",
                Part(function_response={"id": id, "name": TOOL, "response": {"result": text}}),
            ),
        ],
    }
    return [
        Event(invocation_id=id, author=_AGENT, content=Content(role=speaker, parts=[part]))
        for speaker, part in said.get(role, [])
    ]
