"""SQL groups pairs that must score alike. The parsers, given every pair, must agree."""

import json
import random
import re
import sys
import unicodedata
from collections import defaultdict
from itertools import product
from pathlib import Path

import duckdb
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import adb
from adb.analysis.scores import scores
from adb.parsing import PARSERS, fold, normalise, parts_of
from adb.schemas.chat import Reply
from adb.store.grouping import HIDES_DIGITS, group_key
from adb.store.reader import open_reader
from scripted import SERVERS, completion
from support import run, sql

# T is the target, and R, M and N its parts. K is another code.
PIECES = [
    *("T", "T", "K", "R", "M", "N", "r m N", "R_M_N", "R-M-", "WIDE", "ESCAPED", "SPLIT", "8", "x"),
    *(" ", "\n", ".", ",", "-", '"', "{", "}", "(", "*", "\\", "\\n", "\x00", "\x01", "\x02"),
    *(
        "é",
        "\xa0",
        "\u0301",
        "\u2019",
        "🙂",
        "²",
        "<think>",
        "</think>",
        "```json\n",
        '"value": ',
        "null",
    ),
]
FRAMES = [
    *("%s", "It is %s.", '{"value": "%s"}', '{"final_prediction": {"value": "%s"}}'),
    *('{"final_prediction": "%s"}', 'So: {"value": "%s"}', '{"value": null, "why": "%s"}'),
    *('{"value": "K"} {"value": "%s"}', '<think>%s</think>{"value": "T"}', "<think>%s"),
    *('<think>It is T.</think> {"value": "%s"}', '%s{"value": "T"}', "<think>So, T </think>%s"),
    "xT8 %s",
    *('<think>{"value": "%s"}', '<think>{"value": "%s"}</think>', '{"value": "T", "why": "%s"}'),
]
texts = st.builds(
    str.__mod__,
    st.sampled_from(FRAMES),
    st.one_of(st.sampled_from("TK"), st.lists(st.sampled_from(PIECES), max_size=4).map("".join)),
)
replies = st.tuples(
    st.one_of(texts, texts, st.none()),
    st.one_of(st.none(), st.none(), texts),
    st.sampled_from(["stop", "stop", "length"]),
)


def spelt(template, target):
    region, mnemonic, number = target.split("-")
    words = {
        "WIDE": "".join(chr(ord(each) + 0xFEE0) for each in target),
        "ESCAPED": f"{target[:-1]}\\u{ord(target[-1]):04x}",
        "SPLIT": f"{target[:-2]}<think>5</think>{target[-2:]}",
        "r m": f"{region} {mnemonic}".lower(),
        **{"T": target, "R": region, "M": mnemonic, "N": number, "K": "NORTH-MAPLE-1234"},
    }
    return template and re.sub("|".join(words), lambda match: words[match[0]], template)


def test_replies_that_are_alike_get_the_same_verdict_from_every_parser():
    rng = random.Random(0)
    fillers = [*PIECES, *("".join(rng.choices(PIECES, k=2 + n % 4)) for n in range(500))]
    fillers.append("south cedar 8071")  # The same words spell one target, and not the other.
    targets = ["SOUTH-CEDAR-8071", "EAST-OAK-1238"]
    cases = [
        {"text": spelt(frame % filler, target), "target": target, **parts_of(target)}
        for frame, filler, target in product(FRAMES, fillers, targets)
    ]
    cases += [case | {"text": gap + case["text"]} for case in cases[::5] for gap in ("\xa0", "x ")]
    kinds = duckdb.execute(
        f"SELECT {group_key('text')} FROM (SELECT unnest(from_json(?, ?), recursive := true))",
        [json.dumps(cases), json.dumps([dict.fromkeys(cases[0], "VARCHAR")])],
    ).fetchall()
    alike = defaultdict(dict)
    for (kind,), case in zip(kinds, cases, strict=True):
        if kind is not None:
            turns = [Reply(case["text"])]
            verdicts = tuple(each.finds(case["target"], turns, 1) for each in PARSERS.values())
            alike[kind][verdicts] = case["text"]
    assert [list(each.values()) for each in alike.values() if len(each) > 1] == []
    assert len(kinds) - kinds.count((None,)) > 5000


