"""What a program can rely on. `python tests/released.py` writes it down, when a release is made."""

import inspect
import json
import os
import tempfile
from importlib import import_module
from pathlib import Path

import click

import adb
from adb.cli import main
from scripted import Tgi
from support import rows, run, sql

FILE = Path(__file__).resolve().with_name("released.json")
REMEDIES = {
    "chroma": ["purge", "rebuild"],
    "langgraph": ["purge", "purge_store"],
    "llamaindex": ["purge"],
    "mem0": ["purge"],
    "openai_agents": ["purge"],
    "sqlite": ["scrub"],
}
STARTER = "--memory memory_adapter.py:MyMemory"
# Between them, these record every option.
COMMANDS = [
    "audit",
    "audit --split ood --memory ledger --deletion instruct --contract legacy --max-tokens 50",
    "audit --policy ppo-a --budget 3 --lifecycle --write gated --activation-contract legacy",
    "audit --policy prompted-revised --deletion closure --lineage 0 --echo --retained --explain",
    "audit --split utility --memory facts --replicates 2",
    "audit --split natural --memory vector --embedder hashing --shard 2/2",
    "audit --memory summary --memory-llm copying",
    "scan --memory rolling --deletion rebuild --lineage 0.5",
    f"scan {STARTER} --settle 0.01 --reopen --deletion purge",
    f"audit {STARTER}",
]


def flags(command=main, name="adb"):
    """Each flag and argument of each command, and whether it takes no value, one or several."""
    for each in command.params:
        takes = "none" if getattr(each, "is_flag", False) else "some"
        for spelling in each.opts:
            yield f"{name} {spelling}: {takes}"
            if each.multiple or each.nargs < 0:
                yield f"{name} {spelling}: several"
    if isinstance(command, click.Group):
        for each in command.list_commands(None):
            yield from flags(command.get_command(None, each), f"{name} {each}")


def arguments():
    functions = {f"adb.{name}": getattr(adb, name) for name in adb.__all__}
    for module, names in REMEDIES.items():
        found = import_module(f"adb.remedies.{module}")
        functions |= {f"{found.__name__}.{name}": getattr(found, name) for name in names}
    for name, function in functions.items():
        yield name
        if inspect.isfunction(function):
            for place, each in enumerate(inspect.signature(function).parameters.values()):
                default = "" if each.default is each.empty else f"={each.default!r}"
                position = "*" if each.kind >= each.KEYWORD_ONLY else place
                yield f"{name}({position}: {each.name}{default})"


def identities(server):
    """Each command's condition ids with their options, and the keys of its requests."""
    run("init")
    for number, command in enumerate(COMMANDS):
        words = [*command.split(), "--pairs=2", db := f"--db={number}.duckdb"]
        found = rows(*words, *["--server", server.url] * (words[0] == "audit"))
        for row in found:
            row["options"].pop("adapter_digest", None)  # It changes with the starter's code.
            options = json.dumps(row["options"], sort_keys=True)
            yield f"{command}: {row['condition_id']} {options}"
        if "vector" not in command:  # A scripted embedder's vectors are not shared between runs.
            yield from (
                f"{command}: key {row['key']}" for row in rows("sql", "SELECT key FROM _calls", db)
            )


def outputs(server):
    """The keys of each command's JSON, and the columns of each view."""
    run("audit", "--server", server.url, "--pairs=1", "--deletion=closure")
    run("audit", "--server", server.url, "--pairs=1", "--replicates=2")
    sides = ["deletion=closure", "deletion=source,replicate=1"]
    for command in (["score"], ["runs"], ["variation"], ["compare", *sides], ["check"]):
        [first, *_] = rows(*command, status=int(command == ["check"]))
        yield from (f"adb {command[0]}: {key}" for key in first)
    public = "NOT internal AND NOT starts_with(table_name, '_')"
    query = f"SELECT table_name, column_index, column_name FROM duckdb_columns() WHERE {public}"
    yield from (f"view {view}: {place} {column}" for view, place, column in sql(query))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        parts = {
            "flags": flags(),
            "arguments": arguments(),
            "identities": identities(Tgi()),
            "outputs": outputs(Tgi()),
        }
        found = {name: list(dict.fromkeys(lines)) for name, lines in parts.items()}
    FILE.write_text(json.dumps(found, indent=0) + "\n")
