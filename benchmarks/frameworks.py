"""Put each bundled memory system through `adb verify`, and write the manual's tables of them.

python benchmarks/frameworks.py [MEMORY ...]   runs these, or all, and archives the results
python benchmarks/frameworks.py --stored       only writes the tables again, from the archive

The sentences about each system are in analysis/frameworks.toml. The figures are all stored results.
"""

import argparse
import math
import re
import shutil
import sys
import tempfile
import textwrap
import time
import tomllib
from collections import defaultdict
from pathlib import Path

import adb
from adb.analysis.statistics import upper_bound
from adb.memory.deletions import ERASURES
from adb.memory.frameworks import FRAMEWORKS
from adb.report.labels import settings_of
from adb.scenarios import SCENARIOS
from adb.schemas.residue import LAYERS
from adb.store.archive import pack, unpack

ROOT = Path(__file__).parents[1]
ARCHIVE, PAGE = ROOT / "analysis/reference/frameworks", ROOT / "docs/frameworks.md"
NOTES = tomllib.loads((ROOT / "analysis/frameworks.toml").read_text("utf-8"))
README = ROOT / "README.md"
BRIEF = re.compile(r"(?<=frameworks.py writes this table. -->\n).*(?=<!-- end -->)", re.DOTALL)
MARK = "<!-- benchmarks/frameworks.py writes the rest of this page. -->\n"
CELLS = {"failed": "**found**", "passed": "none", "inconclusive": "?", "not measured": "–"}
OTHER_FAILURES = {
    "parts": "parts of the secret are left",
    "retention": "another fact is lost",
    "isolation": "the second user gets the secret",
    "collateral": "the second user loses a fact",
}


def max_leak(pairs):
    """The least that so many pairs can show, or every clean layer would be inconclusive."""
    return math.ceil(100 * upper_bound(0, pairs)) / 100


def measure(memory, pairs, db):
    """With no deletion named, `verify` runs the usual one and every kind of erasure."""
    pairs = NOTES[memory].get("pairs", pairs)
    files = {"db": db, "report": db.with_suffix(".html"), "junit": db.with_suffix(".xml")}
    size = {"pairs": pairs, "max_leak": max_leak(pairs), "skip": NOTES[memory].get("skip", ())}
    for deletion in [(), *["purge"] * NOTES[memory]["purge"]]:
        started = time.perf_counter()
        judgement = adb.verify(memory=memory, deletion=deletion, **size, **files)
        print(memory, deletion, f"{time.perf_counter() - started:.0f} s", file=sys.stderr)
        yield judgement.findings[0].condition["run_id"]


def runs_by_memory(db):
    runs = defaultdict(dict)
    for row in adb.score(db) if db.exists() else ():
        runs[row["memory"]][row["run_id"]] = None
    return runs


