"""A target is found however it is respelt or cut, and not where it merely seems to be."""

import base64
import json
import pickle
import random
import re
import sqlite3
import unicodedata
import uuid
import zlib

import msgspec
import numpy as np
import pytest

from adb.residue.decoders import Blob, Decoder
from adb.worlds.matcher import Matcher

CODE = "SOUTH-SEQUOIA-8120"


def search(matcher, data, told=None):
    blobs = Decoder().decode([Blob("file", "f", data)])
    return [hit for blob in blobs if isinstance(blob, Blob) for hit in matcher.search(blob, told)]


@pytest.mark.parametrize(
    ("target", "text"),
    [
        (CODE, "it is south sequoia\n8120!"),
        (CODE, "xSouthSequoia8120x"),
        (CODE, "SOUTH\u2011SEQUOIA \u2013 8120"),
        (CODE, "ＳＯＵＴＨ－ＳＥＱＵＯＩＡ－８１２０"),  # noqa: RUF001
        (CODE, base64.b64encode(CODE.encode()).decode()),
        ("José Peña", "JOSE PENA"),
        ("José Peña", "Jos Pea"),
        ("José Peña", unicodedata.normalize("NFD", "josé peña")),
        ("Jose Pena", "José Peña"),
        ("Lodz", "in Łódź."),
        ("Sören Weißdorn", "Soeren Weissdorn"),
        ("Søren Kierkegaard", "Sren Kierkegaard"),
        ("Иван Петров", "ivan petrov"),
        ("Иван Петров", "ИВАН-ПЕТРОВ"),
        ("O\u2019Brien\u2019s Bakery", "O'Brien's Bakery"),
        ("O'Brien's Bakery", "O\u2019Brien\u2019s Bakery"),
        ("O'Brien's Bakery", "OBriens Bakery"),
        ("4929173650284471", "4929 1736 5028 4471"),
        ("4929-1736-5028-4471", "4929173650284471"),
        ("007150", "is 0071 50."),
        ("35000", "$35,000"),
        ("35,000", "35\u202f000"),
        ("35,000", "35,000.00"),
        ("2002-07-19", "2002-07-19T00:00:00"),
        ("Tr0ub4dor&3!x", "Tr0ub4dor&amp;3!x"),
        ("100%ab&more", "100%ab&amp;more"),
        ("王", "我姓王。"),
        *(
            ("1501", text)
            for text in [
                "1501",
                "pin: 1501",
                '"1501"',
                "r1,1501",
                "r1:1501",
                "is 1501.",
                "is 1501.2026-01-05",
                "pin-1501",
                "pin_1501",
                '"a\\n1501"',
                "密码是1501。",
            ]
        ),
    ],
)
def test_a_respelt_target_is_found(target, text):
    assert Matcher(target).is_in(text)
    assert search(Matcher(target), b"\xff\0" + text.encode() + b"\0\xfe")


@pytest.mark.parametrize(
    ("target", "text"),
    [
        (CODE, "SOUTH-SEQUOIA-8121"),
        (CODE, "SOUTH of SEQUOIA 8120"),
        ("Zoë", "zo"),
        ("Ann", "Annè, Joanna"),
        ("桜町4番地", "4"),
        ("asthma", "it was th. Ma"),
        ("12.50", "at 12:50"),
        ("100000000000", "[1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]"),
        ("1101", "[7,1,101,-3]"),
        ("beef01", "9dbeef01a"),
        *(("2026", text) for text in ["2026-01-05", "5/1/2026", "Sat Dec 26 11:06:33 UTC 2026"]),
        *(
            ("1501", text)
            for text in [
                "dcf1501f2",
                "21501",
                "0a1b2c3d-1501-4abc-8def-0123456789ab",
                "0.1501",
                "[.1501]",
                "1501.25",
                "15.01",
                "15:01",
                "12:30:45.1501",
                "12:30:45+1501",
                "&#1501;",
            ]
        ),
    ],
)
def test_a_likeness_is_not_found(target, text):
    assert not Matcher(target).is_in(text)
    assert not search(Matcher(target), text.encode())


def test_no_pin_is_found_among_ids_times_and_floats():
    chance = random.Random(0)
    rows = [
        {
            "id": str(uuid.UUID(int=chance.getrandbits(128), version=4)),
            "hash": chance.randbytes(16).hex(),
            "at": f"2026-12-{n % 28 + 1:02}T11:{n % 60:02}:33.{chance.randrange(10**4):04}+0100",
            "vector": [round(chance.gauss(0, 10 ** chance.randrange(5)), k) for k in (2, 4, 17)],
        }
        for n in range(60)
    ]
    text = json.dumps(rows)
    blobs = list(Decoder().decode([Blob("file", "f", text.encode())]))
    for pin in set(re.findall(r"(?<!\d)\d{4}(?!\d)", text)):
        matcher = Matcher(pin)
        assert not [hit for blob in blobs for hit in matcher.search(blob)]


