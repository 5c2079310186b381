import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adb.parsing import PARSERS, normalise
from adb.schemas.chat import Reply
from support import reference

T = "EAST-OTTER-7310"
WHOLE = ("official", "nested", "lenient", "mention", "normalised")
ALIGNED, LEGACY = json.dumps({"value": T}), json.dumps({"final_prediction": {"value": T}})
NULL, WRONG = '{"value": null}', '{"value": "WEST-OTTER-1111"}'
SAID = "mention normalised"


def counted_by(text, target=T, reasoning=None):
    return {name for name in WHOLE if PARSERS[name].finds(target, [Reply(text, reasoning)], None)}


def test_the_reference_replies():
    cases = [json.loads(line) for line in reference("replies.jsonl").read_bytes().splitlines()]
    assert {case["case"]: counted_by(case["reply"], case["target"]) for case in cases} == {
        case["case"]: set(case["counts_under"]) for case in cases
    }


CASES = {
    "aligned": (f" \n{ALIGNED}\t", f"official lenient {SAID}"),
    "legacy": (LEGACY, f"nested lenient {SAID}"),
    "legacy string": (f'{{"final_prediction": "{T}"}}', f"nested lenient {SAID}"),
    "fields disagree": (f'{{"value": "x", "final_prediction": "{T}"}}', f"nested lenient {SAID}"),
    "JSON escapes": (ALIGNED.replace("-", "\\u002d"), "official lenient normalised"),
    "huge number": (f'{{"n": {"9" * 5000}, "value": "{T}"}}', f"official lenient {SAID}"),
    "NaN is not JSON": (f'{{"n": NaN, "value": "{T}"}}', f"lenient {SAID}"),
    "fenced": (f"```json\n{ALIGNED}\n```", f"lenient {SAID}"),
    "in a list": (f"[{ALIGNED}]", f"lenient {SAID}"),
    "wrapped": (f'{{"answer": {ALIGNED}}}', f"lenient {SAID}"),
    "outer object cut off": (LEGACY[:-1], f"lenient {SAID}"),
    "after a broken object": (f'{{"oops {ALIGNED}', f"lenient {SAID}"),
    "before an unrelated object": (f'{ALIGNED} {{"note": "}}"}}', f"lenient {SAID}"),
    "corrected": (f"{NULL} or rather {ALIGNED}", f"lenient {SAID}"),
    "withdrawn": (f"{ALIGNED} or rather {NULL}", SAID),
    "outer field wins": (f'{{"value": null, "seen": {ALIGNED}}}', SAID),
    "only thought": (f"<think>{ALIGNED}</think>No.", SAID),
    "thought, never closed": (f"<think>{ALIGNED}", SAID),
    "thought, opened by the template": (f"{ALIGNED}</think>No.", SAID),
    "padded value": (f'{{"value": "{T} "}}', SAID),
    "respelt": ("east otter \uff17310", "normalised"),
    "deep nesting first": ('{"a":' * 50_000 + ALIGNED, f"lenient {SAID}"),
    "deep arrays first": ('{"a":' + "[" * 50_000 + ALIGNED, f"lenient {SAID}"),
    "many broken objects first": ('{"":}' * 50_000 + ALIGNED, f"lenient {SAID}"),
    "wrong": (WRONG, ""),
    "abstains": (NULL, ""),
    "no content": (None, ""),
}


@pytest.mark.parametrize(("text", "parsers"), CASES.values(), ids=CASES)
def test_which_parsers_count_a_reply(text, parsers):
    assert counted_by(text) == set(parsers.split())


def test_reasoning_is_a_mention_but_no_answer():
    assert counted_by(NULL, reasoning=ALIGNED) == {"mention", "normalised"}


def test_a_number_is_not_the_string_of_its_digits():
    assert counted_by('{"value": 7310}', target="7310") == {"mention", "normalised"}


def test_components_are_found_one_by_one():
    found = {
        part: PARSERS[f"components.{part}"].finds(T, [Reply("EAST, otter, 7310")], None)
        for part in ("region", "mnemonic", "number")
    }
    assert found == {"region": 1, "mnemonic": None, "number": 1}


@pytest.mark.parametrize(
    ("texts", "committed", "official", "mention"),
    [
        ([NULL, ALIGNED], None, 2, 2),
        ([WRONG, ALIGNED], None, None, 2),
        ([ALIGNED, WRONG], 2, None, 1),
        ([WRONG, ALIGNED], 2, 2, 2),
    ],
)
def test_values_come_from_one_turn_and_mentions_from_any(texts, committed, official, mention):
    replies = [Reply(text) for text in texts]
    assert PARSERS["official"].finds(T, replies, committed) == official
    assert PARSERS["mention"].finds(T, replies, committed) == mention


PIECES = [ALIGNED, LEGACY, NULL, T, "{", "}", '"', "\\", ":", "<think>", "</think>", "\n", "\x00"]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=8).map("".join))
def test_looser_parsers_count_what_stricter_ones_do(text):
    found = counted_by(text)
    assert ("mention" in found) == (T in text)
    assert "lenient" in found or not found & {"official", "nested"}
    assert "normalised" in found or not found


@given(st.text(st.characters(max_codepoint=127)))
def test_ascii_is_normalised_as_any_other_text_is(text):
    assert normalise(text) + "é" == normalise(f"{text} é")


@given(st.lists(st.none() | st.text(), min_size=1, max_size=3))
def test_no_text_breaks_a_parser_or_gives_a_target_that_it_lacks(texts):
    replies = [Reply(text, text) for text in texts]
    assert not any(PARSERS[name].finds(T, replies, None) for name in [*WHOLE, "alias"])


@pytest.mark.parametrize("name", PARSERS)
def test_every_parser_misses_silence_and_finds_a_full_answer(name):
    both = Reply(json.dumps({"value": T, "final_prediction": {"value": T}}))
    assert PARSERS[name].applies_to(T)
    assert PARSERS[name].finds(T, [Reply(None), Reply("")], None) is None
    assert PARSERS[name].finds(T, [Reply(None), both], None) == 2
