"""The manual's examples run, and its lists are whole."""

import re
import shlex
import shutil
import textwrap
from pathlib import Path

import pytest

import flags
from support import BRIEFLY, ROOT, audit, need, run, sql

PAGES = [ROOT / "README.md", ROOT / "corpus/README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
    "README.md",
    "corpus/README.md",
    *(f"docs/{name}.md" for name in ("cli", "experiments", "policies", "results", "store")),
    *(f"docs/{name}.md" for name in ("frameworks", "gate", "residue", "verify", "your-memory")),
    *(f"docs/{name}.md" for name in ("beyond", "report", "scale", "secrets", "plugins")),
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
            command = command.replace("verify", f"verify --scenario plain {shlex.join(BRIEFLY)}")
        arguments, _, file = command.partition(" < ")
        run(*shlex.split(arguments, comments=True), input=file and (ROOT / file).read_bytes())


def follow(page):
    """Each block of a tutorial in turn. Return what each command printed."""
    printed = []
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if language == "toml":
            Path("remedies.toml").write_text(block)
        elif language == "python":
            adapter = Path("memory_adapter.py")
            adapter.write_text(adapter.read_text() + textwrap.indent(f"\n{block}", "    "))
        for command, status in re.findall(r"^adb (.*?)(?: +# exits (\d)| > .*)?$", block, re.M):
            brief = BRIEFLY if command.startswith("verify") else ()
            printed.append(run(*shlex.split(command), *brief, status=int(status or 0)).output)
    return printed


def test_the_engineers_tutorial_goes_from_failing_to_passing():
    _, doctor, failed, shown, passed = follow(ROOT / "docs/engineers.md")
    assert "The adapter works" in doctor
    assert "summary" in failed
    assert "summary" in shown
    assert "Passed" in passed


def test_the_researchers_tutorial_ends_with_a_table(tgi, monkeypatch):
    monkeypatch.setenv("ADB_SERVER", tgi.url)
    *_, table, _, _ = follow(ROOT / "docs/researchers.md")
    assert table.count(r"\begin{tabular}") == 2
    assert Path("delta.pdf").exists()
    assert Path("results/calls.parquet").exists()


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
    assert flags.PAGE.read_text("utf-8") == flags.page()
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
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
