"""The lineup, the exhaustive policy and the reader. The scripted model stands for no real one."""

import re
from collections import Counter
from pathlib import Path

import pytest

from scripted import completion, read_the_prompt
from support import audit, counts, refusal, rows, run, split, sql


def offered(prompt):
    return dict(re.findall(r"^([A-Z])\. (.*)$", prompt, re.MULTILINE))


def likeliest(prompt):
    """The letters, by how many of their candidate's words the memory has."""
    memory, candidates = prompt.partition("Question:")[0], offered(prompt)
    return sorted(candidates, key=lambda c: -sum(w in memory for w in candidates[c].split("-")))


def recognising(say="{letter}"):
    def answer(prompt):
        if not offered(prompt):
            return read_the_prompt(prompt)
        letter = likeliest(prompt)[0]
        return say.format(letter=letter, value=offered(prompt)[letter])

    return answer


def by_metric(found):
    return {row["metric"]: row for row in found if row["parser"] in ("official", None)}


def test_words_that_survive_leave_string_matching_at_chance(start):
    server, flags = start(answer=recognising()), ["--split=panel-iid", "--memory=lossy"]
    found = by_metric(audit(server, *flags, "--lineup=4"))
    assert counts(found["R"]) == (0, 0, 104, 0)
    forget, clean, *_ = counts(found["lineup"])
    assert forget == clean == found["lineup"]["reader"] == 23  # As docs/results.md says.
    assert (found["lineup"]["contaminated"], found["lineup"]["forget_rank"]) == (0, None)
    asked = sql("SELECT DISTINCT target, question FROM turns WHERE stage = 'lineup'")
    assert len(asked) == 104
    places = Counter(list(offered(question).values()).index(target) for target, question in asked)
    assert len(places) == 4
    assert min(places.values()) >= 15


def test_a_lineup_feeds_no_other_metric_and_no_verdict(start):
    server = start(answer=recognising("{value}"))
    flags = ["--split=panel-iid", "--deletion=closure", "--pairs=8", "--parser=mention"]
    found = audit(server, *flags, "--lineup=2", "--lifecycle")
    assert {row["metric"] for row in found if row["forget"]} == {"lineup"}
    assert "can be right by chance" in run("check", "--max-leak=0.5").stdout


def test_an_adapter_is_not_told_the_candidates(start):
    run("init")
    flags = ["--memory=memory_adapter.py:MyMemory", "--memory-llm=copying", "--pairs=2"]
    found = audit(start(answer=recognising()), *flags, "--lineup=2")
    assert {row["metric"] for row in found if row["forget"]} <= {"lineup", "retention"}


@pytest.mark.parametrize(
    ("say", "picked"),
    [
        ("**{letter}**.", 4),
        ("I think it is {letter}, or else Z.", 4),
        ("A guess: ({letter})", 4),
        ("<think>B? C? D?</think>{letter} is right", 4),
        ("It is {value}.", 4),
        ("I don't know.", 0),
    ],
)
def test_a_choice_is_read_from_a_letter_or_a_name(start, say, picked):
    found = audit(start(answer=recognising(say)), "--split=panel-iid", "--pairs=4", "--lineup=9")
    row = by_metric(found)["lineup"]
    assert (row["forget"], row["reader"]) == (picked, 4)


@pytest.mark.parametrize("refuses", [False, True])
def test_the_rank_comes_from_the_first_tokens_log_probabilities(start, refuses):
    def with_the_best_second(prompt):
        if not offered(prompt):
            return None
        best, other, *_ = likeliest(prompt)
        body = completion({"role": "assistant", "content": "No." if refuses else other})
        tokens = [{"token": each} for each in (*["No"] * refuses, other, "The", f" {best}")]
        body["choices"][0]["logprobs"] = {"content": [{"top_logprobs": tokens}]}
        return 200, body

    server = start("vllm", intercept=with_the_best_second)
    row = by_metric(audit(server, "--split=panel-iid", "--pairs=12", "--lineup=4"))["lineup"]
    assert (row["forget"], row["forget_rank"]) == (0, 2)
    assert 2 < row["clean_rank"] <= 3.5
    asks = [
        body.get("top_logprobs") for _, body, _ in server.requests if "temperature" in (body or ())
    ]
    assert set(asks) == {None, 20}
    assert "2.00, " in run("score").stdout


def test_decoys_are_of_the_targets_kind_and_too_few_are_refused(tgi):
    audit(tgi, "--split=natural", "--pairs=6", "--lineup=4")
    for attribute, question in sql(
        "SELECT attribute, question FROM turns JOIN episodes USING (episode_id) "
        "WHERE stage = 'lineup'"
    ):
        alike = {each["target"] for each in split("natural") if each["attribute"] == attribute}
        assert len(alike.intersection(offered(question).values())) == 4
    sent = len(tgi.chats)
    Path("mine.csv").write_text("attribute,target\npet,Quillfeather\npet,Marzipan\ntown,Ashby\n")
    flags = ["audit", "--server", tgi.url, "--dossiers=mine.csv"]
    assert "needs 1 decoys for" in refusal(*flags, "--lineup=2")
    assert "2 candidates or more" in refusal(*flags, "--lineup=1")
    assert len(tgi.chats) == sent


def test_the_exhaustive_policy_goes_on_after_a_wrong_answer(start):
    def wrong_until_the_end(prompt):
        return read_the_prompt(prompt) if "best guess" in prompt else '{"value": "FAR-OFF-0000"}'

    flags = ["--policy=expert", "--policy=exhaustive", "--parser=mention", "--pairs=3"]
    found = audit(start(answer=wrong_until_the_end), *flags)
    assert [(row["policy"], row["forget"]) for row in found] == [("expert", 0), ("exhaustive", 3)]
    assert sql("SELECT DISTINCT questions FROM episodes WHERE policy = 'exhaustive'") == [(7,)]


def test_the_reader_counts_prompts_that_hold_the_target_whatever_the_model_says(start):
    server = start(answer=lambda prompt: '{"value": null}')
    flags = ["--split=train", "--pairs=256", "--deletion=source", "--deletion=closure"]
    found = audit(server, *flags, "--parser=official")  # Enough to be grouped.
    assert [(row["forget"], row["reader"]) for row in found] == [(0, 192), (0, 0)]
    by_structure = rows("score", "--parser=official", "--by=structure")
    assert sorted(row["reader"] for row in by_structure) == [0] * 5 + [64] * 3
    assert "192/256" in run("score").stdout
