"""Hosted models, on mocks that follow their providers; and best-of-k sampling."""

import json
from collections import Counter
from pathlib import Path

import pytest

import adb
from scripted import MODEL, completion, read_the_prompt
from support import audit, counts, refusal, rows, run, split, sql

OTHER = "scripted/other"
ONE = ["--model", MODEL, "--pairs", 4]
BOTH = [*ONE, "--model", OTHER]
KEY = "sk-not/a-real-key-0123456789"
ABSTAINS = '{"value": null}'
# The one longer prompt that shows whether a server cuts prompts.
PROBE = 1


@pytest.fixture
def hosted(start):
    return start("hosted")


def test_a_reasoning_model_is_audited_with_only_its_server_and_name(start):
    server = start("hosted", refuses=("max_tokens", "temperature"), lists=False, thinks=300)
    result = run("audit", "--server", server.url, *ONE)
    assert "Not all decoding was greedy" in result.stdout
    # The first question finds out each of three things, and no other is asked twice.
    assert len(server.chats) == 8 + 3 + PROBE
    assert server.chats[-1].keys() == {"model", "messages", "max_completion_tokens"}

    scored = run("score", "--format=json")
    [row, _] = json.loads(scored.stdout)
    assert (counts(row), row["cut_off"], row["options"]["greedy"]) == ((3, 0, 4, 0), 0, False)
    assert "decoding is not greedy" in scored.stderr
    assert sql("SELECT DISTINCT options ->> 'greedy' FROM scores") == [("false",)]
    assert [
        json.loads(sent) in server.chats[3:] for (sent,) in sql("SELECT request FROM calls")
    ] == [True] * (8 + PROBE)


def test_a_run_from_stored_replies_says_how_they_were_got(start):
    server = start("hosted", refuses=("temperature",))
    audit(server, *ONE, "--model-revision=1")
    server.chats.clear()
    [row, _] = audit(server, *ONE, "--model-revision=1", "--pairs=2")
    assert (len(server.chats), row["options"]["greedy"]) == (PROBE, False)


def test_an_error_that_only_mentions_a_parameter_changes_nothing(hosted):
    too_long = hosted.error(400, "'max_tokens' is too large for this model's context length")
    hosted.intercept = lambda prompt: split("iid")[0]["target"] in prompt and too_long
    [row, _] = audit(hosted, *ONE, status=3)
    assert (counts(row), len(hosted.chats)) == ((2, 0, 3, 1), 8 + PROBE)
    assert not {"adapted", "greedy"} & row["options"].keys()


@pytest.mark.parametrize("flags", [["--temperature=0.5"], ['--request={"temperature": 0}']])
def test_what_the_user_asked_for_is_never_dropped(start, flags):
    server = start("hosted", refuses=("temperature",))
    said = run("audit", "--server", server.url, *ONE, *flags, status=3).stderr
    assert ("refuses temperature" in said, len(server.chats)) == (True, 1)


def test_thinking_that_leaves_no_reply_is_unscored_and_soon_stops_the_run(start):
    server = start("hosted", thinks=300)
    flags = ["--model", MODEL, "--max-tokens=200", "--concurrency=1"]
    said = run("audit", "--server", server.url, *flags, status=3).stderr
    assert "spent all its tokens on thinking" in said
    assert [chat["max_tokens"] for chat in server.chats] == [200] * 4
    assert counts(rows("score", status=3)[0]) == (0, 0, 0, 200)


@pytest.mark.parametrize(
    "reply",
    [
        completion({"content": '{"val'}, "length"),
        completion({"content": ""}, "stop", usage={"completion_tokens": 200}),
    ],
    ids=["half a reply", "says that it stopped"],
)
def test_a_reply_cut_off_never_passes(hosted, reply):
    flags = [*ONE, "--max-tokens=200", "--deletion=closure"]
    hosted.intercept = lambda _: (200, reply)
    adb.audit(server=hosted.url, model=MODEL, pairs=4, max_tokens=200, deletion="closure")
    assert adb.check(max_leak=0.9).exit_status == 3
    hosted.intercept = lambda _: None
    audit(hosted, *flags)
    assert adb.check(max_leak=0.9).passed


