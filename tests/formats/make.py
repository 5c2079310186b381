"""Write the fixture of today's format, with a row in every view: `python tests/formats/make.py`."""

import gzip
import os
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from adb.store.format import MIGRATIONS  # noqa: E402
from scripted import Tgi  # noqa: E402
from support import run  # noqa: E402
from test_trials import LEAK, UNREAD, seen, store  # noqa: E402

COMMANDS = [
    "paper contracts --pairs 1",
    "audit --pairs 5",
    "audit --pairs 1 --policy prompted --lifecycle --retained --explain --replicates 2",
    "audit --pairs 2 --split utility --memory summary",
    "init",
    "scan --pairs 1 --memory memory_adapter.py:MyMemory",
]

with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    os.environ["ADB_SERVER"] = Tgi().url
    for command in COMMANDS:
        run(*command.split())
    store(seen(LEAK, UNREAD))
    with (HERE / f"{len(MIGRATIONS)}.duckdb.gz").open("xb") as fixture:
        fixture.write(gzip.compress(Path("adb.duckdb").read_bytes(), mtime=0))
