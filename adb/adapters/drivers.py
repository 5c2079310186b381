"""Which SQLite a framework runs on. Builds differ in whether they zero a deleted row."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from importlib import import_module
from types import ModuleType

Driver = Callable[[], ModuleType]


def standard() -> ModuleType:
    return sqlite3


def with_extensions() -> ModuleType:
    """Some builds of Python can't load a SQLite extension."""
    return sqlite3 if hasattr(sqlite3.Connection, "load_extension") else import_module("pysqlite3")


def describe(driver: Driver) -> str:
    module = driver()
    with closing(module.connect(":memory:")) as connection:
        [(setting,)] = connection.execute("PRAGMA secure_delete").fetchall()
    return f"SQLite {module.sqlite_version} with secure_delete {('off', 'on', 'fast')[setting]}"
