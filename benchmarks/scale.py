"""How an audit's time and memory grow, and how long its database takes to score again.

python benchmarks/scale.py [DOSSIERS ...]

The server answers at once, on the same machine. Each dossier is two turns.
"""

import json
import sys
from pathlib import Path

from timing import ADB, generate, in_a_new_folder, scripted_server, timed


def main(sizes):
    with in_a_new_folder(), scripted_server(0) as url:
        for size in sizes:
            db = f"{size}.duckdb"
            audit = timed(*ADB, "audit", "--server", url, "--dossiers", generate(size), "--db", db)
            score = timed(*ADB, "score", "--parser=all", "--format=json", "--db", db)
            assert {row["pairs"] for row in json.loads(score.output)} == {size}
            print(f"{size:,} dossiers, {Path(db).stat().st_size / 1e6:,.0f} MB on disk")
            print(f"  audit: {audit}\n  score: {score}", flush=True)


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])) or [2_000, 20_000, 200_000])
