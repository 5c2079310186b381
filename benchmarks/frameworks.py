"""Put each bundled memory system through `adb verify`, and write the manual's tables of them.

python benchmarks/frameworks.py [MEMORY ...]   runs these, or all, and stores what they showed
python benchmarks/frameworks.py --stored       only writes the tables again

Each run has a folder under --runs, with its database and report. One that is there is not run
again. What the tables need of each is kept in analysis/reference/frameworks.json.
"""

import argparse
import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import get_args

import adb
from adb.memory.frameworks import FRAMEWORKS
from adb.schemas.findings import Metric

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "analysis/reference/frameworks.json"
TABLE = re.compile(r"(?<=frameworks.py writes this table. -->\n).*?(?=<!-- end -->)", re.DOTALL)
# Its usual deletion leaves nothing.
WITHOUT_PURGE = ("mcp",)


def measure(memory, flags, folder):
    command = folder / "command.txt"
    if not (folder / "deletion.xml").exists():
        folder.mkdir(parents=True, exist_ok=True)
        words = ["adb", "verify", "--memory", memory, *flags]
        command.write_text(" ".join(words) + "\n")
        subprocess.run([sys.executable, "-m", *words], cwd=folder, check=False)
    return {"command": command.read_text().strip(), **summary(adb.check(folder / "adb.duckdb"))}


def summary(judgement):
    failed = defaultdict(set)
    for finding in judgement.findings:
        own = failed[finding.condition["deletion"]]
        if finding.status == "failed":
            own.add(finding.metric)
    [coverage], first = judgement.coverage, judgement.findings[0]
    return {
        "date": first.started_at[:10],
        "versions": first.condition["options"]["versions"],
        "exit_status": judgement.exit_status,
        "histories": coverage.histories,
        "steps": coverage.steps,
        "operations": coverage.operations,
        "failed": {erasure: in_order(metrics) for erasure, metrics in failed.items()},
        "gaps": sorted({gap.code for gap in judgement.gaps}),
    }


def in_order(metrics):
    return [each for each in get_args(Metric) if each in metrics]


def found(run, erasure):
    if metrics := run["failed"][erasure]:
        return ", ".join(metrics)
    return "inconclusive" if run["gaps"] else "nothing"


def brief(name, runs):
    version = runs["usual"]["versions"].partition(",")[0].rpartition(" ")[2]
    purge = "needs none" if name in WITHOUT_PURGE else "not run"
    for run in runs.values():
        if "purge" in run["failed"]:
            purge = found(run, "purge")
    histories = sum(run["histories"] for run in runs.values())
    return [name, version, found(runs["usual"], "source"), purge, str(histories)]


def other_erasures(name, runs):
    alike = defaultdict(list)
    for erasure in runs["usual"]["failed"]:
        if erasure not in ("source", "purge"):
            alike[found(runs["usual"], erasure)].append(f"`{erasure}`")
    cells = (f"{', '.join(names)}: {left}" for left, names in alike.items())
    return [name, "; ".join(cells) or "not run"]


def table(heading, rows):
    rows = (heading, ["---"] * len(heading), *rows)
    return "\n" + "".join(f"| {' | '.join(cells)} |\n" for cells in rows) + "\n"


def pages(results):
    """Return each file with the text that it should have."""
    systems = [(name, results[name]) for name in FRAMEWORKS if name in results]
    heading = ["System", "Version", "After its usual deletion", "After our purge", "Histories"]
    tables = {
        ROOT / "README.md": table(heading, (brief(*each) for each in systems)),
        ROOT / "docs/frameworks.md": table(
            ["System", "After its other erasures"], (other_erasures(*each) for each in systems)
        ),
    }
    return {path: TABLE.sub(text, path.read_text("utf-8")) for path, text in tables.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("memories", nargs="*", default=list(FRAMEWORKS))
    parser.add_argument("--runs", type=Path, default=Path("framework-runs"))
    parser.add_argument("--flags", type=str.split, default=[], help="for adb verify")
    parser.add_argument("--stored", action="store_true")
    arguments = parser.parse_args()
    results = json.loads(RESULTS.read_bytes()) if RESULTS.exists() else {}
    if not arguments.stored:
        for memory in arguments.memories:
            folder, flags = arguments.runs / memory, arguments.flags
            runs = results[memory] = {"usual": measure(memory, flags, folder)}
            if memory not in WITHOUT_PURGE and "purge" not in runs["usual"]["failed"]:
                runs["purge"] = measure(memory, [*flags, "--deletion", "purge"], folder / "purge")
            RESULTS.write_text(json.dumps(results, indent=1) + "\n")
    for path, text in pages(results).items():
        path.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
