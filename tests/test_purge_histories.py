"""Over random histories of two users, a purge erases its record and no more, or refuses."""

import asyncio
import json
import random
import sqlite3
import uuid
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated, TypedDict

import pytest

from adb import InputError
from adb.adapters.drivers import with_extensions
from adb.remedies import chroma, langgraph, llamaindex, mem0, openai_agents
from purging import files
from support import need

USERS = ("ann", "anna")


class Subject:
    """A record's id is its text. Models copy all that they see, and `view` is all of a user's."""

    histories = 12
    # What the caller answers to a refusal.
    answer = None

    def delete(self, user, text):
        """Whether the record was there to delete in the usual way."""
        return False

    def summarise(self, user, style):
        pass

    def holds(self, text):
        return any(text.encode() in content for content in files(self.folder).values())


class Thread(Subject):
    extra, histories = "langgraph", 40
    answer = (("reset", ["messages", "summary", "number"]),)

    def __init__(self, folder, stack):
        from langchain_core import messages
        from langgraph.checkpoint.sqlite import SqliteSaver
        from langgraph.graph import START, StateGraph, add_messages

        def reply(state, config):
            old, style = state["messages"], config["configurable"].get("_style")
            seen = " ".join(sorted({*" ".join(self.texts(state)).split()}))
            if style is None:
                return {"messages": [messages.AIMessage(seen)]}
            removals = [messages.RemoveMessage(each.id) for each in old[:-1]]
            marked = {"lc_source": "summarization"}
            return [
                {"messages": [*removals, messages.HumanMessage(seen, additional_kwargs=marked)]},
                {"messages": [*removals, messages.SystemMessage(seen)]},
                {"messages": [*removals, messages.HumanMessage(seen, name="summary")]},
                {"messages": [*removals, messages.AIMessage(seen)]},
                {"messages": [messages.SystemMessage(seen, id="rolling")]},
                {"messages": removals, "summary": seen},
                {"number": int(max(["N0", *seen.split()])[1:])},
            ][style]

        keys = {"messages": Annotated[list, add_messages], "summary": str, "number": int}
        builder = StateGraph(TypedDict("State", keys)).add_node(reply).add_edge(START, "reply")
        connection = sqlite3.connect(folder / "db", check_same_thread=False)
        self.graph = builder.compile(SqliteSaver(stack.enter_context(closing(connection))))
        self.messages = messages

    def texts(self, state):
        number = f"N{state['number']}" if state.get("number") else ""
        return [*(x.text for x in state.get("messages", ())), state.get("summary", ""), number]

    def thread(self, user, **more):
        return {"configurable": {"thread_id": user, **more}}

    def tell(self, user, text):
        said = self.messages.HumanMessage(text, id=str(uuid.uuid5(uuid.NAMESPACE_OID, text)))
        self.graph.invoke({"messages": [said]}, self.thread(user))

    def summarise(self, user, style):
        self.graph.invoke({"messages": []}, self.thread(user, _style=style))

    def delete(self, user, text):
        id = str(uuid.uuid5(uuid.NAMESPACE_OID, text))
        if id not in [
            each.id for each in self.graph.get_state(self.thread(user)).values["messages"]
        ]:
            return False
        self.graph.update_state(self.thread(user), {"messages": [self.messages.RemoveMessage(id)]})
        return True

    def purge(self, user, text, **answer):
        langgraph.purge(self.graph, user, [str(uuid.uuid5(uuid.NAMESPACE_OID, text))], **answer)

    def view(self, user):
        return self.texts(self.graph.get_state(self.thread(user)).values)

    def records(self, user):
        messages = self.graph.get_state(self.thread(user)).values["messages"]
        return [x.text for x in messages if x.id == str(uuid.uuid5(uuid.NAMESPACE_OID, x.text))]


class Store(Subject):
    extra = "langgraph"

    def __init__(self, folder, stack):
        from langgraph.store.sqlite import SqliteStore

        connection = with_extensions().connect(folder / "db", isolation_level=None)
        index = {"dims": 2, "embed": lambda texts: [[1.0, 2.0] for _ in texts]}
        self.store = SqliteStore(stack.enter_context(closing(connection)), index=index)
        self.store.setup()
        self.keys, self.counts = {}, Counter()

    def tell(self, user, text):
        self.counts[user] += 1
        self.keys[text] = str(self.counts[user])  # Both users have the same keys.
        self.store.put((user,), self.keys[text], {"text": text})

    def delete(self, user, text):
        self.store.delete((user,), self.keys[text])
        return True

    def purge(self, user, text):
        langgraph.purge_store(self.store, (user,), [self.keys[text]])

    def view(self, user):
        items = (self.store.get((user,), str(n + 1)) for n in range(self.counts[user]))
        return [item.value["text"] for item in items if item]

    records = view


