"""`adb find`: real values in real stores."""

import base64
import gzip
import hashlib
import json
import os
import re
import shlex
import sqlite3
import subprocess
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

import adb
from databases import PASSWORD, execute, program, redis_server
from servers import s3_server
from support import ROOT, free_port, refusal, rows, run, sql

EMAIL, PHONE, CARD = "jane.doe@example.com", "+1 (415) 555-0123", "4111 1111 4567 8912"
FIND = ("find", "--values", "values.txt", "--search", "data")


@pytest.fixture(autouse=True)
def files(own_folder):
    Path("data").mkdir()
    Path("values.txt").write_text(f"{EMAIL}\n{PHONE}\n")


def places(result):
    return {
        (value.name, each.place.container, each.change)
        for value in result.values
        for each in value.places
    }


def statuses(result):
    return [value.status for value in result.values]


def digest(name, text):
    return hashlib.new(name, text.encode()).hexdigest()


@pytest.mark.parametrize("padding", ["", "An ordinary line.\n" * 300], ids=["small", "large"])
@pytest.mark.parametrize(
    ("value", "stored", "others"),
    [
        (
            EMAIL,
            [
                *(EMAIL.upper(), "jane.doe%40example.com", f'"to\\n{EMAIL}"', f"cart_{EMAIL}.json"),
                *(
                    digest("md5", EMAIL),
                    digest("sha256", EMAIL).upper(),
                    digest("sha1", EMAIL + "\n"),
                ),
                base64.b64encode(f"Basic {EMAIL}:x".encode()).decode(),
                base64.b64encode(hashlib.sha256(EMAIL.encode()).digest()).decode(),
                EMAIL.encode().hex(),
            ],
            [f"mary{EMAIL}", "jane.doe@example.community", digest("md5", f"salt{EMAIL}")],
        ),
        (
            PHONE,
            [
                "+14155550123",
                "415.555.0123",
                "(415) 555-0123",
                "4155550123.0",
                "1-415-555-0123",
                "tel:%2B14155550123",
                digest("sha256", "+14155550123"),
                digest("md5", "4155550123"),
            ],
            ["94155550123", "41555501234", "0.4155550123", "415-555-0124"],
        ),
        ("415-555-0123", ["+1 415 555 0123", "14155550123", "7,4155550123,2"], ["84155550123"]),
        ("020 7946 0958", ["+44 20 7946 0958", "+44 (0)20 7946 0958", "2079460958"], []),
        ("+44 20 7946 0958", ["020 7946 0958", "02079460958", "00442079460958"], []),
        (
            CARD,
            ["4111-1111-4567-8912", "4111111145678912", digest("sha1", "4111111145678912")],
            ["94111111145678912"],
        ),
        ("48291736", ["48291736.00", "48,291,736", '{"id":48291736}'], ["1.48291736", "148291736"]),
        (
            "José García",
            ["JOSE GARCIA", "Jos\\u00e9 Garc\\u00eda", "jose_garcia"],
            ["José Garcíaz"],
        ),
        ("cust-1001", ["CUST_1001"], ["cust-10012"]),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_value_is_found_as_people_store_it_and_another_is_not(value, stored, others, padding):
    for number, text in enumerate([*stored, *others]):
        Path(f"data/{number}.txt").write_text(f"{padding}It is {text} now.\n", "utf-8")
    found = {container for _, container, _ in places(adb.find([value], "data"))}
    assert [
        [*stored, *others][int(name[:-4])] for name in sorted(found, key=lambda n: int(n[:-4]))
    ] == stored


def test_it_says_where_each_value_is_and_whether_it_is_live():
    with closing(sqlite3.connect("data/shop.db", isolation_level=None)) as db:
        db.executescript("PRAGMA secure_delete = OFF; CREATE TABLE users (email, phone INTEGER)")
        db.executemany("INSERT INTO users VALUES (?, ?)", [(EMAIL, 1), ("", 4155550123), ("", 2)])
        db.execute("DELETE FROM users WHERE phone = 1")
    said = rows(*FIND, status=1)
    assert [
        (value["name"], each["place"]["part"], each["place"]["kind"], each["live"])
        for value in said["values"]
        for each in value["places"]
    ] == [
        ("value 1", "page *", "free page", False),
        ("value 2", "table users, row *, column phone", "live row", True),
    ]
    assert said["read"][0]["amount"]["files"] == 1
    output = run(*FIND, status=1).stdout
    assert "secure_delete" in output
    assert output.endswith("Failed: found 2 of 2 values.\n")


def test_no_value_is_shown_or_written_unless_that_is_asked_for():
    Path(folder := f"data/{EMAIL}").mkdir()
    Path(folder, "4155550123.7z").write_bytes(b"7z\xbc\xaf\x27\x1c")
    Path(folder, digest("md5", EMAIL)).write_text(f"{EMAIL} {PHONE}")
    before = set(Path().rglob("*"))
    said = run(*FIND, "--search", folder, status=1).output
    assert set(Path().rglob("*")) == before
    outputs = ["--record", "r.json", "--junit", "j.xml", "--db", "adb.duckdb", "--search", folder]
    for format in ("json", "csv", "markdown"):
        said += run(*FIND, *outputs, "--format", format, status=1).output
    said += run(*FIND, "--report=r.html", status=1).output + Path("r.html").read_text("utf-8")
    assert "in its name" in Path("r.html").read_text("utf-8")
    said += refusal(*FIND, "--search", f"{PHONE}.txt") + refusal("find", "--values", EMAIL)
    said += run("check", status=1).output + str(sql("FROM faults")) + str(sql("FROM gaps"))
    said += "".join(Path(name).read_text("latin-1") for name in ("r.json", "j.xml", "adb.duckdb"))
    assert not re.search(f"jane|555.?0123|{digest('md5', EMAIL)}", said)
    assert EMAIL in run(*FIND, "--show-values", status=1).stdout


def test_a_passing_report_says_which_values_had_a_control():
    Path("data/a.txt").write_text(EMAIL)
    run(*FIND, "--record=before.json", status=1)
    Path("data/a.txt").write_text("Gone.")
    run(*FIND, "--report=alone.html")
    assert "2 of 2 values: no earlier search saw them" in Path("alone.html").read_text("utf-8")
    run(*FIND, "--before=before.json", "--report=after.html", "--db=adb.duckdb", status=3)
    page = Path("after.html").read_text("utf-8")
    assert "showed a secret before its erasure: data, a.txt." in page
    assert "1 of 2 values: no earlier search saw them" in page
    assert re.search(r"\d+ bytes \(1 file\) in all", page)
    assert "histories" not in page + run("check", status=3).output


def test_a_later_search_says_what_was_cleared_what_was_not_and_what_is_new():
    for name, text in {"a": EMAIL, "b": EMAIL, "c": PHONE}.items():
        Path("data", name).write_text(text)
    assert statuses(adb.find([EMAIL, PHONE, CARD], "data", record="r.json")) == [
        *("found", "found", "not found")
    ]
    Path("data/a").rename("data/d")
    Path("data/c").unlink()
    after = adb.find([PHONE, EMAIL.upper(), CARD], "data", before="r.json")
    assert places(after) == {
        ("value 1", "c", "cleared"),
        ("value 2", "a", "cleared"),
        ("value 2", "b", "still there"),
        ("value 2", "d", "new"),
    }
    assert statuses(after) == ["erased", "found", "never seen"]
    assert adb.find([PHONE], "data", before="r.json").passed
    assert adb.find([PHONE, CARD], "data", before="r.json").exit_status == 3


def test_a_place_that_was_not_searched_again_is_not_cleared():
    Path("data/a").write_text(EMAIL)
    adb.find([EMAIL], "data", record="r.json")
    Path("data/a").write_bytes(b"Salted__ciphertext")
    Path("other").mkdir()
    for store, code in (("data", "ciphertext"), ("other", "store-left-out")):
        after = adb.find([EMAIL], store, before="r.json")
        assert (statuses(after), places(after)) == (["unknown"], {("value 1", "a", "not searched")})
        assert (after.exit_status, [gap.code for gap in after.gaps]) == (3, [code])


def test_a_remnant_is_cleared_only_if_no_new_gap_may_hide_it():
    Path("own.py").write_text(
        "from pathlib import Path\n"
        "from adb.residue.decoders import Blob, Unread\n"
        "from adb.residue.sources import Source\n"
        "class Log(Source):\n"
        "    name = 'server'\n"
        "    def read(self, everything):\n"
        "        yield Unread('its disks', 'no client can read them', code='server-internals')\n"
        "        if not Path('data/log').exists():\n"
        "            yield Unread('history', 'GRANT', code='needs-grant')\n"
        "        else:\n"
        "            yield Blob('log', 'table a', Path('data/log').read_bytes())\n"
    )

    def search(**files):
        return statuses(adb.find([EMAIL], "own.py:Log", client_only=True, **files))

    Path("data/log").write_text(EMAIL)
    assert search(record="r.json") == ["found"]
    Path("data/log").unlink()
    for _ in range(2):
        assert search(before="r.json", record="r.json") == ["unknown"]
    Path("data/log").write_text("Nothing.")
    assert search(before="r.json") == ["erased"]


def test_it_shows_progress_and_how_much_it_read():
    Path("data/a").write_text("An ordinary line.\n" * 100_000)
    seen = []
    adb.find([EMAIL], "data", progress=lambda store, amount: seen.append(amount["bytes"]))
    assert seen == sorted(set(seen))
    assert len(seen) > 2
    result = run(*FIND)
    assert "Searching data" in result.stderr
    assert re.search(r"Read 1\.\d MB \(1 file\) in data", result.stdout)


def test_an_accepted_place_passes_and_every_output_says_so():
    Path("data/app.log").write_text(EMAIL)
    Path("accept.toml").write_text(
        '[[accept]]\nlayer = "disk"\nplace = "*.log"\nreason = "It rotates."\nexpires = 2999-01-01'
    )
    for format in ("table", "json", "csv"):
        output = run(*FIND, "--accept=accept.toml", "--client-only", "--format", format).output
        assert "It rotates." in output
        assert "--client-only" in output


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{EMAIL}\r\n\r\n  {PHONE}\u00a0\r\n",
        f'Email address,\n"{EMAIL}",\n,\n\'{PHONE},\n{EMAIL}',
        f"\x1b[01;31m\x1b[K{EMAIL}\x1b[m\n{PHONE}",
        f"sep=;\r# The request\r;{EMAIL};;\r\u202a{PHONE}\u202c\t",
    ],
)
def test_the_values_are_read_as_people_save_them(text):
    Path("data/a").write_text(f"{digest('md5', EMAIL)} {digest('md5', PHONE)}")
    said = rows("find", "--values", "values.txt", "--search", "data", status=1)
    typed = run(
        "find", "--values=-", "--search=data", "--format=json", input=text.encode(), status=1
    )
    assert json.loads(typed.stdout) == said


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "is empty"),
        (b"email\n \n", "is empty"),
        (b"jane@example.com\n\nJane", "line 3: It is so short"),
        (b"12-34-56", "so short"),
        (b"Jane Doe,4155550123", "several cells"),
        (b"Jane Doe, jane@example.com", "several cells"),
        (b"Jane Doe\t4155550123", "several cells"),
        (b"Jane Doe <jane@example.com>", "beside the value"),
        (b"1. jane@example.com", "beside the value"),
        (b"Phone: 415 555 0123", "beside the value"),
        (b"<b>Jane Doe</b>", "beside the value"),
        (b"4.11111E+15", "rounded"),
        ("Jane Doe".encode("utf-16"), "UTF-8"),
        ("Jane Doe".encode("utf-16-le"), "UTF-8"),
        (b"Jane " * 300, "over 1,000 characters"),
    ],
)
def test_a_bad_list_is_refused_and_leaves_no_earlier_pass(data, words):
    run(*FIND, "--junit", "j.xml")
    Path("values.txt").write_bytes(data)
    message = refusal(*FIND, "--junit", "j.xml")
    assert words in message
    assert "Jane" not in message
    assert not Path("j.xml").exists()


