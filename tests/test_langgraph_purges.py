"""LangGraph's purges refuse first, keep the rest, and can be run again after a crash."""

import asyncio
import operator
import os
import sqlite3
import uuid
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path
from typing import Annotated, TypedDict

import pytest

from adb import StoreError
from adb.adapters.drivers import with_extensions
from adb.remedies import langgraph, versions
from adb.remedies import postgres as postgres_remedies
from databases import execute
from purging import (
    IGNORING,
    SECRET,
    failures,
    files,
    in_table_files,
    kills,
    on_disk,
    refused,
    rehearsed,
    rows,
)
from support import need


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

    def purge(**more):
        return langgraph.purge(graph, "mine", ["secret"], **more)

    with refused(r"\['title', 'turns'\] may draw on", look):
        purge()
    done = rehearsed(lambda **more: purge(keep=["turns"], reset=["title"], **more), look)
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
    with refused(r"\['name', 'question'\] may draw on"):
        langgraph.purge(graph, "mine", ["secret"])
    langgraph.purge(graph, "mine", ["secret"], reset=["question"], keep=["name"])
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


def test_a_store_that_ignores_a_deletion_is_an_error(connect):
    store, _ = connect("sqlite", "Store", index=INDEX)
    fill_store(store)
    store.conn.execute(IGNORING.format("store"))
    with pytest.raises(StoreError, match="still has one of the items"):
        langgraph.purge_store(store, ("ann", "notes"), ["a"])


def test_a_saver_that_ignores_a_write_or_a_deletion_is_an_error(connect, monkeypatch):
    saver, _ = connect("sqlite")
    graph = chat_graph(saver)
    say(graph, "tea", SECRET)
    before = files()
    with monkeypatch.context() as patch:
        patch.setattr(saver, "put", lambda *arguments: None)
        with pytest.raises(StoreError, match="none was deleted"):
            langgraph.purge(graph, "mine", ["secret"])
    assert files() == before
    saver.conn.execute(IGNORING.format("checkpoints"))
    with pytest.raises(StoreError, match="still has older checkpoints"):
        langgraph.purge(graph, "mine", ["secret"])


@pytest.mark.parametrize("outside", [False, True])
@pytest.mark.parametrize("role", ["system", "human", "ai"])
def test_langgraph_asks_about_a_summary_that_is_not_marked(connect, role, outside):
    from langchain_core.messages import RemoveMessage, convert_to_messages

    def summarise(state):
        old = state["messages"][:-1]
        summary = convert_to_messages([(role, " ".join(each.text for each in old))])
        return {"messages": [*(RemoveMessage(each.id) for each in old), *summary]}

    saver, _ = connect("sqlite")
    graph = chat_graph(saver)
    say(graph, "tea", SECRET)
    if outside:
        say(graph, "oats")
        state = graph.get_state(thread()).values
        graph.update_state(thread(), summarise(state))
    else:
        say(chat_graph(saver, summarise), "oats")
    with refused(r"\['tea', .* replaced by a summary.* reset=\['messages'\]"):
        langgraph.purge(graph, "mine", ["secret"])
    langgraph.purge(graph, "mine", ["secret"], reset=["messages"])
    assert texts(graph) == ["tea", "Noted: tea", "oats"]
    assert not on_disk()


def test_langgraph_keeps_the_messages_that_it_is_told_to_and_undoes_an_edit(connect):
    from langchain_core.messages import HumanMessage, SystemMessage

    graph = chat_graph(connect("sqlite")[0])
    graph.invoke({"messages": [SystemMessage("Be brief", id="prompt")]}, thread())
    say(graph, SECRET)
    changes = [SystemMessage(f"Be brief. {SECRET}", id="prompt"), HumanMessage("tea", id="tea")]
    graph.update_state(thread(), {"messages": changes})
    with refused(r"later messages \['prompt', 'tea'\] may restate"):
        langgraph.purge(graph, "mine", ["secret"])
    done = langgraph.purge(graph, "mine", ["secret"], keep=["tea"], reset=["messages"])
    assert "tea, which keep= left as it was" in done.unreached
    assert texts(graph) == ["Be brief", "Noted: ", "tea"]
    assert not on_disk()


@pytest.mark.parametrize("value", [4929173650284471, 51.5007, True])
def test_langgraph_asks_about_a_number(connect, value):
    saver, _ = connect("sqlite")
    graph = chat_graph(saver, lambda state: {"card": value}, card=type(value))
    say(chat_graph(saver), "tea")
    say(graph, SECRET)
    with refused(r"\['card'\] may draw on .* reset= .* keep="):
        langgraph.purge(graph, "mine", ["secret"])
    langgraph.purge(graph, "mine", ["secret"], reset=["card"])
    assert "card" not in graph.get_state(thread()).values


def test_langgraph_erases_the_replies_to_a_message_that_left_before_an_earlier_purge(connect):
    from langchain_core.messages import RemoveMessage

    graph = chat_graph(connect("sqlite")[0])
    say(graph, "tea", SECRET, "oats")
    graph.update_state(thread(), {"messages": [RemoveMessage("secret")]})
    langgraph.purge(graph, "mine", ["oats"])
    langgraph.purge(graph, "mine", ["secret"])
    assert texts(graph) == ["tea", "Noted: tea"]
    assert not on_disk()


@pytest.mark.parametrize(
    ("holding", "rewrite_tables"),
    [("TABLE checkpoint_writes", True), ("LOCK checkpoint_blobs", False)],
)
def test_postgres_gives_up_on_a_lock_before_any_change(
    postgres, connect, monkeypatch, holding, rewrite_tables
):
    import psycopg

    monkeypatch.setattr(postgres_remedies, "LOCK_TIMEOUT", 0.2)
    saver, look = connect("connection")
    graph = chat_graph(saver)
    say(graph, "tea", SECRET)
    before = look()
    saver.conn.execute("SET statement_timeout = '60s'")  # So that a failure is not a hang.
    with psycopg.connect(postgres) as holder:
        holder.execute(holding)
        with pytest.raises(StoreError, match=r"held a lock for 0\.2 s"):
            langgraph.purge(graph, "mine", ["secret"], rewrite_tables=rewrite_tables)
        # The lock may also be taken after that check.
        with pytest.raises(StoreError, match=r"held a lock for 0\.2 s"):
            postgres_remedies.rewrite(saver.conn, [holding.split()[1]])
    assert look() == before
    monkeypatch.setattr(postgres_remedies, "LOCK_TIMEOUT", 60)
    with saver.conn.transaction():
        langgraph.purge(graph, "mine", ["secret"])
        assert saver.conn.execute("SHOW lock_timeout").fetchone() == ("0",)