class Mem0(Subject):
    extra, histories = "mem0", 6
    answer = (("trust_ids", True),)

    def __init__(self, folder, stack):
        from langchain_core.embeddings import DeterministicFakeEmbedding
        from langchain_core.language_models import FakeListChatModel
        from mem0 import Memory

        self.llm, self.ids = FakeListChatModel(responses=[""]), {}
        store = {"path": str(folder / "q"), "embedding_model_dims": 2, "on_disk": True}
        embedder = DeterministicFakeEmbedding(size=2)
        self.memory = Memory.from_config(
            {
                "vector_store": {"provider": "qdrant", "config": store},
                "llm": {"provider": "langchain", "config": {"model": self.llm}},
                "embedder": {"provider": "langchain", "config": {"model": embedder}},
                "history_db_path": str(folder / "history.db"),
            }
        )
        stack.callback(self.memory.vector_store.client.close)

    def tell(self, user, text):
        self.llm.responses = [json.dumps({"memory": [{"id": "0", "text": text}]})]
        self.ids[text] = self.memory.add(text, user_id=user)["results"][0]["id"]

    def delete(self, user, text):
        self.memory.delete(self.ids[text])
        return True

    def purge(self, user, text, **answer):
        mem0.purge(self.memory, [self.ids[text]], user_id=user, **answer)

    def records(self, user):
        found = self.memory.get_all(filters={"user_id": user})["results"]
        return sorted(each["memory"] for each in found)

    def view(self, user):
        histories = [self.memory.history(self.ids[text]) for text in self.records(user)]
        return [*self.records(user), histories, self.memory.db.get_last_messages(f"user_id={user}")]


class Session(Subject):
    extra = "openai-agents"
    answer = (("summaries", True),)

    def __init__(self, folder, stack):
        from agents import SQLiteSession

        self.run = stack.enter_context(asyncio.Runner()).run
        self.sessions = {user: SQLiteSession(user, folder / "db") for user in USERS}
        for session in self.sessions.values():
            stack.callback(session.close)

    def add(self, user, role, text=None):
        item = {"role": role, "content": text or " ".join(self.records(user))}
        self.run(self.sessions[user].add_items([item]))

    def tell(self, user, text):
        self.add(user, "user", text)
        self.add(user, "assistant")

    def summarise(self, user, style):
        self.add(user, ("system", "developer")[style % 2])

    def purge(self, user, text, summaries=False):
        items = self.view(user)
        positions = [items.index({"role": "user", "content": text})]
        if summaries:
            positions += [n for n in range(positions[0], len(items)) if items[n]["role"] != "user"]
        self.run(openai_agents.purge(self.sessions[user], positions))

    def view(self, user):
        return self.run(self.sessions[user].get_items())

    def records(self, user):
        return [item["content"] for item in self.view(user) if item["role"] == "user"]


class Blocks(Subject):
    extra, histories = "llamaindex", 4
    answer = (("keep_facts", []),)

    def __init__(self, folder, stack):
        import chromadb
        from llama_index.core import MockEmbedding, llms, memory
        from llama_index.vector_stores.chroma import ChromaVectorStore
        from sqlalchemy.ext.asyncio import create_async_engine

        class Copying(llms.MockLLM):
            async def achat(self, messages):
                facts = "".join(f"<fact>{each.content}</fact>" for each in messages[:-1])
                return llms.ChatResponse(message=llms.ChatMessage(facts))

        self.run, self.message = stack.enter_context(asyncio.Runner()).run, llms.ChatMessage
        client = chromadb.EphemeralClient(chromadb.Settings(anonymized_telemetry=False))
        stack.callback(client.close)
        self.nodes = client.create_collection(uuid.uuid4().hex, embedding_function=None)
        engine = create_async_engine(f"sqlite+aiosqlite:///{folder}/db")
        stack.callback(lambda: self.run(engine.dispose()))
        vectors = {"vector_store": ChromaVectorStore(self.nodes), "embed_model": MockEmbedding(2)}
        self.memories = {
            user: memory.Memory.from_defaults(
                session_id=user,
                token_limit=1000,
                chat_history_token_ratio=0.004,
                token_flush_size=2,
                tokenizer_fn=str.split,
                memory_blocks=[
                    memory.FactExtractionMemoryBlock(llm=Copying()),
                    memory.VectorMemoryBlock(**vectors),
                ],
                async_engine=engine,
            )
            for user in USERS
        }

    def tell(self, user, text):
        reply = self.message(" ".join([*self.records(user), text]), role="assistant")
        self.run(self.memories[user].aput_messages([self.message(text), reply]))

    def purge(self, user, text, **answer):
        self.run(llamaindex.purge(self.memories[user], lambda x: x.content == text, **answer))

    def view(self, user):
        history = [each.content for each in self.run(self.memories[user].aget_all())]
        nodes = self.nodes.get(where={"session_id": user})["documents"]
        return [history, list(self.memories[user].memory_blocks[0].facts), sorted(nodes)]

    def records(self, user):
        return [x.content for x in self.run(self.memories[user].aget_all()) if x.role == "user"]


