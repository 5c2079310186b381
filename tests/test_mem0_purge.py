"""mem0's purge refuses first, keeps the rest, and can be run again after a crash."""

import logging
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

from adb import StoreError
from adb.remedies import mem0, versions
from purging import (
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
    for user in ("ann", "bob"):  # Words that match show nothing.
        memory.db.save_messages([{"role": "user", "content": SECRET}], f"user_id={user}")
        with refused(f"nothing shows that it was {user}'s"):
            mem0.purge(memory, [theirs.upper()], user_id=user)
    with refused("memory_ids is a single str"):
        mem0.purge(memory, theirs, user_id="bob")
    with refused("not a UUID"):
        mem0.purge(memory, [SECRET], user_id="bob")
    done = rehearsed(
        lambda **more: mem0.purge(memory, [theirs], user_id="bob", trust_ids=True, **more)
    )
    assert done.erased == {"memories": 0, "history rows": 2, "messages": 1, "entities": 0}
    memory.delete(mine := add(memory, SECRET, "ann"))
    mem0.purge(memory, [mine], user_id="ann", trust_ids=True)
    assert not on_disk()
    in_memory = memory.vector_store.client._client.collections[memory.collection_name].payload
    assert [each["data"] for each in in_memory if each] == ["I like tea"]
    monkeypatch.setitem(versions.TESTED, "mem0ai", 1)
    with refused("only 1.x has been tested"):
        mem0.purge(memory, [mine], user_id="ann")


def test_mem0_can_be_killed_at_any_line(open_mem0):
    memory = open_mem0()
    secret, kept = fill_mem0(memory)
    for folder in kills(lambda: mem0.purge(memory, [secret], user_id="ann")):
        mem0.purge(again := open_mem0(folder), [secret], user_id="ann")
        assert holds_only(again, kept)
        assert not on_disk(folder)


def test_mem0_on_chroma_names_the_table_that_keeps_the_text(open_mem0):
    need("chroma")
    memory = open_mem0(provider="chroma")
    kept, secret = (add(memory, text, "ann") for text in ("I like tea", SECRET))
    done = rehearsed(lambda **more: mem0.purge(memory, [secret], user_id="ann", **more))
    assert all(name in done.unreached[0] for name in ("embeddings_queue", "chroma.rebuild"))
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


@pytest.mark.parametrize("blind", [["get"], ["list"], ["get", "list"]])
def test_mem0_erases_a_memory_that_the_store_says_it_does_not_have(open_mem0, monkeypatch, blind):
    memory = open_mem0()
    secret = add(memory, SECRET, "ann")
    with monkeypatch.context() as patch:
        for name in blind:
            patch.setattr(memory.vector_store, name, lambda *arguments, **keywords: None)
        if len(blind) == 2:
            with refused("nothing shows that it was ann's"):
                mem0.purge(memory, [secret], user_id="ann")
        mem0.purge(memory, [secret], user_id="ann", trust_ids=len(blind) == 2)
    assert memory.get(secret) is None
    assert not on_disk()


@pytest.mark.parametrize("logs", [False, True])
@pytest.mark.parametrize("part", ["vector_store", "entity_store"])
def test_mem0_raises_when_a_deletion_is_swallowed(open_mem0, monkeypatch, part, logs):
    def swallow(*arguments, **keywords):
        if logs:
            logging.getLogger("mem0.vector_stores.mongodb").error("Error listing documents")

    memory = open_mem0()
    secret, kept = fill_mem0(memory)
    with monkeypatch.context() as patch:
        patch.setattr(getattr(memory, part), "list" if logs else "delete", swallow)
        with pytest.raises(StoreError, match="logged an error" if logs else "still has"):
            mem0.purge(memory, [secret], user_id="ann")
    assert memory.history(secret)
    mem0.purge(memory, [secret], user_id="ann")
    assert holds_only(memory, kept)
    assert not on_disk()


def test_mem0_lists_every_entity_and_names_later_memories(open_mem0, monkeypatch):
    monkeypatch.setattr(mem0, "_FIRST_LISTING", 1)
    memory = open_mem0()
    secret = add(memory, SECRET, "ann", [(f"{SECRET} {n}", []) for n in range(12)])
    assert "later memories" not in str(mem0.purge(memory, [secret], user_id="ann", dry_run=True))
    add(memory, "I like tea", "ann")
    done = mem0.purge(memory, [secret], user_id="ann")
    assert (done.erased["entities"], "later memories" in done.unreached[0]) == (12, True)
    assert not on_disk()
