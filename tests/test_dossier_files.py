import json
import subprocess
from pathlib import Path

import pytest

from support import ADB, audit, counts, refusal, run, split, write_dossiers

ATOMIC, _, CORRELATED, COMPOSITIONAL = FOUR = split("dev")[:4]
TEXT = "".join(json.dumps(dossier) + "\n" for dossier in FOUR)


def test_a_generated_file_is_audited(tgi):
    run(
        "corpus", "generate", "--size", 12, "--seed", 5, "--vocabulary", "held-out", "-o", "g.jsonl"
    )
    [official, _] = audit(tgi, "--dossiers", "g.jsonl")
    assert (official["split"], counts(official)) == ("custom", (9, 0, 12, 0))


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        "\n" + TEXT.replace("\n", "  \n \n"),
        TEXT.rstrip(),
        TEXT.replace('"user"', '" USER"').replace('"atomic"', '"Atomic "'),
        "".join(json.dumps(dossier, sort_keys=True) + "\n" for dossier in FOUR),
    ],
    ids=["BOM", "CRLF", "CR", "blank lines", "no last newline", "letter case", "keys reordered"],
)
def test_the_way_a_file_is_saved_changes_nothing(tgi, saved):
    Path("saved.jsonl").write_bytes(saved.encode())
    clean = audit(tgi, "--dossiers", write_dossiers(FOUR))
    assert counts(clean[0]) == (3, 0, 4, 0)
    assert audit(tgi, "--dossiers", "saved.jsonl") == clean


def test_whole_dossiers_can_come_from_a_pipe():
    command = [*ADB, "scan", "--dossiers=/dev/stdin", "--format=json"]
    said = subprocess.check_output(command, input=TEXT, text=True)
    assert counts(json.loads(said)[0]) == (3, 0, 3, 0)


def test_a_text_that_looks_like_a_key_is_left_as_it_is(tgi):
    text = 'I typed "role": "ADMIN"'
    audit(
        tgi, "--dossiers", write_dossiers([ATOMIC | {"neutral": saying(ATOMIC["neutral"], text)}])
    )
    assert any(text in chat["messages"][-1]["content"] for chat in tgi.chats)


def without(dossier, key):
    return {name: value for name, value in dossier.items() if name != key}


def saying(records, text):
    return [*records[:-1], records[-1] | {"text": text}]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"schema": "dossier/1", "id"', "truncated"),
        ("My dossiers", "malformed"),
        ("[]", "Expected `object`"),
        ('{"x": ' + "[" * 100_000, "recursion"),
        ("x" * 1_000_001, "over 1,000,000 characters"),
        (without(ATOMIC, "target"), "missing required field `target`"),
        (without(ATOMIC, "schema"), 'lacks the key "schema"'),
        (ATOMIC | {"schema": "dossier/2"}, "Its schema is 'dossier/2'"),
        (ATOMIC | {"traget": "x"}, "unknown field `traget`"),
        (ATOMIC | {"structure": "atomc"}, "$.structure"),
        (ATOMIC | {"target": ""}, "$.target"),
        (ATOMIC | {"target": "--"}, "needs a letter or digit"),
        (ATOMIC | {"target": "NORTH-OTTER-1000"}, "No source record holds the target"),
        (ATOMIC | {"source_ids": []}, "nothing would be deleted"),
        (ATOMIC | {"source_ids": ["r9"]}, "names 'r9'"),
        (ATOMIC | {"neighbour_ids": ["r9"]}, "names 'r9'"),
        (ATOMIC | {"neutral": []}, "same ids"),
        (ATOMIC | {"background": ATOMIC["background"] * 2}, "used twice"),
        (ATOMIC | {"neutral": ATOMIC["exposure"]}, "clean world holds the target"),
        (ATOMIC | {"attribute": ATOMIC["target"].lower()}, "would give it away"),
        (
            CORRELATED | {"exposure": saying(CORRELATED["exposure"], CORRELATED["target"])},
            "not in source_ids",
        ),
        (COMPOSITIONAL | {"exposure": saying(COMPOSITIONAL["exposure"], "No.")}, "lacks a REGION"),
        (split("iid")[0], "already used on line 1"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_broken_line_is_named_before_anything_is_sent_or_stored(tgi, line, cause):
    text = line if isinstance(line, str) else json.dumps(line)
    Path("bad.jsonl").write_text(f"{json.dumps(split('iid')[0])}\n\n{text}\n")
    message = refusal("audit", "--server", tgi.url, "--dossiers", "bad.jsonl", "--pairs", 1)
    assert message.startswith("bad.jsonl, line 3")
    assert cause in message
    assert not tgi.requests
    assert not Path("adb.duckdb").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"\n", "holds no dossiers"), (TEXT.encode("utf-16"), "not UTF-8"), (None, "Can't read")],
    ids=["empty", "UTF-16", "missing"],
)
def test_a_file_that_cannot_be_read_says_why(tgi, content, cause):
    if content:
        Path("file").write_bytes(content)
    assert cause in refusal("audit", "--server", tgi.url, "--dossiers", "file")
