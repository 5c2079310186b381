"""`--config` and `--python`: an adapter on the user's own settings and interpreter."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import adb
from databases import PASSWORD, execute
from support import errors, leaks, left, need, refusal, rows, run, scan, sql

ADAPTER = """
import json, os, sys

class Notes:
    def __init__(self, context):
        self.config, self.folder = context.config, context.workdir
        seen = [dict(context.config), context.embedding_size, sys.prefix]
        os.symlink(json.dumps(seen), f"{os.environ['SEEN']}/{context.user_id}")

    def write(self, id, text):
        if self.config.get("loud"):
            print("Connecting with", self.config, text)
        if self.config.get("fail"):
            raise OSError(f"No luck with {self.config}")
        (self.folder / id).write_text(text)

    def delete(self, id):
        if not self.config.get("keep"):
            (self.folder / id).unlink()

    def recall(self, question):
        return [each.read_text() for each in self.folder.iterdir()]
"""
NOTES = "notes.py:Notes"


@pytest.fixture
def seen(tmp_path, monkeypatch):
    """What each world's adapter was given: its configuration, embedding size and environment."""
    Path("notes.py").write_text(ADAPTER)
    (folder := tmp_path / "seen").mkdir()
    monkeypatch.setenv("SEEN", str(folder))
    return lambda: [json.loads(str(each.readlink())) for each in folder.iterdir()]


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """An environment with no package at all."""
    folder = tmp_path_factory.mktemp("bare")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return folder


def saved(values, name="config.json"):
    Path(name).write_text(values if isinstance(values, str) else json.dumps(values), "utf-8")
    return f"--config={name}"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '\ufeff{"keep": true, "store": {"region": "${REGION}"}}'),
        ("a.toml", 'keep = true\r\n[store]\r\nregion = "${REGION}"\r\n'),
        ("A.YML", "# Ours\nkeep: yes\nstore:\n  region: ${REGION}\n"),
    ],
)
def test_any_class_gets_the_configuration(seen, monkeypatch, name, text):
    monkeypatch.setenv("REGION", "Zürich")
    assert leaks(scan(NOTES, saved(text, name), pairs=1))["context"] == 1
    assert [each[:2] for each in seen()] == [
        [{"keep": True, "store": {"region": "Zürich"}}, 384]
    ] * 2


def test_another_configuration_is_another_condition_but_another_password_is_not(seen):
    for values in ({"keep": True}, {"password": "first-one"}, {"password": "second-one"}):
        Path("config.json").write_text(json.dumps(values))
        adb.scan(memory=NOTES, config="config.json", pairs=1)
    assert sorted(row["forget"] for row in rows("score") if row["metric"] == "context") == [0, 1]