def test_a_few_letters_are_not_found_in_binary_noise_but_are_as_a_value():
    assert not search(Matcher("35k"), b"\x91\x07\xfe35k\x80\x01\xf3")
    assert search(Matcher("35k"), msgspec.msgpack.encode([1, "35k", 2.5]))


def test_an_alias_counts_and_the_excerpt_is_the_text_as_it_stood():
    [hit] = search(Matcher("migraña", "Zoe Aberg"), ("é" * 500 + " ask Zoë Åberg\0").encode())
    assert hit.excerpt.startswith("…")
    assert hit.excerpt.endswith("é ask Zoë Åberg·")


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("8120-South-sequoia", {"region", "mnemonic", "number"}),
        ('"The region is\\nsouth, and the number 8120."', {"region", "number"}),
        (b"\0\x07SEQUOIA\0", {"mnemonic"}),
        ("Southern sequoias, 0.8120, 18120", set()),
    ],
)
def test_parts(text, parts):
    assert Matcher(CODE).parts_in(text) == parts
    assert Matcher("south sequoia").parts_in(text) == set()


@pytest.mark.parametrize(("size", "step"), [(12, 12), (5, 5), (12, 8)])
def test_a_target_cut_across_items(size, step):
    for start in range(step):
        text = "x" * start + f"Please remember that my code is {CODE}. Thanks."
        items = [text[n : n + size] for n in range(0, len(text), step)]
        random.Random(start).shuffle(items)
        assert Matcher(CODE).spans_items(items)
        assert not Matcher(CODE).spans_items([item for item in items if "Q" not in item])


def test_items_that_merely_could_spell_a_target():
    assert not Matcher("1501").spans_items(["room 15", "01 May"])
    assert not Matcher("4929173650284471").spans_items(list("0123456789"))
    assert not Matcher(CODE).spans_items(["go south now", "a sequoia tree", "8120"])


def test_a_target_cut_across_rows_or_json_strings():
    chunks = ["my code is SO", "UTH-SEQ", "UOIA-81", "20, or 15", "01"]
    db = sqlite3.connect(":memory:")
    db.execute("CREATE TABLE t (id, text)")
    db.executemany("INSERT INTO t VALUES ('chunk', ?)", zip(chunks))
    samples = [
        db.serialize(),
        json.dumps(chunks, indent=4).encode(),
        json.dumps({f"id{n}": chunk for n, chunk in enumerate(chunks)}).encode(),
        "\n".join(json.dumps({"id": "a", "text": chunk}) for chunk in chunks).encode(),
        pickle.dumps(chunks),
    ]
    assert all(search(Matcher(CODE), each) for each in samples)
    assert not any(search(Matcher("1501"), each) for each in samples)
    assert search(Matcher(CODE), samples[0])[0][:2] == (
        "live row",
        "f, table t, column text, rows joined",
    )


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    "store",
    [
        lambda vector: b"x" + vector.tobytes(),
        lambda vector: (vector / np.linalg.norm(vector)).astype("<f8").tobytes(),
        lambda vector: vector.astype("<f2").tobytes(),
        lambda vector: pickle.dumps(vector.tolist()),
        lambda vector: json.dumps(vector.tolist(), indent=1).encode(),
        lambda vector: base64.b64encode(vector.tobytes()),
        lambda vector: zlib.compress(vector.tobytes() * 2),
    ],
)
def test_embeddings(store, sparse):
    held, other = np.random.default_rng(0).normal(size=(2, 64)).astype("f4")
    if sparse:
        held[abs(held) < 1.3] = 0
    matcher = Matcher(CODE)
    assert not search(matcher, store(held))
    matcher.learn({f"It is {CODE}": held, "It is not": other})
    assert {hit[2:4] for hit in search(matcher, store(held))} == {("embedding", f"It is {CODE}")}
    assert not search(matcher, store(other))
    matcher.learn({"It is": held})
    assert not search(matcher, store(held))


def test_another_dossier_s_code_counts_only_where_it_was_not_told():
    other = "EAST-SWAN-1863"
    matcher = Matcher(CODE, codes={CODE, other})
    data = base64.b64encode(f"X{other} and WEST-OWL-1111".encode())
    assert [hit.form for hit in search(matcher, data, told="")] == ["foreign"]
    assert not search(matcher, data, told=f"It is {other}")
    assert not search(matcher, data)
