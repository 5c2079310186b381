"""Put each bundled framework through `adb verify`, and print the tables of docs/frameworks.md.

python benchmarks/frameworks.py [--pairs N] [--keep FOLDER] [MEMORY ...]
"""

import argparse
import math
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import adb
from adb.adapters.sources import FRAMEWORKS
from adb.memory.deletions import ERASURES
from adb.report.labels import settings_of
from adb.scenarios import SCENARIOS
from adb.schemas.residue import LAYERS

METRICS = (*LAYERS, "fingerprint", "retention")
# With no deletion named, `verify` runs the usual one and every kind of erasure.
RUNS = {"source": {}, "purge": {"deletion": "purge"}}


class Measured:
    """One framework's two runs of `verify`, and a plain scan to time them against."""

    def __init__(self, memory, pairs, folder):
        self.rows, self.seconds, self.findings = [], {}, defaultdict(list)
        # The least that so many pairs can show, or every clean layer would be inconclusive.
        size = {"pairs": pairs, "max_leak": math.ceil(100 * (1 - 0.05 ** (1 / pairs))) / 100}
        for name, flags in RUNS.items():
            files = {
                flag: folder / f"{memory}-{name}.{suffix}"
                for flag, suffix in {"db": "duckdb", "report": "html", "junit": "xml"}.items()
            }
            judgement = self._timed(name, adb.verify, memory=memory, **size, **files, **flags)
            self.rows += adb.score(files["db"])
            for finding in judgement.findings:
                self.findings[step_of(finding.condition)].append(finding)
        self._timed("scan", adb.scan, memory=memory, pairs=pairs, db=folder / "scans.duckdb")

    def count(self, deletion, metric):
        if metric == "fingerprint":
            found = {each.metric: each.status for each in self.findings["plain", deletion]}
            return {"failed": "trace", "passed": "none"}.get(found.get(metric), "?")
        rows = (row for row in self.rows if step_of(row) == ("plain", deletion))
        return next((str(row["forget"]) for row in rows if row["metric"] == metric), "–")

    def outcome(self, *steps):
        findings = [each for step in steps for each in self.findings[step]]
        marks = {"failed": "", "inconclusive": "?"}
        bad = (each.metric + marks[each.status] for each in findings if each.status in marks)
        return (", ".join(dict.fromkeys(bad)) or "passes") if findings else "not offered"

    def _timed(self, name, function, **arguments):
        started = time.perf_counter()
        result = function(**arguments)
        self.seconds[name] = time.perf_counter() - started
        print(f"{arguments['memory']}, {name}: {self.seconds[name]:.0f} s", file=sys.stderr)
        return result


def step_of(identity):
    return settings_of(identity).scenario, identity["deletion"]


def table(heading, lines):
    for cells in (heading, ["---"] * len(heading), *lines):
        print(f"| {' | '.join(cells)} |")
    print()


def report(measured):
    names = [f"`{memory}`" for memory in measured]
    each = list(measured.values())
    table(
        ["Memory", *(f"`{metric}`" for metric in METRICS)],
        (
            [name, *(" → ".join(one.count(run, metric) for run in RUNS) for metric in METRICS)]
            for name, one in zip(names, each, strict=True)
        ),
    )
    steps = {f"`{name}`": [(name, "source")] for name in SCENARIOS}
    steps |= {f"`--deletion {name}`": [("plain", name), ("bystander", name)] for name in ERASURES}
    steps["`--deletion purge`, every scenario"] = [(name, "purge") for name in SCENARIOS]
    table(
        ["", *names],
        ([label, *(one.outcome(*own) for one in each)] for label, own in steps.items()),
    )
    times = {"scan": "`scan`", "source": "`verify`", "purge": "`verify --deletion purge`"}
    table(
        ["Seconds", *names],
        ([label, *(f"{one.seconds[run]:.0f}" for one in each)] for run, label in times.items()),
    )
    rows = [row for one in each for row in one.rows]
    for key in ("clean", "unscored", "contaminated", "unseen"):
        plain = (row for row in rows if step_of(row) in [("plain", run) for run in RUNS])
        print(f"{key}: {sum(row[key] for row in plain if row['metric'] in LAYERS)}")
    print(*dict.fromkeys(row["options"]["versions"] for row in rows), sep="\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("memories", nargs="*", default=list(FRAMEWORKS))
    parser.add_argument("--pairs", type=int, default=60)
    parser.add_argument("--keep", type=Path, help="a folder for the stores and reports")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := arguments.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        report({name: Measured(name, arguments.pairs, folder) for name in arguments.memories})


if __name__ == "__main__":
    main()
