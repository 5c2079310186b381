"""The defaults that the command line and the Python API share."""

DB = "adb.duckdb"
SPLIT = "iid"
MEMORY = "hierarchical"
DELETION = "source"
POLICY = "direct"
CONTRACT = "aligned"
WRITE = "allowed"
BUDGET = 10
MAX_TOKENS = 128
TIMEOUT = 300.0
RETRIES = 7
ADAPTER_TIMEOUT = 60.0
SCAN_SPLIT = "panel-iid"
MAX_LEAK = 0.05
# The experiments that "adb paper" runs, in the order of their tables.
PAPER = (
    *("direct", "main", "diagnostics", "lifecycle"),
    *("transformed", "matched-writes", "contracts", "utility"),
)
