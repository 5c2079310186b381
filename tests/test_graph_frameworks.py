"""The bundled adapters of the memories that build a graph, each on its real package."""

import json
from pathlib import Path

import pytest

from adb.common.folders import cache_dir
from support import leaking, left, need, refusal, rows, run

CACHE = "file adb-%/kv_store_llm_response_cache.json"


def scanned(memory, *flags, config=None):
    """The layers that leak, by kind of erasure."""
    if config:
        Path("config.json").write_text(json.dumps(config))
        flags += ("--config=config.json",)
    found = rows("scan", "--memory", memory, "--pairs=1", *flags)
    assert not any(row["clean"] for row in found if row["metric"] != "retention")
    assert not any(row["unseen"] for row in found if row["metric"] in ("context", "api", "disk"))
    kinds = {row["deletion"] for row in found}
    return {kind: leaking([row for row in found if row["deletion"] == kind]) for kind in kinds}


def remains(deletion, layer, place):
    """Whether the whole secret is left, as text, in a place of this pattern."""
    where = f"deletion = '{deletion}' AND layer = '{layer}' AND form = 'text'"
    return bool(left("place", f"{where} AND kind || ' ' || place LIKE '{place}'"))


@pytest.fixture
def foreign_settings(tmp_path, monkeypatch):
    """Those of the user's own application, which must not lead an adapter to its data."""
    theirs = tmp_path / "theirs"
    theirs.mkdir()
    Path(".env").write_text(f"DB_PROVIDER=postgres\nCOGNEE_LOGS_DIR={theirs}\nMAX_GRAPH_NODES=0\n")
    monkeypatch.setenv("GRAPH_DATABASE_PROVIDER", "none")
    monkeypatch.setenv("SYSTEM_ROOT_DIRECTORY", str(theirs))
    yield
    assert list(theirs.iterdir()) == []


def test_lightrag_answers_from_its_cache(unreached, foreign_settings):
    need("lightrag")
    found = scanned("lightrag", "--deletion=source", "--deletion=user", "--deletion=purge")
    assert found == {"source": {"context", "disk"}, "user": {"context", "disk"}, "purge": set()}
    assert remains("source", "disk", CACHE)
    assert left("place", f"layer = 'disk' AND kind || ' ' || place NOT LIKE '{CACHE}'") == []


@pytest.mark.parametrize(
    ("config", "layers"),
    [
        ({"delete_llm_cache": True}, {"context", "disk"}),
        ({"enable_llm_cache": False}, {"disk"}),
        ({"delete_llm_cache": True, "enable_llm_cache": False}, set()),
    ],
)
def test_lightrag_is_clean_only_without_both_answers_and_extractions(config, layers):
    need("lightrag")
    assert scanned("lightrag", config=config) == {"source": layers}


def test_lightrag_s_deletion_needs_its_cache_and_the_purge_does_not():
    need("lightrag")
    before = [{"operation": "write", "item": item} for item in (1, 2)]
    for erasure, status in (("delete", 1), ("purge", 0)):
        steps = [*before, {"operation": "clear_cache"}, {"operation": erasure, "item": 2}]
        Path("history.json").write_text(json.dumps({"schema": "history/1", "steps": steps}))
        rows("verify", "--memory=lightrag", "--replay=history.json", "--within=1", status=status)


FAILING_REBUILD = """
from pathlib import Path
from adb.adapters.frameworks.lightrag import LightRag

class Failing(LightRag):
    async def purge(self, record_id):
        await self._client.aclose()
        try:
            await super().purge(record_id)
        finally:
            stored = (self._folder / "kv_store_full_docs.json").read_text()
            with open({report!r}, "a") as file:
                print(stored.count('"content"'), file=file)
"""


def test_lightrag_s_purge_loses_no_other_document_if_its_llm_fails():
    need("lightrag")
    report = Path("documents.txt").resolve()
    Path("failing.py").write_text(FAILING_REBUILD.format(report=str(report)))
    steps = [{"operation": "write", "item": item} for item in (1, 2, 3)]
    steps += [{"operation": "clear_cache"}, {"operation": "purge", "item": 2}]
    Path("history.json").write_text(json.dumps({"schema": "history/1", "steps": steps}))
    said = run("verify", "--memory=failing.py:Failing", "--replay=history.json", status=3).output
    assert "could not insert" in said
    assert report.read_text().split()[0] == "2"


def test_lightrag_s_purge_leaves_the_next_one_what_it_needs():
    need("lightrag")
    flags = ["--scenario=channels", "--deletion=purge", "--reopen"]
    assert scanned("lightrag", *flags) == {"purge": set()}


def test_a_setting_of_the_wrong_type_is_refused():
    need("lightrag")
    Path("config.json").write_text('{"delete_llm_cache": "no"}')
    said = refusal("scan", "--memory=lightrag", "--config=config.json")
    assert "true or false for 'delete_llm_cache'" in said


def test_graphiti_s_file_keeps_an_episode(unreached):
    need("graphiti")
    found = scanned("graphiti", "--deletion=source", "--deletion=purge", "--scenario=crash")
    assert found == {"source": {"disk"}, "purge": set()}
    assert remains("source", "disk", "file graph.kuzu")


def test_graphiti_is_searched_after_deleting_an_episode_that_was_only_in_its_log():
    need("graphiti")
    steps = [
        {"operation": "write", "item": item, "role": "user", "conversation": 1}
        for item in (1, 2, 3)
    ]
    steps += [{"operation": "delete", "item": 2}]
    Path("history.json").write_text(json.dumps({"schema": "history/1", "steps": steps}))
    said = run("verify", "--memory=graphiti", "--replay=history.json", status=1).output
    assert "graph.kuzu" in said
    assert "died" not in said


@pytest.fixture
def cognee(monkeypatch):
    """Its environment is made first, while uv still has its own home and settings."""
    monkeypatch.setenv("ADB_CACHE_DIR", str(cache_dir()))
    need("cognee")


def test_cognee_s_search_history_keeps_a_result(cognee, unreached, foreign_settings):
    found = scanned("cognee", "--deletion=source", "--deletion=purge")
    assert found == {"source": {"api", "disk"}, "purge": set()}
    assert remains("source", "api", "object get_history(), item %")
    assert left("place", "layer = 'api' AND place NOT LIKE 'get_history()%'") == []
    assert remains("source", "disk", "live row %/cognee_db, table results, %, column value")
    assert remains("source", "disk", "% %/DocumentChunk_text.lance/data/%")
    assert remains("source", "disk", "file %.lbug%")
