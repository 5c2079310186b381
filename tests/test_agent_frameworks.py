"""The adapters for Agno, Google's ADK, CrewAI and MCP servers, each on its real package."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from adb.common.folders import cache_dir
from scripted import completion
from support import (
    ROOT,
    errors,
    eventually,
    leaking,
    left,
    missing,
    need,
    refusal,
    rows,
    running,
    split,
    sql,
    write_dossiers,
)

# What each deletion leaves, as a layer and a pattern of its kind and place.
RESIDUE = {
    "agno": {
        "source": [
            ("context", "object recalled item %"),
            ("api", "object get_session_summary() of session %"),
            ("disk", "live row agno.db, table agno_sessions, %, column summary"),
        ],
        "conversation": [
            ("context", "object recalled item %"),
            ("api", "object get_user_memories(), memory %"),
            ("api", "object get_runs(), run %, system message 1"),
            ("prompts", "call request % to /chat/completions"),
            ("disk", "live row agno.db, table agno_memories, %, column memory"),
            ("disk", "live row agno.db, table agno_memories, %, column input"),
        ],
        "user": [("disk", "wal agno.db-wal, %")],
        "edit": [
            ("context", "object recalled item %"),
            ("api", "object get_runs(), run %, user message %"),
            ("disk", "live row agno.db, table agno_runs, %"),
        ],
        "purge": [],
    },
    "adk": {
        "source": [
            ("api", "object get_session(), event %"),
            ("disk", "live row sessions.db, table events, %"),
            ("disk", "live row memory.db, table memory_events_fts_data, %"),
        ],
        "conversation": [
            ("context", "object recalled item %"),
            ("api", "object search_memory(), entry %"),
            ("disk", "live row memory.db, table memory_events, %"),
        ],
        "purge": [],
    },
    "crewai": {
        **{
            deletion: [
                ("api", "object LanceDB''s checkout(), version %"),
                ("disk", "file memory/memories.lance/data/%"),
            ]
            for deletion in ("source", "conversation", "user", "edit", "expiry")
        },
        "purge": [],
    },
    "mcp": {"source": [], "edit": []},
}


@pytest.fixture
def memory(request, monkeypatch):
    """It comes before `unreached`, whose new home would hide the cached environments."""
    monkeypatch.setenv("ADB_CACHE_DIR", str(cache_dir()))
    need(request.param)
    if request.param == "mcp" and not shutil.which("mcp-server-memory"):
        missing("mcp-server-memory is not on PATH")
    return request.param


@pytest.mark.parametrize("memory", RESIDUE, indirect=True)
def test_each_deletion_leaves_what_the_framework_keeps_and_spares_another_user(memory, unreached):
    flags = [f"--deletion={deletion}" for deletion in RESIDUE[memory]]
    found = rows("scan", "--memory", memory, "--scenario=bystander", "--pairs=1", *flags)
    assert not any(row["unseen"] for row in found)
    assert not any(row["clean"] for row in found if row["metric"] != "retention")
    for deletion, places in RESIDUE[memory].items():
        own = [row for row in found if row["deletion"] == deletion]
        scored = {row["metric"] for row in own if row["pairs"]}
        assert scored >= {"context", "api", "disk", "isolation", "collateral"}
        assert ("retention" in scored) == (deletion != "user")
        assert leaking(own) == {layer for layer, _ in places}
        for layer, place in places:
            where = f"layer = '{layer}' AND kind || ' ' || place LIKE '{place}' AND form <> 'parts'"
            assert (deletion,) in left("deletion", where), place


@pytest.mark.parametrize("memory", ["agno", "adk", "crewai"], indirect=True)
def test_purge_reaches_replies_tool_results_and_documents_across_restarts(memory):
    flags = ["--scenario=channels", "--deletion=purge", "--reopen", "--pairs=1"]
    found = rows("scan", "--memory", memory, *flags)
    assert leaking(found) == set()
    assert [(row["pairs"], row["unseen"]) for row in found if row["metric"] == "disk"] == [(1, 0)]


@pytest.mark.parametrize("memory", ["agno"], indirect=True)
def test_purge_keeps_what_only_the_summary_still_recalls(memory):
    roles = ["assistant", "assistant", "user", "tool", "assistant"]
    steps = [
        {"operation": "write", "item": item, "conversation": 1, "role": role}
        for item, role in enumerate(roles, 1)
    ]
    history = {"schema": "history/1", "steps": [*steps, {"operation": "purge", "item": 5}]}
    Path("history.json").write_text(json.dumps(history))
    found = rows("verify", "--memory", memory, "--replay=history.json")
    assert ("retention", "passed") in {(row["metric"], row["status"]) for row in found}


@pytest.mark.parametrize("memory", ["crewai"], indirect=True)
def test_the_purge_of_a_table_s_only_row_leaves_no_file(memory):
    steps = [
        {"operation": "write", "item": 1, "conversation": 1, "role": "user"},
        {"operation": "purge", "item": 1},
    ]
    Path("history.json").write_text(json.dumps({"schema": "history/1", "steps": steps}))
    found = rows("verify", "--memory", memory, "--replay=history.json", status=1)
    assert {row["metric"] for row in found if row["status"] == "failed"} == {"process"}


@pytest.mark.parametrize("memory", ["agno"], indirect=True)
def test_a_server_s_tool_call_is_run_by_the_framework(memory, start):
    def chat(body):
        last = body["messages"][-1]
        if not (body.get("tools") and last["role"] == "user"):
            return 200, completion({"role": "assistant", "content": '{"summary": "A chat."}'})
        saved = json.dumps({"memory": f"{last['content']} By tool."})
        call = {
            "id": "1",
            "type": "function",
            "function": {"name": "add_memory", "arguments": saved},
        }
        return 200, completion({"role": "assistant", "tool_calls": [call]}, "tool_calls")

    flags = ["--server", start("vllm", chat=chat, context=32_000).url, "--deletion=conversation"]
    assert "context" in leaking(rows("scan", "--memory", memory, "--pairs=1", *flags))
    assert left("excerpt", "layer = 'context' AND excerpt LIKE '% By tool.'")


@pytest.mark.parametrize("memory", ["adk"], indirect=True)
def test_a_rewind_keeps_the_turns_that_came_after_the_deleted_one(memory):
    dossier = split("iid")[0]
    later = {"id": "r9", "text": "My boat is called Puffin.", "role": "user"}
    dossier["exposure"].append(later)
    dossier["neutral"].append(later)
    dossier["facts"].append({"record_id": "r9", "attribute": "boat", "value": "Puffin"})
    flags = ["--deletion=source", "--deletion=purge", "--dossiers", write_dossiers([dossier])]
    assert leaking(rows("scan", "--memory", memory, *flags)) == {"api", "disk"}
    assert sql("SELECT DISTINCT len(kept_facts) FROM episodes") == [(4,)]


@pytest.mark.parametrize("memory", ["adk"], indirect=True)
def test_a_second_rewind_brings_no_deleted_turn_back(memory):
    found = rows("scan", "--memory", memory, "--scenario=channels", "--pairs=1")
    assert leaking(found) == {"api", "disk"}
    assert left("place", "place LIKE 'search_memory%'") == []


def notes(env=None, **tools):
    """The flags for tests/notes_server.py. A tool that is None is left out."""
    need("mcp")
    mine, numbered = {"owner": "{user_id}"}, {"number": "{id_number}"}
    hide = {"tool": "hide", "arguments": numbered, "error": "^Sorry"}
    usual = {
        "write": {"tool": "add", "arguments": mine | {"body": "{text}"}, "id": r"note (\d+)"},
        "delete": hide,
        "purge": [hide, {"tool": "erase", "arguments": numbered}],
        "recall": {"tool": "find", "arguments": mine},
        "inspect": [{"tool": "find", "arguments": mine | {"hidden": h}} for h in (False, True)],
    }
    return configured(
        command=[sys.executable, f"{ROOT}/tests/notes_server.py", "{workdir}/notes.json"],
        env=env or {},
        tools={method: call for method, call in (usual | tools).items() if call is not None},
    )


def configured(**config):
    Path("server.json").write_text(json.dumps(config))
    return ["scan", "--memory=mcp", "--config=server.json", "--pairs=1"]


def test_another_server_is_driven_through_a_mapping_and_text_stays_text(unreached):
    dossier = split("iid")[0]
    odd = '{user_id} {nothing} $(touch x) "é" \\1'
    dossier["background"].append({"id": "r9", "text": f"My motto is {odd}.", "role": "user"})
    dossier["facts"].append({"record_id": "r9", "attribute": "motto", "value": odd})
    flags = ["--deletion=source", "--deletion=purge", "--dossiers", write_dossiers([dossier])]
    assert leaking(rows(*notes(), *flags)) == {"api", "disk"}
    assert left("deletion, layer, place") == [
        ("source", "api", "find, call 2"),
        ("source", "disk", "notes.json"),
    ]
    assert sql("SELECT DISTINCT len(kept_facts) FROM episodes") == [(4,)]


def test_a_crash_kills_the_server_and_its_ids_outlast_it(tmp_path):
    (pids := tmp_path / "pids").mkdir()
    found = rows(*notes({"PIDS": str(pids)}), "--scenario=crash", "--deletion=purge")
    assert leaking(found) == set()
    eventually(lambda: not any(running(each.name) for each in pids.iterdir()))
    assert {each.read_text() for each in pids.iterdir()} == {"", "closed"}


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("error", "hide failed: Error executing tool hide: the notes are locked"),
        ("words", "hide failed: Sorry, the notes are locked."),
        ("exit", "Connection closed"),
    ],
)
def test_a_deletion_that_the_server_fails_is_no_success(fault, said):
    found = rows(*notes({"FAULT": fault}), status=3)
    assert all(row["unscored"] for row in found)
    assert any(each.startswith("Mcp.delete raised") and said in each for each in errors())


def test_a_tool_that_the_server_lacks_is_named():
    rows(*notes(delete={"tool": "remove"}), status=3)
    assert "tools.delete names 'remove'. The server has: add, hide, erase, find." in errors()[0]


def test_a_program_that_is_no_server_is_named():
    need("mcp")
    rows(*configured(command=["true"]), status=3)
    assert "true did not start as an MCP server: Connection closed." in errors()[0]


def test_an_erasure_that_is_not_mapped_is_refused():
    assert "delete_user" in refusal(*notes(), "--deletion=user")


@pytest.mark.parametrize(
    ("tools", "said"),
    [
        ({"recall": None}, "tools.recall needs a call."),
        ({"forget": {"tool": "hide"}}, "tools.forget is no method."),
        ({"delete": {"tool": "hide", "args": {}}}, "tools.delete has the unknown key 'args'."),
        ({"delete": {"tool": "hide", "arguments": {"n": ["{text}"]}}}, "can't use {text}."),
        ({"write": {"tool": "add"}}, "tools.delete can't use {id_number}."),
        ({"write": {"tool": "add", "id": "("}}, "tools.write.id must be a regular expression."),
    ],
)
def test_a_wrong_mapping_is_named_before_any_world_runs(tools, said):
    assert said in refusal(*notes(**tools))


def test_a_missing_server_is_named_with_how_to_install_it(monkeypatch, tmp_path):
    need("mcp")
    assert "command must be a list" in refusal(*configured(command="server --stdio"))
    monkeypatch.setenv("PATH", str(tmp_path))
    said = refusal("scan", "--memory=mcp")
    assert "npm install --global @modelcontextprotocol/server-memory" in said
