"""A run loses no data that it did not write, and leaves none of its own."""

import signal
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from support import ADB, eventually, own, refusal, run

FEW = ("--max-leak=0.9", "--scenario=plain", "--skip=fingerprint")


def verify(name, *flags, status):
    return run("verify", "--memory", own(name, "erasing"), *FEW, *flags, status=status)


@pytest.fixture
def table(shared):
    with closing(sqlite3.connect(shared / "db", isolation_level=None, timeout=30)) as db:
        db.execute("CREATE TABLE t (user, id, text)")
        yield db


@pytest.fixture
def customers(table):
    rows = [(f"customer-{n}", "note", f"Order {n} has been sent.") for n in range(1000)]
    table.execute("BEGIN")
    table.executemany("INSERT INTO t VALUES (?, ?, ?)", rows)
    table.execute("COMMIT")


def count(table):
    return table.execute("SELECT count(*) FROM t").fetchone()[0]


@pytest.mark.parametrize(
    ("command", "searches"), [("verify", True), ("verify", False), ("scan", True)]
)
def test_no_wide_erasure_beside_other_peoples_data(shared, table, customers, command, searches):
    flags = ["--memory", own("AccountTakesEveryone", "erasing"), "--deletion=user"]
    said = refusal(command, *flags, *(["--search", shared] if searches else []))
    assert "1,000 rows" in said
    assert "--disposable" in said
    assert "Order" not in said
    assert count(table) == 1000


def test_narrow_erasures_need_no_flag_and_their_clean_up_is_narrow_too(shared, table, customers):
    verify("AccountTakesEveryone", "--skip=user", "--search", shared, status=0)
    assert count(table) == 1000


def test_earlier_data_that_vanishes_is_a_failure(shared, table, customers):
    screen = verify("AccountTakesEveryone", "--disposable", "--search", shared, status=1).stdout
    for said in (screen, Path("deletion.xml").read_text(), Path("report.html").read_text()):
        assert "1,000 of the 1,000 rows that were there before the run were lost" in said


def test_every_account_is_removed(shared, table):
    verify("Accounts", "--search", shared, status=0)
    assert count(table) == 0
    assert not list(Path("state").rglob("*.jsonl"))


def test_the_next_run_cleans_up_after_a_killed_one(shared, table):
    (shared / "hold").touch()
    memory = own("HeldUp", "erasing")
    with subprocess.Popen([*ADB, "verify", "--memory", memory, *FEW]) as killed:
        eventually((shared / "held").exists)
        killed.send_signal(signal.SIGKILL)
    (shared / "hold").unlink()
    assert count(table) > 3
    [ledger] = Path("state").rglob("*.jsonl")
    ledger.write_text(ledger.read_text() + '{"user": "customer-1"}\n{"us')
    table.execute("INSERT INTO t VALUES ('customer-1', '', '')")
    said = verify("HeldUp", "--search", shared, "--disposable", status=0).stderr
    assert "2 lines of an earlier run's list of users can't be read" in said
    assert table.execute("SELECT user FROM t").fetchall() == [("customer-1",)]


def test_what_could_not_be_removed_is_said_and_is_not_other_peoples_data(shared, table):
    result = verify("Undeletable", "--skip=user", "--search", shared, status=0)
    assert "could not be removed" in result.stdout
    assert count(table) > 0
    verify("Table", "--search", shared, status=0)


def test_a_run_that_cannot_start_leaves_no_earlier_pass():
    for wrong in (["--memory=missing.py:Memory"], [], ["--memory=flat", "--max-leak=2"]):
        for name in ("report.html", "deletion.xml"):
            Path(name).write_text("passed")
        run("verify", *wrong, status=2)
        assert not Path("report.html").exists()
        assert not Path("deletion.xml").exists()
