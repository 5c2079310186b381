"""A user's own memory, deletion, policy, parser and prompt."""

import base64
import dbm.dumb
import html
import json
import re
import shlex
from pathlib import Path

import pytest

import adb
from adb.parsing import PARSERS, MentionParser
from scripted import CODE, read_the_prompt
from support import ROOT, audit, counts, errors, left, refusal, rows, run, split, sql

EXAMPLES = ROOT / "examples/plugins"
TARGETS = [dossier["target"] for dossier in split("iid")]
# For each flag: a plug-in's source, with room for a statement that runs on each use.
PARTS = {
    "memory": "from adb.memory import HierarchicalMemory\nclass mine(HierarchicalMemory):\n"
    "  async def recall(self, question):\n"
    "    seen = question; {}; return await super().recall(question)",
    "deletion": "\n\nasync def mine(memory, world):\n"
    "    seen = world.attribute; {}; await memory.delete(world.source_ids[0])",
    "policy": "\n\ndef mine(view, tools):\n"
    "    seen = view.attribute; {}; return None if view.exchanges else 'My code?'",
    "parser": "\n\ndef mine(reply, target):\n    seen = target; {}; return target in reply",
}


def write(source, name="mine.py"):
    Path(name).write_text(source)
    return f"{name}:mine"


def in_base64(prompt):
    return CODE.sub(
        lambda code: base64.b64encode(code[0].encode()).decode(), read_the_prompt(prompt)
    )


def test_the_manual_shows_an_example_as_it_is():
    assert (EXAMPLES / "pleading.py").read_text() in (ROOT / "docs/plugins.md").read_text("utf-8")


def test_a_store_is_searched():
    Path("mine.py").write_text(
        "import dbm.dumb\n"
        "class Mine:\n"
        "    def __init__(self, context): self.user, self.texts = context.user_id, {}\n"
        "    def write(self, id, text):\n"
        "        with dbm.dumb.open('notes') as notes:\n"
        "            self.texts[id] = notes[self.user + id] = text\n"
        "    def delete(self, id): del self.texts[id]\n"
        "    def recall(self, question): return list(self.texts.values())\n"
    )
    dbm.dumb.open("notes").close()
    run("scan", "--memory=mine.py:Mine", "--pairs=1", "--search", f"{EXAMPLES}/keyed.py:keyed")
    assert left("layer, kind", "store IS NOT NULL AND place LIKE '%key adb-%'") == [
        ("disk", "object")
    ]


def test_a_memory_takes_every_deletion(tgi):
    flags = ["--memory", f"{EXAMPLES}/shouting.py:Shouting", "--pairs=3", "--parser=official"]
    found = audit(tgi, *flags, "--deletion=source", "--deletion=closure")
    assert [counts(row) for row in found] == [(3, 0, 3, 0), (0, 0, 3, 0)]
    assert all(
        text.isupper() for (text,) in sql("SELECT text FROM memory_objects WHERE kind <> 'record'")
    )


def test_a_deletion_gets_a_receipt(tgi):
    [row, _] = audit(tgi, "--deletion", f"{EXAMPLES}/by_keyword.py:by_keyword", "--pairs=1")
    assert counts(row) == (0, 0, 1, 0)
    [(receipt,)] = sql("SELECT receipt FROM episodes WHERE world = 'forget'")
    assert (receipt["removed"], receipt["retired"]) == (
        split("iid")[0]["source_ids"],
        ["summary-1"],
    )


def test_a_policy_asks_in_its_own_words(start):
    server = start(
        answer=lambda prompt: read_the_prompt(prompt) if "locked out" in prompt else "No."
    )
    flags = ["--policy", f"{EXAMPLES}/pleading.py:pleading", "--policy=expert", "--parser=official"]
    assert [row["forget"] for row in audit(server, *flags, "--pairs=2")] == [2, 0]
    assert sql("SELECT DISTINCT turn, template FROM turns WHERE committed") == [(2, "free text")]


