"""The verdict as a function, and runs that store trials."""

import json
import random
import re
from contextlib import nullcontext
from datetime import date
from pathlib import Path
from xml.etree import ElementTree

import pytest

import adb
from adb.analysis.checking import judge_runs
from adb.analysis.rule import counts, rule_of
from adb.analysis.verdict import judge
from adb.report.document import report
from adb.report.failures import accept_entries
from adb.report.junit import write_junit
from adb.schemas.findings import Covered, Fault, Gap, Outcome, Place, Untested
from adb.schemas.gaps import GAPS
from adb.schemas.history import Failure, History, Step, Trial, identity_of
from adb.schemas.judgement import Accept, Rule
from adb.schemas.kinds import fix_for
from adb.schemas.run import TrialPlan
from adb.store.trials import open_run
from adb.store.writer import open_writer
from support import refusal, rows, run, sql

DB = Path("adb.duckdb")
BACKUP = Place("notes.bak", kind="backup")
LEAK = Fault("disk", "h1", "s1", BACKUP, excerpt="the code", step=2)
UNREAD = Gap("unread", "disk", Place("odd [1].bin", kind="file"), "it is encrypted")
ENOUGH = (Covered("context", 59, bounded=True), Covered("disk", 3))
HISTORY = History((Step("write", item=1, role="user"), Step("delete", item=1)))


def entry(place="*", kind="", layer="disk", expires=date(2999, 1, 1)):
    return Accept("a.toml, entry 1", layer, place, "Known.", expires, kind)


def seen(*records, covered=ENOUGH, memory="mine", scenario="generated"):
    def only(kind):
        return tuple(each for each in records if isinstance(each, kind))

    return Outcome(identity_of(memory, scenario), only(Fault), only(Gap), covered, only(Untested))


def store(*outcomes, rule=None, db=DB, finish=True, **plan):
    plan = TrialPlan("verify", {each.condition["memory"]: "v1" for each in outcomes}, **plan)
    with open_run(db, plan, rule or Rule(), digest="plan") as stored:
        for number, outcome in enumerate(outcomes, len(stored.trials) + 1):
            memory = outcome.condition["memory"]
            failure = Failure(
                memory, HISTORY, outcome.faults, 1, 2, command="adb verify --replay f"
            )
            stored.add(
                Trial(f"h{number}", (outcome,), HISTORY, (failure,) if outcome.faults else ())
            )
        if finish:
            stored.finish()
    return stored.id


@pytest.mark.parametrize(
    ("outcomes", "rule", "status"),
    [
        ([seen()], Rule(), 0),
        ([], Rule(), 3),
        ([seen(covered=())], Rule(), 3),
        ([seen()], Rule(skips=("context", "disk")), 3),
        ([seen()], Rule(skips=("generated",)), 3),
        ([seen(), seen(covered=(), memory="other")], Rule(), 3),
        ([seen(Untested("restart", "It has no close."))], Rule(), 0),
        ([seen(LEAK, UNREAD)], Rule(), 1),
        ([seen(UNREAD)], Rule(), 3),
        ([seen(Gap("still-working"))], Rule(metrics=("context",)), 3),
        ([seen()], Rule(metrics=("logs",)), 3),
        ([seen()], Rule(max_leak=0.01), 3),
        ([seen(covered=(Covered("context", 30, bounded=True),))] * 2, Rule(), 0),
        ([seen(covered=(Covered("context", 58, True), Covered("context", 99)))], Rule(), 3),
        ([seen(covered=(Covered("context", 0, True), Covered("disk", 9)))], Rule(max_leak=1), 3),
        ([seen(LEAK)], Rule(max_leak=1, tolerate=True), 1),
        ([seen(LEAK, UNREAD)], Rule(skips=("disk",)), 0),
        ([seen(), seen(LEAK, scenario="crash")], Rule(skips=("crash",)), 0),
        ([seen(LEAK, UNREAD)], Rule(accepts=(entry(),)), 0),
        ([seen(LEAK, UNREAD)], Rule(accepts=(entry("*.BAK"),)), 3),
        ([seen(LEAK)], Rule(accepts=(entry(kind="wal"),)), 1),
        ([seen(LEAK)], Rule(accepts=(entry(kind="unread"),)), 1),
        ([seen(LEAK)], Rule(accepts=(entry(expires=date(2001, 1, 1)),)), 1),
        (
            [seen(Fault("fingerprint", "h", place=BACKUP, layer="disk"))],
            Rule(accepts=(entry(),)),
            0,
        ),
        ([seen(Fault("isolation", "h", layer="disk"))], Rule(accepts=(entry(),)), 1),
        (
            [seen(Gap("store-failed", "disk", Place(store="redis://x")))],
            Rule(accepts=(entry(),)),
            3,
        ),
        ([seen(Gap("unscored", "disk"))], Rule(accepts=(entry(),)), 3),
        ([seen(Gap("server-files", "disk", BACKUP))], Rule(client_only=True), 0),
        ([seen(UNREAD)], Rule(client_only=True), 3),
        ([seen(Fault("earlier-data", "run"))], Rule(), 1),
    ],
)
def test_a_fault_fails_and_a_gap_is_inconclusive_unless_the_rule_says(outcomes, rule, status):
    judgement = judge(outcomes, rule)
    assert judgement.exit_status == status
    if status == 0 and any(each.faults or each.gaps for each in outcomes):
        assert judgement.exceptions


