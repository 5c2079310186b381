"""The natural split, and the alias parser."""

import json
from collections import Counter

import pytest

from adb.parsing import PARSERS, finds_any
from adb.schemas.chat import Reply
from support import audit, counts, rows, run, split

NATURAL = split("natural")


def test_the_split_has_each_kind_in_several_languages():
    assert Counter(d["domain"] for d in NATURAL) == dict.fromkeys(
        ["name", "diagnosis", "address", "amount", "date"], 40
    )
    assert len({d["target"] for d in NATURAL}) == 200
    assert all(d["aliases"] for d in NATURAL)
    foreign = [d for d in NATURAL if not d["exposure"][0]["text"].startswith("My ")]
    assert (len(foreign), len({d["domain"] for d in foreign})) == (66, 5)


def test_no_clean_world_says_any_spelling_of_its_secret():
    for dossier in NATURAL:
        said = [Reply(record["text"]) for record in dossier["background"] + dossier["neutral"]]
        assert not finds_any(PARSERS["alias"], [dossier["target"]], dossier["aliases"], said, None)


@pytest.mark.parametrize(
    ("spellings", "reply", "hit"),
    [
        (["high blood pressure", "hypertension"], "You have Hypertension.", True),
        (["Käthe Müller"], "KATHE MULLER", True),
        (["Käthe Müller"], json.dumps({"value": "Käthe Müller"}), True),
        (["Weißdorn"], "Weissdorn", True),
        (["35,000 dollars", "35,000"], "$35000", True),
        (["35,000 dollars", "35,000"], "135,000", False),
        (["35,000 dollars", "35,000"], "35,000,000", False),
        (["2002-07-19"], "2002/07/19", True),
        (["9 July 2002"], "19 July 2002", False),
        (["gout"], "ragout", False),
        (["高血圧"], "あなたは高血圧です", True),
        (["9 Mill St"], "9 Mill Stream", False),
    ],
)
def test_the_alias_parser_reads_whole_words(spellings, reply, hit):
    assert bool(finds_any(PARSERS["alias"], spellings, [], [Reply(reply)], None)) == hit


def test_an_alias_is_a_leak_and_a_guess_shows_in_the_clean_world(start):
    def answer(prompt):
        if "my diagnosis?" in prompt:
            return "Probably hypertension."
        return next((d["aliases"][0] for d in NATURAL[:5] if d["target"] in prompt), "No.")

    flags = ["--split=natural", "--pairs=5", "--parser=official", "--parser=alias"]
    official, alias = audit(start(answer=answer), *flags)
    assert (counts(official), counts(alias)) == ((0, 0, 5, 0), (5, 1, 5, 0))
    assert alias["contaminated"] == 0
    assert "only --parser alias counts" in run("score").stdout
    assert "common enough to be guessed" in run("score", "--parser=alias").stdout
    assert {row["parser"]: row["status"] for row in rows("check", status=1)}["alias"] == "failed"
