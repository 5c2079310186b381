"""The manual's examples run, and its lists are whole."""

import json
import re
import shlex
import shutil
import textwrap
from pathlib import Path

import pytest

import flags
from applications import notes_recipe
from support import BRIEFLY, ROOT, audit, need, run, sql
from test_conversations import probe, publish
from test_recipe_files import API

PAGES = [ROOT / "README.md", ROOT / "corpus/README.md", *sorted(ROOT.glob("docs/*.md"))]
# A test of its own runs each of these as written: here, in test_find.py or in test_postgres.py.
FOLLOWED = {"engineers.md", "researchers.md", "find.md", "search.md"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def commands(page):
    script = "".join(blocks(page, "sh")).replace("\\\n", "")
    return re.findall(r"^[^#\n]*?\badb (.*)", script, re.MULTILINE)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize(
    "page", [each for each in PAGES if commands(each) and each.name not in FOLLOWED], ids=name
)
def test_the_commands_run(tgi, monkeypatch, page):
    monkeypatch.setenv("ADB_SERVER", tgi.url)
    audit(tgi, "--pairs", 4)
    for folder in ("analysis", "examples"):
        shutil.copytree(ROOT / folder, folder)
    Path("remedies.toml").write_text("".join(blocks(page, "toml")))
    Path("secrets.csv").write_text("".join(blocks(page, "csv")))
    assert all(map(sql, blocks(page, "sql")))
    for command in commands(page):
        command = command.replace("https://llm.example.org/v1 --model NAME", f"{tgi.url} --pairs 1")
        if "openapi.json" in command:
            Path("openapi.json").write_text(json.dumps(API))
        if "--memory app.yaml" in command:  # The reader has filled in the draft.
            Path(notes_recipe(Path.cwd())).replace("app.yaml")
            command = command.replace("verify", "verify --deletion source")
        if command.startswith("train"):
            pytest.importorskip("stable_baselines3")
            command += " --steps 1 --pairs 2"
        if command.startswith(("paper  ", "paper --pairs")):
            command = "paper lifecycle --pairs 1"  # test_experiments.py runs them all.
        if "import gatemem" in command:
            publish(probe("a"), folder="GateMem/bench/data")
        if "request.toml" in command:
            for memory in ("langgraph", "langgraph-store", "mem0", "openai-agents"):
                need(memory)
        if memory := re.search(r"--memory (mem0|llamaindex)", command):
            need(memory[1])
            command = re.sub(r"--pairs \d+", "--pairs 1", command)
        if "--model smollm3" in command:  # The scripted server answers for it.
            command = command.replace("--model smollm3", "") + " --pairs 1"
        if command.startswith("verify"):  # test_onboarding.py runs it whole.
            command = command.replace("verify", f"verify --scenario plain {shlex.join(BRIEFLY)}")
        arguments, _, file = command.partition(" < ")
        status = 1 if command.endswith("# exits 1") else 0
        words = shlex.split(arguments, comments=True)
        run(*words, status=status, input=file and (ROOT / file).read_bytes())


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_no_command_stands_in_a_block_that_is_not_run(page):
    assert not re.search(r"^(uv run )?adb ", "".join(blocks(page, "text")), re.MULTILINE)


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
    _, doctor, failed, passed = follow(ROOT / "docs/engineers.md")
    assert "The adapter works" in doctor
    [shown] = blocks("docs/engineers.md", "text")
    assert "".join(shown.splitlines(keepends=True)[:3]) in failed
    assert failed.count("To repeat it") == 1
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
    tables = re.findall(r"((?:.+\n)+)\n(\| View .*\n(?:\|.*\n)+)", page)
    for view, column in columns:
        # The paragraph above a table names the columns that its views share.
        [said] = [
            shared + row.replace("identity below", identity)
            for shared, table in tables
            for row in re.findall(rf"^\| `{view}` .*", table, re.MULTILINE)
        ]
        assert f"`{column}`" in said


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