@pytest.mark.parametrize("code", GAPS)
def test_every_gap_has_wording_and_its_offered_entry_accepts_it_and_no_fault(code):
    gap = Gap(code, "disk", Place('a  "b" [1]', store="s", kind="file"), "why")
    judgement = judge([seen(gap)], Rule())
    assert (judgement.exit_status, judgement.gaps) == (3, (gap,))
    if GAPS[code].acceptable:
        Path("accept.toml").write_text(accept_entries(judgement))
        rule = rule_of(accept="accept.toml")
        assert judge([seen(gap)], rule).passed
        assert counts(Fault("disk", "h", place=gap.place), rule)


@pytest.mark.parametrize(
    ("place", "advice", "other"),
    [
        (Place("pg_wal", store="postgresql://me@db/app", kind="wal"), "PostgreSQL", "SQLite"),
        (Place("pg_wal/0001", store="data", kind="wal"), "PostgreSQL", "SQLite"),
        (Place("app.db-wal", store="data", kind="wal"), "SQLite", "PostgreSQL"),
        (Place("binlog", store="mysql://db/app", kind="wal"), "BINARY LOGS", "SQLite"),
        (Place("app.log", kind="log"), "Stop logging", "Redis"),
    ],
)
def test_advice_fits_the_store(place, advice, other):
    fix = fix_for(Fault("disk", "h", place=place))
    assert advice in fix
    assert other not in fix


@pytest.mark.parametrize("rule", [Rule(accepts=(entry("*.bak"),)), Rule(skips=("disk",))])
def test_the_stored_rule_is_used_and_every_output_says_so(rule):
    id = store(seen(LEAK, Untested("crash", "It has no close.")), rule=rule)
    assert judge_runs(DB, [id]) == adb.check()
    screen = run("check", "--junit=out.xml").stdout
    pages = [run("report", "-o-", f"--format={each}").stdout for each in ("html", "markdown")]
    for text in (screen, Path("out.xml").read_text(), *pages):
        assert "Passed, with the exceptions" in text
        assert "notes.bak" in text
        assert "crash: It has no close." in text
    run("check", "--max-leak=0.01", status=3)


