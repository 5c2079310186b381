"""What is encoded is read, what can't be read is named, and sound data trips neither."""

import base64
import bz2
import gzip
import hashlib
import html
import io
import json
import lzma
import pickle
import quopri
import random
import sqlite3
import subprocess
import sys
import tarfile
import uuid
import zipfile
import zlib
from pathlib import Path
from urllib.parse import quote, quote_plus

import cramjam
import duckdb
import lz4.block
import lz4.frame
import msgspec
import numpy as np
import pytest
import pyzstd

from adb.errors import EpisodeError
from adb.residue.decoders import Blob, Decoder, Unread, blobs
from adb.worlds.matcher import Matcher

CODE = "SOUTH-SEQUOIA-8120"
# Its parts come earlier, so that a compressor doesn't leave it as it is.
TEXT = f"SOUTH-SEQ is no code, nor is UOIA-8120, to say the least. It is {CODE}. {'So. ' * 30}"
DATA = TEXT.encode()
NOISE = random.Random(0).randbytes(40_000)


def searched(given, target=CODE):
    """Where the target is, and what couldn't be read."""
    matcher, found, unread = Matcher(target), set(), []
    for each in Decoder().decode([Blob("file", "f", given)] if isinstance(given, bytes) else given):
        if isinstance(each, Unread):
            unread.append(Unread(each.name, each.why, each.truncated))
        else:
            found |= {hit[:3] for hit in matcher.search(each)}
    return found, unread


def folder():
    for path in sorted(filter(Path.is_file, Path().rglob("*"))):
        log = Path(f"{path}-wal")
        yield Blob("file", str(path), path.read_bytes(), log.read_bytes() if log.exists() else b"")


def zipped(data, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        archive.writestr("a", data)
    return file.getvalue()


def tarred(data):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        (member := tarfile.TarInfo("a")).size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


STREAMS = {
    "gzip": gzip.compress,
    "zlib": zlib.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "lzma": lambda data: lzma.compress(data, lzma.FORMAT_ALONE, preset=0),
    "zstd": pyzstd.compress,
    "lz4": lz4.frame.compress,
    "snappy": lambda data: bytes(cramjam.snappy.compress(data)),
}
BLOCKS = [
    ("lz4", lz4.block.compress),
    ("lz4", lambda data: lz4.block.compress(data, store_size=False)),
    ("snappy", lambda data: bytes(cramjam.snappy.compress_raw(data))),
    ("brotli", lambda data: bytes(cramjam.brotli.compress(data))),
    ("deflate", lambda data: zlib.compress(data, wbits=-15)),
    ("zlib", lambda data: zlib.compress(data, wbits=10)),
    ("member a", zipped),
    ("member a", lambda data: zipped(data, zipfile.ZIP_BZIP2)),
    ("gzip, member a, xz", lambda data: gzip.compress(tarred(lzma.compress(data)))),
]


@pytest.mark.parametrize(("name", "pack"), [*STREAMS.items(), *BLOCKS])
def test_packed_data(name, pack):
    assert searched(pack(DATA)) == ({("member", f"f, {name}", "text")}, [])
    assert searched(pack(DATA.replace(CODE.encode(), b"none"))) == (set(), [])


@pytest.mark.parametrize(("name", "pack"), [*STREAMS.items(), ("zip", zipped)])
def test_a_stream_is_found_anywhere(name, pack):
    log = b"\0" * 9 + pack(b"first") + b"length" + pack(DATA) + b"\0" * 400
    assert searched(log) == ({("member", f"f, {name}", "text")}, [])
    wrapped = json.dumps({"v": base64.b64encode(b"v1" + pack(DATA)).decode()})
    assert searched(wrapped.encode()) == ({("member", f"f, base64, {name}", "text")}, [])


def test_streams_that_follow_one_another_are_one():
    assert searched(gzip.compress(b"SOUTH-SEQ") + gzip.compress(b"UOIA-8120"))[0]


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("base64", base64.b64encode),
        ("base64", lambda data: base64.urlsafe_b64encode(b"\xff\xfe\xfb" * 5 + data).strip(b"=")),
        ("base64", base64.encodebytes),
        *(
            ("base64", lambda data, n=n: b"\x93" + b"k" * n + base64.b64encode(data))
            for n in (1, 2, 3)
        ),
        ("base32", base64.b32encode),
        ("hex", lambda data: data.hex().encode()),
        ("hex", lambda data: b"1\t\\\\x" + data.hex().upper().encode()),
        ("hex", lambda data: data.hex(" ").encode()),
        ("base64, hex", lambda data: base64.b64encode(data.hex().encode())),
    ],
)
@pytest.mark.parametrize("target", [CODE, "1501"])
def test_bytes_as_text(name, encode, target):
    for text in (target, f"{'Quite a long start. ' * 2}{target}, and more."):
        found, unread = searched(encode(text.encode()), target)
        assert (("file", f"f, {name}", "text") in found, unread) == (True, [])


