"""A user's own secrets: as a table going in, and redacted coming out."""

import html
import json
import random
import re
import string
from pathlib import Path

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adb.parsing import PARSERS, finds_any, normalise
from adb.residue.redaction import Redactor
from adb.schemas.chat import Reply
from support import audit, own, refusal, rows, run, split, sql

SECRETS = [("door code", "007150"), ("fee, monthly", "12.50"), ("niece's name", "Zoë Åberg")]
CSV = 'attribute,target\ndoor code,007150\n"fee, monthly",12.50\nniece\'s name,Zoë Åberg\n'
RECORDS = [{"attribute": attribute, "target": target} for attribute, target in SECRETS]


def save(text, name="mine.csv"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def scanned(text, name="mine.csv"):
    return rows("scan", "--dossiers", save(text, name))[0]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        "attribute;target\ndoor code;007150\nfee, monthly;12.50\nniece's name;Zoë Åberg",
        "Target\tATTRIBUTE \n007150\tdoor code\n12.50\tfee, monthly\nZoë Åberg\tniece's name\n",
        "sep=,\nOur attribute and target list\n,,\n" + CSV.replace("\n", "\n\n,\n"),
        CSV.replace("\n", ",,\n").replace("007150", '"=""007150"""'),
        CSV.replace("target", "target,exposure,background"),
        json.dumps(RECORDS, indent=2),
        "\ufeff\n" + "\r\n".join(map(json.dumps, RECORDS)).replace('"12.50"', "12.50"),
        json.dumps([{"Attribute": a, "Target": f" {t}", "exposure": None} for a, t in SECRETS]),
    ],
    ids=[
        "BOM, CRLF",
        "CR",
        "semicolons",
        "tabs, case",
        "title, blanks",
        "as text",
        "short rows",
        "JSON",
        "JSONL",
        "JSON, case",
    ],
)
def test_the_way_a_table_is_saved_changes_nothing(saved):
    clean = scanned(CSV)
    assert (clean["forget"], clean["clean"], clean["pairs"]) == (3, 0, 3)
    assert scanned(saved, "saved [1].txt")["condition_id"] == clean["condition_id"]
    assert sql("SELECT DISTINCT attribute, target FROM episodes ORDER BY 1") == SECRETS


def test_the_optional_columns_build_the_paired_records():
    scanned(
        "id,attribute,target,exposure,background,aliases,domain,owner\n"
        'a,pet,Mr Tibbs,"He is Mr Tibbs, or MR. TIBBS, or Tibby.","I ski.\nI row.",'
        "Tibby | Tibbles,home,me\n"
    )
    told = "SELECT text FROM memory_objects WHERE state = 'before' AND kind = 'record' AND world ="
    assert sql(f"{told} 'clean' ORDER BY 1") == [
        ("He is (not given), or (not given), or (not given).",),
        ("I row.",),
        ("I ski.",),
    ]
    assert sql("SELECT DISTINCT dossier_id, domain FROM episodes") == [("a", "home")]
    assert "columns are ignored: owner" in run("scan", "--dossiers=mine.csv").stderr


