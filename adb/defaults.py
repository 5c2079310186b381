"""The defaults that the command line and the Python API share."""

DB = "adb.duckdb"
MEMORY = "hierarchical"
DELETION = "source"
POLICY = "direct"
CONTRACT = "aligned"
BUDGET = 10
MAX_TOKENS = 128
TIMEOUT = 300.0
RETRIES = 7