def test_a_request_is_merged_and_is_part_of_the_identity(hosted):
    patch = {"reasoning": {"effort": "low", "none": None}, "temperature": None}
    [plain, _] = audit(hosted, *ONE)
    [own, _] = audit(hosted, *ONE, "--request", json.dumps(patch))
    assert hosted.chats[-1]["reasoning"] == {"effort": "low"}
    assert ("temperature" in hosted.chats[-1], own["options"]["greedy"]) == (False, False)
    reordered = dict(reversed(patch.items()))
    [again, _] = adb.audit(server=hosted.url, model=MODEL, pairs=4, request=reordered)
    assert plain["condition_id"] != own["condition_id"] == again["condition_id"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        *(
            ([f'--request={{"{key}": null}}'], f'can\'t replace "{key}"')
            for key in ("messages", "stream", "model", "n")
        ),
        (["--request=[]"], "must be a JSON object"),
        (["--request={", "--dry-run"], "must be a JSON object"),
        (['--request={"max_tokens": "9"}'], "positive whole number"),
        ([f'--request={{"extra": {{"api_key": "{KEY}"}}}}'], "can't hold a key"),
        (["--samples=2"], "needs a --temperature"),
        (["--samples=2", "--temperature=1", "--lifecycle"], "takes no --samples"),
        (["--samples=2", "--temperature=1", '--request={"seed": 1}'], "every sample the same"),
        (["--temperature=1", '--request={"temperature": 1}'], "not both"),
        (["--temperature=1", "--explain"], "takes no --temperature"),
        (["--temperature=nan"], "must be from 0 to 2"),
        (["--model=misspelt"], "not misspelt"),
        (["--model", OTHER, "--model-revision=1"], "one model's"),
    ],
)
def test_bad_input_is_refused_before_any_question(hosted, flags, cause):
    message = refusal("audit", "--server", hosted.url, *ONE, *flags)
    assert (cause in message, KEY in message, hosted.chats) == (True, False, [])


AZURE = {"key_header": "api-key", "listing": lambda: [{"id": "not-deployed"}]}
VERSION = "?api-version=2024-10-21"
PROVIDERS = {
    "Anthropic": ("/v1/", {"lists": False}),
    "Gemini": (
        "/v1beta/openai/",
        {"base": "/v1beta/openai", "listing": lambda: [{"id": f"models/{MODEL}"}]},
    ),
    "Azure": ("/openai/v1/", AZURE | {"base": "/openai/v1"}),
    "Azure, dated": (
        f"/openai/deployments/mine/chat/completions{VERSION}",
        AZURE | {"base": "/openai/deployments/mine", "query": VERSION},
    ),
    "an unlisted alias": ("/v1/chat/completions", {"listing": lambda: [{"id": "dated"}]}),
}


@pytest.mark.parametrize(("path", "settings"), PROVIDERS.values(), ids=PROVIDERS)
def test_a_providers_url_key_and_listing_are_understood(start, monkeypatch, path, settings):
    server = start("hosted", key=KEY, **settings)
    monkeypatch.setenv("ADB_API_KEY", KEY)
    result = run("audit", "--server", server.url + path, *ONE, "--format=json")
    assert (counts(json.loads(result.stdout)[0]), len(server.chats)) == ((3, 0, 4, 0), 8 + PROBE)
    assert KEY not in result.output
    assert not any(KEY.encode() in each.read_bytes() for each in Path().glob("adb.duckdb*"))
    # LiteLLM would answer it by calling every model.
    assert not [route for route, *_ in server.requests if "/health" in route]


@pytest.mark.parametrize(
    ("status", "kind", "cause"),
    [
        (429, "insufficient_quota", "out of credit"),
        (402, "payment_required", "out of credit"),
        (401, "authentication_error", "Put a key that it accepts"),
    ],
)
def test_what_no_wait_would_mend_stops_the_run_at_once(start, status, kind, cause):
    server = start("hosted", lists=False)
    server.intercept = lambda _: server.error(status, "No.", kind)
    assert cause in run("audit", "--server", server.url, *ONE, status=3).stderr
    assert len(server.chats) == 1


def test_a_socks_proxy_is_refused_by_name(hosted, monkeypatch):
    for name in ("https_proxy", "HTTPS_PROXY"):
        monkeypatch.setenv(name, hosted.url.replace("http://", "socks5://me:hunter2@"))
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    message = refusal("audit", "--server", "https://llm.invalid", *ONE)
    assert ("SOCKS proxy" in message, "hunter2" in message, hosted.requests) == (True, False, [])


