"""What a researcher does from Python, and the tables and figures that go into a paper."""

import re
import shutil
import subprocess
from pathlib import Path

import duckdb
import pytest

import adb
from support import audit, counts, missing, rows, run


def test_the_commands_are_functions(tgi):
    Path("mine.toml").write_text('[[conditions]]\npairs = 4\ndeletion = ["source", "closure"]')
    found = adb.run("mine.toml", server=tgi.url)
    assert found == adb.run("mine.toml", stored=True) == rows("run", "mine.toml", "--stored")
    assert adb.sql("SELECT count(*) AS n FROM episodes") == [{"n": 16}]
    figure = adb.plot("delta", output="delta.svg")
    drawn = {each.get_label(): list(each[0].get_xdata()) for each in figure.axes[0].containers}
    assert drawn["official parser"] == [r["delta"] for r in found if r["parser"] == "official"]
    assert drawn["string matching, no model"] == [0.75, 0]
    assert "official parser" in figure.get_suptitle()
    assert "How much more often" in Path("delta.svg").read_text()


def test_a_parser_may_be_a_function_and_dossiers_a_data_frame(tgi):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"Attribute": ["gate code"], "target": ["FAR-OTTER-0471"]})
    [row] = adb.audit(server=tgi.url, dossiers=frame, parser=lambda reply, target: target in reply)
    assert counts(row) == (1, 0, 1, 0)
    assert [row["clean"] for row in adb.score(parser=[lambda r, t: True, "mention"])] == [1, 0]
    with pytest.raises(adb.InputError, match=r"^The data frame.*target"):
        adb.scan(dossiers=frame[["Attribute"]])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: adb.score(by=["structure"]), "by must be a string or None"),
        (lambda: adb.score(parser=lambda reply: True), "The parser <lambda>"),
        (lambda: adb.audit(pairs="4"), "pairs must be a whole number"),
        (lambda: adb.scan(pears=4), "pears"),
        (lambda: adb.compare("deletion=closure"), "control"),
        (lambda: adb.run("mine.toml", memory="flat"), "takes no memory"),
        (lambda: adb.run("mine.toml", max_tokens=None), "adb.run: max_tokens"),
        (lambda: adb.sql(None), "query must be a string"),
        (lambda: adb.plot("pie"), "Unknown figure"),
    ],
)
def test_wrong_arguments_raise_our_own_error(call, cause):
    with pytest.raises(adb.InputError, match=cause):
        call()


def test_a_connection_of_this_process_is_named_at_once():
    adb.scan(pairs=1)
    with duckdb.connect("adb.duckdb"):
        for call in (adb.score, lambda: adb.sql("SELECT 1")):
            with pytest.raises(adb.StoreError, match="This Python process has its own"):
                call()


def test_the_largest_run_is_shown_and_its_bound_is_the_verdicts(tgi):
    for pairs in (8, 2):
        audit(tgi, "--deletion=closure", "--pairs", pairs)
        if pairs == 8:
            finding = next(each for each in adb.check().findings if each.metric == "R")
    row = adb.score()[0]
    assert (row["pairs"], row["counted"]) == (8, finding.pairs)
    assert row["upper_bound"] == finding.upper_bound
    shown = run("score")
    assert "39.3% of 6" in shown.stdout
    assert "largest run" in shown.stderr


def test_latex_is_a_float_that_compiles(start):
    Path("mine.toml").write_text(
        'title = "50% of --max-tokens & {more}"\n[[conditions]]\npairs = 2\n'
        'deletion = ["source", "closure"]\n[[tables]]\n[[tables]]\nagainst = {deletion = "source"}'
    )
    latex = run("run", "mine.toml", "--server", start().url, "--format=latex").stdout
    outside = re.sub(r"(?s)\\begin\{table\}.*?\\end\{table\}|(?m:^%.*$)", "", latex)
    assert not outside.strip()
    assert len(set(re.findall(r"\\label\{(tab:[\w-]+)\}", latex))) == 2
    assert r"\caption{50\% of -{}-max-tokens \& \{more\}" in latex
    assert "{llrrrrrrr}" in latex
    assert "& $-$1.000 &" in latex
    latex += run("sql", "SELECT * FROM range(50)", "--format=latex").stdout
    if not shutil.which("pdflatex"):
        missing("pdflatex is not installed")
    Path("tables.tex").write_text(latex)
    paper = r"\documentclass{article}\begin{document}\input{tables}\end{document}"
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "-draftmode", paper]
    compiled = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert compiled.returncode == 0, compiled.stdout