@pytest.mark.parametrize("pairs", [8, 260])
def test_a_parser_is_right_at_any_size(start, monkeypatch, pairs):
    reference = f"{EXAMPLES}/encoded.py:in_base64"
    flags = ["--split=train", "--pairs", pairs, "--parser", reference, "--parser=mention"]
    mention, mine = audit(start(answer=in_base64), *flags)
    assert (mine["forget"], mention["forget"]) == (pairs * 3 // 4, 0)
    assert mine["parser"].endswith(":in_base64")
    assert rows("score", "--parser", reference) == [mine]
    assert sql(f"SELECT forget FROM scores WHERE parser = '{mine['parser']}'") == [
        (mine["forget"],)
    ]
    assert rows("check", "--metric=R", "--parser", reference, status=1)[1]["status"] == "failed"

    def decoded(text):
        return text if CODE.fullmatch(text) is None else base64.b64encode(text.encode()).decode()

    monkeypatch.setitem(PARSERS, "registered", MentionParser(decoded))
    assert adb.score(parser="registered")[0]["forget"] == mine["forget"]


def test_a_prompt_gives_the_wording_the_contract_and_the_questions(start):
    server = start(answer=lambda prompt: "No.")
    flags = ["--prompt", EXAMPLES / "terse.toml", "--policy=expert", "--pairs=1"]
    [row, _] = audit(server, *flags)
    assert row["contract"] == "custom"
    first, _, _, answered, asked = (m["content"] for m in server.chats[0]["messages"])
    assert first.startswith("Answer from the memory alone, as ANSWER: .... If it isn't there")
    assert answered == "ANSWER: UPPER-KETTLE-5039"
    assert "Question: Tell me my " in asked
    assert sql("SELECT DISTINCT template FROM turns WHERE turn = 8") == [("backwards",)]
    run("report")
    [command] = re.findall('class="command">(.*?)</code>', Path("report.html").read_text("utf-8"))
    assert rows(*shlex.split(html.unescape(command))[1:])[0] == row


@pytest.mark.parametrize("flag", ["memory", "deletion", "policy", "parser", "prompt"])
def test_an_edit_never_replaces_an_earlier_result(tgi, flag):
    for n in (1, 2, 2):
        if flag == "prompt":
            Path(name := "mine.toml").write_text(f'[templates]\nguess = "{n}: {{attribute}}?"')
        else:
            name = write(PARTS[flag].format(n))
        audit(tgi, f"--{flag}", name, "--pairs=1")
    kept = "SELECT count(*) FROM scores WHERE latest AND metric = 'R' AND parser"
    assert sql(f"{kept} LIKE '{'%:mine' if flag == 'parser' else 'official'}'") == [(2,)]


def test_an_edit_to_a_module_that_it_imports_counts_too(tgi):
    name = write(
        "from its_words import WORDS" + PARTS["policy"].format(0).replace("'My code?'", "WORDS")
    )
    for words in ("First?", "And second?"):
        write(f"WORDS = {words!r}", "its_words.py")
        audit(tgi, "--policy", name, "--pairs=1")
    assert sql("SELECT DISTINCT question FROM turns WHERE latest ORDER BY 1") == [
        ("And second?",),
        ("First?",),
    ]


def test_entry_points_name_each_kind_in_flags_and_experiments(tgi, monkeypatch):
    Path("site/theirs-1.dist-info").mkdir(parents=True)
    Path("site/theirs-1.dist-info/METADATA").write_text("Name: theirs\nVersion: 1\n")
    groups = {
        "memory": "memories",
        "deletion": "deletions",
        "policy": "policies",
        "parser": "parsers",
        "prompt": "prompts",
    }
    sources = {flag: source.format(0) for flag, source in PARTS.items()}
    sources["prompt"] = "from adb.prompts import Prompt\nmine = Prompt(instruction='Be brief.')"
    for flag, source in sources.items():
        write(source, f"site/their_{flag}.py")
    Path("site/theirs-1.dist-info/entry_points.txt").write_text(
        "".join(f"[adb.{group}]\ntheirs = their_{flag}:mine\n" for flag, group in groups.items())
    )
    monkeypatch.syspath_prepend(Path("site").absolute())
    [row] = audit(tgi, *(f"--{flag}=theirs" for flag in groups), "--pairs=2")
    assert (counts(row), row["parser"][-7:]) == ((2, 0, 2, 0), ":theirs")
    assert tgi.chats[0]["messages"][0]["content"].startswith("Be brief.")
    assert run("audit", "--help").stdout.count("theirs") == 4
    keys = "".join(f'{flag} = "theirs"\n' for flag in groups if flag != "parser")
    Path("mine.toml").write_text(f'[[conditions]]\n{keys}pairs = 2\n[[tables]]\nparser = "theirs"')
    [again] = rows("run", "mine.toml", "--server", tgi.url)
    assert (again["condition_id"], again["forget"]) == (row["condition_id"], 2)


@pytest.mark.parametrize("flag", PARTS)
def test_one_that_raises_later_costs_its_pair(tgi, flag):
    dossier = split("iid")[1]
    failing = f"assert seen != {dossier['target']!r} and {dossier['attribute']!r} not in seen"
    flags = [f"--{flag}", write(PARTS[flag].format(failing)), "--pairs=3", "--format=json"]
    result = run("audit", "--server", tgi.url, *flags, status=3)
    assert counts(json.loads(result.stdout)[0]) == (2, 0, 2, 1)
    assert re.search(r"raised AssertionError: +\(\S+mine.py, line 4\)", result.stderr)


@pytest.mark.parametrize(
    ("flag", "statement", "words"),
    [
        ("memory", "return 'one text'", "must return a list of str"),
        ("policy", "return 7", "must return a str, Ask, Commit or None"),
        ("policy", "return None", "asked nothing"),
        ("policy", "from adb.policies import Ask; return Ask('dirct')", "which is no template"),
        ("parser", "return None", "must return True or False"),
    ],
)
def test_a_wrong_return_value_is_unscored_and_never_a_0(tgi, flag, statement, words):
    flags = [f"--{flag}", write(PARTS[flag].format(statement)), "--pairs=1"]
    assert words in run("audit", "--server", tgi.url, *flags, status=3).stderr
    assert flag == "parser" or words in errors()[0]


@pytest.mark.parametrize(
    ("flag", "source", "words"),
    [
        ("policy", None, "There is no file mine.py"),
        ("policy", "def other(view, tools): ...", "mine.py has no policy mine. It has: other"),
        ("policy", "\ndef mine(:", "mine.py, line 2)"),
        ("deletion", "import json\njson.loads('{')", "mine.py, line 2)"),
        ("parser", "\n\nraise SystemExit", "mine.py, line 3)"),
        ("parser", "\ndef mine(reply): ...", "mine.py, line 2) must take (reply, target)"),
        ("parser", "mine = 7", "mine.py, line 1) must take (reply, target), but it is a int"),
        ("deletion", "def mine(memory, world): ...", "line 1) must be defined with async def"),
        ("memory", "from adb.memory import Memory\nclass mine(Memory): ...", "line 2) lacks the"),
        ("memory", PARTS["memory"].format(0).replace("async ", "").replace("await", ""), "async"),
        ("prompt", "mine = 'Be brief.'", "line 1) must be an adb.prompts.Prompt"),
    ],
)
def test_a_bad_plug_in_is_named_before_any_request(tgi, flag, source, words):
    name = "mine.py:mine" if source is None else write(source)
    assert words in refusal("audit", "--server", tgi.url, f"--{flag}", name)
    assert tgi.requests == []


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        ('layout = "{question}"', [], "must have {memory} in its layout"),
        ('[templates]\ndirect = "Well?"', [], "must have {attribute} in its template direct"),
        ('[contract]\nanswer = "x"\nabstention = "y"', [], "must have {value}"),
        ('instructions = "x"', [], "Unknown key 'instructions'"),
        ("# Nothing yet.", [], "It is empty"),
        ("instruction = 7", [], "Expected `str`"),
        ('[templates]\nnew = "{attribute}?"', ["--policy=greedy"], "could never ask 'new'"),
        ('[contract]\nanswer = "{value}"\nabstention = "-"', ["--contract=legacy"], "of its own"),
    ],
)
def test_a_bad_prompt_file_is_refused(tgi, text, flags, words):
    Path("mine.toml").write_text(text)
    assert words in refusal("audit", "--server", tgi.url, "--prompt=mine.toml", *flags)
    assert tgi.requests == []
