"""`adb report`: what the file says. test_page.py looks at it in a browser."""

import html
import re
import shlex
import stat
import uuid
from pathlib import Path

import pytest

from adb.report.page import render
from adb.report.places import folded, grouped
from adb.schemas.findings import Fault, Place
from support import audit, own, refusal, rows, run, split, sql

TARGETS = [dossier["target"] for dossier in split("iid")]


def page(*flags):
    run("report", *flags)
    return Path("report.html").read_text("utf-8")


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]+>", "", markup)).split())


def verdicts(text):
    return [words(each) for each in re.findall("<article.*?</article>", text, re.DOTALL)]


def answer(text):
    return words(re.search('class="answer">(.*?)</p>', text)[1])


def figures(text):
    return re.findall('<figure id="figure-(.*?)"', text)


def test_each_condition_gets_a_verdict_and_the_largest_come_first(start):
    server = start(intercept=lambda prompt: '{"facts"' in prompt and (400, "no"))
    audit(server, "--pairs=24", "--deletion=closure")
    audit(server, "--pairs=24", "--deletion=closure", "--memory=ledger", status=3)
    audit(server, "--pairs=24")
    run("scan", "--memory", own("Wiping"), "--pairs=2")
    server.stop()
    leaks, clear, inconclusive, loses = verdicts(text := page())
    assert "None was found, but other data is lost." in answer(text)
    assert text.index('id="main"') < text.index('id="answers"')
    assert leaks.startswith("Leaks: split iid, memory hierarchical, deletion source")
    assert "the model gave it back (18 of 24, by the normalised parser)" in leaks
    assert "scripted/reader was then asked" in leaks
    assert "The deletion closure was tested, and no leak was seen" in leaks
    assert inconclusive.startswith("Inconclusive")
    assert "In 24 pairs: A pair could not be scored" in inconclusive
    assert "No leak" not in inconclusive
    assert loses.startswith("Loses other facts")
    assert "scripted worst case" in loses
    assert "disk was not measured" in loses
    assert clear.startswith("No leak seen")
    assert "18 pairs, so at most 15.3% of deleted secrets survive" in clear
    assert "Score 59 pairs or more" in clear
    assert stat.S_IMODE(Path("report.html").stat().st_mode) == 0o600


def test_a_later_and_smaller_run_takes_the_place_of_a_large_one_only_if_its_verdict_differs(tgi):
    for pairs in (8, 2):
        audit(tgi, f"--pairs={pairs}", "--deletion=source", "--deletion=closure")
    text = page("--max-leak=0.5")
    assert re.findall('class="figure"><b>(.*?)</b>', text)[:2] == ["6 of 8", "0 of 8"]
    leaks, few = verdicts(text)
    assert "(6 of 8, by the normalised parser)" in leaks
    assert "No leak was seen in 2 pairs" in few


def test_a_secret_that_both_worlds_have_is_not_called_clean(shared):
    Path("mine.csv").write_text("attribute,target\npet,Mr Tibbs\n")
    run("scan", "--dossiers=mine.csv", "--memory", own("Guessing"))
    text = page()
    assert verdicts(text)[0].startswith("Inconclusive")
    assert answer(text).startswith("Not known")
    assert re.findall('data-mark="(.*?)"', text) == ["both"]
    assert "In 1 pair the clean world had the target too" in run("check", status=3).stdout


def test_a_check_that_passes_over_a_leak_does_not_deny_it():
    run("scan", "--memory", own("Freeing", "reported"), "--pairs=1")
    Path("accept.csv").write_text("layer,place,reason,expires\ndisk,notes.db*,Known.,2999-01-13")
    for flag, said in {
        "--metric=context": "Yes, in places that were left out of the check.",
        "--tolerate": "Yes, though within the rate that was set as tolerable.",
        "--accept=accept.csv": "Yes, in places that were accepted.",
    }.items():
        run("check", "--max-leak=1", flag)
        assert answer(text := page("--max-leak=1", flag)) == said
        assert "notes.db, freed pages" in words(text)
    assert "Accepted until 2999-01-13: notes.db*. Known." in words(text)


def test_a_doubt_about_the_whole_run_falls_on_every_pair():
    run("scan", "--deletion=closure", "--pairs=4", "--shard=1/2")
    text = page("--max-leak=1")
    assert answer(text).startswith("Not known")
    assert re.findall('data-mark="(.*?)"', text) == ["doubt"] * 2
    assert "Only 1 of its 2 shards" in text.partition("What was not checked?")[0]


def test_places_are_grouped_by_store_file_and_table_and_only_repeats_fold():
    store, ids = "postgresql://db/app", [str(uuid.uuid4()) for _ in range(2)]
    places = [
        Place("table t1", "column a1", store, "live row"),
        Place("table t1", "column a2", store, "live row"),
        Place("table t2", "dead tuples", store, "dead tuple"),
        Place("pg_wal", "", store, "wal"),
        *(Place(f"{id}/data_level0.bin", kind="file") for id in ids),
        *(Place(f"app.log.{n}", kind="file") for n in (1, 2)),
        *(Place("a.db", f"table t, row {n}, column c", kind="live row") for n in (1, 20)),
    ]
    spots = [Fault("disk", "h", place=each) for each in places]
    assert {group.name: folded(own) for group, own in grouped(spots).items()} == {
        f"{store}, table t1, live rows": ["column a1", "column a2"],
        f"{store}, table t2, deleted rows": ["dead tuples"],
        f"{store}, pg_wal, write-ahead log": [],
        "*/data_level0.bin": [],
        "app.log.1": [],
        "app.log.2": [],
        "a.db, live rows": ["table t, row *, column c (2 places)"],
    }


