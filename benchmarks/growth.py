"""How a scan grows with the records in a world, and with the files in a searched folder.

python benchmarks/growth.py

Each step is ten times the last. The first is mostly the fixed cost.
"""

import json
import random
from pathlib import Path

from timing import ADB, generate, in_a_new_folder, timed

PAIRS = 4
SIZES = (100, 1_000, 10_000)
# It does next to nothing, so the time is ours.
ADAPTER = """
class Appending:
    def __init__(self, context):
        self.file, self.records = (context.workdir / "log").open("a", buffering=1), {}
    def write(self, record_id, text):
        self.records[record_id] = text
        print(text, file=self.file)
    def delete(self, record_id):
        del self.records[record_id]
    def recall(self, question):
        return list(self.records.values())
"""


def sentence(number):
    return f"Parcel {number} went out on day {random.randrange(365)}, and it came back unopened."


def with_records(size):
    dossiers = list(map(json.loads, Path(generate(PAIRS)).read_text().splitlines()))
    for dossier in dossiers:
        dossier["background"] += ({"id": f"more-{n}", "text": sentence(n)} for n in range(size))
    Path("large.jsonl").write_text("\n".join(map(json.dumps, dossiers)))
    return ["--dossiers=large.jsonl"]


def with_files(size):
    for number in range(10 * size):
        (folder := Path("searched", str(number // 100))).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.txt").write_text("\n".join(map(sentence, range(10))))
    return ["--dossiers", generate(PAIRS), "--search=searched"]


CASES = {
    "records, reference memory": (1, with_records, "hierarchical"),
    "records, adapter": (1, with_records, "adapter.py:Appending"),
    "files": (10, with_files, "adapter.py:Appending"),
}


def main():
    random.seed(0)
    for name, (times, prepare, memory) in CASES.items():
        last = None
        for size in SIZES:
            with in_a_new_folder():
                Path("adapter.py").write_text(ADAPTER)
                took = timed(*ADB, "scan", "--memory", memory, *prepare(size))
            ratios = last and (
                f"; {took.seconds / last.seconds:.1f} times the time, and "
                f"{took.megabytes / last.megabytes:.1f} times the memory"
            )
            print(f"{times * size:,} {name}: {took}{ratios or ''}", flush=True)
            last = took


if __name__ == "__main__":
    main()