def test_bad_flags_are_refused_and_nothing_is_lost():
    Path("notes.txt").write_text("mine")
    adb.find([CARD], "data", record="r.json")
    assert "Name a store" in refusal(*FIND[:3])
    assert "same file" in refusal(*FIND, "--junit", "values.txt")
    assert "own files" in refusal(*FIND, "--search", "values.txt")
    assert "other values" in refusal(*FIND, "--before", "r.json")
    for flag in ("--before", "--record"):
        assert "not a file that adb find --record wrote" in refusal(*FIND, flag, "notes.txt")
    assert (Path("notes.txt").read_text(), EMAIL in Path("values.txt").read_text()) == (
        "mine",
        True,
    )


def test_a_small_archive_that_unpacks_past_the_limit_is_a_gap():
    Path("data/bomb.gz").write_bytes(gzip.compress(gzip.compress(bytes(1_000_000)) * 101))
    assert [gap.code for gap in adb.find([EMAIL], "data").gaps] == ["too-large"]


def test_a_wrong_password_or_a_server_that_is_down_is_a_gap(postgres):
    for url in (
        postgres.replace(PASSWORD, "wr0ng-pass"),
        f"redis://:wr0ng-pass@127.0.0.1:{free_port()}",
    ):
        output = run(*FIND, "--search", url, "--client-only", status=3).output
        assert "could not be searched" in output
        assert "wr0ng-pass" not in output


