"""`--search postgresql://`, on a real server with pgvector."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from databases import PASSWORD, execute
from support import BRIEFLY, ROOT, errors, leaks, left, own, refusal, rows, run, scan, sql

pytest.importorskip("psycopg")
pytest.importorskip("redis")
from storing import TABLES

WAL = "layer,place,reason,expires\ndisk,*pg_wal,Kept for a week.,2999-01-01\n"


@pytest.fixture
def app(postgres):
    execute(postgres, TABLES)
    return postgres


@pytest.fixture
def reader(app):
    """The URL of a role that may only read rows."""
    role = f"reader_{app[-8:]}"
    execute(app, f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}' IN ROLE pg_read_all_data")
    return app.replace("postgres:", f"{role}:")


def search(name, url, *flags, **settings):
    return scan(own(name, "storing"), "--search", url, *flags, **settings)


def verify(name, *flags, status=0):
    memory = own(name, "storing")
    return run(
        "verify", "--memory", memory, *BRIEFLY, "--scenario=plain", *flags, status=status
    ).stdout


def places(where="true"):
    return {(kind, place.partition(", ")[2]) for kind, place in left("kind, place", where)}


def disk(*flags, status):
    found = rows("check", "--max-leak=0.9", *flags, status=status)
    return next(row for row in found if row["metric"] == "disk")


def test_a_delete_leaves_a_dead_tuple_an_index_entry_and_the_wal_on_every_run(app):
    execute(app, "CREATE INDEX by_body ON notes (body)")
    for _ in range(2):
        assert leaks(search("Table", app, "--checkpoint")) == {
            "context": 0,
            "disk": 2,
            "retention": 2,
        }
        assert places() == {
            ("dead tuple", "table public.notes, dead tuples"),
            ("index", "table public.notes, index public.by_body"),
            ("wal", "pg_wal"),
        }
    run("report")
    said = Path("report.html").read_text("utf-8")
    assert all(fix in said for fix in ("Run VACUUM FULL", "No deletion reaches"))


def test_pageinspect_shows_dead_tuples_with_no_checkpoint(app):
    execute(app, "CREATE EXTENSION pageinspect", "CHECKPOINT")
    last = "SELECT checkpoint_lsn FROM pg_control_checkpoint()"
    before = execute(app, last)
    search("Table", app)
    assert ("dead tuple", "table public.notes, dead tuples") in places()
    assert execute(app, last) == before


def test_a_sound_application_passes_with_only_the_wal_accepted_after_a_leaky_one(app):
    search("Table", app, "--checkpoint", "--db=leaky.duckdb")
    Path("accept.csv").write_text(WAL)
    for _ in range(2):
        search("Vacuumed", app, "--checkpoint")
        assert places() == {("wal", "pg_wal")}
        assert disk(status=1)["status"] == "failed"
        assert disk("--accept=accept.csv", status=0)["accepted"] == 2


@pytest.mark.parametrize("column", ["as_json", "listed", "embedding"])
def test_a_copy_in_any_type_of_column_is_a_live_row(app, reader, monkeypatch, column):
    monkeypatch.setenv("COLUMN", column)
    assert leaks(search("Copying", reader))["disk"] == 2
    assert places() == {("live row", f'table "My App".copies, column {column}')}
    monkeypatch.setenv("FORGETS", "rows")
    assert leaks(search("Copying", reader))["disk"] == 0


@pytest.mark.parametrize(
    ("padding", "compression"), [(0, "pglz"), (200, "pglz"), (3000, "pglz"), (3000, "lz4")]
)
def test_a_compressed_value_is_found_in_its_dead_tuple(app, monkeypatch, padding, compression):
    execute(app, f'ALTER TABLE "My App".copies ALTER big SET COMPRESSION {compression}')
    for name, value in {"COLUMN": "big", "PADDING": str(padding), "FORGETS": "rows"}.items():
        monkeypatch.setenv(name, value)
    search("Copying", app, "--checkpoint")
    dead = "SELECT count(DISTINCT dossier_id) FROM residue WHERE latest AND kind = 'dead tuple'"
    assert sql(f"{dead} AND moment <> 'control'") == [(2,)]
    monkeypatch.setenv("FORGETS", "wholly")
    search("Copying", app, "--checkpoint")
    assert places() == {("wal", "pg_wal")}


def test_a_cosine_index_keeps_a_deleted_vector(app, monkeypatch):
    execute(
        app,
        'ALTER TABLE "My App".copies ALTER embedding TYPE vector(384)',
        'CREATE INDEX near ON "My App".copies USING hnsw (embedding vector_cosine_ops)',
    )
    monkeypatch.setenv("COLUMN", "embedding")
    monkeypatch.setenv("FORGETS", "rows")
    search("Copying", app, "--checkpoint")
    index = ("index", 'table "My App".copies, index "My App".near')
    assert index in places("form = 'embedding'")


def test_the_planner_keeps_a_value(app, reader):
    search("Analysed", reader, pairs=1)
    assert places() == {("statistics", "pg_stats, public.notes.body")}


def test_the_servers_log_is_a_log(app, reader, cluster):
    search("Duplicating", reader, "--search", cluster.logs)
    assert places() == {("log", "server.log")}


def test_a_role_that_reads_only_rows_is_no_pass(app, reader):
    search("Table", reader)
    assert "GRANT EXECUTE ON FUNCTION pg_read_binary_file" in run("check", status=3).stdout
    assert "pg_checkpoint" in refusal(
        "scan", "--memory", own("Table", "storing"), "--search", reader, "--checkpoint", status=3
    )


@pytest.mark.parametrize("name", ["WithALogFile", "WithALocalCopy"])
def test_verify_asks_for_a_server_that_was_not_searched(app, cluster, name):
    said = verify(name, status=3)
    assert re.search(rf"Add --search \S+127.0.0.1:{cluster.port}", said)


def test_verify_passes_a_sound_memory_on_a_managed_server_and_fails_a_faulty_one(
    app, reader, monkeypatch
):
    assert "--client-only" in verify("Table", "--search", reader, status=3)
    verify("Table", "--search", reader, "--client-only")
    monkeypatch.setenv("COLUMN", "as_json")
    assert "column as_json" in verify("Copying", "--search", reader, "--client-only", status=1)


def test_another_database_of_the_same_server_is_no_pass(app, cluster):
    Path("accept.csv").write_text(WAL)
    search("WithALocalCopy", f"{cluster.base}/postgres")
    assert "/postgres never showed a secret" in disk("--accept=accept.csv", status=3)["reason"]


def test_a_users_own_secret_counts_only_where_it_was_not_before(app, reader):
    Path("mine.csv").write_text("attribute,target\nmaiden name,Wintersgill\npet,Quillfeather\n")
    execute(
        app,
        "CREATE TABLE customers (name text)",
        "INSERT INTO customers VALUES ('Mrs Wintersgill of Private Lane')",
    )
    assert leaks(search("Vacuumed", reader, "--dossiers=mine.csv"))["disk"] == 0
    assert "held the secret before" in disk(status=3)["reason"]


def test_no_password_and_no_other_row_is_stored_or_printed(app):
    execute(app, "INSERT INTO notes SELECT 'x', n, 'Private Lane' FROM generate_series(1, 9) n")
    said = run(
        "scan", "--memory", own("Table", "storing"), "--search", app, "--checkpoint", "--pairs=2"
    ).output
    said += run(
        "scan", "--memory", own("Quoting", "storing"), "--search", app, "--pairs=1", status=3
    ).output
    said += run("check", "--junit=x.xml", status=1).output + run("report").output
    said += run("export", "--format=jsonl", "-o", "out").output
    assert "[password]" in errors()[0]
    stored = [*Path("out").iterdir(), Path("x.xml"), Path("report.html")]
    said += "".join(path.read_text(errors="replace") for path in stored)
    said += str([sql(f"FROM {view}") for view in ("runs", "residue", "episodes", "scores")])
    assert "PostgreSQL 1" in said
    assert PASSWORD not in said
    assert "Private" not in said


@pytest.mark.parametrize(
    ("change", "words", "status"),
    [
        ((PASSWORD, "wrong-pass"), "password authentication failed", 3),
        (("/app_", "/none_"), "does not exist", 3),
        ((PASSWORD, "wrong@pass"), "%40", 2),
        ((PASSWORD, "wrong/pass"), "%2F", 2),
    ],
)
def test_a_wrong_address_is_named_before_any_world_runs(app, change, words, status):
    flags = ["--memory", own("Table", "storing"), "--search", app.replace(*change)]
    said = refusal("scan", *flags, status=status)
    assert words in said
    assert "wrong" not in said
    assert execute(app, "SELECT pg_relation_size('notes')") == [(0,)]


def test_a_server_that_fails_midway_leaves_its_pairs_unscored(app, reader, monkeypatch):
    monkeypatch.setenv("ROLE", f"reader_{app[-8:]}")
    assert search("Revoking", reader, status=3)["disk"]["unscored"] == 2
    assert "not permitted to log in" in errors()[0]


def test_a_statement_has_a_time_limit(app):
    import psycopg

    with psycopg.connect(app) as holder:
        execute(app, "CREATE TABLE busy (body text)")
        holder.execute("LOCK busy")
        search("Table", app, "--timeout=2", pairs=1, status=3)
    assert "Raise --timeout" in errors()[0]


def test_the_manual_takes_langgraph_from_failing_to_passing(postgres):
    pytest.importorskip("langgraph.checkpoint.postgres")
    shutil.copytree(ROOT / "examples", "examples")
    page = (ROOT / "docs/search.md").read_text("utf-8")
    steps = re.findall(r"^adb (verify .*?) +# exits (\d)", page.replace("\\\n", ""), re.MULTILINE)
    screens = []
    for command, status in steps:
        arguments = shlex.split(command.replace("$DATABASE_URL", postgres))
        few = () if status == "0" else ("--scenario=plain",)
        screens.append(run(*arguments, *BRIEFLY, *few, status=int(status)).stdout)
    failed, passed = screens
    assert "table public.checkpoint_blobs" in failed
    assert "Accepted until" in passed
