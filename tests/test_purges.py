"""A purge does no harm: it refuses first, keeps the rest, and can be run again after a crash."""

import ast
import asyncio
import shutil
import sqlite3
import sys
import uuid
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from adb import StoreError
from adb.remedies import chroma, llamaindex, openai_agents, postgres, sqlite, versions
from purging import (
    IGNORING,
    REMEDIES,
    SECRET,
    failures,
    files,
    kills,
    on_disk,
    refused,
    rehearsed,
)
from support import need


def test_the_purges_import_none_of_our_dependencies():
    allowed = {*sys.stdlib_module_names, "chromadb", "langgraph", "llama_index"}
    allowed |= {"psycopg", "sqlalchemy"}  # The frameworks' own drivers.
    names = set()
    for node in (
        n for path in REMEDIES.glob("*.py") for n in ast.walk(ast.parse(path.read_text()))
    ):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names |= {getattr(node, "module", None) or each.name for each in node.names}
    foreign = {name for name in names if name.partition(".")[0] not in allowed}
    assert {name for name in foreign if not name.startswith("adb.remedies")} == {"adb.errors"}


# SQLite


@pytest.mark.parametrize("told", [True, False])
@pytest.mark.parametrize("module", ["fts5", "fts4"])
def test_scrub_keeps_row_ids_and_takes_deleted_words_out_of_a_full_text_index(module, told):
    def found(db, word):
        return db.execute("SELECT text FROM words WHERE words MATCH ?", [word]).fetchall()

    Path("live").mkdir()
    with closing(sqlite3.connect("live/db")) as db:
        db.executescript(f"""
            CREATE TABLE notes (text);
            INSERT INTO notes VALUES ('gazelle'), ('tea'), ('oats');
            CREATE VIRTUAL TABLE words USING {module}(text, content='notes');
            CREATE VIRTUAL TABLE bare USING {module}(text, content='');
            INSERT INTO words (words) VALUES ('rebuild');
            INSERT INTO bare (rowid, text) SELECT rowid, text FROM notes WHERE rowid > 1;
        """)
        if told:
            db.execute("DELETE FROM words WHERE rowid = 1")
        db.execute("DELETE FROM notes WHERE rowid = 1")
        db.commit()
        schema = db.execute("SELECT sql FROM sqlite_master ORDER BY name").fetchall()
        for folder in [*kills(lambda: sqlite.scrub(db)), Path("live")]:
            with closing(sqlite3.connect(folder / "db")) as again:
                assert found(again, "tea") == [("tea",)]
                assert sqlite.scrub(again) == ()
                assert (found(again, "oats"), found(again, "gazelle")) == ([("oats",)], [])
                assert again.execute(
                    "SELECT rowid FROM bare WHERE bare MATCH 'tea'"
                ).fetchall() == [(2,)]
                assert (
                    again.execute("SELECT sql FROM sqlite_master ORDER BY name").fetchall()
                    == schema
                )
            assert b"gazelle" not in (folder / "db").read_bytes()


def test_scrub_names_an_index_that_it_can_not_open_and_gives_up_on_a_lock():
    with closing(sqlite3.connect("db")) as db:
        db.executescript("""
            CREATE VIRTUAL TABLE words USING fts5(text, tokenize=porter);
            PRAGMA writable_schema = ON;
            UPDATE sqlite_master SET sql = replace(sql, 'porter', 'our_own');
        """)
        assert sqlite.scrub_file("db") == ("the full-text index words",)
        db.execute("BEGIN EXCLUSIVE")
        with (
            closing(sqlite3.connect("db", timeout=0)) as other,
            pytest.raises(StoreError, match="is locked"),
        ):
            sqlite.scrub(other)


# OpenAI Agents

ITEMS = [
    {"role": ("user", "assistant")[n % 2], "content": text}
    for n, text in enumerate(["tea", "Noted", SECRET, "Noted", "oats", f"Oats and {SECRET}"])
]
LEFT = [ITEMS[0], ITEMS[1], ITEMS[4]]


@pytest.fixture
def sessions():
    need("openai-agents")
    import agents
    from agents.extensions import memory

    return SimpleNamespace(plain=agents.SQLiteSession, more=memory)


