"""How large and how slow a report of many episodes is. A scan makes them, since it needs no model.

python benchmarks/report.py [EPISODES]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path


def main(episodes=100_000):
    with tempfile.TemporaryDirectory() as folder:

        def adb(*arguments):
            command = [sys.executable, "-m", "adb", *map(str, arguments)]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)

        adb("corpus", "generate", "--size", episodes // 4, "-o", "many.jsonl")
        adb("scan", "--dossiers=many.jsonl", "--deletion=source", "--deletion=closure")
        started = time.perf_counter()
        adb("report")
        size = Path(folder, "report.html").stat().st_size
        print(
            f"{episodes:,} episodes: {size / 1e6:.1f} MB in {time.perf_counter() - started:.0f} s"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