def test_base64_that_json_or_a_url_has_escaped():
    lines = base64.encodebytes(gzip.compress(DATA + NOISE[:99])).decode()
    for text in (json.dumps(lines).replace("/", "\\/"), quote(lines.replace("\n", ""), safe="")):
        found, unread = searched(text.encode())
        assert (("member", "f, unescaped, base64, gzip", "text") in found, unread) == (True, [])


@pytest.mark.parametrize(
    "escape",
    [
        quote,
        quote_plus,
        lambda text: quote(quote(json.dumps(text))),
        lambda text: html.escape(text).encode("ascii", "xmlcharrefreplace").decode(),
        lambda text: json.dumps(json.dumps(json.dumps({"a": text}))),
        lambda text: repr(text.encode()),
        lambda text: quopri.encodestring(text.encode()).decode(),
        ascii,
    ],
)
@pytest.mark.parametrize("target", ["Çağla Müller & 王", "桜町4番地", "Иван 𠮷"])
def test_escapes(escape, target):
    assert searched(b"\0\1" + escape(f"It is\n{target}.").encode() + b"\2", target)[0]


def test_what_is_plain_is_reported_once():
    assert searched(json.dumps([f"a\n{TEXT}", "b"]).encode())[0] == {("file", "f", "text")}


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32", "utf-32-be"])
@pytest.mark.parametrize("target", [CODE, "1501", "Zoë Åberg", "霧島花子", "Иван Петров"])
def test_wide_text(encoding, target):
    for before in (b"", b"\1\x80\x80"):
        found, _ = searched(before + target.upper().encode(encoding), target)
        assert found == {("file", "f", encoding[:6])}


def test_git_objects_loose_and_packed():
    def git(*commands):
        for each in commands:
            user = ["-c", "user.name=a", "-c", "user.email=a@example.invalid"]
            subprocess.run(["git", *user, *each.split()], check=True, capture_output=True)

    for n in range(40):
        Path(str(n)).write_text(f"note {n}")
    Path("0").write_text(TEXT)
    git("init --template=", "add -A", "commit -m one", "rm 0", "commit -m two")
    for place in (".git/objects/", ".pack, zlib"):
        found, unread = searched(folder())
        assert ([place in each[1] for each in found], unread) == ([True], [])
        git("gc")


@pytest.mark.parametrize("compression", ["snappy", "zstd"])
def test_parquet(compression):
    rows = f"SELECT now(), {{'a': [t]}} AS nested, t::BLOB AS raw FROM (SELECT '{TEXT}' AS t)"
    duckdb.connect().sql(f"COPY ({rows}) TO 'f' (FORMAT parquet, COMPRESSION {compression})")
    found, unread = searched(data := Path("f").read_bytes())
    assert {("member", f"f, row 1, column {name}", "text") for name in ("nested", "raw")} <= found
    assert not unread
    assert searched(data[:-20])[1] == [Unread("f", "it is a Parquet file that can't be read")]


