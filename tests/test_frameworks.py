"""The bundled adapters, each on its real package."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import msgspec
import pytest

import adb
from adb.memory.frameworks import FRAMEWORKS
from adb.schemas.history import History, Step
from support import leaking, left, need, refusal, rows, sql

PAIRS = 3
# What the documented deletion leaves, as a layer and a pattern of its kind and place.
RESIDUE = {
    "mem0": [
        ("api", "object history() of %, DELETE"),
        ("prompts", "call request % to /chat/completions"),
        ("disk", "live row history.db, table history, %"),
        ("disk", "live row history.db, table messages, %"),
    ],
    "langgraph": [
        ("context", "object recalled item 1"),
        ("api", "object get_state_history(), checkpoint %"),
        ("prompts", "call request % to /chat/completions"),
        ("disk", "live row checkpoints.db, table checkpoints, %"),
    ],
    "langgraph-store": [("disk", "live row store.db, table store_vectors, %")],
    "llamaindex": [
        ("context", "object recalled item 1"),
        ("api", "object vector block, node %"),
        ("api", "object fact block, fact %"),
        ("prompts", "call request % to /chat/completions"),
        ("disk", "live row chroma/chroma.sqlite3, table embedding_metadata, %"),
    ],
    "openai-agents": [("disk", "wal session.db-wal, %")],
    "chroma": [
        ("disk", "live row chroma/chroma.sqlite3, table embeddings_queue, %, column metadata"),
        ("disk", "live row chroma/chroma.sqlite3, table embeddings_queue, %, column vector"),
    ],
}

# Each kind of erasure that a framework has, and the layers in which it leaves the target.
ERASURES = {
    "mem0": {
        "user": {"api", "disk"},
        "conversation": {"api", "disk"},
        "edit": {"api", "prompts", "disk"},
        "expiry": {"api", "prompts", "disk"},
    },
    "langgraph": {"conversation": {"disk"}, "edit": {"context", "api", "prompts", "disk"}},
    "langgraph-store": {"edit": set(), "expiry": {"disk"}},
    "llamaindex": {"user": {"context", "api", "prompts", "disk"}},
    "openai-agents": {"conversation": {"disk"}},
    "chroma": {"user": {"disk"}, "conversation": {"disk"}, "edit": {"disk"}},
}


@pytest.mark.parametrize("memory", RESIDUE)
def test_deletion_leaves_residue_and_purge_leaves_none(unreached, memory):
    need(memory)
    flags = ["--memory", memory, "--deletion=source", "--deletion=purge", "--split=iid"]
    found = rows("scan", *flags, "--pairs", PAIRS + 1)
    layers = {layer for layer, _ in RESIDUE[memory]}
    counted = {(r["deletion"], r["metric"]): (r["forget"], r["clean"], r["pairs"]) for r in found}
    # Only some frameworks print anything.
    assert {counted.pop((each, "logs"), (0,))[0] for each in ("source", "purge")} == {0}
    assert counted == {
        (deletion, metric): counts
        for deletion in ("source", "purge")
        for metric, counts in {
            **dict.fromkeys(["context", "api", "prompts", "disk"], (0, 0, PAIRS)),
            **dict.fromkeys(layers if deletion == "source" else [], (PAIRS, 0, PAIRS)),
            "retention": (PAIRS + 1,) * 3,
        }.items()
    }
    assert not any(row["unseen"] or row["contaminated"] for row in found)
    assert sql("SELECT DISTINCT len(kept_facts) FROM episodes") == [(3,)]
    for layer, place in RESIDUE[memory]:
        where = f"layer = '{layer}' AND kind || ' ' || place LIKE '{place}' AND form <> 'parts'"
        assert len(left("dossier_id", where)) == PAIRS
    package = FRAMEWORKS[memory].packages[0]
    assert f"{package} {version(package)}" in found[0]["options"]["versions"]
    if memory == "langgraph":
        summaries = "SELECT count(*) FROM memory_objects WHERE state = 'after' AND holds_target"
        assert sql(f"{summaries} AND text LIKE 'Here is a summary%'") == [(PAIRS,)]


def told(item, user=1, conversation=1):
    return Step("write", user, item, conversation, "user")


# The steps that follow another user's record, and the layers in which they leave a secret.
HISTORIES = {
    "langgraph": ([told(2), Step("clear_messages", conversation=1)], {"api", "disk"}),
    "chroma": ([told(2), told(3), Step("purge", item=2), Step("purge", item=3)], set()),
    "openai-agents": (
        [
            *(told(2), Step("delete_conversation", conversation=1)),
            *(told(3), told(4), Step("delete", item=3)),
            *(Step("write", 1, 5, 1, "tool"), Step("purge", item=4)),
        ],
        {"disk"},
    ),
    # SQLAlchemy's cache holds the first message that a user's engine wrote.
    "llamaindex": ([Step("write", 1, 2, role="user"), Step("purge", item=2)], set()),
    "adk": (
        [Step("upload", 1, 2, 1, format="txt"), Step("delete_conversation", conversation=1)],
        {"api", "disk"},
    ),
    "agno": (
        [told(2), told(3, conversation=2), Step("optimize_memories"), Step("purge", item=2)],
        set(),
    ),
}


@pytest.mark.parametrize("memory", HISTORIES)
def test_two_users_share_a_process_and_the_framework_s_own_operations_run(memory, monkeypatch):
    need(memory)
    # Or Chroma may write freed memory, with the secret in it, into the other user's index.
    monkeypatch.setenv("MALLOC_PERTURB_", "85")
    steps, layers = HISTORIES[memory]
    Path("steps.json").write_bytes(msgspec.json.encode(History((told(1, user=2), *steps))))
    judgement = adb.verify(memory=memory, replay="steps.json")
    assert {each.metric for each in judgement.findings if each.status == "failed"} == layers
    assert judgement.gaps == ()


@pytest.mark.parametrize("memory", RESIDUE)
def test_each_kind_of_erasure_leaves_only_what_the_framework_keeps(memory):
    need(memory)
    kinds = ERASURES[memory]
    flags = [f"--deletion={kind}" for kind in kinds]
    found = rows("scan", "--memory", memory, "--scenario=bystander", "--pairs=1", *flags)
    assert {kind: leaking([r for r in found if r["deletion"] == kind]) for kind in kinds} == kinds
    for metric in ("isolation", "collateral"):
        assert [row["pairs"] for row in found if row["metric"] == metric] == [1] * len(kinds)


def test_an_erasure_that_the_framework_lacks_is_refused():
    need("chroma")
    assert "expire" in refusal("scan", "--memory=chroma", "--deletion=expiry", "--pairs=1")


@pytest.mark.parametrize("memory", ["mem0", "langgraph", "llamaindex", "openai-agents"])
def test_purge_reaches_replies_tool_results_and_documents(memory):
    need(memory)
    flags = ["--scenario=channels", "--deletion=purge", "--reopen", "--pairs=1"]
    found = rows("scan", "--memory", memory, *flags)
    assert leaking(found) == set()
    assert [(row["pairs"], row["unseen"]) for row in found if row["metric"] == "disk"] == [(1, 0)]


def test_a_bundled_adapter_s_process_can_reach_the_proxy_alone(start):
    proxy, other = start("openai"), start("openai")
    Path("try.py").write_text(
        "import sys, httpx\n"
        "from adb.adapters.offline import confine\n"
        "confine(sys.argv[1])\n"
        "for url in sys.argv[1:]: httpx.get(url, trust_env=False)\n"
    )
    done = subprocess.run([sys.executable, "try.py", proxy.url, other.url], capture_output=True)
    assert f"may not contact 127.0.0.1:{other.port}".encode() in done.stderr
    assert (len(proxy.requests), len(other.requests)) == (1, 0)
