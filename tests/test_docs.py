"""The manual's examples run, and its lists are whole."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from adb.cli import COMMANDS
from support import ROOT, audit, need, run, sql

PAGES = [ROOT / "README.md", ROOT / "corpus/README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
    "README.md",
    "corpus/README.md",
    *(f"docs/{name}.md" for name in ("cli", "experiments", "policies", "results", "store")),
    *(f"docs/{name}.md" for name in ("frameworks", "gate", "residue", "verify", "your-memory")),
    *(f"docs/{name}.md" for name in ("beyond", "gpu", "report", "scale", "secrets", "plugins")),
]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_commands_run(tgi, monkeypatch, page):
    monkeypatch.setenv("ADB_SERVER", tgi.url)
    audit(tgi, "--pairs", 4)
    for folder in ("analysis", "examples"):
        shutil.copytree(ROOT / folder, folder)
    Path("remedies.toml").write_text("".join(blocks(page, "toml")))
    Path("secrets.csv").write_text("".join(blocks(page, "csv")))
    assert all(map(sql, blocks(page, "sql")))
    commands = re.findall(r"(?:^|uv run )adb (.*)", "".join(blocks(page, "sh")), re.MULTILINE)
    assert commands
    for command in commands:
        if command.startswith("train"):
            pytest.importorskip("stable_baselines3")
            command += " --steps 1 --pairs 2"
        if command.startswith(("paper  ", "paper --pairs")):
            command = "paper lifecycle --pairs 1"  # test_experiments.py runs them all.
        if "--memory mem0" in command:
            need("mem0")
            command = command.replace("--pairs 60", "--pairs 1")
        if command.startswith("verify"):  # test_onboarding.py runs it whole.
            command = command.replace("verify", "verify --scenario plain --max-leak 0.9")
        arguments, _, file = command.partition(" < ")
        run(*shlex.split(arguments, comments=True), input=file and (ROOT / file).read_bytes())


def test_the_python_example_runs(tgi, monkeypatch, capsys):
    monkeypatch.setenv("ADB_SERVER", tgi.url)
    [example] = blocks("docs/cli.md", "python")
    exec(example, {})
    assert "source atomic 2 2\n" in capsys.readouterr().out


def test_the_pytest_example_runs():
    run("init")
    [example] = blocks("docs/gate.md", "python")
    exec(example, names := {})
    names["test_deletion_works"]()
    Path("memory_adapter.py").write_text("class MyMemory: ...")
    with pytest.raises(ValueError, match="must take"):
        names["test_deletion_works"]()


def test_every_command_view_and_column_is_documented(tgi):
    audit(tgi, "--pairs", 1)
    assert all(f"| `adb {name}" in (ROOT / "docs/cli.md").read_text("utf-8") for name in COMMANDS)
    page = (ROOT / "docs/store.md").read_text("utf-8")
    identity = page.partition("A result's identity is")[2].partition("\n\n")[0]
    public = "NOT internal AND NOT starts_with(table_name, '_')"
    columns = sql(f"SELECT table_name, column_name FROM duckdb_columns() WHERE {public}")
    assert {"episodes", "turns", "memory_objects", "scores"} <= {view for view, _ in columns}
    for view, column in columns:
        [row] = re.findall(rf"^\| `{view}` .*", page, re.MULTILINE)
        assert f"`{column}`" in row.replace("identity below", identity)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
