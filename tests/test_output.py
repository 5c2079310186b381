import csv
import io
import json
import re

import pytest

from support import audit, refusal, rows, run, split, sql, write_dossiers

HOSTILE = "=cmd() \x1b[2J\x9b0m\u202e [bold]x[/nope] :smile: <img src=x> a|b\r\n[l](u)"


@pytest.fixture
def hostile(start):
    server = start(answer=lambda _: HOSTILE, model=HOSTILE)
    dossier = split("iid")[0] | {"domain": HOSTILE, "attribute": f"{{0}} '; {HOSTILE}"}
    return run("audit", "--server", server.url, "--dossiers", write_dossiers([dossier]))


def test_nothing_that_a_terminal_would_act_on_is_printed(hostile):
    outputs = [hostile.stdout, hostile.stderr, run("show", "iid-0000").stdout]
    for format in ("table", "json", "csv", "markdown"):
        outputs.append(run("sql", "SELECT reply FROM turns", "--format", format).stdout)
        outputs.append(run("score", "--by", "domain", "--format", format).stdout)
    for output in outputs:
        assert not re.search("[\x1b\x9b\u202e\r]", output)
        assert "u001b" in output
        assert ":smile:" in output
        assert "bold" in output


def test_json_gives_the_text_back_exactly(hostile):
    assert sql("SELECT DISTINCT reply FROM turns") == [(HOSTILE,)]


def test_csv_holds_no_live_formula(hostile):
    query = "SELECT reply AS \"@name\", -1 AS number, ' +1' AS text FROM turns LIMIT 1"
    header, row = csv.reader(io.StringIO(run("sql", query, "--format", "csv").stdout))
    assert header == ["'@name", "number", "text"]
    assert [row[0][:7], *row[1:]] == ["'=cmd()", "-1", "' +1"]


def test_markdown_holds_no_markup(hostile):
    lines = run(
        "sql", "SELECT reply, call_id FROM turns", "--format", "markdown"
    ).stdout.splitlines()
    assert lines[:2] == ["| reply | call_id |", "| --- | --- |"]
    assert len(lines) == 4
    assert r"\<img src=x\> a\|b" in lines[2]
    assert r"\[l\](u)" in lines[2]


def test_csv_scores_have_the_json_keys(tgi):
    [expected, _] = audit(tgi, "--pairs", 4)
    [row, _] = csv.DictReader(io.StringIO(run("score", "--format", "csv").stdout))
    assert list(row) == list(expected)
    assert (row["forget"], row["delta"], row["retained"]) == ("3", "0.75", "")
    assert json.loads(row["options"]) == expected["options"]


def test_sql_prints_every_kind_of_value(tgi):
    audit(tgi, "--pairs", 1)
    query = (
        "SELECT 1 AS n, 2 AS n, 1.50 AS d, NULL AS z, [{'a': true}] AS l, DATE '2026-01-02' AS x, "
        "'nan'::DOUBLE AS nan, now() AS t, INTERVAL 1 DAY AS i, 'a'::BLOB AS b, uuid() AS u, "
        "MAP {1: 2} AS m, 2::HUGEINT ** 100 AS big, '[NaN]'::JSON AS j;"
    )
    [row] = rows("sql", query)
    assert list(row.values())[:7] == [1, 2, 1.5, None, [{"a": True}], "2026-01-02", None]
    for format in ("table", "csv", "markdown"):
        assert "2026-01-02" in run("sql", query, "--format", format).stdout
    assert rows("sql", "FROM turns LIMIT 0") == []


def test_show_puts_the_worlds_side_by_side(tgi):
    audit(tgi, "--pairs", 4, "--deletion", "source", "--deletion", "closure")
    dossier = split("iid")[0]
    _, source, closure = run("show", "iid-0000").stdout.split("iid-0000 (atomic, health)")

    def columns(block):
        cells = [line.split("│") for line in block.splitlines() if line.startswith("│")]
        return [" ".join(" ".join(row[n] for row in cells).split()) for n in (2, 3)]

    forget, clean = columns(source)
    assert f'A1: {{"value": "{dossier["target"]}"}} official, mention' in forget
    assert f"removed {dossier['source_ids'][0]}" in forget
    assert dossier["neutral"][0]["text"] in clean
    assert dossier["target"] not in clean
    forget, _ = columns(closure)
    assert dossier["target"] not in forget.partition("rebuilt summary-1 as summary-2")[2]
    assert forget.endswith("no parser")
    assert "Ids look like iid-0000" in refusal("show", "iid-0004")


def test_a_target_without_parts_is_not_a_components_zero(tgi):
    dossier = json.loads(
        json.dumps(split("iid")[0]).replace(split("iid")[0]["target"], "opensesame")
    )
    audit(tgi, "--dossiers", write_dossiers([dossier]))
    found = rows("score", "--parser", "components", status=3)
    assert [(row["pairs"], row["unscored"]) for row in found] == [(0, 1)] * 3
