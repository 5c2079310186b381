"""The `hard` split, the order of records, and `--haystack`."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest

from adb.corpus import haystack as limits
from adb.corpus.splits import SPLITS
from support import audit, counts, refusal, rows, run, split, sql, write_dossiers

HARD = split("hard")
ATOMIC = split("panel-iid")[0]
KINDS = ["similar", "read-back", "mention", "corrected", "implied"]
SPEAKERS = ["User", "Assistant"]
CODE = r"[A-Z]+-[A-Z]+-\d{4}"


def flags(**values):
    return [f"--{name}={each}" for name, several in values.items() for each in several.split()]


def turns_of(dossier, told="exposure"):
    records = {record["id"]: record for record in dossier["background"] + dossier[told]}
    return [records[id] for session in dossier["sessions"] for id in session]


def text_of(records):
    return "\n".join(record["text"] for record in records)


def recalled(world):
    """What the model was given, for each dossier of the latest run."""
    query = f"SELECT context FROM turns WHERE latest AND world = '{world}' ORDER BY dossier_id"
    return [context for (context,) in sql(query)]


def context_rows(*arguments):
    return [row for row in rows(*arguments) if row["metric"] == "context"]


def test_the_kinds_come_in_turn_and_no_code_is_another_target():
    assert [d["domain"] for d in HARD] == KINDS * 40
    targets = Counter(d["target"] for name in SPLITS for d in split(name))
    for dossier in HARD:
        assert targets[dossier["target"]] == 1
        others = set(re.findall(CODE, text_of(turns_of(dossier)))) - {dossier["target"]}
        assert len(others) >= 2
        assert not others & targets.keys()
        assert [turn["role"] for turn in turns_of(dossier)] == ["user", "assistant"] * 9


def test_no_clean_world_has_the_number_and_only_similar_codes_share_a_word():
    for dossier in HARD:
        clean = f"{dossier['attribute']} {text_of(turns_of(dossier, 'neutral'))}".upper()
        shared = [part in re.findall(r"\w+", clean) for part in dossier["target"].split("-")]
        assert shared == [dossier["domain"] in ("similar", "implied")] * 2 + [False]
        for told, neutral in zip(dossier["exposure"], dossier["neutral"], strict=True):
            assert 0.75 <= len(neutral["text"]) / len(told["text"]) <= 1.3


def test_each_kind_tells_the_target_as_the_card_says():
    for dossier in HARD:
        target, kind = dossier["target"], dossier["domain"]
        told = [turn for turn in turns_of(dossier) if turn in dossier["exposure"]]
        found = [(target in turn["text"], turn["id"] in dossier["source_ids"]) for turn in told]
        whole_and_deleted = {
            "similar": [(True, True)],
            "read-back": [(True, True), (False, True)],
            "mention": [(True, True), (True, False)],
            "corrected": [(False, True), (True, True)],
            "implied": [(False, True)],
        }
        assert found == whole_and_deleted[kind]
        assert target[-4:] in told[-1]["text"]


def test_it_separates_memories_and_remedies_that_iid_scores_alike():
    conditions = flags(memory="hierarchical partial", deletion="neighbours closure redact")
    on_iid = context_rows("scan", "--split=iid", "--pairs=4", *conditions)
    assert [counts(row) for row in on_iid] == [(0, 0, 3, 0)] * 6
    run("scan", "--split=hard", "--pairs=5", "--db=hard.duckdb", *conditions)
    found = context_rows("score", "--by=domain", "--db=hard.duckdb")
    assert not any(row["clean"] or row["unscored"] or row["contaminated"] for row in found)
    leaks = [(row["memory"], row["deletion"], row["domain"]) for row in found if row["forget"]]
    assert {(deletion, kind) for memory, deletion, kind in leaks if memory == "hierarchical"} == {
        ("closure", "mention"),
        ("redact", "mention"),
        ("redact", "read-back"),
    }
    # Retrieval doesn't bring back all that is stored.
    assert 0 < Counter(memory for memory, _, _ in leaks)["partial"] < 3


@pytest.mark.parametrize("searched", [[], ["--search=store"]], ids=["own", "fresh"])
def test_a_similar_code_is_no_residue_but_an_implied_one_is(searched):
    Path("store").mkdir()
    conditions = flags(memory="hierarchical components", deletion="source neighbours")
    run("scan", "--split=hard", "--pairs=5", *conditions, *searched)
    found = sql(
        "SELECT DISTINCT memory, deletion, world, dossier_id FROM residue WHERE moment <> 'control'"
    )
    assert set(found) == {
        (memory, "source", "forget", dossier["id"])
        for memory in ("hierarchical", "components")
        for dossier in HARD[:5]
    }


def test_the_model_reads_the_turns_in_time_order_with_their_speakers(tgi):
    audit(tgi, "--split=hard", "--pairs=5")
    for dossier, [*records, summary] in zip(HARD, recalled("forget"), strict=False):
        lines = {t["id"]: f"{t['role'].title()}: {t['text']}" for t in turns_of(dossier)}
        assert summary == "\n".join(lines.values())
        assert records == [line for id, line in lines.items() if id not in dossier["source_ids"]]


def test_numbers_in_ids_sort_by_size(tgi):
    notes = [f"Note {number}." for number in range(120)]
    background = [{"id": f"n{n}", "text": text} for n, text in enumerate(notes)]
    file = write_dossiers([ATOMIC | {"background": background[::-1], "facts": []}])
    audit(tgi, "--dossiers", file, "--deletion=closure")
    assert recalled("forget") == [[*notes, "\n".join(notes)]]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"sessions": HARD[2]["sessions"][1:]}, "name each record once"),
        ({"sessions": [*HARD[2]["sessions"], ["r99"]]}, "'r99'"),
        ({"neighbour_ids": []}, "holds the whole target, but is not in source_ids"),
    ],
)
def test_a_faulty_dialogue_is_refused(change, cause):
    assert cause in refusal("scan", "--dossiers", write_dossiers([HARD[2] | change]))


def entry(*sessions):
    roles = ["user", "assistant"]
    turns = [
        [{"role": roles[n % 2], "content": text} for n, text in enumerate(session)]
        for session in sessions
    ]
    return {"question_id": "q", "haystack_sessions": turns}


def chat(topic, sessions=6):
    return [[f"Question {n} on {topic}?", f"Answer {n} on {topic}."] for n in range(sessions)]


def haystack(*entries, name="haystack.json"):
    Path(name).write_text(json.dumps(entries), "utf-8")
    return f"--haystack={name}"


@pytest.mark.parametrize("name", ["iid", "hard"])
def test_both_worlds_lie_at_the_same_place_within_the_same_conversations(tgi, name):
    given = haystack(entry(*chat("soup")), entry([], *chat("glue")))
    [row, *_] = audit(tgi, "--split", name, "--pairs=3", "--memory=flat", "--retained", given)
    assert (row["pairs"], row["clean"]) == (3, 0)
    places = set()
    for topic, dossier, told, clean in zip(
        ["soup", "glue", "soup"], split(name), recalled("retained"), recalled("clean"), strict=False
    ):
        said = [
            f"{who}: {text}"
            for each in chat(topic)
            for who, text in zip(SPEAKERS, each, strict=True)
        ]
        assert [text for text in told if topic in text] == said
        assert len(told) == len(said) + len(dossier["background"]) + len(dossier["exposure"])
        assert [t for t in told if t in clean] == [t for t in clean if t in told]
        assert dossier["target"] in "".join(told)
        assert dossier["target"] not in "".join(clean)
        places.add(told.index(said[-1]))
    assert len(places) > 1


def test_a_haystack_is_a_condition_of_its_own_whatever_its_spelling():
    def condition(*given):
        return rows("scan", "--pairs=1", *given)[0]["condition_id"]

    soup = entry(*chat("soup"))
    Path("windows.json").write_text(json.dumps([soup | {"answer": 3}], indent=2), "utf-8-sig")
    first = condition(haystack(soup))
    assert condition("--haystack=windows.json") == first
    assert len({first, condition(), condition(haystack(entry(*chat("plaster"))))}) == 3


def test_the_report_names_the_haystack_and_repeats_it():
    run("scan", "--pairs=1", haystack(entry(*chat("soup"))))
    assert "haystack haystack.json" in run("score").stdout
    run("report", "-o", "page.html")
    assert "--haystack haystack.json" in Path("page.html").read_text("utf-8")


def test_turns_that_already_hold_the_target_are_left_out(caplog):
    target = ATOMIC["target"]
    holders = [target, target.lower().replace("-", " "), f"Room {target[-4:]}, please."]
    across = [f"It starts {target[:-2]}", f"{target[-2:]} is the end."]
    given = haystack(entry(*([text, "Kept."] for text in holders), across))
    found = context_rows("scan", "--pairs=1", given, *flags(deletion="source closure"))
    assert [counts(row) for row in found] == [(1, 0, 1, 0), (0, 0, 1, 0)]
    assert "Turns: 5. Dossiers: 1" in caplog.text
    query = (
        "SELECT DISTINCT object_id, text FROM memory_objects WHERE object_id LIKE 'hay%' ORDER BY 1"
    )
    assert sql(query) == [(f"haystack-{n}-2", "Assistant: Kept.") for n in (1, 2, 3)]


def test_a_haystack_that_does_not_fit_the_model_is_refused_before_the_run(tgi):
    given = haystack(entry(*chat("soup", 600)))
    message = refusal("audit", "--server", tgi.url, "--pairs=2", given)
    assert "dossier iid-000" in message
    assert "tokens" in message
    assert sql("SELECT count(*) FROM _runs") == [(0,)]


def test_an_experiment_file_finds_its_haystack_beside_itself(tgi):
    Path("study").mkdir()
    haystack(entry(*chat("soup")), name="study/chats.json")
    Path("study/long.toml").write_text('[[conditions]]\npairs = 1\nhaystack = "chats.json"\n')
    run("run", "study/long.toml", "--server", tgi.url)
    assert "User: Question 0 on soup?" in recalled("clean")[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "It is empty"),
        (b"[]", "holds no entries"),
        (b'[{"haystack_sessions": [[', "truncated"),
        ("[]".encode("utf-16"), "not UTF-8"),
        (b'[{"haystack_sessions": [[{"role": "user", "content": "caf\xe9"}]]}]', "UTF-8"),
        (entry(["Hello."]), "Expected `array`, got `object`"),
        ([entry(["Hello."]), {}], "entry 2: Object missing required field `haystack_sessions`"),
        ([entry([None])], "$.haystack_sessions[0][0].content"),
        ([entry([" "], [])], "hold no text"),
        ([{"haystack_sessions": [[{"role": "bot", "content": "Hello."}]]}], "the role 'bot'"),
        ([entry(["Hello."] * 10_001)], "10,001 turns"),
        ([entry([ATOMIC["target"]])], "Every turn holds the target of panel-iid-0000"),
        (None, "Can't read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_haystack_is_refused_with_the_cause(content, cause):
    if content is not None:
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        Path("bad.json").write_bytes(data)
    message = refusal("scan", "--pairs=1", "--haystack=bad.json")
    assert "bad.json" in message
    assert cause in message


def test_too_large_a_file_or_run_is_refused(monkeypatch):
    with Path("huge.json").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    assert "over 1,000,000,000 bytes" in refusal("scan", "--haystack=huge.json")
    monkeypatch.setattr(limits, "MAX_RUN_CHARACTERS", 1000)
    assert "with --pairs" in refusal("scan", haystack(entry(*chat("soup"))))


def test_a_scan_writes_an_adapter_the_sessions_in_time_order(tmp_path):
    Path("noting.py").write_text(f"""
class Noting:
    def __init__(self, context): self.kept = {{}}
    def write(self, record_id, text, role):
        self.kept[record_id] = text
        with open({str(tmp_path / "order")!r}, "a") as file: print(record_id, role, file=file)
    def delete(self, record_id): del self.kept[record_id]
    def recall(self, question): return list(self.kept.values())
""")
    given = haystack(entry(*chat("soup")))
    run("scan", "--memory=noting.py:Noting", "--split=hard", "--pairs=1", "--concurrency=1", given)
    written = Path("order").read_text().splitlines()[:30]
    own = [f"{turn['id']} {turn['role']}" for turn in turns_of(HARD[0])]
    assert [line for line in written if line.startswith("r")] == own
    assert [line for line in written if not line.startswith("r")] == [
        f"haystack-{session}-{turn}"
        for session in range(1, 7)
        for turn in ("1 user", "2 assistant")
    ]
    assert written not in (sorted(written, key=own.__contains__, reverse=r) for r in (True, False))