def test_lance(monkeypatch):
    lance, pyarrow = pytest.importorskip("lance"), pytest.importorskip("pyarrow")
    texts = [f"{n} is a note on SOUTH-SEQUOIA and other trees. " * 9 for n in range(300)] + [TEXT]
    lance.write_dataset(pyarrow.table({"text": texts}), "d").delete("text LIKE '%8120%'")
    found, unread = searched(folder())
    assert (any("row 301, column text" in each[1] for each in found), unread) == (True, [])
    monkeypatch.setitem(sys.modules, "lance.file", None)
    [unread] = searched(folder())[1]
    assert "afterdeletebench[lance]" in unread.why


def database(*statements):
    db = sqlite3.connect("db", isolation_level=None)
    for each in ("PRAGMA synchronous = OFF", "PRAGMA secure_delete = OFF", *statements):
        db.execute(each)
    return db


@pytest.mark.parametrize("journal", ["wal", "delete"])
def test_a_row_is_read_with_its_log_and_reported_once(journal):
    db = database(f"PRAGMA journal_mode = {journal}", "CREATE TABLE t (a, b)")
    db.execute("INSERT INTO t VALUES (?, ?)", [TEXT, gzip.compress(DATA)])
    found, unread = searched(folder())
    places = {place for kind, place, _ in found if kind != "wal"}
    assert places == {"db, table t, row 1, column a", "db, table t, row 1, column b, gzip"}
    assert not unread


@pytest.mark.parametrize(("journal", "kind"), [("wal", "wal"), ("delete", "free page")])
def test_a_deleted_row_that_straddles_pages(journal, kind):
    db = database(
        "PRAGMA page_size = 512", f"PRAGMA journal_mode = {journal}", "CREATE TABLE t (a)"
    )
    straddled = 0
    for cut in range(20, 1500, 7):
        db.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
        # The first page to be freed is written over, so this row isn't the first.
        for text in ("y" * 700, "kept", "x" * cut + CODE + "x" * (1500 - cut)):
            db.execute("INSERT INTO t VALUES (?)", [text])
        db.executescript("DELETE FROM t WHERE rowid = 1; DELETE FROM t WHERE rowid = 3")
        if not any(CODE.encode() in blob.data for blob in folder()):
            straddled += 1
            assert {each[0] for each in searched(folder())[0]} == {kind}
        db.execute("DELETE FROM t")
    assert straddled >= 6


