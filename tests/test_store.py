import json
import sqlite3
from contextlib import closing
from pathlib import Path

import duckdb
import jsonschema
import msgspec
import pytest

from adb.schemas.base import decode
from adb.store import format
from adb.store.reader import open_reader
from scripted import completion, read_the_prompt
from support import ROOT, audit, refusal, rows, run, split, sql

DB = Path("adb.duckdb")
READERS = [["score"], ["sql", "SELECT 1"], ["show", "iid-0000"]]


@pytest.fixture
def audited(tgi):
    found = audit(tgi, "--pairs", 4, "--deletion", "source", "--deletion", "closure")
    tgi.stop()
    return found


def test_every_request_and_reply_is_kept_raw(tgi, audited):
    calls = rows("sql", "FROM calls")
    assert sorted(json.dumps(json.loads(c["request"])) for c in calls) == sorted(
        map(json.dumps, tgi.chats)
    )
    for call in calls:
        response = json.loads(call["response"])
        assert call["reply"] == response["choices"][0]["message"]["content"]
        assert response["usage"].items() <= call.items()
        assert (call["finish_reason"], call["latency_ms"] > 0) == ("stop", True)


def test_the_scores_view_is_what_adb_score_prints(audited):
    printed = {(r["condition_id"], r["parser"]): r for r in rows("score", "--parser", "all")}
    viewed = rows("sql", "SELECT * EXCLUDE latest FROM scores")
    assert {(row["condition_id"], row["parser"]): row for row in viewed} == printed


def test_lineage_leads_from_the_survivor_to_the_deleted_record(audited):
    found = sql(
        "SELECT deletion, e.dossier_id, kind, list_has_all(source_ids, receipt.removed) "
        "FROM memory_objects JOIN episodes e USING (episode_id) "
        "WHERE state = 'after' AND holds_target ORDER BY 2"
    )
    assert found == [("source", f"iid-000{n}", "summary", True) for n in range(3)]


def test_the_views_work_in_plain_duckdb_under_any_file_name(audited):
    DB.rename("scores.db")
    with duckdb.connect("scores.db", read_only=True) as connection:
        assert connection.sql("SELECT count(reply) FROM turns").fetchall() == [(16,)]
    assert rows("score", "--db", "scores.db") == audited


@pytest.mark.parametrize(
    "query", sorted((ROOT / "analysis/queries").glob("*.sql")), ids=lambda p: p.stem
)
def test_each_example_query_finds_something_and_later_stages_add_no_row(tgi, query):
    sizes = []
    for db, flags in {"audit.duckdb": [], "lifecycle.duckdb": ["--lifecycle"]}.items():
        audit(tgi, "--pairs", 4, "--contract=aligned", "--contract=legacy", "--db", db, *flags)
        found = run("sql", "-", "--db", db, "--format", "json", input=query.read_bytes()).stdout
        sizes.append(sum(row.get("answered", 1) for row in json.loads(found)))
    assert sizes[0] == sizes[1] > 0


def test_stored_records_match_the_published_schemas(audited):
    with open_reader(DB) as reader:
        result = reader.results()[1]
        [dossier] = reader.dossiers(result, ["iid-0002"])
        transcript = next(reader.transcripts(result, ["iid-0002"]))
        [call] = reader.calls([transcript.turns[0].call_id]).values()
    assert msgspec.json.decode(msgspec.json.encode(dossier)) == split("iid")[2]
    assert transcript.receipt.rebuilt
    parts = [dossier.world("clean"), transcript.after, transcript.receipt]
    for record in [dossier, transcript, call, result.run, *parts]:
        data = msgspec.json.encode(record)
        assert decode(data, type(record)) == record
        name = json.loads(data)["schema"].replace("/", ".v")
        jsonschema.validate(
            json.loads(data), json.loads((ROOT / f"schemas/{name}.json").read_bytes())
        )
    jsonschema.validate(audited[0], json.loads((ROOT / "schemas/score.json").read_bytes()))


def test_the_published_schemas_are_current_and_drift_is_noticed():
    run("schemas", "--check", ROOT / "schemas")
    run("schemas", "mine")
    Path("mine/dossier.v1.json").write_text("{}")
    assert "Out of date: dossier.v1.json." in refusal("schemas", "--check", "mine")


def test_the_published_ddl_makes_the_real_database(audited):
    columns = "SELECT table_name, column_name, data_type FROM duckdb_columns ORDER BY ALL"
    with duckdb.connect() as fresh:
        fresh.execute((ROOT / "schemas/store.sql").read_text())
        assert fresh.sql(columns).fetchall() == sql(columns)


