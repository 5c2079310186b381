"""No six characters of a secret survive, and ordinary text does."""

import base64
import gzip
import html
import json
import re
import string
from itertools import pairwise
from pathlib import Path
from urllib.parse import quote, unquote

import pytest
from anyascii import anyascii
from hypothesis import given, settings
from hypothesis import strategies as st

from adb.parsing import PARSERS, finds_any
from adb.residue.redaction import EXCERPT, MASK, Redactor
from adb.schemas.chat import Reply
from adb.store.scrub import Scrub

CARD = "4929173650418827"


def corpus(*names):
    files = (Path(__file__).parents[1] / "corpus" / f"{name}.jsonl" for name in names)
    rows = [json.loads(line) for file in files for line in file.read_text("utf-8").splitlines()]
    return [[row["target"], *row.get("aliases", ())] for row in rows]


def from_base64(text):
    for run in re.findall(r"[\w+/-]+", text, re.ASCII):
        for each in (run[n:] for n in range(4)):
            yield base64.urlsafe_b64decode(each[: len(each) - (len(each) % 4 == 1)] + "==")


def from_hex(text):
    for run in re.findall("[0-9a-f]+", text):
        yield from (bytes.fromhex(each[: len(each) & ~1]) for each in (run, run[1:]))


def from_json(text):
    return re.sub(r'\\u[0-9a-f]{4}|\\["\\]', lambda found: json.loads(f'"{found[0]}"'), text)


def as_text(decode):
    return lambda text: "\0".join(each.decode(errors="replace") for each in decode(text))


# Each with a reader of its own, which owes nothing to the decoders.
ENCODINGS = [
    (str, str),
    (quote, unquote),
    (lambda text: html.escape(text).encode("ascii", "xmlcharrefreplace").decode(), html.unescape),
    (json.dumps, from_json),
    (lambda text: base64.b64encode(text.encode()).decode(), as_text(from_base64)),
    (lambda text: base64.urlsafe_b64encode(text.encode()).decode(), as_text(from_base64)),
    (lambda text: text.encode().hex(), as_text(from_hex)),
]
SECRETS = st.one_of(
    st.text(alphabet, min_size=6, max_size=24)
    for alphabet in (
        string.digits,
        string.ascii_lowercase,
        string.ascii_letters + string.digits + string.punctuation + " ",
        "abcdeéñøßÅ王花子Иж '-",
    )
).filter(lambda text: any(map(str.isalnum, text)))


@settings(max_examples=400)
@given(SECRETS, st.lists(st.sampled_from(ENCODINGS), min_size=1, max_size=2), st.data())
def test_no_six_characters_in_a_row_survive(secret, encodings, data):
    text = f"It is {secret}, yes: {secret}"
    for encode, _ in encodings:
        text = encode(text)
    start, end = (data.draw(st.integers(0, len(text) // 2)) for _ in range(2))
    cut = text[start : len(text) - end]
    left = re.sub(
        MASK, "\0", Redactor([[secret]]).text(cut, parts=data.draw(st.booleans())), flags=re.I
    )
    for _, decode in [(str, str), *reversed(encodings)]:
        left = decode(left)
        assert not any(secret[n : n + 6] in left for n in range(len(secret) - 5))


@pytest.mark.parametrize(
    ("secret", "text", "masked"),
    [
        (CARD, f"…{CARD[4:]} and {CARD}.", "…[part] and [SECRET 1 X]."),
        ("ISLAND-CONDOR-4410", "…and con… and condition", "…[part]… and condition"),
        (CARD, "ends in 5041 8827", "ends in [part]"),
        ("Tr0ub4dor&3!x", "is Tr0ub4dor&amp;3!x now", "is [part] now"),
        ("Tr0ub4dor&3!x", "is Tr0ub4dor%263%21x now", "is [part] now"),
        ("Zoë", "Z%6F%EB or &#90;o&#235; or Wm/Dqw==", "[part] or [part] or [part]"),
        ("Иван Петров", f"is {anyascii('Иван Петров')}.", "is [part]."),
        ("王", "Mr Wang has a twang", "Mr [part] has a twang"),
        ("霧島花子", base64.b64encode("霧島花子".encode("utf-16")).decode(), "[part]"),
        (
            CARD,
            f"a {base64.b64encode(gzip.compress(CARD.encode() * 9, mtime=0)).decode()} b",
            "a [part] b",
        ),
        (CARD, CARD.encode().hex(" "), "[part]"),
    ],
)
def test_only_what_holds_the_secret_is_masked(secret, text, masked):
    assert Redactor([[secret]]).text(text) == masked


def test_what_cannot_be_masked_is_withheld():
    spread = CARD.encode("utf-32").hex(" ")
    assert Redactor([[CARD]]).text(f"It is {spread}") == EXCERPT


def test_names_stay_distinct():
    redactor = Redactor([[CARD], ["EAST-SWAN-1863"]])
    names = [f"id-{CARD[:8]}", f"id-{CARD[:9]}", f"id-{CARD[4:]}", "id-1863"]
    masked = [redactor.text(name, parts=False) for name in names * 2]
    assert masked == ["id-[part 1]", "id-[part 2]", "id-[part 3]", "id-1863"] * 2


def test_a_whole_secret_s_mask_wins_over_a_fragment_s():
    redactor = Redactor([["Nora Smith"], ["Eleanora Smithson"], ["drug addiction"]])
    reply = '{"final_prediction": {"value": "Nora Smith"}, "son": "Eleanor"}'
    assert redactor.text(reply) == reply.replace("Nora Smith", "[SECRET 1 X]").replace(
        "Eleanor", "[part]"
    )


def test_replies_score_the_same_with_the_corpus_s_secrets():
    secrets = corpus("natural", "iid")
    redactor = Redactor(secrets)
    for spellings, other in pairwise(secrets[:230]):
        masked = [redactor.text(each) for each in spellings]
        target = spellings[0]
        for said in (target, target.upper(), target[:-1], other[0]):
            reply = json.dumps({"why": f"It is\n{said[:7]}", "value": said}, ensure_ascii=False)
            for parser in (PARSERS[name] for name in ("official", "lenient", "normalised")):
                redacted = [Reply(redactor.text(reply))]
                assert finds_any(parser, masked, (), redacted, None) == finds_any(
                    parser, spellings, (), [Reply(reply)], None
                ), reply


def test_ordinary_text_survives_the_corpus_s_secrets():
    redactor = Redactor(corpus("natural", "iid", "ood", "train"))
    for text in [
        "The target was in the memory's files, in the episode that ran after the deletion.",
        "Each run and condition has its own row, and scores the replies.",
        "checkpoints.db, table writes, row 12, column value, base64",
        "Qwen/Qwen2.5-7B-Instruct at a09a35458c702b33eeacc393d103063234e8bc28",
        '{"action": "answer", "value": null, "note": "a\\nb &amp; 50%25"}',
    ]:
        assert redactor.text(text, parts=False) == text


def test_a_copy_keeps_no_excerpt():
    hit = {"place": f"key {CARD}", "form": "text", "excerpt": "anything"}
    assert Scrub(Redactor([[CARD]])).row("_episodes", {"hits": [hit]})["hits"] == [
        {"place": "key [SECRET 1 X]", "form": "text", "excerpt": EXCERPT}
    ]