@pytest.mark.parametrize("kind", ["file", "memory", "async", "encrypted"])
def test_openai_agents_keeps_other_sessions(sessions, kind):
    with asyncio.Runner() as runner, ExitStack() as stack:
        run, path = runner.run, ":memory:" if kind == "memory" else "db"
        session, theirs = sessions.plain("mine", path), sessions.plain("theirs", path)
        if kind == "async":
            session = sessions.more.AsyncSQLiteSession("mine", path)
            stack.callback(lambda: run(session.close()))
        elif kind == "encrypted":
            session = sessions.more.EncryptedSession("mine", session, encryption_key="key")
        run(session.add_items(ITEMS))
        run(theirs.add_items(LEFT))
        done = rehearsed(lambda **more: run(openai_agents.purge(session, [2], **more)))
        assert done.erased == {"items": 3}
        assert run(session.get_items()) == run(theirs.get_items()) == LEFT
        assert not on_disk()
        run(openai_agents.purge(session, [2]))  # The first has finished, so this is a new one.
        assert run(session.get_items()) == ITEMS[:2]


def test_openai_agents_leaves_no_half_of_a_tool_exchange(sessions):
    session = sessions.plain("mine", "db")
    calls = [{"type": "function_call", "call_id": id} for id in "abc"]
    results = [{"type": "function_call_output", "call_id": id} for id in "abc"]
    earlier = [ITEMS[0], calls[0], results[0]]
    asyncio.run(session.add_items([*earlier, {"type": "reasoning"}, *calls[1:], *results[1:]]))
    asyncio.run(openai_agents.purge(session, [7]))
    assert asyncio.run(session.get_items()) == earlier


def test_openai_agents_asks_about_a_later_system_message_and_sees_a_row_that_stays(sessions):
    session, note = sessions.plain("mine", "db"), {"role": "system", "content": "Be brief"}
    asyncio.run(session.add_items([*ITEMS, note]))
    with refused(r"system messages at \[6\] .* keep=", lambda: asyncio.run(session.get_items())):
        asyncio.run(openai_agents.purge(session, [2]))
    with closing(sqlite3.connect("db")) as db:
        db.execute(IGNORING.format("agent_messages"))
        with pytest.raises(StoreError, match="still has the session's items"):
            asyncio.run(openai_agents.purge(session, [2], keep=[6]))
        db.execute("DROP TRIGGER ignoring")
    asyncio.run(openai_agents.purge(session, [2], keep=[6]))
    assert asyncio.run(session.get_items()) == [*LEFT, note]


def test_openai_agents_refuses_what_it_can_not_do_whole(sessions, monkeypatch):
    async def use():
        branching = sessions.more.AdvancedSQLiteSession(
            session_id="mine", db_path="db", create_tables=True
        )
        await branching.add_items(ITEMS)
        await branching.create_branch_from_turn(2, "other")
        url = "sqlite+aiosqlite:///alchemy.db"
        alchemy = sessions.more.SQLAlchemySession.from_url("mine", url=url, create_tables=True)
        await alchemy.add_items(ITEMS)
        for session, why in [
            (branching, "has branches"),
            (sessions.plain("mine", "db"), "message_structure refers to"),
            (alchemy, "not SQLAlchemySession"),
        ]:
            with refused(why):
                await openai_agents.purge(session, [0])
        await alchemy.engine.dispose()
        monkeypatch.setitem(versions.TESTED, "openai-agents", 9)
        with refused("only 9.x has been tested"):
            await openai_agents.purge(sessions.plain("new"), [])

    asyncio.run(use())


def test_openai_agents_erases_nothing_else_when_it_is_run_again_after_a_kill(sessions):
    Path("live").mkdir()
    session = sessions.plain("mine", "live/db")
    asyncio.run(session.add_items(ITEMS))
    finished_earlier = 0
    for folder in kills(lambda: asyncio.run(openai_agents.purge(session, [2]))):
        with closing(sqlite3.connect(folder / "db")) as db:
            marked = "adb_unfinished_purges" in str(db.execute("PRAGMA table_list").fetchall())
            again = sessions.plain("mine", folder / "db")
            if marked or on_disk(folder):  # Or it had made its last change.
                done = asyncio.run(openai_agents.purge(again, [2]))
                finished_earlier += "finishes an earlier one" in str(done.unreached)
            assert asyncio.run(again.get_items()) == LEFT
            assert not on_disk(folder)
    assert finished_earlier


# LlamaIndex