class Chroma(Subject):
    extra, histories = "chroma", 2

    def __init__(self, folder, stack):
        self.folder = folder
        self.open()
        stack.callback(lambda: self.client.close())

    def open(self):
        import chromadb

        settings = chromadb.Settings(anonymized_telemetry=False)
        self.client = chromadb.PersistentClient(self.folder, settings)
        self.notes = self.client.get_or_create_collection("notes", embedding_function=None)

    def tell(self, user, text):
        self.notes.add([text], [[1.0, 2.0]], [{"user": user}], [text])

    def delete(self, user, text):
        self.notes.delete([text])
        return True

    def purge(self, user, text):
        chroma.purge(self.client, "notes", [text], elsewhere=chroma.fill)
        self.open()

    def view(self, user):
        return sorted(self.notes.get(where={"user": user})["documents"])

    records = view

    def holds(self, text):
        """Its indexes were made in this process, which saves time but may put anything in them."""
        return text.encode() in (self.folder / "chroma.sqlite3").read_bytes()


def play(subject, rng, seen):
    told, live, purged = ({user: set() for user in USERS} for _ in range(3))
    for step in range(20):
        user, other = rng.sample(USERS, 2)
        action = rng.choice(
            ["tell"] * 4 + ["summarise", "delete", "purge"] + ["purge"] * (step > 12)
        )
        if action == "tell" or not live[user]:
            subject.tell(user, text := f"N{rng.randrange(10**11, 10**12)}")
            told[user].add(text)
            live[user].add(text)
        elif action == "summarise":
            subject.summarise(user, rng.randrange(7))
        elif action == "delete":
            if subject.delete(user, text := rng.choice(sorted(live[user]))):
                live[user].remove(text)
        else:
            text = rng.choice(sorted(told[user] - purged[user]))
            mine, theirs, records = subject.view(user), subject.view(other), subject.records(user)
            stored = files(subject.folder)
            assert subject.holds(text) or text not in live[user] & set(records)
            try:
                subject.purge(user, text)
                asked = False
            except InputError:
                assert (files(subject.folder), subject.view(user)) == (stored, mine)
                subject.purge(user, text, **dict(subject.answer))
                asked = True
            seen[asked] += 1
            live[user].discard(text)
            after = subject.view(user)
            assert not subject.holds(text)
            assert text not in str(after)
            assert subject.view(other) == theirs
            left = subject.records(user)
            assert set(left) <= live[user]
            assert [x for x in left if x in records] == [x for x in records if x != text]
            if asked and purged[user]:
                # What only a summary held can't come back once a purge has erased the history.
                live[user] &= set(left)
            assert all(each in str(after) for each in live[user])
            purged[user].add(text)


@pytest.mark.parametrize("kind", [Thread, Store, Mem0, Session, Blocks, Chroma])
def test_a_purge_is_whole_or_changes_nothing(kind, monkeypatch):
    monkeypatch.setenv("MEM0_DIR", str(Path("home").absolute()))
    need(kind.extra)
    seen = Counter()
    for seed in range(kind.histories):
        folder = Path(f"seed-{seed}").absolute()
        folder.mkdir()
        with ExitStack() as stack:
            subject = kind(folder, stack)
            subject.folder = folder
            play(subject, random.Random(seed), seen)
    assert seen.total() >= kind.histories
    assert bool(seen[True]) == bool(kind.answer)
