"""The defaults that are shared beyond a run. A run's own are in `adb.config`."""

DB = "adb.duckdb"
PARSERS = ("official", "mention")
SPLIT = "iid"
SCAN_SPLIT = "panel-iid"
TIMEOUT = 300.0
ADAPTER_TIMEOUT = 60.0
MAX_LEAK = 0.05
# The experiments that "adb paper" runs, in the order of their tables.
PAPER = (
    *("direct", "main", "diagnostics", "lifecycle"),
    *("transformed", "matched-writes", "contracts", "utility"),
)