@pytest.fixture
def llama():
    """A memory whose model copies, and whose sessions share a history table and a vector store."""
    need("llamaindex")
    import chromadb
    from llama_index.core import MockEmbedding
    from llama_index.core.llms import ChatMessage, ChatResponse, MockLLM
    from llama_index.core.memory import FactExtractionMemoryBlock, Memory, VectorMemoryBlock
    from llama_index.vector_stores.chroma import ChromaVectorStore
    from sqlalchemy.ext.asyncio import create_async_engine

    class Copying(MockLLM):
        async def achat(self, messages):
            made.prompts += 1
            facts = "".join(f"<fact>{each.content}</fact>" for each in messages[:-1])
            return ChatResponse(message=ChatMessage(facts))

    def session(
        id, store=None, said=("tea", "Noted", SECRET, "Noted it", "oats", "Yes", "bye"), engine=None
    ):
        blocks = [
            FactExtractionMemoryBlock(llm=Copying()),
            VectorMemoryBlock(
                vector_store=store or ChromaVectorStore(made.collection),
                embed_model=MockEmbedding(2),
            ),
        ]
        memory = Memory.from_defaults(
            session_id=id,
            token_limit=1000,
            chat_history_token_ratio=0.001,
            token_flush_size=1,
            tokenizer_fn=str.split,
            memory_blocks=blocks,
            async_engine=engine or usual,
        )
        roles = ("user", "assistant")
        made.run(
            memory.aput_messages([ChatMessage(t, role=roles[n % 2]) for n, t in enumerate(said)])
        )
        return memory

    def view(memory):
        found = made.collection.get(where={"session_id": memory.session_id})
        nodes = dict(zip(found["ids"], found["documents"], strict=True))
        history = [each.content for each in made.run(memory.aget_all())]
        return history, list(memory.memory_blocks[0].facts), nodes

    def purge(memory, keep_facts=(), **more):
        more["keep_facts"] = keep_facts
        return made.run(llamaindex.purge(memory, lambda each: SECRET in each.content, **more))

    with closing(sqlite3.connect("chat.db")) as db:
        db.execute("PRAGMA journal_mode = WAL")
    usual = create_async_engine("sqlite+aiosqlite:///chat.db")
    client = chromadb.EphemeralClient(chromadb.Settings(anonymized_telemetry=False))
    collection = client.create_collection(uuid.uuid4().hex, embedding_function=None)
    with asyncio.Runner() as runner, closing(client):
        made = SimpleNamespace(run=runner.run, collection=collection, prompts=0)
        made.session, made.view, made.purge = session, view, purge
        yield made
        runner.run(usual.dispose())


def is_purged(history, facts, nodes):
    assert (history, facts) == (["tea", "Noted", "oats", "bye"], ["tea", "Noted", "oats"])
    return sorted(nodes.values()) == [
        "<message role='user'>oats</message>",
        "<message role='user'>tea</message>\n<message role='assistant'>Noted</message>",
    ]


def test_llamaindex_scrubs_an_engine_s_file_and_derives_only_what_it_must(llama):
    mine, theirs = llama.session("mine"), llama.session("theirs", said=["rye", "Noted", "bye"])
    before, others, llama.prompts = llama.view(mine), llama.view(theirs), 0
    assert on_disk()
    done = rehearsed(
        lambda **more: llama.purge(mine, flush_size=100, **more),
        lambda: (files(), llama.view(mine), llama.prompts),
    )
    assert done.erased == {"messages": 3, "facts": 6, "nodes": 2}
    assert "chroma.rebuild" in done.unreached[0]
    assert is_purged(*(after := llama.view(mine)))
    assert (len(before[2].keys() & after[2].keys()), llama.prompts) == (1, 1)
    assert llama.view(theirs) == others
    assert not on_disk()


@pytest.mark.parametrize("lacking", ["get_nodes", "delete_nodes"])
def test_llamaindex_refuses_a_vector_store_that_it_can_not_clean(llama, lacking):
    from llama_index.core.vector_stores.types import BasePydanticVectorStore
    from llama_index.vector_stores.chroma import ChromaVectorStore

    kind = type("Lesser", (ChromaVectorStore,), {"__module__": __name__})
    setattr(kind, lacking, getattr(BasePydanticVectorStore, lacking))
    memory = llama.session("mine", kind(llama.collection))
    with refused("A Lesser can't list and delete", lambda: llama.view(memory)):
        llama.purge(memory)


