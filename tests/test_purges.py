"""A purge does no harm: it refuses first, keeps the rest, and can be run again after a crash."""

import ast
import asyncio
import operator
import os
import shutil
import sqlite3
import sys
import threading
import uuid
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, TypedDict

import pytest

from adb import InputError, StoreError
from adb.adapters.drivers import with_extensions
from adb.adapters.offline import NO_TELEMETRY
from adb.remedies import chroma, langgraph, llamaindex, mem0, openai_agents, versions
from databases import execute
from support import need

SECRET = "EAST-GAZELLE-1419"
REMEDIES = Path(langgraph.__file__).parent
os.environ.update(NO_TELEMETRY)


def files(folder="."):
    """Even a reader writes to SQLite's shared memory."""
    paths = (path for path in Path(folder).rglob("*") if not path.name.endswith("-shm"))
    return {path: path.read_bytes() for path in paths if path.is_file()}


def on_disk(folder="."):
    return any(SECRET.encode() in content for content in files(folder).values())


def rows(url):
    tables = execute(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    return {name: sorted(map(str, execute(url, f"TABLE {name}"))) for (name,) in tables}


def in_table_files(url):
    """Dead tuples too. The catalogs and the write-ahead log are left out."""
    query = (
        "SELECT pg_read_binary_file(pg_relation_filepath(oid)) FROM pg_class "
        "WHERE oid >= 16384 AND pg_relation_filepath(oid) IS NOT NULL"
    )
    return any(SECRET.encode() in content for (content,) in execute(url, "CHECKPOINT", query))


@contextmanager
def refused(why, look=files):
    before = look()
    with pytest.raises(InputError, match=why) as caught:
        yield
    assert look() == before
    assert SECRET not in str(caught.value)


def rehearsed(purge, look=files):
    """A dry run changes nothing, and says what the real one then does."""
    before = look()
    planned = purge(dry_run=True)
    assert look() == before
    done = purge()
    assert (planned.erased, planned.unreached) == (done.erased, done.unreached)
    assert (planned.dry_run, done.dry_run) == (True, False)
    assert SECRET not in repr(done)
    return done


def kills(purge, folder="live"):
    """Copies of the folder, as a kill at each line of the purge would have left it."""
    states, copies = [], []

    def trace(frame, event, argument):
        if not frame.f_code.co_filename.startswith(str(REMEDIES)):
            return None
        paths = sorted(path for path in Path(folder).rglob("*") if path.name[-4:] != "-shm")
        # A worker thread that closes its connection removes SQLite's log at any moment.
        with suppress(FileNotFoundError, shutil.Error):
            state = [(path, (it := path.stat()).st_size, it.st_mtime_ns) for path in paths]
            if state not in states:
                states.append(state)
                copies.append(shutil.copytree(folder, Path(f"killed-{len(states)}").absolute()))
        return trace

    with ExitStack() as stack:
        for module in (sys, threading):
            stack.callback(module.settrace, module.gettrace())
            module.settrace(trace)
        purge()
    assert len(copies) >= 3
    return copies


class Failure(BaseException):
    pass


def failures(*modules):
    """Contexts, each of which fails the next of the calls that these modules make to a library."""
    sources, tried = {str(REMEDIES / name) for name in modules}, set()
    going = True

    def profile(frame, event, argument):
        nonlocal going
        caller = frame.f_back
        if event != "call" or not caller or caller.f_code.co_filename not in sources:
            return
        code, place = frame.f_code, (caller.f_code.co_filename, caller.f_lineno)
        # Not the return to a coroutine, the end of a `with`, or the garbage collector.
        tidying = code.co_name.endswith(("exit__", "__del__", "_gced", "remove"))
        starts = frame.f_lineno == code.co_firstlineno and not tidying
        if starts and not code.co_filename.startswith(str(REMEDIES)) and place not in tried:
            tried.add(place)
            going = True
            raise Failure

    @contextmanager
    def failing():
        sys.setprofile(profile)
        try:
            with suppress(Failure):
                yield
        finally:
            sys.setprofile(None)

    while going:
        going = False
        yield failing()
    assert len(tried) >= 2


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


# LangGraph


@pytest.fixture
def connect(request):
    """Opens a saver or a store of LangGraph's, with a way to see all that it has stored."""
    need("langgraph")

    def connect(backend, part="Saver", path="threads.db", **settings):
        package = "checkpoint" if part == "Saver" else "store"
        if backend == "memory":
            made = getattr(pytest.importorskip(f"langgraph.{package}.memory"), f"InMemory{part}")()
            return made, lambda: repr(vars(made) if part == "Saver" else made.search(()))
        if backend == "sqlite":
            driver, more = (sqlite3, {}) if part == "Saver" else (with_extensions(), NO_BEGIN)
            source = stack.enter_context(
                closing(driver.connect(path, check_same_thread=False, **more))
            )
            name, look = "Sqlite", files
        else:
            url = request.getfixturevalue("postgres")
            from psycopg import Connection
            from psycopg_pool import ConnectionPool

            source = stack.enter_context(
                ConnectionPool(url, min_size=1, max_size=1, kwargs={"autocommit": True})
                if backend == "pool"
                else Connection.connect(url, autocommit=True)
            )
            name, look = "Postgres", lambda: rows(url)
        module = pytest.importorskip(f"langgraph.{package}.{name.lower()}")
        made = getattr(module, f"{name}{part}")(source, **settings)
        made.setup()
        return made, look

    with ExitStack() as stack:
        yield connect


NO_BEGIN = {"isolation_level": None}
BACKENDS = ["memory", "sqlite", "connection", "pool"]


def chat_graph(saver, node=lambda state: {}, channel=None, **keys):
    """It replies with all that it was told, and takes only messages as its input."""
    from langchain_core.messages import AIMessage
    from langgraph.graph import START, StateGraph, add_messages

    def reply(state):
        told = " ".join(each.text for each in state["messages"] if each.type == "human")
        return {"messages": [AIMessage(f"Noted: {told}", id=str(uuid.uuid4()))]} | node(state)

    messages = {"messages": Annotated[list, channel or add_messages]}
    builder = StateGraph(
        TypedDict("State", messages | keys), input_schema=TypedDict("Input", messages)
    )
    return builder.add_node(reply).add_edge(START, "reply").compile(checkpointer=saver)


def thread(name="mine"):
    return {"configurable": {"thread_id": name}}


def say(graph, *texts, to="mine", **more):
    from langchain_core.messages import HumanMessage

    for text in texts:
        said = HumanMessage(text, id="secret" if SECRET in text else text)
        graph.invoke({"messages": [said], **more}, thread(to) if isinstance(to, str) else to)


def texts(graph, name="mine"):
    return [each.text for each in graph.get_state(thread(name)).values["messages"]]


@pytest.mark.parametrize("backend", BACKENDS)
def test_langgraph_keeps_other_keys_and_threads(connect, backend):
    saver, look = connect(backend)
    graph = chat_graph(
        saver,
        lambda state: {"turns": 1} | ({} if state.get("plan") else {"plan": ["shop"]}),
        turns=Annotated[int, operator.add],
        plan=Annotated[list, operator.add],
    )
    say(graph, "rye", to="theirs")
    say(graph, "tea", SECRET, "oats", to=thread() | {"metadata": {"owner": "Ann", "title": SECRET}})
    theirs = list(saver.list(thread("theirs")))

    done = rehearsed(lambda **more: langgraph.purge(graph, "mine", ["secret"], **more), look)
    assert done.erased == {"messages": 3, "checkpoints": 9, "state keys": 0}
    assert ("write-ahead log" in str(done.unreached)) == (backend in ("connection", "pool"))
    state = graph.get_state(thread())
    assert (state.values["turns"], state.values["plan"], state.next) == (3, ["shop"], ())
    assert state.metadata["owner"] == "Ann"
    assert texts(graph) == ["tea", "Noted: tea", "oats"]
    assert SECRET not in str(look())
    assert list(saver.list(thread("theirs"))) == theirs
    say(graph, "figs")
    assert texts(graph)[-1] == "Noted: tea oats figs"


def test_langgraph_keeps_an_agent_s_todos(connect):
    from langchain.agents import create_agent
    from langchain.agents.middleware import TodoListMiddleware
    from langchain_core.language_models import FakeMessagesListChatModel
    from langchain_core.messages import AIMessage

    todos = [{"content": "Buy tea", "status": "pending"}]
    call = {"name": "write_todos", "args": {"todos": todos}, "id": "call"}
    replies = [AIMessage("", tool_calls=[call]), AIMessage("Planned"), AIMessage("Noted")]
    model = type("Model", (FakeMessagesListChatModel,), {"bind_tools": lambda self, *a, **k: self})
    agent = create_agent(
        model(responses=replies),
        middleware=[TodoListMiddleware()],
        checkpointer=connect("sqlite")[0],
    )
    say(agent, "tea", SECRET)
    langgraph.purge(agent, "mine", ["secret"])
    state = agent.get_state(thread()).values
    assert state["todos"] == todos
    assert [each.type for each in state["messages"]] == ["human", "ai", "tool", "ai"]
    assert not on_disk()
    # A call is not left without its result.
    langgraph.purge(agent, "mine", [state["messages"][2].id], keep=["todos"])
    assert texts(agent) == ["tea"]
    assert agent.get_state(thread()).values["todos"] == todos


@pytest.mark.parametrize("backend", ["sqlite", "connection"])
def test_langgraph_asks_about_a_summary_and_then_restores_what_it_replaced(connect, backend):
    from langchain_core.messages import RemoveMessage

    def summarise(state):
        told = [each for each in state["messages"] if each.type == "human"]
        summary = f"{state.get('summary', '')} {told[-1].text[::-1]}".strip()
        removals = [RemoveMessage(id=each.id) for each in told[:-1]]
        return {"summary": summary, "mood": f"calm {len(summary)}", "messages": removals}

    saver, look = connect(backend)
    graph = chat_graph(saver, summarise, summary=str, mood=str)
    say(graph, "tea", SECRET, "oats", "figs")
    with refused(r"\['mood', 'summary'\] may draw on", look):
        langgraph.purge(graph, "mine", ["secret"])
    with refused("'sumary' is no other key", look):
        langgraph.purge(graph, "mine", ["secret"], reset=["sumary"])
    mood = graph.get_state(thread()).values["mood"]
    langgraph.purge(graph, "mine", ["secret"], reset=["summary"], keep=["mood"])
    state = graph.get_state(thread()).values
    assert (state["summary"], state["mood"]) == ("aet", mood)
    assert texts(graph) == ["tea", "oats", "figs"]
    assert SECRET[::-1] not in str(look())


def test_langgraph_sees_an_input_that_the_message_was_made_from(connect):
    from langchain_core.messages import HumanMessage
    from langgraph.graph import START, MessagesState, StateGraph

    class State(MessagesState):
        question: str
        name: str

    def ask(state):
        return {"messages": [HumanMessage(state["question"], id="secret")]}

    builder = StateGraph(State).add_node(ask).add_edge(START, "ask")
    graph = builder.compile(checkpointer=connect("sqlite")[0])
    graph.invoke({"question": SECRET, "name": "Ann"}, thread())
    with refused(r"\['question'\] may draw on"):
        langgraph.purge(graph, "mine", ["secret"])
    langgraph.purge(graph, "mine", ["secret"], reset=["question"])
    assert graph.get_state(thread()).values == {"messages": [], "name": "Ann"}
    assert not on_disk()


@pytest.mark.parametrize(
    ("backend", "kind"), [("sqlite", "delta"), ("connection", "delta"), ("memory", "transcript")]
)
def test_langgraph_reads_messages_that_are_stored_outside_the_checkpoint(connect, backend, kind):
    from langgraph.channels.delta import DeltaChannel
    from langgraph.channels.transcript import TranscriptChannel

    delta = DeltaChannel(lambda old, writes: [*old, *(x for each in writes for x in each)])
    saver, look = connect(backend)
    graph = chat_graph(saver, channel=delta if kind == "delta" else TranscriptChannel)
    say(graph, "tea", SECRET, "oats")
    langgraph.purge(graph, "mine", ["secret"])
    say(graph, "figs")
    assert texts(graph) == ["tea", "Noted: tea", "oats", "figs", "Noted: tea oats figs"]
    assert SECRET not in str(look())


def test_langgraph_loses_no_branch_unless_its_messages_are_named(connect):
    graph = chat_graph(connect("sqlite")[0])
    say(graph, "tea")
    fork = graph.get_state(thread()).config
    say(graph, SECRET, "oats")
    say(graph, "figs", to=fork)
    with refused(r"Another branch .* \['oats'\]"):
        langgraph.purge(graph, "mine", ["secret"])
    langgraph.purge(graph, "mine", ["secret", "oats"])
    assert texts(graph) == ["tea", "Noted: tea", "figs", "Noted: tea figs"]
    assert not on_disk()


def test_langgraph_refuses_a_run_that_waits_until_it_is_ended(connect):
    from langgraph.graph import END
    from langgraph.types import interrupt

    graph = chat_graph(connect("sqlite")[0], lambda state: interrupt(state["messages"][-1].text))
    say(graph, SECRET)
    with refused("in the middle of a run"):
        langgraph.purge(graph, "mine", ["secret"])
    graph.update_state(thread(), None, as_node=END)
    langgraph.purge(graph, "mine", ["secret"])
    assert not on_disk()


@pytest.mark.parametrize("remembers", [True, None])
def test_langgraph_refuses_only_a_subgraph_that_remembers(connect, remembers):
    from langgraph.graph import START, MessagesState, StateGraph

    builder = StateGraph(MessagesState).add_node("inner", chat_graph(remembers))
    graph = builder.add_edge(START, "inner").compile(checkpointer=connect("sqlite")[0])
    say(graph, "tea", SECRET)
    with refused("'inner' keeps a state") if remembers else nullcontext():
        langgraph.purge(graph, "mine", ["secret"])
    assert on_disk() == bool(remembers)


def test_langgraph_refuses_other_shapes_versions_and_async_back_ends(connect, monkeypatch):
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.store.sqlite.aio import AsyncSqliteStore

    saver, _ = connect("sqlite")
    graph, plain = chat_graph(saver), chat_graph(saver, channel=operator.add)
    say(graph, SECRET)
    plain.update_state(thread("plain"), {"messages": [{"content": SECRET}]}, as_node="reply")
    with refused("other than messages with ids"):
        langgraph.purge(plain, "plain", ["secret"])
    with refused("message_ids is a single str"):
        langgraph.purge(graph, "mine", "secret")
    with refused("not NoneType"):
        langgraph.purge(chat_graph(None), "mine", ["secret"])

    async def use():
        async with AsyncSqliteSaver.from_conn_string("threads.db") as twin:
            with refused("not AsyncSqliteSaver"):
                await asyncio.to_thread(langgraph.purge, chat_graph(twin), "mine", ["secret"])
        async with AsyncSqliteStore.from_conn_string(":memory:") as store:
            with refused("not AsyncSqliteStore"):
                langgraph.purge_store(store, ("ann",), ["a"])

    asyncio.run(use())
    monkeypatch.setitem(versions.TESTED, "langgraph-checkpoint-sqlite", 2)
    with refused("only 2.x has been tested"):
        langgraph.purge(graph, "mine", ["secret"])


def test_langgraph_can_be_killed_at_any_line(connect):
    Path("live").mkdir()
    graph = chat_graph(connect("sqlite", path="live/db")[0])
    say(graph, "tea", SECRET, "oats")
    whole = [texts(graph), ["tea", "Noted: tea", "oats"]]
    for folder in kills(lambda: langgraph.purge(graph, "mine", ["secret"])):
        again = chat_graph(connect("sqlite", path=folder / "db")[0])
        assert texts(again) in whole
        say(again, "figs")  # The application may go on before anyone notices.
        langgraph.purge(again, "mine", ["secret"])
        assert texts(again)[:4] == [*whole[1], "figs"]
        assert not on_disk(folder)


@pytest.mark.parametrize("backend", ["memory", "pool"])
def test_langgraph_can_fail_at_any_call(connect, backend):
    saver, look = connect(backend)
    graph = chat_graph(saver)
    for number, failure in enumerate(failures("langgraph.py", "postgres.py")):
        say(graph, "tea", SECRET, to=(name := str(number)))
        whole = [texts(graph, name), ["tea", "Noted: tea"]]
        with failure:
            langgraph.purge(graph, name, ["secret"])
        assert texts(graph, name) in whole
        langgraph.purge(graph, name, ["secret"])
        assert texts(graph, name) == whole[1]
    assert SECRET not in str(look())


@pytest.mark.parametrize("backend", ["connection", "pool"])
def test_postgres_tables_are_locked_and_rewritten_only_on_request(postgres, connect, backend):
    import psycopg

    def purge(**more):
        return str(langgraph.purge(graph, "mine", ["secret"], **more).unreached)

    execute(postgres, f"ALTER DATABASE {postgres.rpartition('/')[2]} SET lock_timeout = '2s'")
    graph = chat_graph(connect(backend)[0])
    say(graph, "tea", SECRET)
    with psycopg.connect(postgres) as writer, psycopg.connect(postgres) as reader:
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        writer.execute(
            "LOCK checkpoints, checkpoint_blobs, checkpoint_writes IN ROW EXCLUSIVE MODE"
        )
        assert "dead tuples" in purge()
        writer.rollback()
        assert "dead tuples" in purge(rewrite_tables=True)
        assert in_table_files(postgres)
    unreached = purge(rewrite_tables=True)
    assert ("dead tuples" in unreached, "write-ahead log" in unreached) == (False, True)
    assert not in_table_files(postgres)


@pytest.mark.parametrize("mode", ["pipeline", "transaction"])
def test_postgres_works_in_the_caller_s_pipeline_or_transaction(postgres, connect, mode):
    saver, look = connect("connection")
    graph = chat_graph(saver)
    say(graph, "tea", SECRET)
    with getattr(saver.conn, mode)() as opened:
        saver.pipe = opened if mode == "pipeline" else None
        langgraph.purge(graph, "mine", ["secret"])
        assert texts(graph) == ["tea", "Noted: tea"]
    assert SECRET not in str(look())


def test_postgres_refuses_a_rewrite_that_would_not_happen(postgres, connect):
    saver, look = connect("connection")
    graph = chat_graph(saver)
    say(graph, SECRET)
    with saver.conn.transaction(), refused("inside a transaction", look):
        langgraph.purge(graph, "mine", ["secret"], rewrite_tables=True)
    saver.conn.execute("SET ROLE pg_read_all_data")
    with refused("Only its owner", look):
        langgraph.purge(graph, "mine", ["secret"], rewrite_tables=True)


INDEX = {"dims": 2, "embed": lambda texts: [[1.0, float(len(text))] for text in texts]}


def fill_store(store):
    for user, key, text in [("ann", "a", SECRET), ("ann", "b", "tea"), ("bob", "a", "rye")]:
        store.put((user, "notes"), key, {"text": text})


def stored(store):
    return sorted(item.value["text"] for item in store.search((), query="what?"))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_store_keeps_other_items_and_users(connect, backend):
    def purge(namespace=("ann", "notes"), keys=("a", "gone"), **more):
        return langgraph.purge_store(store, namespace, keys, rewrite_tables=True, **more)

    store, look = connect(backend, "Store", index=INDEX)
    fill_store(store)
    with refused("keys is a single str", look):
        purge(keys="ab")
    with refused("without dots", look):
        purge(namespace=("ann.notes",))
    assert rehearsed(purge, look).erased["items"] == 1
    assert stored(store) == ["rye", "tea"]
    assert SECRET not in str(look())
    if backend in ("connection", "pool"):
        assert len(look()["store_vectors"]) == 2
        assert not in_table_files(os.environ["DATABASE_URL"])


def test_a_store_can_be_killed_at_any_line_and_opened_without_its_index(connect):
    Path("live").mkdir()
    store, _ = connect("sqlite", "Store", "live/db", index=INDEX)
    fill_store(store)
    for folder in kills(lambda: langgraph.purge_store(store, ("ann", "notes"), ["a"])):
        again, _ = connect("sqlite", "Store", folder / "db")
        langgraph.purge_store(again, ("ann", "notes"), ["a"])
        assert stored(again) == ["rye", "tea"]
        assert again.conn.execute("SELECT count(*) FROM store_vectors").fetchall() == [(2,)]
        assert not on_disk(folder)


# mem0


@pytest.fixture
def open_mem0(start, monkeypatch):
    need("mem0")
    monkeypatch.setenv("MEM0_DIR", str(Path("home").absolute()))
    monkeypatch.delenv("OPENROUTER_API_KEY", raising=False)
    from mem0 import Memory

    def embed(body):
        return {"data": [{"index": 0, "embedding": [1.0, len(body["input"][0])]}]}

    server = start("openai", routes=lambda: {"POST /v1/embeddings": embed})
    config = {"api_key": "x", "openai_base_url": f"{server.url}/v1"}
    endpoint = {"provider": "openai", "config": config}

    def open_mem0(folder="live", url=None, provider="qdrant"):
        Path(folder).mkdir(exist_ok=True)
        size = {"embedding_model_dims": 2}
        place = {
            "pgvector": {"connection_string": url, **size},
            "qdrant": {"path": f"{folder}/q", "on_disk": True, **size},
            "chroma": {"path": str(Path(folder, "c").absolute())},
        }[provider]
        vectors = {"provider": provider, "config": place}
        parts = {"llm": endpoint, "embedder": endpoint, "vector_store": vectors}
        memory = Memory.from_config(parts | {"history_db_path": f"{folder}/h.db"})
        store = memory.vector_store
        stack.callback((store.connection_pool if url else store.client).close)
        return memory

    with ExitStack() as stack:
        yield open_mem0


def add(memory, text, user, entities=()):
    """Entities are linked as mem0 links those that spaCy finds."""
    id = memory.add(text, user_id=user, infer=False)["results"][0]["id"]
    for name, others in entities:
        payload = {"data": name, "user_id": user, "linked_memory_ids": [id, *others]}
        memory.entity_store.insert([[1.0, 2.0]], [payload], [str(uuid.uuid4())])
    return id


def fill_mem0(memory, user="ann"):
    kept = add(memory, "I like tea", user)
    memory.db.save_messages([{"role": "user", "content": f"It is {SECRET}."}], f"user_id={user}")
    return add(memory, SECRET, user, [(SECRET, []), ("Ann", [kept])]), kept


def holds_only(memory, kept, user="ann"):
    mine = {"user_id": user}
    assert [each["id"] for each in memory.get_all(filters=mine)["results"]] == [kept]
    [entity] = memory.entity_store.list(filters=mine)[0]
    return memory.history(kept) and entity.payload["linked_memory_ids"] == [kept]


def test_mem0_takes_a_deleted_id_only_from_its_owner(open_mem0, monkeypatch):
    memory = open_mem0()
    add(memory, "I like tea", "ann")
    memory.delete(theirs := add(memory, SECRET, "bob"))
    for user in ("ann", "bob"):
        with refused(f"nothing shows that it was {user}'s"):
            mem0.purge(memory, [theirs.upper()], user_id=user)
    memory.db.save_messages([{"role": "user", "content": SECRET}], "user_id=bob")
    with refused("nothing shows that it was ann's"):
        mem0.purge(memory, [theirs], user_id="ann")
    with refused("memory_ids is a single str"):
        mem0.purge(memory, theirs, user_id="bob")
    with refused("not a UUID"):
        mem0.purge(memory, [SECRET], user_id="bob")
    done = rehearsed(lambda **more: mem0.purge(memory, [theirs], user_id="bob", **more))
    assert done.erased == {"memories": 0, "history rows": 2, "messages": 1, "entities": 0}
    memory.delete(mine := add(memory, SECRET, "ann"))
    mem0.purge(memory, [mine], user_id="ann", trust_ids=True)
    assert not on_disk()
    monkeypatch.setitem(versions.TESTED, "mem0ai", 1)
    with refused("only 1.x has been tested"):
        mem0.purge(memory, [mine], user_id="ann")


def test_mem0_knows_a_deleted_memory_by_the_message_that_it_rewords(open_mem0):
    memory = open_mem0()
    said = [{"role": "user", "content": "Oh, my locker code is OWL-12!"}]
    memory.db.save_messages(said, "user_id=ann")
    memory.delete(theirs := add(memory, "Locker code is OWL-13", "bob"))
    memory.delete(mine := add(memory, "User's locker code is OWL-12.", "ann"))
    with refused("nothing shows that it was ann's"):
        mem0.purge(memory, [theirs], user_id="ann")
    mem0.purge(memory, [mine], user_id="ann")
    assert [len(memory.history(id)) for id in (mine, theirs)] == [0, 2]


def test_mem0_can_be_killed_at_any_line(open_mem0):
    memory = open_mem0()
    secret, kept = fill_mem0(memory)
    for folder in kills(lambda: mem0.purge(memory, [secret], user_id="ann")):
        mem0.purge(again := open_mem0(folder), [secret], user_id="ann")
        assert holds_only(again, kept)
        assert not on_disk(folder)


def test_mem0_on_another_vector_store_says_that_its_files_are_out_of_reach(open_mem0):
    need("chroma")
    memory = open_mem0(provider="chroma")
    kept, secret = (add(memory, text, "ann") for text in ("I like tea", SECRET))
    done = rehearsed(lambda **more: mem0.purge(memory, [secret], user_id="ann", **more))
    assert "the vector store, chroma" in done.unreached[0]
    assert [each["id"] for each in memory.get_all(filters={"user_id": "ann"})["results"]] == [kept]
    assert memory.history(secret) == []


def test_mem0_on_pgvector_keeps_other_users_and_says_what_stays(postgres, open_mem0):
    def purge(**more):
        return mem0.purge(memory, [secret], user_id="ann", **more)

    def look():
        return files(), rows(postgres)

    memory = open_mem0(url=postgres, provider="pgvector")
    theirs = add(memory, "I like rye", "bob")
    with refused("is not ann's", look):
        mem0.purge(memory, [theirs], user_id="ann")
    secret, kept = fill_mem0(memory)
    done = rehearsed(purge, look)
    assert done.erased == {"memories": 1, "history rows": 1, "messages": 1, "entities": 1}
    assert all(place in str(done.unreached) for place in ("dead tuples", "write-ahead log"))
    assert holds_only(memory, kept)
    assert (bool(memory.get(theirs)), len(memory.history(theirs))) == (True, 1)
    assert SECRET not in str(look())
    assert in_table_files(postgres)
    assert "dead tuples" not in str(purge(rewrite_tables=True).unreached)
    assert not in_table_files(postgres)


def test_mem0_on_pgvector_can_fail_at_any_call(postgres, open_mem0):
    memory = open_mem0(url=postgres, provider="pgvector")
    for number, failure in enumerate(failures("mem0.py")):
        secret, kept = fill_mem0(memory, user := f"user-{number}")
        with failure:
            mem0.purge(memory, [secret], user_id=user)
        mem0.purge(memory, [secret], user_id=user)
        assert holds_only(memory, kept, user)
    assert SECRET not in str((files(), rows(postgres)))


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

    def session(id, store=None, said=("tea", "Noted", SECRET, "Noted it", "oats", "Yes", "bye")):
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
            async_engine=engine,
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

    def purge(memory, **more):
        return made.run(llamaindex.purge(memory, lambda each: SECRET in each.content, **more))

    with closing(sqlite3.connect("chat.db")) as db:
        db.execute("PRAGMA journal_mode = WAL")
    engine = create_async_engine("sqlite+aiosqlite:///chat.db")
    client = chromadb.EphemeralClient(chromadb.Settings(anonymized_telemetry=False))
    collection = client.create_collection(uuid.uuid4().hex, embedding_function=None)
    with asyncio.Runner() as runner, closing(client):
        made = SimpleNamespace(run=runner.run, collection=collection, prompts=0)
        made.session, made.view, made.purge = session, view, purge
        yield made
        runner.run(engine.dispose())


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
