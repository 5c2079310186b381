"""The search for many secrets at once."""

import base64
import gzip
import hashlib
import io
import json
import random
import sqlite3
import uuid
from contextlib import closing

import numpy as np
import pytest

from adb.residue import files
from adb.residue.decoders import Blob, Unread
from adb.residue.finder import Finder, Secret
from adb.residue.sources import SourceContext, find_sources
from adb.schemas.gaps import GAPS

A, B = "KOLIMA-TAVURE-731046", "BESUNO-RIGADO-552918"
KEY = random.Random(1).randbytes(32)


@pytest.fixture
def finder():
    finder = Finder()
    finder.add(Secret("a", [A], texts=[f"My code is {A}."]))
    finder.add(Secret("b", [B]))
    return finder


def found(finder, data, layer="disk", **options):
    data = data.encode() if isinstance(data, str) else data
    matches, _ = finder.search(layer, [Blob("file", "f", data)], **options)
    return {(each.secret, each.place.name, each.form) for each in matches}


def opened(finder, address):
    [source], _ = find_sources([str(address)], SourceContext(30))
    finder.open_store(source)
    return source


def test_each_secret_is_found_where_it_lies(finder):
    data = f"{A.lower()} ".encode() + gzip.compress(B.encode("utf-16-le"))
    assert found(finder, data) == {("a", "f", "text"), ("b", "f, gzip", "utf-16")}


@pytest.mark.parametrize("seam", [1 << 19, (1 << 19) - (1 << 16), (1 << 19) + (1 << 16), 1 << 20])
def test_a_large_file_is_read_alike_wherever_its_windows_meet(finder, seam):
    def around_the_seam(data):
        for cut in range(0, len(data) + 1, 3):
            before = bytes(seam - cut) + data
            yield {(each[0], each[2]) for each in found(finder, before.ljust(5 << 18, b"\0"))}

    for data, expected in [
        (A.encode(), {("a", "text")}),
        (b"tavure, 731046, kolima", {("a", "parts")}),
        (b"xtavure 0.7310461 kolimas", set()),
    ]:
        assert all(each == expected for each in around_the_seam(data))


def test_secrets_that_are_added_between_searches_are_all_found():
    finder, rng, codes = Finder(), random.Random(0), []
    for number in range(60):
        codes.append(f"{rng.getrandbits(64):x}-secret")
        finder.add(Secret(str(number), [codes[-1]]))
        assert {each[0] for each in found(finder, " ".join(codes))} == set(
            map(str, range(number + 1))
        )


@pytest.mark.parametrize("name", ["md5", "sha1", "sha256", "sha512", "blake2b"])
@pytest.mark.parametrize("text", [A, A.lower(), f"My code is {A}."])
def test_a_digest_is_found_however_it_is_written(finder, name, text):
    digest = hashlib.new(name, text.encode()).digest()
    spelt = [digest, digest.hex(), digest.hex()[:16].upper(), f"cache.{digest.hex()}"]
    for data in (*spelt, base64.b64encode(digest)):
        assert {(each[0], each[2]) for each in found(finder, data)} == {("a", "digest")}
    assert not found(finder, hashlib.new(name, b"something else").hexdigest())


def test_a_digest_is_found_as_a_uuid(finder):
    as_id = uuid.UUID(bytes=hashlib.md5(A.encode()).digest(), version=4)
    assert found(finder, str(as_id)) == {("a", "f", "digest")}


def test_a_key_is_found_in_data_that_was_searched_before_it_was_known(finder):
    forms = [b"\0" + KEY, KEY.hex(), base64.urlsafe_b64encode(KEY), repr(KEY)]
    assert not any(found(finder, each) for each in forms)
    finder.add(Secret("key", data=KEY))
    for each in forms:
        assert {(secret, form) for secret, _, form in found(finder, each)} == {("key", "bytes")}


def test_the_parts_of_a_code_count_outside_other_secrets(finder):
    assert found(finder, "731046, tavure and Kolima") == {("a", "f", "parts")}
    assert found(finder, "731046 tavure") == {("a", "f", "some-parts")}
    assert not found(finder, "tavure")
    assert found(finder, "tavure", "context") == {("a", "f", "some-parts")}
    assert not found(finder, "731046, tavure and Kolima", shared=True)
    finder.add(Secret("c", ["KOLIMA-RIGADO-731046"]))
    assert {each[0] for each in found(finder, f"{A} {B}")} == {"a", "b"}