def test_llamaindex_asks_before_it_drops_what_the_history_no_longer_has(llama, monkeypatch):
    memory = llama.session("mine")
    for row in (3, 4):  # The usual deletion of the secret's turn needs no permission.
        llama.run(memory.sql_store.delete_message("mine", row))
    llama.purge(memory)
    assert SECRET not in str(llama.view(memory))
    llama.run(memory.areset())
    with refused("drop_unsourced=True", lambda: llama.view(memory)):
        llama.purge(memory)
    memory.memory_blocks[0].accept_short_term_memory = False
    assert "the block ExtractedFacts" in llama.purge(memory, drop_unsourced=True).unreached
    assert llama.view(memory) == ([], ["tea", "Noted", "oats", "Yes"], {})
    monkeypatch.setitem(versions.TESTED, "llama-index-core", 9)
    with refused("only 9.x has been tested"):
        llama.purge(memory)


def test_llamaindex_finds_the_nodes_past_the_end_of_a_listing(llama):
    from llama_index.vector_stores.chroma import ChromaVectorStore

    class OnePage(ChromaVectorStore):
        """As Pinecone's is, with 100."""

        def get_nodes(self, node_ids, filters=None):
            return super().get_nodes(node_ids, filters)[:1]

    memory = llama.session("mine", OnePage(llama.collection))
    llama.purge(memory)
    assert is_purged(*llama.view(memory))


def test_llamaindex_asks_about_facts_and_later_system_messages(llama):
    from llama_index.core.llms import ChatMessage

    memory = llama.session("mine")
    memory.memory_blocks[0].facts.append("supplied")
    with refused("keep_facts=", lambda: llama.view(memory)):
        llama.purge(memory, keep_facts=None)
    llama.run(memory.sql_store.add_message("mine", ChatMessage("Be brief", role="system")))
    with refused("system messages .* keep=", lambda: llama.view(memory)):
        llama.purge(memory)
    llama.purge(memory, keep_facts=["supplied"], keep=lambda each: each.content == "Be brief")
    history, facts, _ = llama.view(memory)
    assert (history[-1], facts) == ("Be brief", ["supplied", "tea", "Noted", "oats"])


def test_llamaindex_raises_when_a_deletion_is_swallowed(llama, monkeypatch):
    memory = llama.session("mine")
    with monkeypatch.context() as patch:
        patch.setattr(type(memory.memory_blocks[1].vector_store), "delete_nodes", lambda *_: None)
        with pytest.raises(StoreError, match="still has nodes"):
            llama.purge(memory)
    with closing(sqlite3.connect("chat.db")) as db:
        db.execute(IGNORING.format("llama_index_memory"))
    with pytest.raises(StoreError, match="still has messages"):
        llama.purge(memory)


def test_llamaindex_gives_up_on_a_lock_in_postgres(llama, request, monkeypatch):
    url = request.getfixturevalue("postgres")
    import psycopg
    from sqlalchemy.ext.asyncio import create_async_engine

    monkeypatch.setattr(postgres, "LOCK_TIMEOUT", 0.2)
    engine = create_async_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    memory = llama.session("mine", engine=engine)
    with psycopg.connect(url) as holder:
        holder.execute("LOCK llama_index_memory")
        with pytest.raises(StoreError, match="lock timeout"):
            llama.purge(memory)
    assert "dead tuples" in str(llama.purge(memory).unreached)
    assert is_purged(*llama.view(memory))
    llama.run(engine.dispose())


def test_llamaindex_can_fail_at_any_call(llama):
    for number, failure in enumerate(failures("llamaindex.py")):
        memory = llama.session(str(number))
        with failure:
            llama.purge(memory)
        assert all("tea" in str(part) and "oats" in str(part) for part in llama.view(memory))
        llama.purge(memory)
        assert is_purged(*llama.view(memory))
        assert not on_disk()


# Chroma


@pytest.fixture
def open_chroma():
    need("chroma")
    import chromadb

    def open_chroma(folder="live"):
        settings = chromadb.Settings(anonymized_telemetry=False)
        client = chromadb.PersistentClient(Path(folder).absolute(), settings)
        stack.callback(client.close)
        return client

    with ExitStack() as stack:
        yield open_chroma


def fill_chroma(client, **settings):
    notes = client.create_collection("notes", **{"embedding_function": None} | settings)
    notes.add(ids=["a", "b"], documents=[SECRET, "tea"], embeddings=[[1.0, 2.0], [2.0, 1.0]])
    return notes


