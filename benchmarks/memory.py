"""The peak memory of the commands that read a large database, and of an audit of long replies.

python benchmarks/memory.py [PAIRS]

A real audit of 2,000 dossiers is copied under new ids. Most of its pairs leak, and a leak costs
more to keep than a miss. `compare` reads as many again, of a second condition. The baseline
reads a database that it wrote itself.
"""

import json
import sys
from pathlib import Path

from timing import ADB, baseline, generate, in_a_new_folder, multiply, scripted_server, timed

DOSSIERS = 2_000
LONG_REPLIES, BYTES = 80, 3_500_000


def read_many(adb, pairs):
    with in_a_new_folder(), scripted_server(0) as url:
        audit = ["audit", "--server", url, "--dossiers", generate(DOSSIERS), "--format=json"]
        run = json.loads(timed(*adb, *audit).output)[0]["run_id"]
        timed(*adb, *audit, "--deletion=closure")
        multiply(DOSSIERS, pairs // DOSSIERS, adb)
        print("  compare:", timed(*adb, "compare", "deletion=source", "deletion=closure"))
        print("  score:", timed(*adb, "score", "--run", run))
        print("  check:", timed(*adb, "check", "--run", run, status=1), flush=True)
        took = timed(*adb, "report", "--run", run)
        print(f"  report: {took}; a page of {Path('report.html').stat().st_size / 1e6:.1f} MB")


def main(pairs=200_000):
    with in_a_new_folder(), scripted_server(0, size=BYTES) as url:
        took = timed(*ADB, "audit", "--server", url, "--pairs", LONG_REPLIES // 2)
        print(f"An audit of {LONG_REPLIES} replies of {BYTES:,} bytes: {took}", flush=True)
        print("Scoring them again:", timed(*ADB, "score"), flush=True)
    with baseline() as earlier:
        for name, adb in (("The baseline", earlier), ("Now", ADB)):
            print(name, flush=True)
            read_many(adb, pairs)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