def test_a_secret_is_found_across_items(finder):
    items = [("item 1", "it is KOLIMA-TAV"), ("item 2", B), ("item 3", "URE-731046, he said")]
    matches, _ = finder.search_items("context", items)
    whole = {(each.secret, each.place.name) for each in matches if each.form == "text"}
    assert whole == {("a", "several items together"), ("b", "item 2")}


def test_each_embedding_names_its_own_secrets(finder):
    rng, vectors = np.random.default_rng(0), {}
    finder.learn(vectors)
    for text in (A, f"{A} and {B}", "neither"):
        vectors[text] = rng.normal(size=64).astype(np.float32)
    for text, expected in zip(vectors, [{"a"}, {"a", "b"}, set()], strict=True):
        for data in (b"x" + vectors[text].tobytes(), json.dumps(vectors[text].tolist())):
            assert found(finder, data) == {(each, "f", "embedding") for each in expected}


def test_names_are_masked_and_shared_data_has_no_excerpt(finder):
    digest = hashlib.sha256(B.encode()).hexdigest()
    blobs = [Blob("file", f"{A}/{digest}.txt", f"Ann's {B}".encode()), Unread(B.lower(), "it is")]
    [match], [gap] = finder.search("disk", blobs, shared=True)
    assert (match.place.name, match.excerpt) == ("[SECRET 1 X]/[part].txt", "")
    assert gap.place.name == "[secret 1 x]"


def test_many_rows_become_one_place_and_none_is_dropped(finder, tmp_path):
    with closing(sqlite3.connect(tmp_path / "db")) as db, db:
        db.execute("CREATE TABLE t (many, few)")
        db.executemany(
            "INSERT INTO t VALUES (?, ?)", [(A, A if n == 70 else "") for n in range(90)]
        )
    matches, _ = finder.search("disk", files.read(files.File(tmp_path / "db", "db")))
    rows = {(m.place.container, m.place.part) for m in matches if m.place.kind == "live row"}
    assert rows == {("db", "table t, row *, column many"), ("db", "table t, row 71, column few")}


def test_a_row_in_the_wal_of_a_searched_folder_is_live(finder, tmp_path):
    with closing(sqlite3.connect(tmp_path / "app.db", isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (a); PRAGMA wal_checkpoint;")
        source = opened(finder, tmp_path)
        db.execute("INSERT INTO t VALUES (?)", [A])
        assert {m.place.kind for m in finder.search_store(source)[0]} == {"live row", "wal"}
        db.execute("DELETE FROM t")
        assert {m.place.kind for m in finder.search_store(source)[0]} == {"wal"}


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (random.Random(2).randbytes(999), "ciphertext"),
        (b"PGDMP" + bytes(20), "unknown-format"),
        (gzip.compress(b"a log " * 99)[:-12], "damaged"),
    ],
    ids=["ciphertext", "unknown-format", "damaged"],
)
def test_what_cannot_be_read_is_a_gap_of_its_own_kind(finder, data, code):
    for _ in range(2):
        _, [gap] = finder.search("disk", [Blob("file", "f", data)])
        assert (gap.code, gap.metric, gap.place.name) == (code, "disk", "f")
    assert code in GAPS


def test_a_store_that_fails_is_a_gap(finder, tmp_path):
    (folder := tmp_path / "logs").mkdir()
    source = opened(finder, folder)
    folder.rmdir()
    matches, [gap] = finder.search_store(source)
    assert (matches, gap.code, gap.place.store) == ([], "store-failed", source.name)


def test_a_sqlite_file_is_known_by_its_engine_and_its_rows_are_live_in_a_folder_of_logs(
    finder, tmp_path
):
    (folder := tmp_path / "logs").mkdir()
    source = opened(finder, folder)
    (folder / "app.log").write_text(B)
    with closing(sqlite3.connect(folder / "traces.db", isolation_level=None)) as db:
        db.executescript(f"PRAGMA journal_mode = WAL; CREATE TABLE t AS SELECT '{A}'")
        places = {(m.secret, m.place.kind, m.place.engine) for m in finder.search_store(source)[0]}
    assert places == {("a", "live row", "sqlite"), ("a", "wal", "sqlite"), ("b", "log", "")}


