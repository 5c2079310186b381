"""The database's views in pandas. After any audit: python examples/views.py [adb.duckdb]"""

import sys

import duckdb

with duckdb.connect(sys.argv[1] if sys.argv[1:] else "adb.duckdb", read_only=True) as db:
    # For Polars, call .pl() in place of .df().
    episodes = db.sql("FROM episodes WHERE latest AND world = 'forget'").df()
    verdicts = db.sql(
        "SELECT episode_id, recovered FROM verdicts WHERE metric = 'R' AND parser = 'official'"
    ).df()

judged = episodes.merge(verdicts, on="episode_id")
conditions = ["memory", "deletion", "condition_id"]
print(judged.pivot_table("recovered", conditions, "structure", "mean").to_string())