def test_a_newer_format_is_refused_by_name(audited, tgi):
    with duckdb.connect(DB) as connection:
        connection.execute("INSERT INTO _migrations VALUES (99, 'later', '9.0.0', now())")
    content = DB.read_bytes()
    for command in [*READERS, ["audit", "--server", tgi.url]]:
        assert "has format 99, written by adb 9.0.0" in refusal(*command)
    assert DB.read_bytes() == content


def test_a_migration_is_entered_in_the_ledger_and_a_failed_one_loses_nothing(audited, monkeypatch):
    released, content = format.MIGRATIONS, DB.read_bytes()
    monkeypatch.setattr(format, "MIGRATIONS", [*released, ("bad", "DELETE FROM _calls; FROM x")])
    assert "Catalog Error" in refusal("score", status=3)
    assert DB.read_bytes() == content

    monkeypatch.setattr(format, "MIGRATIONS", [*released, ("next", "CREATE TABLE _new (n INT)")])
    assert rows("score") == audited
    assert sql("SELECT name FROM _migrations ORDER BY format")[-2:] == [
        (released[-1][0],),
        ("next",),
    ]


def make_sqlite(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE t (n)")


def make_foreign(path):
    with duckdb.connect(path) as connection:
        connection.execute("CREATE TABLE t (n INT)")


def make_truncated(path):
    make_foreign(path)
    path.write_bytes(path.read_bytes()[:5000])


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("notes.csv", lambda path: path.write_text("a,b\n1,2\n"), "not a DuckDB database"),
        ("other.db", make_sqlite, "not a DuckDB database"),
        ("other.duckdb", make_foreign, "not one of adb's"),
        ("cut.duckdb", make_truncated, "Can't open cut.duckdb"),
    ],
)
def test_a_file_that_is_not_our_database_is_left_alone(tgi, name, make, cause):
    make(Path(name))
    content = Path(name).read_bytes()
    for command in [*READERS, ["audit", "--server", tgi.url]]:
        assert cause in refusal(*command, "--db", name).replace(f"{Path.cwd()}/", "")
    assert Path(name).read_bytes() == content


def test_a_damaged_database_is_one_message(audited):
    content = bytearray(DB.read_bytes())
    content[20_000::1000] = bytes(byte ^ 1 for byte in content[20_000::1000])
    DB.write_bytes(content)
    for command in READERS:
        assert "Can't open adb.duckdb" in refusal(*command)
    assert DB.read_bytes() == content


def test_reading_creates_no_database():
    for command in READERS:
        assert "There is no database at adb.duckdb" in refusal(*command)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "name", [":memory:", "md:cloud", "it's here.duckdb", "main.duckdb", "a.csv"]
)
def test_a_databases_name_is_only_a_file_name(tgi, name):
    assert audit(tgi, "--pairs", 1, "--db", name) == rows("score", "--db", name)
    assert Path(name).is_file()


def test_an_empty_file_becomes_a_database(tgi):
    DB.touch()
    assert audit(tgi, "--pairs", 1) == rows("score")


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("DELETE FROM _calls", "read-only"),
        ("SELECT 1; DROP VIEW turns", "read-only"),
        ("EXPLAIN ANALYZE DELETE FROM _calls", "read-only"),
        ("COPY (FROM turns) TO 'out.csv'", "read-only"),
        ("EXPLAIN ANALYZE COPY (FROM turns) TO 'out.csv'", "disabled"),
        ("FROM read_text('notes.txt')", "disabled"),
        ("", "one query"),
        ("SELEKT 1", "syntax error"),
        ("FROM turn", "turns"),
        ("SELECT 'x'::INT", "Could not convert"),
    ],
)
def test_sql_only_reads_this_database(audited, query, cause):
    Path("notes.txt").write_text("private")
    content = DB.read_bytes()
    assert cause in refusal("sql", query)
    assert DB.read_bytes() == content
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(("padding", "groups"), [(0, 1), (700_000, 3)])
def test_long_replies_are_all_scored_and_never_merged_in_memory(start, padding, groups):
    def padded(prompt):
        content = " " * padding + read_the_prompt(prompt)
        return 200, completion({"role": "assistant", "content": content})

    server = start("vllm", intercept=padded)
    for pairs in (4, 8, 16):  # The last is more than one batch of the reader's.
        found = audit(server, "--pairs", pairs)
    assert {(row["pairs"], row["forget"], row["clean"]) for row in found[:2]} == {(16, 12, 0)}
    with duckdb.connect(DB) as connection:
        query = "SELECT count(DISTINCT row_group_id) FROM pragma_storage_info('_calls')"
        assert min(connection.execute(query).fetchone()[0], 3) == groups
