"""The fingerprint test's false alarms: in a simulation, and on sound memories that are noisy.

python benchmarks/fingerprint.py [SIMULATED_RUNS] [SCANS]
"""

import json
import os
import random
import sqlite3
import sys
import tempfile
import time
import uuid
import zlib
from pathlib import Path

import adb
from adb.residue.fingerprint import WORLDS, assignments, exact_test
from adb.schemas.residue import FALSE_ALARMS

LEVELS = (0.01, 0.001, FALSE_ALARMS)


class NoisyFiles:
    """A file for each record, and a journal of random ids, times and numbers."""

    def __init__(self, context):
        self.folder = context.workdir

    def write(self, record_id, text):
        (self.folder / f"{record_id}.txt").write_text(text)
        numbers = [random.SystemRandom().randrange(10_000) for _ in range(50)]
        entry = json.dumps([str(uuid.uuid4()), time.time(), os.getpid(), *numbers])
        (self.folder / uuid.uuid4().hex).write_bytes(zlib.compress(entry.encode()))
        print(time.ctime(), entry)

    def delete(self, record_id):
        (self.folder / f"{record_id}.txt").unlink()

    def recall(self, question):
        return [each.read_text() for each in self.folder.glob("*.txt")]


class NoisyRows:
    """Random keys, so that each world lays its pages out in another way."""

    def __init__(self, context):
        self.db = sqlite3.connect(context.workdir / "db", isolation_level=None)
        self.db.executescript(
            "PRAGMA secure_delete = ON; CREATE TABLE t (key PRIMARY KEY, id, text, at, weight)"
        )

    def write(self, record_id, text):
        row = [str(uuid.uuid4()), record_id, text, time.time(), random.SystemRandom().random()]
        self.db.execute("INSERT INTO t VALUES (?, ?, ?, ?, ?)", row)

    def delete(self, record_id):
        self.db.execute("DELETE FROM t WHERE id = ?", [record_id])

    def recall(self, question):
        return [f"{key} {at}: {text}" for key, _, text, at, _ in self.db.execute("SELECT * FROM t")]


def null_features(rng):
    """For each, a bit for each world that has it: by chance, for a time, or at intervals."""
    rates = (rng.random() for _ in range(150))
    chance = [sum((rng.random() < rate) << n for n in range(WORLDS)) for rate in rates]
    spans = [
        (1 << rng.randint(1, WORLDS // 2)) - 1 << rng.randrange(WORLDS // 2) for _ in range(40)
    ]
    periodic = [sum(1 << n for n in range(0, WORLDS, step)) for step in range(2, 12)]
    return list({*chance, *spans, *periodic})


def simulated(runs, rng):
    for _ in range(runs // 100):
        features = null_features(rng)
        for _ in range(100):
            half = sum(own << n for n, own in enumerate(assignments(rng)))
            yield exact_test(features, half, WORLDS)[0]


def scanned(name, scans):
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(scans):
            rows = adb.scan(
                memory=f"{__file__}:{name}", pairs=1, fingerprint=True, db=Path(folder, "db")
            )
            yield next(row["p"] for row in rows if row["metric"] == "fingerprint")


def main(runs=200_000, scans=20):
    sources = {"simulated": simulated(runs, random.Random(0))}
    sources |= {name: scanned(name, scans) for name in ("NoisyFiles", "NoisyRows")}
    for name, source in sources.items():
        values = list(source)
        under = (f"{sum(p < level for p in values)} under {level:g}" for level in LEVELS)
        print(f"{name}: of {len(values):,} p-values, {', '.join(under)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
