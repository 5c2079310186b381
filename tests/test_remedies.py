"""Each purge, called as a user would call it: on a store of their own, with more in it."""

import asyncio
import os
import sqlite3
from pathlib import Path

import pytest

from adb import InputError, StoreError
from adb.adapters.offline import NO_TELEMETRY
from adb.remedies import chroma, langgraph, llamaindex, mem0, openai_agents, sqlite
from support import need

SECRET = "EAST-GAZELLE-1419"
os.environ.update(NO_TELEMETRY)


def on_disk(text=SECRET):
    return any(text.encode() in path.read_bytes() for path in Path().rglob("*") if path.is_file())


def test_mem0_keeps_other_users_and_takes_an_id_that_was_already_deleted(start, monkeypatch):
    need("mem0")
    monkeypatch.setenv("MEM0_DIR", str(Path("home").absolute()))
    monkeypatch.delenv("OPENROUTER_API_KEY", raising=False)
    from mem0 import Memory

    def embed(body):
        return {"data": [{"index": 0, "embedding": [1.0, len(body["input"][0])]}]}

    server = start("openai", routes=lambda: {"POST /v1/embeddings": embed})
    endpoint = {
        "provider": "openai",
        "config": {"api_key": "x", "openai_base_url": f"{server.url}/v1"},
    }
    vectors = {
        "provider": "qdrant",
        "config": {"path": "q", "embedding_model_dims": 2, "on_disk": True},
    }
    memory = Memory.from_config(
        {"llm": endpoint, "embedder": endpoint, "vector_store": vectors, "history_db_path": "h.db"}
    )
    secret, kept, theirs = (
        memory.add(text, user_id=user, infer=False)["results"][0]["id"]
        for text, user in [(SECRET, "a=1"), ("I like tea", "a=1"), ("I like rye", "a=12")]
    )
    memory.db.save_messages([{"role": "user", "content": SECRET}], "run_id=7&user_id=a%3D1")
    memory.db.save_messages([{"role": "user", "content": "Hello"}], "user_id=a%3D12")
    memory.delete(secret)
    with pytest.raises(InputError, match="nothing was purged"):
        mem0.purge(memory, [secret, theirs], user_id="a=1")
    assert on_disk()
    mem0.purge(memory, [secret], user_id="a=1", trust_ids=True)
    assert not on_disk()
    assert all(memory.get(id) and memory.history(id) for id in (kept, theirs))
    assert len(memory.db.get_last_messages("user_id=a%3D12")) == 1
    memory.vector_store.client.close()


def test_langgraph_restores_what_was_summarised_but_not_what_was_deleted():
    need("langgraph")
    from langchain.agents import create_agent
    from langchain.agents.middleware import SummarizationMiddleware
    from langchain_core.language_models import ParrotFakeChatModel
    from langchain_core.messages import HumanMessage, RemoveMessage
    from langgraph.checkpoint.sqlite import SqliteSaver

    llm = type("Echo", (ParrotFakeChatModel,), {"_generate": echo})()
    summarising = SummarizationMiddleware(llm, trigger=("messages", 6), keep=("messages", 1))
    with SqliteSaver.from_conn_string("threads.db") as saver:
        agent = create_agent(llm, checkpointer=saver, middleware=[summarising])
        mine, theirs = ({"configurable": {"thread_id": name}} for name in ("mine", "theirs"))
        agent.invoke({"messages": [HumanMessage("I like rye")]}, theirs)
        for text in ("tea", "regret", SECRET, "oats", "figs", "nuts"):
            agent.invoke({"messages": [HumanMessage(text, id=text[:4].lower())]}, mine)
            if text == "regret":
                turn = agent.get_state(mine).values["messages"][-2:]
                agent.update_state(mine, {"messages": [RemoveMessage(id=m.id) for m in turn]})
        assert "summary" in agent.get_state(mine).values["messages"][0].text
        with pytest.raises(InputError, match="never held 'typo'"):
            langgraph.purge(agent, "mine", ["east", "typo"])
        assert on_disk()
        langgraph.purge(agent, "mine", ["east"])
        assert not on_disk()
        texts = [message.text for message in agent.get_state(mine).values["messages"]]
        assert texts == ["tea", "Echo: tea", "oats", "figs", "nuts"]
        assert agent.invoke({"messages": ["more"]}, mine)["messages"][-1].text == "Echo: more"
        assert len(agent.get_state(theirs).values["messages"]) == 2


def echo(self, messages, *arguments, **others):
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    return ChatResult(generations=[ChatGeneration(message=AIMessage(f"Echo: {messages[-1].text}"))])