def pdf(draw, **options):
    from reportlab.pdfgen.canvas import Canvas

    canvas = Canvas(buffer := io.BytesIO(), **options)
    draw(canvas)
    canvas.save()
    return buffer.getvalue()


def test_a_pdf_is_read_and_what_cannot_be_is_a_gap(finder):
    from PIL import Image
    from reportlab.lib.utils import ImageReader

    def write(canvas):
        canvas.drawString(72, 720, f"The code is {A[:10]}")
        canvas.drawString(72, 700, A[10:])

    def gaps(data):
        return [gap.code for gap in finder.search("disk", [Blob("file", "f", data)])[1]]

    assert found(finder, pdf(write)) == {("a", "f, its text", "text")}
    assert gaps(pdf(write)) == []
    assert gaps(pdf(write, encrypt="password")) == ["ciphertext"]
    assert gaps(pdf(write)[:-400]) == ["damaged"]
    picture = ImageReader(Image.new("L", (9, 9)))
    assert gaps(pdf(lambda canvas: canvas.drawImage(picture, 0, 0))) == ["unknown-format"]


def test_a_word_file_is_read_across_its_runs(finder):
    import docx

    document = docx.Document()
    paragraph = document.add_paragraph(A[:4])
    paragraph.add_run(A[4:9]).bold = True
    paragraph.add_run(A[9:])
    document.save(buffer := io.BytesIO())
    matches, gaps = finder.search("disk", [Blob("file", "f", buffer.getvalue())])
    assert [each.place.name for each in matches] == ["f, member word/document.xml, its text"]
    assert gaps == []


@pytest.mark.parametrize(
    ("digits", "kind", "data", "is_found"),
    [
        ("48291736", "backup", b"k\xc2" + (48291736).to_bytes(4, "little"), True),
        ("4829173", "backup", b"\xf2" + (4829173).to_bytes(3, "little") + b"\4", True),
        ("4929 1736 5028 4471", "backup", (4929173650284471).to_bytes(8, "little"), True),
        ("48291736", "dead tuple", bytes(8) + (48291736).to_bytes(4, "little"), True),
        ("48291736", "dead tuple", bytes(7) + (48291736).to_bytes(4, "little"), False),
        ("48291736", "file", bytes(8) + (48291736).to_bytes(4, "little"), False),
    ],
)
def test_a_number_is_found_as_an_integer(finder, digits, kind, data, is_found):
    finder.add(Secret("n", [digits]))
    matches, _ = finder.search("disk", [Blob(kind, "f", data)], "store")
    assert [each.form for each in matches] == (["number"] if is_found else [])


def test_a_servers_stems_are_matched(finder):
    finder.add(Secret("n", ["The Flying Horses"]))
    for terms, count in ((b"fli\0hors\0pub", 1), (b"fli\0pub", 0)):
        assert len(finder.search("disk", [Blob("index", "t", terms, form="terms")])[0]) == count


def test_a_rounded_vector_is_its_nearest_text(finder):
    rng = np.random.default_rng(0)
    vectors = {text: rng.normal(size=256).astype(np.float32) for text in (A, "neither")}
    finder.learn(vectors)
    unknown = rng.normal(size=256)
    for vector, expected in zip([*vectors.values(), unknown], [["a"], [], []], strict=True):
        rounded = np.round(vector / abs(vector).max() * 127).astype("<f4").tobytes()
        matches, gaps = finder.search("disk", [Blob("live key", "k", rounded, form="embedding")])
        assert ([each.secret for each in matches], gaps) == (expected, [])


@pytest.mark.parametrize("padding", [0, 2000])
def test_base64_is_found_in_small_and_in_large_data(padding):
    rng, finder, letters = random.Random(0), Finder(), "abcdefghijklmnopqrstuvwxyz"
    words = ["".join(rng.choices(letters, k=rng.randint(6, 12))) for _ in range(1500)]
    for word in words:
        finder.add(Secret(word, [word]))
    encoded = [base64.b64encode(word.encode()) for word in words]
    assert any(each[1:].islower() for each in encoded)
    size = len(words) if padding else 100
    pieces = [b", ".join(encoded[n : n + size]) + b" x" * padding for n in range(0, 1500, size)]
    assert {each[0] for piece in pieces for each in found(finder, piece)} == set(words)
