"""Scan each bundled framework, and print the table of docs/frameworks.md.

python benchmarks/frameworks.py [PAIRS]
"""

import sys
import tempfile
import time
from pathlib import Path

import adb
from adb.adapters.sources import FRAMEWORKS
from adb.schemas.residue import LAYERS

METRICS = (*LAYERS, "retention")


def main(pairs=60):
    print(f"| Memory | {' | '.join(f'`{metric}`' for metric in METRICS)} | Seconds |")
    print("|---" * (len(METRICS) + 2) + "|")
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for memory in FRAMEWORKS:
            cells = {name: [] for name in (*METRICS, "seconds")}
            for deletion in ("source", "purge"):
                started = time.perf_counter()
                found = adb.scan(
                    memory=memory, deletion=deletion, pairs=pairs, db=Path(folder, "db")
                )
                cells["seconds"].append(f"{time.perf_counter() - started:.0f}")
                counts = {row["metric"]: str(row["forget"]) for row in found}
                for metric in METRICS:
                    cells[metric].append(counts.get(metric, "not measured"))
                rows += found
            print(
                f"| `{memory}` | {' | '.join(' → '.join(c) for c in cells.values())} |", flush=True
            )
    layers = [row for row in rows if row["metric"] in LAYERS]
    for key in ("clean", "unscored", "contaminated", "unseen"):
        print(f"{key}: {sum(row[key] for row in layers)}")
    print(*dict.fromkeys(row["options"]["versions"] for row in rows), sep="\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