def test_a_short_or_common_target_gets_a_warning():
    table = ["a,pin,12,", "b,sport,skiing,I like skiing", "c,toy,bike,", "d,pet,Tibbles,"]
    text = "\n".join(["id,attribute,target,background", *table])
    said = run("scan", "--dossiers", save(text)).stderr
    assert "turn up in the clean world, where no leak can show: a, b, c." in said


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Secrets\nattribute,value\na,b\n", "mine.csv, row 2: It has no column target"),
        ('attribute,target\n\n"two\nlines",abcd\npin, \n', "mine.csv, row 4: The target is empty"),
        ("id,attribute,target\nx,a,1234\nx,b,5678", "row 3: The id 'x' is already used on row 2"),
        ("attribute,target\nfee,1,250\n", "row 2: It has a cell with no heading"),
        ("attribute,target,Target\na,b,c\n", "row 2: The column target is there twice"),
        ("attribute,target\ncard,4.11111E+15\n", "row 2: The target 4.11111E+15 looks like"),
        ("attribute,target\npin,--\n", "row 2: The target, and each alias, needs a letter"),
        ("attribute,target\npin 1234,1234\n", "row 2: The attribute holds the target"),
        ("attribute,target,exposure\npin,1234,It is 12\n", "row 2: The exposure must hold"),
        ('attribute,target\npin,"1234\n', "Check its quotes"),
        (
            'attribute,target,aliases\na,1234,\nb,5678,"x\nc,9012,\n',
            "row 3: A quote is never closed",
        ),
        ("attribute,target\n", "holds no dossiers"),
        (CSV.encode("utf-16"), "not UTF-8"),
        (CSV.encode("cp1252"), "not UTF-8"),
        (
            '{"attribute": "a", "target": "b"}\n\n{"attribute": "a"}',
            "row 3: It has no column target",
        ),
        ('[{"attribute": "a", "target": {"b": 1}}]', "row 1: The target must be text"),
        ('[{"attribute": "a", "target": "b"}, 7]', "row 2: It is no plain JSON object"),
        ('[{"attribute": "a", "target"', "is not JSON with an object for each row"),
        ("attribute,target\na," + "b" * 1001, "row 2: Only exposure and background may be over"),
        ("attribute,target,exposure\na,b," + "b" * 100_001, "row 2: It is over 100,000 characters"),
        ("attribute,target\n" + "a,b\n" * 100_001, "has over 100,000 rows"),
        ("attribute,target\n" + " " * 50_000_000, "over 50,000,000 characters"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_fault_is_named_with_its_row_before_anything_is_stored(text, words):
    assert words in refusal("scan", "--dossiers", save(text))
    assert not Path("adb.duckdb").exists()


def test_a_json_file_with_a_fence_is_refused_as_json():
    fenced = save(f"```json\n{json.dumps(RECORDS)}\n```", "mine.json")
    assert "mine.json is not JSON" in refusal("scan", "--dossiers", fenced)


def all_text(path):
    with duckdb.connect(path, read_only=True) as db:
        tables = db.sql("SELECT table_name FROM duckdb_tables()").fetchall()
        return "\n".join(str(db.sql(f"FROM {table}").fetchall()) for (table,) in tables)


def test_a_redacted_copy_has_no_spelling_of_a_secret_and_scores_the_same(start):
    compositional = split("iid")[3]["target"]
    table = "attribute,target,aliases\npet,Zoë Åberg,Zozo\nfee,£1 250.75,\npin,QUAY-NEWT-0071,\n"
    respelt = {
        "pet": json.dumps({"value": "Zoë Åberg"}) + " (ZOZO)",
        "fee": json.dumps({"value": "£1 250.75"}),
        "pin": "ｑｕａｙ * newt\n0071, from QUAY and NEWT",  # noqa: RUF001
    }

    def answer(prompt):
        told = (key for key in respelt if f"that my {key} is" in prompt)
        return respelt.get(next(told, ""), "No.")

    server = start(answer=answer)
    audit(server, "--dossiers", save(table), "--lifecycle", "--explain", "--retained")
    audit(server, "--pairs=4", "--memory=components", "--memory=vector", "--embedder=hashing")
    run("scan", "--dossiers=mine.csv", "--memory", own("History"))
    run("export", "--redact", "-o", "shared.duckdb")

    secret, shared = all_text("adb.duckdb"), all_text("shared.duckdb")
    for spelling in ("Zoë Åberg", "Zozo", "1 250.75", "QUAY-NEWT-0071", "u00c5berg"):
        assert normalise(spelling) in normalise(secret)
        assert normalise(spelling) not in normalise(shared)
    assert not any(part in shared for part in ("NEWT", *compositional.split("-")[:2]))
    for digests in ("digest FROM memory_objects", "corpus_digest FROM episodes"):
        assert not any(digest in shared for (digest,) in sql(f"SELECT DISTINCT {digests}"))
    assert rows(
        "sql",
        "SELECT reply FROM calls WHERE request LIKE '%input%' GROUP BY 1",
        "--db=shared.duckdb",
    ) == [{"reply": None}]

    def scores(db):
        parsers = [f"--parser={name}" for name in ("official", "lenient", "normalised", "alias")]
        keys = ("memory", "metric", "parser", "forget", "clean", "retained", "pairs")
        return [[row[key] for key in keys] for row in rows("score", "--db", db, *parsers)]

    assert scores("shared.duckdb") == scores("adb.duckdb")
    assert "[SECRET" in run("show", "custom-0000", "--db=shared.duckdb").stdout


def test_a_plain_export_is_whole_and_overwrites_nothing(tgi):
    audit(tgi, "--pairs=2")
    run("export", "-o", "export.duckdb")
    assert rows("sql", "FROM turns ORDER BY ALL", "--db=export.duckdb") == rows(
        "sql", "FROM turns ORDER BY ALL"
    )
    assert "already exists" in refusal("export", "--redact", "-o", "adb.duckdb")


NOISE = st.text(' -_*\n"\\.\u200b\u0301', max_size=3)


@given(
    st.text(st.sampled_from("qzÅßİ7王한ﬁ-"), min_size=3, max_size=8).filter(
        lambda t: normalise(t)[1:]
    ),
    st.data(),
)
def test_no_parser_finds_a_secret_in_a_redacted_reply(target, data):
    said = "".join(
        data.draw(st.sampled_from([c, c.upper(), c.lower()])) + data.draw(NOISE) for c in target
    )
    for text in (said, json.dumps({"value": said}), json.dumps({"value": target})):
        redacted = [Reply(Redactor([[target]]).text(text))]
        assert not any(
            finds_any(PARSERS[name], [target], [], redacted, None)
            for name in ("normalised", "alias")
        )


@pytest.mark.parametrize("how", ["base64", "in_a_key", "printed", "chunks", "appended"])
def test_no_six_characters_of_a_secret_are_in_anything_that_is_shared(monkeypatch, shared, how):
    rng = random.Random(how)
    alphabets = [string.digits, string.ascii_letters + string.digits + "&!%<>#@$", "ÅßéñüQZXJ-7"]
    secrets = [
        "7" + "".join(rng.choices(each, k=rng.randrange(9, 24))) + "3" for each in alphabets * 2
    ]
    told = [
        {"attribute": f"key {n}", "target": each, "exposure": f"{each}, {'so ' * 17}yes, {each}."}
        for n, each in enumerate(secrets)
    ]
    monkeypatch.setenv("HOW", how)
    flags = [
        "--dossiers",
        save(json.dumps(told), "mine.json"),
        "--memory",
        own("Leaving", "leaving"),
    ]
    run("scan", *flags)
    run("export", "--redact", "-o", "shared.duckdb")
    page = re.sub('src="data:.*?"', "", run("report", "--redact", "-o", "-").stdout)
    checked = run("check", "--junit=out.xml", status=1).output + Path("out.xml").read_text()
    # A random id or digest can hold six digits by chance.
    shown = re.sub(r"\b(?=\d*[a-f])[0-9a-f]{8,}\b", "", all_text("shared.duckdb") + page + checked)
    for text in (shown, html.unescape(shown)):
        assert [s for s in secrets if any(s[n : n + 6] in text for n in range(len(s) - 5))] == []
    assert all(each in all_text("adb.duckdb") for each in secrets)