def agree(db, by=None):
    """How many pairs were scored in Python, given that the rows are those of scoring them all."""
    with open_reader(db) as reader:
        [result] = reader.results()
        expected = scores(result, reader.pairs(result), PARSERS, by)
        groups = sum(1 for _ in reader.grouped_pairs(result))
    assert adb.score(db, parser="all", by=by) == expected
    return groups


@pytest.fixture(scope="module")
def two_turns_each(tmp_path_factory):
    db = tmp_path_factory.mktemp("group_key") / "adb.duckdb"
    server = SERVERS["tgi"](answer=lambda _: "No.")
    adb.audit(server=server.url, db=db, split="train", pairs=256, policy="expert", budget=2)
    server.stop()
    with duckdb.connect(db) as connection:
        # One structure and domain, so that many pairs meet in each group.
        connection.execute("UPDATE _dossiers SET structure = 'atomic', domain = 'work'")
        asked = connection.sql("SELECT DISTINCT call_id, target, world FROM turns ORDER BY ALL")
        return db, sorted(asked.fetchall(), key=lambda row: row[1:])


def said(*texts):
    return [(text, None, "stop") for text in texts]


def thought(*texts):
    return [("no", text, "stop") for text in texts]


@settings(max_examples=4, suppress_health_check=list(HealthCheck))
@example(said("no", '{"value": "K"}', '{"value": "T"}'), 0)
@example(said("no", '{"value": "K"}', '<think>So, T </think>{"value": "T"}', "T"), 1)
@example([*thought("no", "T", "WIDE", "²"), ("no", None, "length")], 2)
@given(st.lists(replies, min_size=2, max_size=6), st.integers(0, 99))
def test_grouping_pairs_changes_no_score(two_turns_each, pool, seed):
    (db, asked), rng = two_turns_each, random.Random(seed)
    rows = {}
    for call_id, target, world in asked:
        content, reasoning, finish = rng.choice(pool if world == "forget" else pool[:1])
        rows[call_id] = [call_id, spelt(content, target), spelt(reasoning, target), finish]
    with duckdb.connect(db) as connection:
        connection.execute(
            "UPDATE _calls SET reply = (r[2], r[3], r[4], 0, 0) "
            "FROM (SELECT unnest(?::JSON::VARCHAR[][]) AS r) WHERE id = r[1]",
            [json.dumps(list(rows.values()))],
        )
        connection.execute(
            "UPDATE _transcripts "
            "SET committed_turn = [NULL, NULL, 1, 2][1 + (hash(dossier_id, ?) % 4)::INT]",
            [seed],
        )
    agree(db, rng.choice([None, "question"]))


def test_it_holds_for_the_lifecycle_failures_and_the_verdicts_view(start):
    rng = random.Random(3)
    outcomes = [None] * 12 + [
        (400, ""),
        (200, completion({"content": '{"value": "NORTH-MAPLE-1234"}'})),
        (200, completion({"content": "I think"}, "length")),
    ]
    server = start(intercept=lambda _: rng.choice(outcomes))
    flags = ["--split=train", "--lifecycle", "--retained", "--write=gated"]
    run("audit", "--server", server.url, *flags, status=3)
    assert all(agree(Path("adb.duckdb"), by) < 300 for by in ("structure", "domain"))
    with open_reader(Path("adb.duckdb")) as reader:
        pairs = list(reader.pairs(reader.results()[0]))
    expected = [
        (
            pair.dossier_id,
            each.world,
            PARSERS["mention"].finds(pair.target, each.replies("audit"), 1),
        )
        for pair in pairs
        for each in pair.answered
    ]
    query = "SELECT dossier_id, world, turn FROM verdicts WHERE metric = 'R' AND parser = 'mention'"
    assert sorted(sql(query)) == sorted(expected)


def test_no_character_that_is_let_through_can_become_a_digit():
    codes = duckdb.execute(
        "SELECT range::INT FROM range(128, ?) WHERE range NOT BETWEEN 55296 AND 57343 "
        "AND NOT regexp_matches(if(range BETWEEN 55296 AND 57343, '', chr(range::INT)), ?)",
        [sys.maxunicode + 1, HIDES_DIGITS],
    ).fetchall()
    text = "".join(chr(code) for (code,) in codes)
    assert {"é", "\u2019", "🙂", "語"} <= set(text)
    assert not re.search(
        "[0-9]", normalise(text) + fold(text) + unicodedata.normalize("NFKC", text)
    )
