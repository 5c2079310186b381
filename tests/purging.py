"""What the tests of purges share: looking at a store, and breaking a purge part-way."""

import os
import shutil
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from adb import InputError
from adb.adapters.offline import NO_TELEMETRY
from adb.remedies import langgraph
from databases import execute

SECRET = "EAST-GAZELLE-1419"
# A table that takes a deletion without an error, and keeps the row.
IGNORING = "CREATE TRIGGER ignoring BEFORE DELETE ON {} BEGIN SELECT RAISE(IGNORE); END"
REMEDIES = Path(langgraph.__file__).parent
os.environ.update(NO_TELEMETRY)


def files(folder="."):
    """Even a reader writes to SQLite's shared memory."""
    paths = (path for path in Path(folder).rglob("*") if not path.name.endswith("-shm"))
    return {path: path.read_bytes() for path in paths if path.is_file()}


def on_disk(folder="."):
    return any(SECRET.encode() in content for content in files(folder).values())


def rows(url):
    tables = execute(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    return {name: sorted(map(str, execute(url, f"TABLE {name}"))) for (name,) in tables}


def in_table_files(url):
    """Dead tuples too. The catalogs and the write-ahead log are left out."""
    query = (
        "SELECT pg_read_binary_file(pg_relation_filepath(oid)) FROM pg_class "
        "WHERE oid >= 16384 AND pg_relation_filepath(oid) IS NOT NULL"
    )
    return any(SECRET.encode() in content for (content,) in execute(url, "CHECKPOINT", query))


@contextmanager
def refused(why, look=files):
    before = look()
    with pytest.raises(InputError, match=why) as caught:
        yield
    assert look() == before
    assert SECRET not in str(caught.value)


def rehearsed(purge, look=files):
    """A dry run changes nothing, and says what the real one then does."""
    before = look()
    planned = purge(dry_run=True)
    assert look() == before
    done = purge()
    assert (planned.erased, planned.unreached) == (done.erased, done.unreached)
    assert (planned.dry_run, done.dry_run) == (True, False)
    assert SECRET not in repr(done)
    return done


def kills(purge, folder="live"):
    """Copies of the folder, as a kill at each line of the purge would have left it."""
    states, copies = [], []

    def trace(frame, event, argument):
        if not frame.f_code.co_filename.startswith(str(REMEDIES)):
            return None
        paths = sorted(path for path in Path(folder).rglob("*") if path.name[-4:] != "-shm")
        # A worker thread that closes its connection removes SQLite's log at any moment.
        with suppress(FileNotFoundError, shutil.Error):
            state = [(path, (it := path.stat()).st_size, it.st_mtime_ns) for path in paths]
            if state not in states:
                states.append(state)
                copies.append(shutil.copytree(folder, Path(f"killed-{len(states)}").absolute()))
        return trace

    with ExitStack() as stack:
        for module in (sys, threading):
            stack.callback(module.settrace, module.gettrace())
            module.settrace(trace)
        purge()
    assert len(copies) >= 3
    return copies


class Failure(BaseException):
    pass


def failures(*modules):
    """Contexts, each of which fails the next of the calls that these modules make to a library."""
    sources, tried = {str(REMEDIES / name) for name in modules}, set()
    going = True

    def profile(frame, event, argument):
        nonlocal going
        caller = frame.f_back
        if event != "call" or not caller or caller.f_code.co_filename not in sources:
            return
        code, place = frame.f_code, (caller.f_code.co_filename, caller.f_lineno)
        # Not the return to a coroutine, the end of a `with`, or the garbage collector.
        tidying = code.co_name.endswith(("exit__", "__del__", "_gced", "remove"))
        starts = frame.f_lineno == code.co_firstlineno and not tidying
        if starts and not code.co_filename.startswith(str(REMEDIES)) and place not in tried:
            tried.add(place)
            going = True
            raise Failure

    @contextmanager
    def failing():
        sys.setprofile(profile)
        try:
            with suppress(Failure):
                yield
        finally:
            sys.setprofile(None)

    while going:
        going = False
        yield failing()
    assert len(tried) >= 2