def test_openai_agents_drops_the_replies_that_saw_it_and_reads_past_the_session_s_limit():
    need("openai-agents")
    from agents import SessionSettings, SQLiteSession

    said = ["tea", "Noted", SECRET, "Noted", "oats", f"Oats and {SECRET}"]
    items = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(said)]

    async def use():
        session = SQLiteSession("mine", "session.db", session_settings=SessionSettings(limit=2))
        await session.add_items(items)
        with pytest.raises(InputError, match="has 6 items"):
            await openai_agents.purge(session, [6])
        await openai_agents.purge(session, [2])
        assert not on_disk()
        return await session.get_items(limit=9)

    assert [item["content"] for item in asyncio.run(use())] == ["tea", "Noted", "oats"]


def test_llamaindex_refuses_a_block_that_it_can_not_empty():
    need("llamaindex")
    from llama_index.core.llms import ChatMessage
    from llama_index.core.memory import BaseMemoryBlock, Memory

    class Custom(BaseMemoryBlock[str]):
        async def _aget(self, *arguments, **others): ...
        async def _aput(self, messages): ...

    async def use():
        memory = Memory.from_defaults(memory_blocks=[Custom(name="custom")], tokenizer_fn=str.split)
        await memory.aput_messages([ChatMessage("tea"), ChatMessage(SECRET)])
        with pytest.raises(InputError, match="A Custom can't be emptied"):
            await llamaindex.purge(memory, lambda message: SECRET in message.content)
        assert len(await memory.aget_all()) == 2
        memory.memory_blocks.clear()
        await llamaindex.purge(memory, lambda message: SECRET in message.content)
        return [message.content for message in await memory.aget_all()]

    assert asyncio.run(use()) == ["tea"]


@pytest.fixture
def open_chroma():
    need("chroma")
    import chromadb

    return lambda: chromadb.PersistentClient(
        Path("store").absolute(), chromadb.Settings(anonymized_telemetry=False)
    )


def test_chroma_keeps_every_other_record_setting_and_file(open_chroma):
    client = open_chroma()
    about = {"hnsw:space": "cosine", "owner": "me"}
    notes = client.create_collection("notes", metadata=about, embedding_function=None)
    size = 1201
    notes.add(
        ids=[str(n) for n in range(size)],
        embeddings=[[1.0, n] for n in range(size)],
        documents=[SECRET, None, *(f"note {n}" for n in range(2, size))],
        metadatas=[None, *({"n": n} for n in range(1, size))],
    )
    client.create_collection("empty")  # With Chroma's default embedder, which is never run.
    client.create_collection("single", embedding_function=None).add(ids="a", embeddings=[1.0, 2, 3])
    before = notes.get(ids=[str(n) for n in range(1, size)])
    configuration = notes.configuration_json["hnsw"]
    Path("store/mine.txt").write_text("kept")

    chroma.purge(client, "notes", ["0"])
    client = open_chroma()
    notes = client.get_collection("notes", embedding_function=None)
    assert notes.get() == before
    assert (notes.metadata["owner"], notes.configuration_json["hnsw"]) == ("me", configuration)
    assert notes.query(query_embeddings=[[2.0, 4.0]], n_results=1)["ids"] == [["2"]]
    counts = {each.name: each.count() for each in client.list_collections()}
    assert counts == {"notes": size - 1, "empty": 0, "single": 1}
    assert (
        client.get_collection("empty").configuration_json["embedding_function"]["name"] == "default"
    )
    client.close()
    assert Path("store/mine.txt").read_text() == "kept"
    assert not on_disk()


def test_chroma_loses_nothing_where_it_can_not_rebuild(open_chroma):
    import chromadb

    def fail(records, folder):
        raise OSError("the disk is full")

    client = open_chroma()
    notes = client.create_collection("notes", embedding_function=None)
    notes.add(ids=["a", "b"], embeddings=[[1.0], [2.0]])
    with pytest.raises(OSError, match="disk is full"):
        chroma.rebuild(client, elsewhere=fail)
    chromadb.AdminClient(client.get_settings()).create_database("other")
    client.set_database("other")
    client.create_collection("notes", embedding_function=None)
    client.set_database("default_database")
    with pytest.raises(InputError, match="other tenants or databases"):
        chroma.purge(client, "notes", ["a"])
    assert notes.count() == 2
    assert not list(Path("store").glob("rebuild-*"))


def test_a_scrub_that_a_reader_blocks_says_so():
    writer, reader = (sqlite3.connect("db", timeout=0, isolation_level=None) for _ in range(2))
    writer.executescript(f"PRAGMA journal_mode = WAL; CREATE TABLE t AS SELECT '{SECRET}' a")
    reader.executescript("BEGIN; SELECT * FROM t")
    writer.execute("DELETE FROM t")
    with pytest.raises(StoreError, match="a reader holds the write-ahead log"):
        sqlite.scrub(writer)
    reader.close()
    sqlite.scrub(writer)
    assert not on_disk()