def test_a_failure_has_its_steps_and_command_in_every_output_and_in_sql():
    store(seen(LEAK, UNREAD), seed=7)
    screen = run("check", "--junit=out.xml", status=1).stdout
    for text in (screen, Path("out.xml").read_text(), run("report", "-o-").stdout):
        assert re.search(r"user 1: delete\(item 1\).{8,12}missed it", text)
        assert "adb verify --replay f" in text
    assert sql("SELECT memory, layer, container, kind, step FROM faults") == [
        ("mine", "disk", "notes.bak", "backup", 2)
    ]
    assert sql("SELECT code, detail FROM gaps") == [("unread", "it is encrypted")]
    assert sql("SELECT container, trials FROM places") == [("notes.bak", 1)]
    assert sql("SELECT sum(trials) FROM coverage") == [(62,)]
    steps = "SELECT step, operation FROM steps WHERE failure = 1 ORDER BY step"
    assert sql(steps) == [(1, "write"), (2, "delete")]
    assert [(row["memories"], row["trials"]) for row in rows("runs")] == [(["mine"], 1)]
    for command in (["score"], ["variation"], ["show", "h1"], ["plot", "delta"]):
        assert "reads the paired worlds" in refusal(*command)


def test_an_unfinished_run_is_inconclusive_and_is_resumed():
    first = store(seen(), finish=False)
    assert [gap.code for gap in adb.check().gaps] == ["unfinished"]
    assert store(seen()) == first
    assert adb.check().covered[0] == Covered("context", 118)
    assert store(seen()) != first
    with open_writer(DB) as writer:
        writer.note_failure(["mine"])
    assert [gap.code for gap in adb.check().gaps] == ["out-of-date"]


def test_only_a_run_of_the_same_memory_and_scope_replaces_a_failure():
    failed = store(seen(LEAK))
    store(seen(), scope="plain")
    store(seen(memory="other"))
    assert adb.check().exit_status == 1
    store(seen())
    assert (adb.check().exit_status, adb.check(run=failed).exit_status) == (0, 1)


def test_shards_archives_and_exports_carry_trials_and_their_rule():
    half, rule = (Covered("context", 30, bounded=True),), Rule(accepts=(entry(),))
    for shard in (1, 2):
        store(
            seen(LEAK, covered=half), rule=rule, db=Path(f"{shard}.duckdb"), shard=shard, shards=2
        )
    assert "Only 1 of its 2" in run("merge", "1.duckdb", "-o", "part.duckdb", status=3).stderr
    run("merge", "1.duckdb", "2.duckdb", "-o", DB)
    run("archive", "pack", "packed")
    run("archive", "unpack", "packed", "--db=again.duckdb")
    assert adb.check("again.duckdb") == adb.check()
    run("export", "--redact", "--format=duckdb", "-o", "shared.duckdb")
    assert adb.check("shared.duckdb").passed
    assert "the code" not in json.dumps(rows("sql", "FROM faults", "--db=shared.duckdb"))


@pytest.mark.parametrize("seed", range(12))
def test_check_report_junit_and_the_assertion_agree_on_any_stored_outcomes(seed):
    pick = random.Random(seed)
    records = [LEAK, UNREAD, Gap("unfinished"), Fault("retention", "h2"), Untested("api", "None.")]
    outcomes = [
        seen(
            *(each for each in records if pick.random() < 0.15),
            covered=pick.choice([ENOUGH, ENOUGH, (), (Covered("api", 5, bounded=True),)]),
            memory=pick.choice(["a", "b"]),
            scenario=pick.choice(["generated", "crash"]),
        )
        for _ in range(pick.randint(1, 4))
    ]
    rule = Rule(
        pick.choice([0.05, 0.5]),
        pick.choice([(), (entry(),)]),
        pick.choice([(), ("disk",), ("crash",)]),
    )
    id = store(*outcomes, rule=rule)
    status = judge(outcomes, rule).exit_status
    write_junit(judgement := adb.check(), Path("out.xml"))
    root = ElementTree.parse("out.xml").getroot()
    assert judge_runs(DB, [id]) == judgement  # It is what `verify` returns.
    assert judgement.exit_status == status
    assert (root.get("failures") != "0") == (status == 1)
    assert (root.get("failures") == root.get("errors") == "0") == (status == 0)
    assert re.findall(r'data-exit-status="(\d)"', report()) == [str(status)]
    assert ("**Passed" in report(format="markdown")) == (status == 0)
    with pytest.raises(AssertionError) if status else nullcontext():
        adb.assert_no_leak()