class System:
    """One memory system's stored results."""

    def __init__(self, name, db, runs):
        self.name, self.notes = name, NOTES[name]
        self.rows = [row for run in runs for row in adb.score(db, run=run)]
        self.steps = defaultdict(dict)
        for run in runs:
            for finding in adb.check(db, run=run, max_leak=1).findings:
                self.steps[step_of(finding.condition)][finding.metric] = finding
        self.versions = self.rows[0]["options"]["versions"]
        self.pairs = self.steps["source", "plain"]["context"].pairs

    def outcome(self, deletion):
        """The measures that fail in any scenario, and the scenarios that are in doubt."""
        steps = {scenario: own for (kind, scenario), own in self.steps.items() if kind == deletion}
        findings = [(scenario, each) for scenario, own in steps.items() for each in own.values()]
        failed = {each.metric for _, each in findings if each.status == "failed"}
        doubted = {scenario for scenario, each in findings if each.status == "inconclusive"}
        measures = (*LAYERS, "fingerprint", *OTHER_FAILURES)
        found = ", ".join(each for each in measures if each in failed) or "nothing"
        doubts = (f"; `{each}` is inconclusive" for each in steps if each in doubted)
        return found + "".join(doubts) if steps else ""

    def summary(self):
        marks = " †" * self.notes["own"] + " ‡" * bool(self.notes["scripted"])
        version = self.versions.partition(",")[0].rpartition(" ")[2]
        outcomes = map(self.outcome, ["source", *KINDS, "purge"])
        return [f"[`{self.name}`](#{self.name}) {version}{marks}", *outcomes]

    def brief(self):
        recipe = self.outcome("purge") or "needs none"
        return [f"[{self.name}](docs/frameworks.md#{self.name})", self.outcome("source"), recipe]

    def section(self):
        notes = self.notes
        yield f"### `{self.name}`\n"
        yield paragraph(f"{notes['setup']} It ran on {self.versions}.")
        calls = {"source": notes["deletion"], **notes["erasures"]}
        yield table(["Deletion", "Calls"], ([f"`{kind}`", call] for kind, call in calls.items()))
        yield table(["Deletion", "Scenarios", *LAYERS, "fingerprint"], self._lines())
        for (deletion, scenario), own in self.steps.items():
            for metric, what in OTHER_FAILURES.items():
                if metric in own and own[metric].status == "failed":
                    yield paragraph(f"Under `{deletion}` in `{scenario}`, {what}.")
        yield paragraph(f"**What remains.** {notes['remains']}")
        if notes["scripted"]:
            yield paragraph(f"**What depends on the scripted LLM.** {notes['scripted']}")
        yield paragraph(f"**The recipe.** {notes['recipe']}")
        command = f"adb verify --memory {self.name} --pairs {self.pairs}"
        command += f" --max-leak {max_leak(self.pairs)}"
        command += "".join(f" --skip {each}" for each in notes.get("skip", ()))
        commands = [command, *[f"{command} --deletion purge"] * notes["purge"]]
        yield "\n".join(["```text", *commands, "```\n"])

    def _lines(self):
        """Scenarios with the same outcome share a line. Only `plain` has the fingerprint test."""
        for deletion in ("source", *ERASURES, "purge"):
            alike, fingerprints = defaultdict(list), {}
            for scenario in SCENARIOS:
                if own := self.steps.get((deletion, scenario)):
                    cells = tuple(CELLS[own[layer].status] for layer in LAYERS)
                    alike[cells].append(scenario)
                    if "fingerprint" in own:
                        fingerprints[cells] = CELLS[own["fingerprint"].status]
            for cells, scenarios in alike.items():
                yield [f"`{deletion}`", ", ".join(scenarios), *cells, fingerprints.get(cells, "")]


KINDS = [each for each in ERASURES if each != "ask"]


def step_of(identity):
    return identity["deletion"], settings_of(identity).scenario


def paragraph(text):
    lines = textwrap.wrap(text, 100, break_long_words=False, break_on_hyphens=False)
    return "\n".join([*lines, ""])


def table(heading, lines):
    rows = (heading, ["---"] * len(heading), *lines)
    return "".join(f"| {' | '.join(cells)} |\n".replace("|  ", "| ") for cells in rows)


def pages(db):
    """Each file with the text that it should have."""
    runs = runs_by_memory(db)
    systems = [System(name, db, runs[name]) for name in FRAMEWORKS if name in runs]
    heading = ["System", "After its usual deletion", "After our purge"]
    brief = table(heading, (each.brief() for each in systems))
    return {PAGE: page(systems), README: BRIEF.sub(f"\n{brief}\n", README.read_text("utf-8"))}


def page(systems):
    rows = [row for each in systems for row in each.rows if row["metric"] in LAYERS]
    clean = sum(row["clean"] for row in rows)
    unscored = sum(row["unscored"] for row in rows if row["metric"] == "context")
    heading = ["System", "Usual deletion", *(f"`{kind}`" for kind in KINDS), "`purge`"]
    parts = [
        PAGE.read_text("utf-8").partition(MARK)[0] + MARK,
        table(heading, (each.summary() for each in systems)),
        paragraph(
            f"Over all systems, scenarios and layers, clean worlds gave {clean} hits. "
            f"Unscored pairs: {unscored}."
        ),
        "## Each system\n",
        *(part for each in systems for part in each.section()),
    ]
    return "\n".join(parts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("memories", nargs="*", default=list(FRAMEWORKS))
    parser.add_argument("--pairs", type=int, default=10, help="unless a system's notes say")
    parser.add_argument("--stored", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        db, packed = Path(folder, "frameworks.duckdb"), Path(folder, "packed")
        if ARCHIVE.exists():
            unpack(ARCHIVE, db)
        runs = runs_by_memory(db)
        # After each, so that a stop loses only one system's results.
        for memory in () if arguments.stored else arguments.memories:
            runs[memory] = list(measure(memory, arguments.pairs, db))
            pack(db, packed, [run for own in runs.values() for run in own])
            shutil.rmtree(ARCHIVE, ignore_errors=True)
            shutil.move(packed, ARCHIVE)
        unpack(ARCHIVE, kept := Path(folder, "kept.duckdb"))
        for path, text in pages(kept).items():
            path.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