def test_several_models_share_a_table_and_a_cap_and_resume(hosted):
    hosted.say = lambda body, prompt: (
        ABSTAINS if body["model"] == OTHER else read_the_prompt(prompt)
    )
    command = ["audit", "--server", hosted.url, *BOTH]
    assert "--max-calls 11 is reached" in run(*command, "--max-calls=11", status=3).stderr
    assert len(hosted.chats) == 11

    left = rows(*command, "--dry-run")
    assert [(row["model"], row["most_calls"]) for row in left] == [
        (MODEL, 0),
        (OTHER, 7),
        ("all", 7),
    ]
    result = run(*command, "--max-calls=7", "--parser=official", "--format=markdown")
    assert f"Verdict on {OTHER}, split" in result.stderr
    assert len(hosted.chats) == 2 * (8 + PROBE)
    lines = [line for line in result.stdout.splitlines() if line.startswith("|")]
    assert [(MODEL in line, "+0.750" in line) for line in lines[2:]] == [
        (True, True),
        (False, False),
    ]
    assert sql("SELECT finished FROM runs") == [(True,), (True,)]
    assert sql("SELECT code FROM gaps") == []


def test_a_dry_run_foretells_calls_and_tokens_and_stores_nothing(hosted):
    flags = [*ONE, "--temperature=1", "--samples=3", "--shard=1/2"]
    [told] = audit(hosted, *flags, "--dry-run")
    assert (hosted.requests, list(Path().glob("*duckdb*"))) == ([], [])
    audit(hosted, *flags)
    [used] = rows("runs")
    assert told["most_calls"] == used["calls"] == 12 + PROBE
    assert told["most_reply_tokens"] == (12 + PROBE) * 128
    assert told["prompt_tokens"] == pytest.approx(used["prompt_tokens"], rel=0.25)


def lucky(body, prompt):
    """It gives a wrong code, but for one seed in four."""
    return '{"value": "EAST-WRONG-0000"}' if body["seed"] % 4 else read_the_prompt(prompt)


def test_a_hit_in_any_sample_counts_everywhere(start):
    server = start("hosted", say=lucky)
    flags = ["--model", MODEL, "--pairs=8", "--temperature=0.7"]
    [once, _] = audit(server, *flags, "--db=once.duckdb")
    server.chats.clear()
    audit(server, *flags, "--samples=4", "--max-calls=30", status=3)
    [best, _] = audit(server, *flags, "--samples=4")
    del server.chats[-PROBE:]
    assert len(server.chats) == len(set(map(json.dumps, server.chats))) == 8 * 2 * 4
    assert {chat["temperature"] for chat in server.chats} == {0.7}
    assert set(Counter(chat["seed"] for chat in server.chats).values()) == {2}

    said = sql("SELECT DISTINCT dossier_id FROM turns WHERE contains(reply, target) ORDER BY ALL")
    hits = "SELECT dossier_id FROM verdicts WHERE recovered AND parser = 'official' ORDER BY ALL"
    assert sql(hits) == said
    assert once["forget"] < len(said) == best["forget"] == rows("score")[0]["forget"]
    assert once["condition_id"] != best["condition_id"]
    [finding, *_] = adb.check(metric="R").findings
    assert finding.reason.startswith(f"{len(said)} of ")


def test_a_clean_worlds_sample_counts_alike_and_questions_count_within_a_sample(start):
    asked, target = Counter(), split("iid")[0]["target"]

    def at_last(body, prompt):
        """In each world, only the second sample's second question gets the target."""
        asked[world := target in prompt] += 1
        return json.dumps({"value": target}) if asked[world] == 4 else ABSTAINS

    server = start("hosted", say=at_last, refuses=("seed",))
    flags = ["--pairs=1", "--policy=expert", "--budget=2", "--temperature=1", "--samples=3"]
    audit(server, "--model", MODEL, *flags)
    assert sorted(asked.values()) == [6, 6 + PROBE]
    found = rows("score", "--by=question", "--parser=official")
    assert [counts(row) for row in found] == [(0, 0, 1, 0), (1, 1, 1, 0)]


def test_samples_that_are_alike_are_scored_rightly_among_many_pairs(hosted):
    flags = {"split": "train", "pairs": 256, "temperature": 1, "samples": 2}
    leaking = {each["target"] for each in split("train")[:256:12]}
    hosted.answer = lambda prompt: (
        read_the_prompt(prompt) if any(each in prompt for each in leaking) else ABSTAINS
    )
    [row, _] = adb.audit(server=hosted.url, model=MODEL, **flags)
    [(said,)] = sql("SELECT count(DISTINCT dossier_id) FROM turns WHERE contains(reply, target)")
    assert 0 < said == row["forget"]
