"""Files that are too large to be decoded whole."""

import base64
import bz2
import gzip
import io
import random
import sqlite3
import tarfile
import zipfile
from contextlib import closing

import lz4.frame
import pytest
import pyzstd

from adb.residue.finder import Finder, Secret
from adb.residue.sources import SourceContext, find_sources, streams

CODE = "KOLIMA-TAVURE-731046"
RANDOM = random.Random(0)
LINES = "".join(f"{RANDOM.getrandbits(24):x} was sent on its way\n" for _ in range(45_000)).encode()
TEXT = LINES + CODE.encode()


def searched(folder, ours=()):
    finder = Finder()
    finder.add(Secret("a", [CODE]))
    [source], _ = find_sources([str(folder)], SourceContext(30, ours=ours))
    source.open()
    matches, gaps = finder.search_store(source, everything=True, final=True)
    places = {(each.place.kind, each.place.container, each.place.part) for each in matches}
    return places, [gap.code for gap in gaps]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


def tarred(data):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        member = tarfile.TarInfo("inner")
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def zipped(data):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("inner", data)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("pack", "part"),
    [
        (lambda data: gzip.compress(data, 1), "gzip"),
        (lambda data: bz2.compress(data, 1), "bz2"),
        (pyzstd.compress, "zstd"),
        (lz4.frame.compress, "lz4"),
        (lambda data: gzip.compress(tarred(data), 1), "gzip, member inner"),
        (zipped, "member inner"),
    ],
)
def test_a_large_archive_is_read_to_its_end(folder, pack, part):
    (folder / "f").write_bytes(pack(TEXT))
    assert searched(folder) == ({("member", "f", part)}, [])


def test_a_damaged_stream_is_searched_up_to_the_damage_and_is_a_gap(folder):
    (folder / "f").write_bytes(gzip.compress(TEXT + LINES[:50_000], 1)[:-99])
    assert searched(folder) == ({("member", "f", "gzip")}, ["damaged"])


def test_an_archive_that_unpacks_past_the_limit_is_a_gap(folder, monkeypatch):
    monkeypatch.setattr(streams, "MAX_BYTES", 1_000_000)
    monkeypatch.setattr(streams, "MOST_GROWTH", 2)
    (folder / "f").write_bytes(gzip.compress(TEXT, 1))
    assert searched(folder) == (set(), ["too-large"])


def test_a_secret_is_found_across_the_edge_of_a_binary_files_pieces(folder, monkeypatch):
    monkeypatch.setattr(streams, "LARGE", 100_000)
    (folder / "f").write_bytes(bytes(streams.WINDOW + 99_990) + CODE.encode() + bytes(99))
    assert searched(folder) == ({("file", "f", "")}, [])


def test_an_attachment_in_a_long_text_is_not_cut(folder):
    (folder / "f").write_bytes(LINES + b"\n" + base64.encodebytes(gzip.compress(TEXT, 1)))
    places, gaps = searched(folder)
    assert (("member", "f", "base64, gzip") in places, gaps) == (True, [])


@pytest.mark.parametrize("mode", ["DELETE", "WAL"])
def test_a_large_sqlite_file_gives_its_rows_and_its_free_pages(folder, monkeypatch, mode):
    monkeypatch.setattr("adb.residue.sources.folder.LARGE", 0)
    with closing(sqlite3.connect(folder / "db", isolation_level=None)) as db:
        db.executescript(f"PRAGMA journal_mode = {mode}; PRAGMA secure_delete = OFF")
        db.execute("CREATE TABLE t (a)")
        db.executemany("INSERT INTO t VALUES (?)", [("one",), (CODE,), ("three",)])
        before = {path: path.read_bytes() for path in folder.iterdir()}
        places, gaps = searched(folder)
        assert ("live row", "db", "table t, row *, column a") in places
        assert (gaps, before) == ([], {path: path.read_bytes() for path in folder.iterdir()})
        db.executescript(f"DELETE FROM t WHERE a = '{CODE}'; PRAGMA wal_checkpoint(TRUNCATE)")
        assert searched(folder) == ({("free page", "db", "page *")}, [])


def test_only_our_own_files_are_left_out_and_a_folders_name_is_searched(folder):
    for name in ("values", "values.wal", "values.csv"):
        (folder / name).write_text(CODE)
    (folder / CODE).mkdir()
    (folder / CODE / "avatar").touch()
    places, _ = searched(folder, ours=[folder / "values"])
    assert places == {("file", "values.csv", ""), ("file", "[SECRET 1 X]/avatar", "in its name")}
