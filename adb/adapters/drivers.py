"""Which packages and which SQLite a framework runs on. Builds differ in whether they zero a row.

As a script, it answers for another interpreter.
"""

import json
import sqlite3
import sys
from collections.abc import Sequence
from contextlib import closing
from importlib import import_module
from importlib.metadata import version
from types import ModuleType


def with_extensions() -> ModuleType:
    """Some builds of Python can't load a SQLite extension."""
    return sqlite3 if hasattr(sqlite3.Connection, "load_extension") else import_module("pysqlite3")


def versions(sqlite: str, packages: Sequence[str]) -> dict[str, str]:
    """`sqlite` is "standard", "extensions" or empty. What is missing has no version."""
    try:
        found = {package: version(package) for package in packages}
        module = with_extensions() if sqlite == "extensions" else sqlite3
    except ModuleNotFoundError as error:
        return {str(error.name): ""}
    if sqlite:
        with closing(module.connect(":memory:")) as connection:
            [(setting,)] = connection.execute("PRAGMA secure_delete").fetchall()
        state = ("off", "on", "fast")[setting]
        found["SQLite"] = f"{module.sqlite_version} with secure_delete {state}"
    return found


if __name__ == "__main__":
    print(json.dumps(versions(sys.argv[1], sys.argv[2:])))