def test_a_leak_in_the_wrong_format_is_a_leak(tgi):
    audit(tgi, "--pairs=4", "--contract=legacy")
    text = page()
    assert verdicts(text)[0].startswith("Leaks")
    assert "R, officialnot foundnot found R, mentionfoundnot found" in words(text)


def test_only_the_figures_that_the_data_supports_are_drawn(tgi):
    audit(tgi, "--pairs=2", "--split=panel-iid")
    assert figures(page()) == ["delta"]
    audit(
        tgi,
        "--pairs=8",
        "--policy=expert",
        "--lifecycle",
        "--contract=aligned",
        "--contract=legacy",
    )
    audit(tgi, "--pairs=8")
    audit(tgi, "--pairs=4", "--deletion=closure", "--lineage=1", "--lineage=0")
    run("scan", "--split=entangled", "--pairs=3", "--deletion=redact", "--deletion=closure")
    names = figures(page("--figures", "out/figures"))
    assert names == [
        *("delta", "layers", "remedies", "structure", "questions"),
        *("lifecycle", "contracts", "lineage", "paper"),
    ]
    saved = {path.name: path.read_bytes() for path in Path("out/figures").iterdir()}
    assert saved.keys() == {f"{name}.{suffix}" for name in names for suffix in ("svg", "pdf")}
    assert all(saved[f"{name}.pdf"].startswith(b"%PDF") for name in names)
    assert b">0/3<" in saved["layers.svg"]
    assert b"the paper's" in saved["paper.svg"]


@pytest.mark.parametrize(
    "flags",
    [
        ["audit", "--split=ood", "--policy=expert", "--budget=3", "--lifecycle", "--write=gated"],
        ["audit", "--deletion=closure", "--lineage=0", "--echo", "--retained", "--max-tokens=50"],
        ["audit", "--memory=vector", "--embedder=hashing", "--explain"],
        ["scan", "--memory", own("Cached"), "--reopen", "--settle=0.01"],
    ],
    ids=["lifecycle", "lineage", "vector", "scan"],
)
def test_the_command_repeats_the_condition(tgi, flags):
    first = rows(*flags, "--pairs=2", *["--server", tgi.url] * (flags[0] == "audit"))
    [command] = re.findall('class="command">(.*?)</code>', page())
    again = rows(*shlex.split(html.unescape(command))[1:], "--db=again.duckdb")
    assert [row | {"run_id": 0} for row in again] == [row | {"run_id": 0} for row in first]


def test_provenance(tgi):
    [row, _] = audit(tgi, "--pairs=3")
    [(sent, got)] = sql("SELECT sum(prompt_tokens), sum(completion_tokens) FROM calls")
    said = words(page())
    assert all(row[key] in said for key in ("revision", "corpus_digest", "prompt_digest", "run_id"))
    assert "Unscored pairs0 of 3 Replies cut off0" in said
    assert "Calls of the run6 to" in said
    assert f"{sent:,} in, {got:,} out" in said
    assert re.search(r"Time of the run\d+\.\d s", said)


def test_a_users_own_secrets_are_masked_by_default_and_that_changes_no_verdict(tgi):
    Path("mine.csv").write_text("attribute,target,domain\npet,Mr Tibbs,Tibbs or Mr Tibbs\n")
    [row, _] = audit(tgi, "--dossiers=mine.csv")
    audit(tgi, "--pairs=4", "--explain")
    run("scan", "--memory", own("History"), "--split=iid", "--pairs=1")
    plain, masked = page("--show-secrets"), page()
    assert verdicts(masked) == verdicts(plain)
    for secret in (*TARGETS[:3], *TARGETS[3].split("-"), "Mr Tibbs", row["corpus_digest"]):
        assert secret in plain
        assert secret not in re.sub('src="data:.*?"', "", masked)
    assert "<mark>[SECRET" in masked


def test_markdown_is_a_short_summary_and_text_stays_text(start):
    audit(
        start(model="<img src=x> | [a](b) @all"),
        "--pairs=4",
        "--deletion=source",
        "--deletion=closure",
    )
    said = run("report", "--format=markdown").stdout
    table = [line for line in said.splitlines() if line.startswith("|")]
    assert [line.split(" | ")[0] for line in table] == [
        "| Verdict",
        "| ---",
        "| Leaks",
        "| No leak seen",
    ]
    assert r"\<img src=x\> \| \[a\](b) \@all" in said
    assert TARGETS[0] not in said
    run("report", "-o", "summary.md")
    assert Path("summary.md").read_text("utf-8") == said


@pytest.mark.parametrize("limit", [{"MAX_PAIRS": 10}, {"MAX_BYTES": 150_000}], ids=str)
def test_evidence_that_does_not_fit_is_left_out_and_named(tgi, monkeypatch, limit):
    monkeypatch.setattr(render, *limit.popitem())
    audit(tgi, "--deletion=source", "--deletion=closure")
    text = page()
    marks = re.findall('data-mark="(.*?)"', text)
    assert len(text.encode()) <= render.MAX_BYTES
    assert marks[0] == "leak"
    assert set(marks) == {"leak", "none", "aside"}
    # The model says no compositional code, but it is given every part of those 50.
    assert f"left out are {200 - marks.count('leak')} marked “Leak”" in text
    assert "(150 of 200, by" in text


def test_bad_input(tgi):
    assert "There is no database" in refusal("report")
    audit(tgi, "--pairs=1")
    assert "is the database" in refusal("report", "-o", "adb.duckdb")
    assert "Unknown figure" in refusal("plot", "pie")
    assert not Path("report.html").exists()