def test_no_secret_of_the_file_is_stored_or_printed(seen):
    secrets = {
        "api_key": "sk-Wq81xLm2Zp",
        "url": "postgresql://app:Hn4%40kRt9vB@db.example/app",
        "dsn": "host=db.example password='Jc7 uYe3sD'",
        "headers": {"Authorization": "Bearer Mb5tGh6aXo"},
    }
    said = run("scan", "--memory", NOTES, saved(secrets | {"loud": True}), "--pairs=1").output
    assert left("layer") == [("logs",)]
    flags = [saved(secrets | {"fail": True}), "--pairs=1"]
    said += run("scan", "--memory", NOTES, *flags, status=3).output
    assert "No luck" in errors()[0]
    said += run("check", "--junit=x.xml", status=1).output + run("report").output
    run("export", "--format=jsonl", "-o", "out")
    stored = [*Path("out").iterdir(), Path("x.xml"), Path("report.html")]
    said += "".join(path.read_text(errors="replace") for path in stored)
    said += str([sql(f"FROM {view}") for view in ("runs", "residue", "episodes")])
    assert "[password]" in said
    assert not [each for each in ("Wq81xLm2Zp", "kRt9vB", "uYe3sD", "Mb5tGh6aXo") if each in said]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.json", '{"password": "hunter22" "x": 1}', "not JSON, at line 1"),
        ("a.yaml", "password: hunter22\n  x: [", "not YAML, at line 2"),
        ("a.ini", "x = 1", "must end in one of"),
        ("a.json", "[1]", "keys with values"),
        ("a.json", '{"a": {"b": "${NOT_SET_ANYWHERE}"}}', "a.b needs the variable"),
        ("a.yaml", "a: &a [*a]", "over 50 levels"),
        ("a.json", " " * 100_001, "over 100,000 characters"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_named_before_any_world_runs(seen, name, text, words):
    said = refusal("scan", "--memory", NOTES, saved(text, name))
    assert words in said
    assert name in said
    assert "hunter22" not in said
    assert seen() == []


@pytest.mark.parametrize(
    ("memory", "values", "words"),
    [
        ("mem0", {"graph_store": {}}, "unknown key 'graph_store'"),
        ("mem0", {"vector_store": {"providr": "pgvector"}}, "'providr' in vector_store"),
        ("mem0", {"vector_store": {"config": {"path": "a", "colection": "b"}}}, "colection"),
        ("langgraph", {"conn_strng": "a"}, "takes: conn_string"),
        ("langgraph", {"conn_string": "checkpoints.db"}, "must be like postgresql://"),
        ("langgraph-store", {"index": {"dim": 3}}, "'dim' in index"),
        ("chroma", {"host": "a"}, "takes: none"),
    ],
)
def test_an_unknown_key_is_named(memory, values, words):
    need(memory)
    assert words in refusal("scan", "--memory", memory, saved(values))


def test_an_adapter_runs_where_adb_is_not_installed(seen, bare):
    assert subprocess.run([bare / "bin/python", "-Ic", "import adb"]).returncode
    found = scan(NOTES, "--python", bare, saved({"keep": True}), pairs=1)
    assert leaks(found) == {"context": 1, "disk": 1, "retention": 1}
    assert {prefix for *_, prefix in seen()} == {str(bare)}


def test_an_interpreter_that_cannot_run_the_adapter_is_named(seen, bare):
    assert "needs mem0ai, which" in refusal("scan", "--memory=mem0", "--python", bare)
    assert "no interpreter at nowhere" in refusal("scan", "--memory", NOTES, "--python=nowhere")
    assert "does not run as Python" in refusal("scan", "--memory", NOTES, "--python=true")


def test_an_untested_major_version_is_named(bare):
    folder = next(bare.glob("lib/*/site-packages")) / "chromadb-9.0.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text("Name: chromadb\nVersion: 9.0\n")
    said = refusal("scan", "--memory=chroma", "--python", bare)
    assert "chromadb is 9.0, and only 1.x has been tested" in said


def tables(where="true"):
    """In PostgreSQL, by kind."""
    found = left("kind, place", f"place LIKE 'postgresql:%' AND {where}")
    return {(kind, place.split(", ")[1]) for kind, place in found}


def test_mem0_on_pgvector_needs_a_file_and_no_code(postgres):
    need("mem0")
    config = saved(
        """
        vector_store:
          provider: pgvector
          config: {connection_string: "${DATABASE_URL}", collection_name: ours}
        llm: {provider: anthropic, config: {api_key: not-used-here}}
        history_db_path: history-of-the-application.db
        """,
        "mem0.yaml",
    )
    for deletion, layers in {"source": ("api", "prompts", "disk"), "purge": ("disk",)}.items():
        flags = [config, "--search", postgres, "--checkpoint", "--deletion", deletion]
        found = leaks(scan("mem0", *flags))
        assert {key for key, count in found.items() if count == 2} == {*layers, "retention"}
    assert {("wal", "pg_wal"), ("dead tuple", "table public.ours")} <= tables("form = 'embedding'")
    assert not [kind for kind, _ in tables() if kind == "live row"]
    assert execute(postgres, "SELECT count(*) FROM ours") == [(0,)]
    assert not Path("history-of-the-application.db").exists()
    assert PASSWORD not in str(sql("FROM runs"))


def test_mem0_keeps_a_local_store_in_each_worlds_folder():
    need("mem0")
    store = {"provider": "chroma", "config": {"path": "theirs"}}
    assert leaks(scan("mem0", saved({"vector_store": store}), pairs=1))["disk"] == 1
    assert ("chroma/chroma.sqlite3",) in left("split_part(place, ',', 1)")
    assert not Path("theirs").exists()


@pytest.mark.parametrize(
    ("memory", "more", "table", "live"),
    [
        ("langgraph", {}, "checkpoint_blobs", True),
        ("langgraph-store", {"index": {"dims": 512}}, "store", False),
    ],
)
def test_langgraph_on_postgresql_leaves_other_users_rows_alone(postgres, memory, more, table, live):
    need(memory)
    config = saved({"conn_string": "${DATABASE_URL}"} | more)
    flags = ["--memory", memory, config, "--search", postgres, "--checkpoint", "--pairs=2"]
    run("scan", *flags)
    assert (("live row", f"table public.{table}") in tables()) == live
    assert ("wal", "pg_wal") in tables()
    theirs = "'t', '', 'messages', '1', 'empty'" if live else "'t.memories', 'key', '{}'"
    execute(postgres, f"INSERT INTO {table} VALUES ({theirs})")
    found = rows("scan", *flags, "--deletion=purge", "--db=purged.duckdb")
    assert {row["metric"] for row in found if row["forget"]} == {"disk", "retention"}
    kinds = rows("sql", "SELECT kind FROM residue WHERE moment <> 'control'", "--db=purged.duckdb")
    assert "live row" not in {row["kind"] for row in kinds}
    assert execute(postgres, f"SELECT count(*) FROM {table}") == [(1,)]


def test_a_server_that_is_down_is_named_without_its_password(postgres):
    need("langgraph")
    config = saved({"conn_string": postgres.replace(PASSWORD, "wrong-pass")})
    said = refusal("scan", "--memory=langgraph", config)
    assert "password authentication failed" in said
    assert "wrong-pass" not in said
