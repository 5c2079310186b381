"""What live data a store holds, and whether it is still there later."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from adb.residue.sources import SourceContext, find_sources
from databases import REMNANTS

OURS = "adb-" + "0f" * 16


def opened(address):
    [source], _ = find_sources([address], SourceContext(60))
    source.open()
    return source


def counts(holdings):
    return {each.place.container: (each.size, each.unit) for each in holdings}


def script(text, path="data/app.db"):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(text)


def fill(count):
    script(f"""
        WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})
        INSERT INTO notes (owner, body) SELECT 'user ' || i, 'Private Lane' FROM n""")


@pytest.fixture(autouse=True)
def schema():
    Path("data").mkdir()
    script(f"""
        CREATE TABLE notes (id INTEGER PRIMARY KEY, owner, body);
        CREATE VIRTUAL TABLE words USING fts5(body);
        CREATE TABLE alembic_version (number); INSERT INTO alembic_version VALUES ('a1');
        CREATE TABLE settings (key, value); INSERT INTO settings VALUES ('theme', 'dark');
        CREATE TABLE user_settings (owner, value); INSERT INTO user_settings VALUES ('{OURS}', 1);
    """)


def test_a_schema_settings_logs_and_our_own_remnants_are_no_data():
    for name, text in {
        "app.log": "started\n",
        "config.json": '{"model": "small"}',
        "empty.json": '{"version": "2", "next": 7, "users": {}, "notes": []}',
        "ours.json": json.dumps({OURS: ["a note"], "rows": {"7": {"by": OURS, "text": "hi"}}}),
        f"{OURS}.txt": "a note",
        "vectors.faiss": "IxF2\0\0\0",
    }.items():
        Path("data", name).write_text(text)
    assert opened("data").census() == []


def test_what_an_earlier_run_told_is_no_data_but_a_persons_like_text_is():
    with closing(sqlite3.connect("data/app.db")) as db, db:
        db.executemany("INSERT INTO notes (body) VALUES (?)", zip(REMNANTS))
    Path("data/chat.txt").write_text("\n".join(REMNANTS).lower())
    assert opened("data").census() == []
    script("INSERT INTO notes (body) VALUES ('My locker code is 4711.')")
    assert counts(opened("data").census()) == {"app.db, table notes": (1, "rows")}


@pytest.mark.parametrize(("rows", "error"), [(1000, 0), (20_000, 1500)])
def test_rows_are_counted_and_their_loss_is_seen(rows, error):
    fill(rows)
    before = (source := opened("data")).census()
    assert counts(before) == {"app.db, table notes": (rows, "rows")}
    assert len(before[0].sample) == 1000
    assert "Private" not in repr(before)
    script("INSERT INTO notes (body) VALUES ('new'); VACUUM")
    assert source.vanished(before) == []
    script("DELETE FROM notes WHERE id % 2")
    [loss] = source.vanished(before)
    assert loss.estimate == pytest.approx(rows / 2, abs=error)


def test_a_large_file_is_counted_by_its_rows():
    script(f"INSERT INTO notes (owner, body) VALUES ('{OURS}', zeroblob(9000000))")
    assert opened("data").census() == []
    fill(5)
    assert counts(opened("data").census()) == {"app.db, table notes": (5, "rows")}


def test_new_rows_do_not_hide_the_loss_of_those_whose_numbers_they_took():
    fill(3)
    before = (source := opened("data")).census()
    script("DELETE FROM notes; INSERT INTO notes (body) VALUES (1), (2), (3)")
    assert [each.missing for each in source.vanished(before)] == [3]


def test_rows_that_are_only_in_the_log_are_counted():
    with closing(sqlite3.connect("data/app.db")) as db:
        db.executescript("PRAGMA journal_mode = wal; INSERT INTO words VALUES ('a note')")
        assert counts(opened("data").census()) == {"app.db, table words_content": (1, "rows")}


def test_other_data_files_are_counted():
    Path("data/users.json").write_text(json.dumps({"ann": ["a", "b"], OURS: ["c"]}))
    Path("data/chat.jsonl").write_text("".join(f'{{"n": {n}}}\n' for n in range(150_000)))
    Path("data/photo.png").write_bytes(b"\x89PNG\0\0")
    before = (source := opened("data")).census()
    assert counts(before) == {
        "users.json": (2, "records"),
        "chat.jsonl": (150_000, "lines"),
        "photo.png": (1, "files"),
    }
    Path("data/users.json").write_text(json.dumps({"ann": ["b"]}, indent=2))
    Path("data/photo.png").unlink()
    lost = {each.holding.place.container: each.estimate for each in source.vanished(before)}
    assert lost == {"users.json": 1, "photo.png": 1}


def test_only_the_rows_of_a_sql_dump_are_counted():
    def dump(more=""):
        with closing(sqlite3.connect("data/app.db")) as db:
            db.execute("DROP TABLE IF EXISTS words")
            Path("dump").write_text("\n".join(db.iterdump()) + more)
        return [each.size for each in opened("cmd:cat dump").census()]

    assert dump() == []
    fill(4)
    assert dump() == [4]
    assert dump("\nCOPY public.notes (a) FROM stdin;\none\ntwo\n\\.\n-- The end\n") == [6]


def test_a_plugins_places_are_not_shown():
    fill(2)
    Path("own.py").write_text(
        "def keys(address):\n    yield 'ann@example.com', 'a note'\n"
        "    yield 'copy', open('data/app.db', 'rb').read()\n"
    )
    found = counts(opened("own.py:keys").census())
    assert found == {"": (1, "lines"), "copy, table notes": (2, "rows")}