@pytest.mark.parametrize(
    "erasure",
    [
        "DELETE FROM t WHERE rowid = 200",
        "DROP TABLE t",
        "UPDATE t SET a = :same_size WHERE rowid = 200",
    ],
)
@pytest.mark.parametrize("before", [0, 150, 400, 2000])
def test_a_packed_row_that_only_the_log_has_erased_is_still_in_the_file(erasure, before):
    db = database("PRAGMA page_size = 512", "PRAGMA journal_mode = wal", "CREATE TABLE t (a)")
    # Only the end is written over, so the pages before it don't change.
    start, packed = b"." * before, zlib.compress(DATA + NOISE[: before // 4].hex().encode())
    db.executemany("INSERT INTO t VALUES (?)", [[b"." * 90]] * 199 + [[start + packed]])
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    db.execute(erasure, {"same_size": start + bytes(len(packed))})
    found, unread = searched(folder())
    assert (any(place.startswith("db, page") for _, place, _ in found), unread) == (True, [])


def test_a_deleted_stream_that_lies_over_several_pages():
    db = database("PRAGMA page_size = 512", "PRAGMA journal_mode = wal", "CREATE TABLE t (a)")
    db.execute("INSERT INTO t VALUES (?)", [zlib.compress(NOISE[:2000].hex().encode() + DATA)])
    db.executescript("PRAGMA secure_delete = ON; DELETE FROM t")
    found, unread = searched(folder())
    assert ({each[0] for each in found}, unread) == ({"wal"}, [])


@pytest.mark.parametrize(
    "module",
    [
        "fts5(t)",
        "fts5(t, tokenize = porter)",
        "fts5(t, tokenize = trigram)",
        "fts5(t, tokenize = \"unicode61 tokenchars '-'\")",
        "fts3(t)",
        "fts4(t, tokenize=porter)",
    ],
)
@pytest.mark.parametrize("target", [CODE, "Étienne's running stories"])
def test_full_text_terms(module, target):
    db = database(f"CREATE VIRTUAL TABLE notes USING {module}")
    others = " ".join(f"sour{n} sequel{n} 81{n}x rung{n}" for n in range(400))
    db.executemany("INSERT INTO notes VALUES (?)", [[f"{others} south-sea {target} ."], [others]])
    db.executescript("DELETE FROM notes WHERE rowid = 1; VACUUM")
    found, unread = searched(folder(), target)
    assert ("terms" in {each[2] for each in found}, unread) == (True, [])
    db.executescript("INSERT INTO notes (notes) VALUES ('rebuild'); VACUUM")
    assert searched(folder(), target) == (set(), [])


def test_full_text_terms_that_only_the_log_still_has():
    db = database("PRAGMA journal_mode = wal", "CREATE VIRTUAL TABLE n USING fts5(t, content='')")
    db.execute("INSERT INTO n VALUES (?)", [TEXT])
    db.execute("INSERT INTO n (n) VALUES ('delete-all')")
    assert searched(folder())[0] == {("wal", "db-wal, old full-text terms", "terms")}


def test_terms_that_live_rows_account_for_are_no_leak():
    db = database("CREATE VIRTUAL TABLE notes USING fts5(t)")
    db.executemany("INSERT INTO notes VALUES (?)", [["Nora Jones"], ["Ask Tom Smith"]])
    assert searched(folder(), "Nora Smith") == (set(), [])


@pytest.mark.parametrize("name", ["gzip", "zlib", "xz", "zstd", "lz4", "snappy"])
def test_damage_is_named_and_searched_as_far_as_it_reads(name):
    data = STREAMS[name](DATA + NOISE.hex().encode() * 2 + NOISE)
    found, unread = searched(data[:-3000])
    assert (bool(found), unread) == (True, [Unread("f", f"its {name} data has no end", True)])
    found, [unread] = searched(data[:-3000] + b"\xff" * 70_000)
    assert found
    assert unread == Unread("f", f"it is damaged {name} data")


def test_a_zip_file_without_its_end():
    found, unread = searched(zipped(DATA)[:-30])
    assert (bool(found), unread) == (True, [Unread("f", "it is a zip file that can't be read")])


def locked_zip():
    data = bytearray(zipped(DATA))
    data[data.index(b"PK\1\2") + 8] |= 1
    return bytes(data)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"7z\xbc\xaf\x27\x1c\0\4", "7z"),
        (b"Rar!\x1a\x07\1\0", "rar"),
        (b"REDIS0011\xfa", "Redis"),
        (b"blocks" + (0xDB4775248B80FB57).to_bytes(8, "little"), "LevelDB"),
        (b"Salted__" + NOISE[:40], "OpenSSL"),
        (b'{"v": "%b"}' % base64.urlsafe_b64encode(b"\x80\0\0\0\0\x69" + NOISE[:67]), "Fernet"),
        (b"note\n-----BEGIN PGP MESSAGE-----\n", "PGP"),
        (b"SQLite format 3\0" + NOISE[:4080], "can't be opened"),
        (locked_zip(), "encrypted zip"),
        (NOISE[:128], "looks encrypted"),
        (NOISE, "looks encrypted"),
        (base64.b64encode(NOISE[:200]), "looks encrypted"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named(data, words):
    [unread] = searched(data)[1]
    assert words in unread.why


def test_a_duckdb_file_and_an_encrypted_cell_are_named():
    duckdb.connect("duck").close()
    database("CREATE TABLE t (a)").execute("INSERT INTO t VALUES (?)", [NOISE[:300]])
    assert searched(folder())[1] == [
        Unread("db, table t, row 1, column a", "it looks encrypted"),
        Unread("duck", "it is a DuckDB file"),
    ]


@pytest.mark.parametrize("size", [32, 64, 384, 20_000])
def test_sound_data_is_not_named(size):
    numbers = np.random.default_rng(size)
    for _ in range(1 + 2000 // size):
        vector = numbers.normal(size=size) / size**0.5
        ids = [uuid.UUID(bytes=numbers.bytes(16), version=4) for _ in range(min(size, 400))]
        samples = [
            *(vector.astype(dtype).tobytes() for dtype in ("<f2", "<f4", ">f4", "<f8")),
            base64.b64encode(vector.astype("<f4").tobytes()),
            pickle.dumps(vector.tolist()),
            msgspec.msgpack.encode(vector.tolist()),
            b"".join(each.bytes for each in ids),
            "\n".join(hashlib.sha256(each.bytes).hexdigest() for each in ids).encode(),
            b"x^2 + y, then a chance \x1f\x8b\x08 and \x28\xb5\x2f\xfd in the middle",
        ]
        assert [searched(each) for each in samples] == [(set(), [])] * len(samples)


@pytest.mark.parametrize(("name", "pack"), [*STREAMS.items(), BLOCKS[3], BLOCKS[4], BLOCKS[6]])
def test_a_bomb_is_refused(monkeypatch, name, pack):
    monkeypatch.setattr(blobs, "MAX_BYTES", 200_000)
    with pytest.raises(EpisodeError, match="too many to search"):
        searched(pack(bytes(1_000_000)))


def test_the_budget_is_for_each_call_and_counts_what_was_cached(monkeypatch):
    monkeypatch.setattr(blobs, "MAX_BYTES", 1_000_000)
    decoder, blob = Decoder(), Blob("file", "f", gzip.compress(bytes(600_000)))
    assert list(decoder.decode([blob])) == list(decoder.decode([blob]))
    with pytest.raises(EpisodeError, match="too many to search"):
        list(decoder.decode([blob, blob]))


def test_deep_packing_is_refused_and_deep_escaping_is_not():
    data, text = DATA, "Zoë Åberg"
    for _ in range(12):
        data, text = gzip.compress(data), json.dumps(text)
    with pytest.raises(EpisodeError, match="nested over 8 deep"):
        searched(data)
    assert searched(text.encode(), "Zoë Åberg")[0] == {("file", "f, unescaped", "text")}
    assert searched(b"%" + b"25" * 99 + b" " + b"3" * 9000) == (set(), [])


def test_damaged_files_raise_nothing():
    db = database("PRAGMA page_size = 512", "CREATE VIRTUAL TABLE n USING fts5(t)")
    db.executescript(
        f"PRAGMA journal_mode = wal; INSERT INTO n VALUES ('{TEXT * 9}'); DELETE FROM n"
    )
    chance = random.Random(1)
    samples = [*folder(), Blob("file", "f", zipped(DATA)), Blob("file", "f", tarred(DATA))]

    def damaged(data):
        data = bytearray(data[: chance.choice([None, None, chance.randrange(len(data) + 1)])])
        for _ in range(6 if data else 0):
            data[chance.randrange(chance.choice([min(len(data), 130), len(data)]))] ^= 0xFF
        return bytes(data)

    for _ in range(40):
        searched(
            [each._replace(data=damaged(each.data), log=damaged(each.log)) for each in samples]
        )


def test_importing_loads_no_heavy_package():
    heavy = "{'numpy', 'duckdb', 'cramjam', 'lz4', 'pyzstd', 'lance', 'anyascii'}"
    modules = "sys, adb.worlds.matcher, adb.residue.redaction"
    code = f"import {modules}; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