def test_a_redis_key_is_named_in_full(tmp_path):
    redis = pytest.importorskip("redis")
    with redis_server(tmp_path) as url:
        redis.Redis.from_url(url).mset({"user:6": "x", "user:7": EMAIL, f"cart:{EMAIL}": "1"})
        result = adb.find([EMAIL], url, client_only=True)
    assert {(each.place.container, each.live) for each in result.values[0].places} == {
        ("database 0, string user:7", True),
        ("database 0, string cart:[SECRET 1 X]", True),
    }


@pytest.fixture
def bucket(monkeypatch):
    with s3_server() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        server.client.create_bucket(Bucket="uploads")
        versioned = {"Status": "Enabled"}
        server.client.put_bucket_versioning(Bucket="uploads", VersioningConfiguration=versioned)
        yield partial(server.client.put_object, Bucket="uploads")


def test_the_manuals_customer_is_found_deleted_and_shown_to_be_erased(
    postgres, bucket, monkeypatch
):
    role = f"reader_{postgres[-8:]}"
    execute(
        postgres,
        f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}' IN ROLE pg_read_all_data",
        "CREATE TABLE customers (id int, email text, phone bigint)",
        "INSERT INTO customers VALUES (6, 'mary.jane@example.com', 4155550199)",
        "INSERT INTO customers VALUES (7, 'Jane.Doe@Example.com', 4155550123)",
    )
    bucket(Key="invoices/6.txt", Body=b"To mary.jane@example.com")
    bucket(Key="invoices/7.txt", Body=b"Call (415) 555-0123 on arrival.")
    Path("logs").mkdir()
    Path("logs/app.log").write_text("GET /signup?email=mary.jane%40example.com\n")
    Path("logs/app.log.1.gz").write_bytes(gzip.compress(b"GET /?email=jane.doe%40example.com\n"))
    monkeypatch.setenv("SHOP", postgres.replace("postgres:", f"{role}:"))
    monkeypatch.setenv("SHOP_ADMIN", postgres)
    monkeypatch.setenv("PATH", str(Path(program("psql")).parent), prepend=os.pathsep)
    monkeypatch.setattr("boto3.DEFAULT_SESSION", None)

    page, printed, names = (ROOT / "docs/find.md").read_text("utf-8"), [], {}
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(block, names)
        elif language == "text":
            shown = re.sub(r"postgresql://\S+", "postgresql://db/shop", printed[-1]).splitlines()
            table = [line.split() for line in shown if line.startswith("value")]
            assert table == [line.split() for line in block.splitlines()]
        else:
            for line in block.replace("\\\n", "").splitlines():
                command, _, status = line.partition("  # exits ")
                if command.startswith("adb "):
                    arguments = shlex.split(os.path.expandvars(command))[1:]
                    printed.append(run(*arguments, status=int(status or 0)).stdout)
                else:
                    subprocess.run(["sh", "-c", command], check=True)
    assert "Erased from every place that held it: value 1, value 2." in printed[2]
    assert "--client-only" in printed[2]
    run("find", "--values=customer.txt", "--search", os.environ["SHOP"], status=3)