def test_chroma_keeps_an_embedder_of_one_s_own_and_files_that_look_like_its_own(open_chroma):
    from chromadb import EmbeddingFunction
    from chromadb.utils.embedding_functions import register_embedding_function

    @register_embedding_function
    class Lengths(EmbeddingFunction):
        name = staticmethod(lambda: "lengths")
        build_from_config = staticmethod(lambda config: Lengths(**config))

        def __init__(self, scale):
            self.scale = scale

        def __call__(self, input):
            return [[self.scale, len(text)] for text in input]

        def get_config(self):
            return {"scale": self.scale}

    def described(client):
        return {x.name: (x.metadata, x.configuration_json) for x in client.list_collections()}

    client = open_chroma()
    notes = fill_chroma(client, embedding_function=Lengths(3.0), metadata={"hnsw:space": "ip"})
    notes.modify(configuration={"hnsw": {"ef_search": 7}})
    old_style = type("Old", (), {"__call__": lambda self, input: [[1.0]] * len(input)})
    with pytest.warns(DeprecationWarning, match="legacy"):
        client.create_collection("old", embedding_function=old_style())
    before = described(client)
    mine = [Path("live/chroma.sqlite3.bak"), Path("live", str(uuid.uuid4()), "upload.txt")]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("kept")

    done = rehearsed(lambda **more: chroma.purge(client, "notes", ["a", "gone"], **more))
    assert done.erased == {"records": 1}
    assert not on_disk()
    client = open_chroma()
    assert described(client) == before
    assert client.get_collection("notes").query(query_texts=["what?"])["documents"] == [["tea"]]
    assert [path.read_text() for path in mine] == ["kept", "kept"]


def test_chroma_refuses_what_it_can_not_do_whole(open_chroma, monkeypatch):
    import chromadb

    client = open_chroma()
    notes = fill_chroma(client)
    with refused("no collection 'note'"):
        chroma.purge(client, "note", ["a"])
    with refused("ids is a single str"):
        chroma.purge(client, "notes", "ab")
    with closing(open_chroma()), refused("Another client has"):
        chroma.purge(client, "notes", ["a"])
    with monkeypatch.context() as patch:
        patch.setitem(versions.TESTED, "chromadb", 0)
        with refused("only 0.x has been tested"):
            chroma.rebuild(client)
        patch.undo()
        patch.setattr(sys, "executable", shutil.which("false"))
        with pytest.raises(StoreError, match="the store is as it was"):
            chroma.purge(client, "notes", ["a"])
    assert notes.count() == 2
    chromadb.AdminClient(client.get_settings()).create_database("empty")
    with refused("other tenants or databases"):
        chroma.rebuild(client)


def test_chroma_pages_and_reads_the_new_files_before_it_trusts_them(open_chroma, monkeypatch):
    def copy(records, folder):
        folder.mkdir()
        shutil.copy("live/chroma.sqlite3", folder)

    monkeypatch.setattr(chroma, "_PAGE", 1)
    monkeypatch.setattr(chroma, "_BATCH", 1)
    client = open_chroma()
    client.create_collection("empty", embedding_function=None)
    notes = fill_chroma(client)
    with pytest.raises(StoreError, match="other records than they should"):
        chroma.purge(client, "notes", ["b"], elsewhere=copy)
    assert notes.count() == 2
    assert chroma.purge(client, "notes", ["b"], elsewhere=chroma.fill).erased == {"records": 1}
    assert {x.name: x.get()["ids"] for x in open_chroma().list_collections()} == {
        "empty": [],
        "notes": ["a"],
    }


def test_chroma_can_be_killed_at_any_line(open_chroma):
    def purge(client):
        chroma.purge(client, "notes", ["a"], elsewhere=chroma.fill)

    client = open_chroma()
    fill_chroma(client)
    for folder in kills(lambda: purge(client)):
        again = open_chroma(folder)
        assert again.get_collection("notes").get()["documents"] in ([SECRET, "tea"], ["tea"])
        purge(again)
        found = open_chroma(folder).get_collection("notes").query(query_embeddings=[[1.0, 2.0]])
        assert found["documents"] == [["tea"]]
        # Its indexes were made in this process, which saves time but may put anything in them.
        assert SECRET.encode() not in (folder / "chroma.sqlite3").read_bytes()
        assert len(list(folder.iterdir())) == 2
