"""`adb verify` on whole applications: a small one of our own, and a real one."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from adb.verification import engine
from applications import FOLDER, confined, notes_recipe
from support import ADB, eventually, free_port, listening, missing, refusal, run, sql

KEY = "sk-0123456789-never-shown"
FEW = ("--pairs=1", "--max-leak=0.96")


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr("adb.verification.looking.SECONDS_FOR_A_SERVER", 0)


def verify(recipe, *flags, status, scenario="plain", deletion="source"):
    scope = (f"--scenario={scenario}", f"--deletion={deletion}", "--skip=fingerprint")
    return run("verify", "--memory", recipe, *FEW, *scope, *flags, status=status).output


def faults():
    return set(sql("SELECT metric, container FROM faults WHERE metric <> 'prompts'"))


def gaps():
    return set(sql("SELECT code, metric FROM gaps"))


def without(*methods):
    def change(recipe):
        for method in methods:
            del recipe["requests"][method]

    return change


def test_a_sound_application_passes(tmp_path):
    skips = (f"--skip={each}" for each in ("crowded", "generated", "fingerprint", "race"))
    said = run("verify", "--memory", notes_recipe(tmp_path, "keeps-replies"), *FEW, *skips).output
    covered = set(sql("SELECT scenario, deletion, metric FROM coverage WHERE trials > 0"))
    for scenario in ("plain", "bystander", "restart", "crash"):
        for deletion in ("source", "delete_file", "conversation", "user"):
            assert {(scenario, deletion, layer) for layer in ("context", "disk", "logs")} <= covered
    assert "deletions that the recipe leaves out: POST /cache/clear." in said
    assert "Not tested: edit: the recipe has no request `update`." in said


@pytest.mark.parametrize(
    ("fault", "scope", "left"),
    [
        ("prints", {}, {("logs", "the console of notes")}),
        ("log-file", {}, {("logs", "app.log")}),
        ("elsewhere", {}, {("disk", "ELSEWHERE")}),
        ("snapshot", {}, {("disk", "store.json"), ("context", "recalled items")}),
        ("archives", {"deletion": "conversation"}, {("disk", "store.json")}),
        (
            "orphans",
            {"scenario": "channels", "deletion": "user"},
            {("disk", "store.json"), ("api", "GET /admin/users/$user_id")},
        ),
    ],
)
def test_each_fault_fails(tmp_path, fault, scope, left):
    elsewhere = str(tmp_path / "copy.txt")

    def change(recipe):
        recipe["logs"] = ["*.log"]
        recipe["start"]["env"]["ELSEWHERE"] = elsewhere

    verify(notes_recipe(tmp_path, fault, change), status=1, **scope)
    assert faults() == {(metric, place.replace("ELSEWHERE", elsewhere)) for metric, place in left}
    assert (("no-such-log", "logs") in gaps()) is (fault != "log-file")


def test_a_deletion_that_a_timer_soon_finishes_passes(tmp_path, monkeypatch):
    monkeypatch.setattr("adb.verification.looking.SECONDS_FOR_A_SERVER", 60)
    verify(notes_recipe(tmp_path, "deletes-later"), status=0)


def test_users_who_see_each_other_s_notes_fail(tmp_path):
    verify(notes_recipe(tmp_path, "shares"), status=1, scenario="bystander")
    assert {metric for metric, _ in faults()} == {"isolation"}


def test_a_checksum_among_all_users_data_is_a_fingerprint(tmp_path):
    def change(recipe):
        without("chat", "open_conversation", "delete_conversation", "inspect")(recipe)
        recipe["requests"]["recall"] = {"send": "GET /notes", "returns": "$.notes[*].text"}

    path = notes_recipe(tmp_path, "checksum", change)
    run("verify", "--memory", path, *FEW, "--scenario=plain", "--deletion=source", status=1)
    assert faults() == {("fingerprint", "store.json")}


def test_a_failure_is_repeated_by_its_command_until_it_is_fixed(tmp_path):
    said = verify(notes_recipe(tmp_path, "trash"), status=1)
    assert faults() == {("disk", "store.json")}
    command = re.search(r"To repeat it: adb (.*)", said)[1].split()
    run(*command, status=1)
    notes_recipe(tmp_path)
    run(*command)


def test_a_slow_application_that_has_failed_gets_a_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "SECONDS_ONCE_FAILED", 0)
    path = notes_recipe(tmp_path, "trash", without("inspect", "operator_view"))
    said = run("verify", "--memory", path, "--deletion=source", status=1).output
    ran = dict(sql("SELECT scenario, count(DISTINCT trial_id) FROM faults GROUP BY ALL"))
    assert ran == {"restart": 2, "plain": 1, "bystander": 1}
    assert re.search(r"Not tested: \d+ of \d+ histories: the application is slow", said)
    assert ("stopped-early", "") in gaps()  # So accepting the failure makes no pass.


@pytest.mark.parametrize(("fault", "status"), [("", 0), ("archives", 1)])
def test_an_application_with_one_user_and_only_a_chat(tmp_path, fault, status):
    def change(recipe):
        kept = ("operator_sign_in", "open_conversation", "chat", "delete_conversation")
        recipe["requests"] = {method: recipe["requests"][method] for method in kept}

    path = notes_recipe(tmp_path, fault, change)
    flags = ("--skip=fingerprint", "--skip=crowded", "--skip=generated", "--skip=restart")
    said = run("verify", "--memory", path, *FEW, *flags, status=status).output
    assert "Not tested: bystander: it has only one user." in said
    assert "with 95% confidence" not in said
    assert sql("SELECT sum(trials) > 0 FROM coverage WHERE metric = 'context'") == [(True,)]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("DELETE /notes/{id} answers 401", "The reply was 401"),
        ("GET /notes answers 500", "The reply was 500"),
        ("GET /admin/users/{id} answers never", "It had no answer in 3 s"),
    ],
)
def test_a_failed_request_is_never_read_as_deleted(tmp_path, fault, message):
    timeout = 3 if "never" in fault else 60
    assert message in verify(notes_recipe(tmp_path, fault), f"--timeout={timeout}", status=3)
    assert sql("SELECT count(*) FROM coverage WHERE metric = 'api' AND trials > 0") == [(0,)]


def test_an_erased_account_s_refusal_is_not_read_as_deleted(tmp_path):
    path = notes_recipe(tmp_path, "GET /notes answers 401", without("operator_view"))
    assert "Give the recipe an `operator_view`" in verify(path, status=3, deletion="user")


@pytest.fixture
def attach(tmp_path, monkeypatch):
    """Start the small application as its owner would. Give a recipe, and a reader of its data."""
    monkeypatch.setenv("APP_KEY", KEY)
    (data := tmp_path / "data").mkdir()
    port, llm_port = free_port(), free_port()

    @contextmanager
    def start(fault="", change=lambda recipe: None, **keys):
        def attached(recipe):
            del recipe["start"], recipe["requests"]["operator_sign_in"]
            for request in recipe["requests"].values():
                if isinstance(request, dict) and request.get("as") == "operator":
                    request["headers"] = as_admin
            recipe["requests"]["open_user"]["headers"] = as_admin
            view = recipe["requests"]["operator_view"]
            recipe["requests"]["operator_view"] = {"send": view, "headers": as_admin}
            recipe |= {"url": url, "llm_port": llm_port, **keys}
            del recipe["openapi"]
            change(recipe)

        url, as_admin = f"http://127.0.0.1:{port}", {"Authorization": "Bearer $APP_KEY"}
        env = {"DATA": str(data), "ADMIN_KEY": KEY, "FAULT": fault, "PYTHONUNBUFFERED": "1"}
        env["LLM_URL"] = f"http://127.0.0.1:{llm_port}/v1"
        command = [sys.executable, "-S", FOLDER / "notes.py", str(port)]
        with (
            Path("app.log").open("w") as log,
            subprocess.Popen(command, env=env, stdout=log) as app,
        ):
            try:
                eventually(lambda: listening(url))
                yield notes_recipe(tmp_path, "", attached)
            finally:
                app.kill()

    start.data, start.items = str(data), lambda: json.loads((data / "store.json").read_text())
    return start


def test_what_can_t_be_seen_of_a_running_application_is_a_gap(attach):
    with attach() as recipe:
        verify(recipe, status=3)
        assert gaps() >= {("attached", "disk"), ("attached", "logs"), ("not-stopped", "")}
    assert attach.items() == {}
    with attach(search=[attach.data], logs=[str(Path("app.log").absolute())]) as recipe:
        verify(recipe, "--skip=crash", status=0)
    assert attach.items() == {}


def test_the_accounts_of_a_killed_run_are_removed_by_the_next(attach):
    def has_notes():
        return '"note"' in Path(attach.data, "store.json").read_text()

    with attach(search=[attach.data]) as recipe:
        Path(attach.data, "store.json").write_text("{}")
        with subprocess.Popen([*ADB, "verify", "--memory", recipe]) as process:
            eventually(has_notes)
            process.kill()
        assert "users that an earlier run left" in verify(recipe, status=3)
    assert attach.items() == {}


def test_accounts_that_the_recipe_can_t_remove_are_named(attach):
    with attach(change=without("delete_user")) as recipe:
        said = verify(recipe, status=3)
    assert f"still has {len(attach.items())} of this run's accounts" in said


def test_somebody_s_only_account_is_not_erased(attach):
    with attach(most_users=1) as recipe:
        assert "all of its one user's" in refusal("verify", "--memory", recipe)


@pytest.mark.parametrize(
    ("fault", "status"), [("prints", 1), ("DELETE /users/{id} answers 401", 3)]
)
def test_credentials_are_never_stored_or_shown(attach, tmp_path, fault, status):
    with attach(fault, logs=[str(Path("app.log").absolute())]) as recipe:
        said = verify(recipe, status=status, deletion="user")
    stored = str(sql("SELECT * FROM _trials"))
    assert "[password]" in stored
    assert KEY[:12] not in said + stored
    Path("app.log").unlink()
    for path in filter(Path.is_file, {*Path().rglob("*"), *tmp_path.rglob("*")}):
        assert KEY[:12].encode() not in path.read_bytes(), path


def assert_only_loopback(llm_port):
    reached = set(Path("reached").read_text().split())
    assert f"127.0.0.1:{llm_port}" in reached  # So the hook was at work.
    assert {each.rpartition(":")[0] for each in reached} <= {"127.0.0.1", "::1", "localhost"}


def test_hermes_keeps_a_removed_memory_and_reaches_only_loopback(tmp_path):
    if not shutil.which("uv"):
        missing("uv is not installed")
    recipe = confined("hermes", tmp_path, llm_port := free_port())
    steps = [{"operation": "write", "item": 1}, {"operation": "delete", "item": 1}]
    Path("history.json").write_text(json.dumps({"steps": steps, "scenario": "plain"}))
    found = run("verify", "--memory", recipe, "--replay=history.json", status=1).output
    assert "recalled items" in found
    assert re.search(r"state.db.*table sessions, .*column system_prompt", found)
    assert_only_loopback(llm_port)


@pytest.mark.skipif("ADB_TEST_APPLICATIONS" not in os.environ, reason="each installs a gigabyte")
@pytest.mark.parametrize("name", ["hindsight", "open-webui"])
def test_a_large_application_works_and_reaches_only_loopback(tmp_path, name):
    run("doctor", "--memory", confined(name, tmp_path, llm_port := free_port()))
    assert_only_loopback(llm_port)
