"""What `adb find` costs, beside one plain read of the same rows, and ripgrep on the same logs.

python benchmarks/search.py URL [ROWS]

The URL is a superuser's, for an empty database, in which this makes and drops a table and a role.
`rg` must be on the PATH. Each case runs in a fresh process, at a tenth of the size and then at the
whole. The server must be on this Linux machine, since its CPU time is added to the client's.
The two take turns, so on an idle machine that sum is the time on the clock.
"""

import hashlib
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psycopg

from adb import find

FILL = """
INSERT INTO orders
SELECT n, 'Order ' || md5(n::text) || repeat(' was packed, weighed and sent on its way.', 4),
    jsonb_build_object('customer', 'buyer' || n || '@example.com', 'total', n / 100.0)
FROM generate_series(%s::int, %s::int) n
"""
LINE = (
    "2026-03-{day:02}T10:{minute:02}:07Z INFO request={id} GET /orders/{n}?page=2 "
    "user=buyer{n}@example.com status=200 took={minute}ms\n"
)
READER = "adb_benchmark_reader"


def values(count):
    """The first is in the data, so that a search which reads nothing is noticed."""
    return ["buyer7@example.com", *(f"customer.{n}@example.com" for n in range(1, count))]


def plain_read(url, columns):
    with psycopg.connect(url) as db, db.cursor("everything") as cursor:
        cursor.itersize = 2000
        cursor.execute(f"SELECT {columns} FROM orders")
        for _ in cursor:
            pass


def search(store, count, checkpoint=False):
    result = find(values(count), store, client_only=not checkpoint, checkpoint=checkpoint)
    assert [each.name for each in result.values if each.places] == ["value 1"]


def ripgrep(folder, count):
    command = ["rg", "--ignore-case", "--fixed-strings", "--count", "--file", "-", folder]
    patterns = "\n".join(values(count)).encode()
    subprocess.run(command, input=patterns, check=True, capture_output=True)


def status_of(pid):
    """The fields of /proc/PID/stat, from the third."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()


def cpu_seconds(server):
    """Of this process, its children, and the server's connections that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = time.process_time() + children.ru_utime + children.ru_stime
    if server:
        time.sleep(1)
        seconds += sum(map(int, status_of(server)[13:15])) / os.sysconf("SC_CLK_TCK")
    return seconds


def measured(server, function, *arguments):
    before = cpu_seconds(server)
    function(*arguments)
    return cpu_seconds(server) - before, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def report(size, cases, server=None):
    """The first case is the one to compare with."""
    first = None
    for name, case in cases.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            cpu, memory = fresh.submit(measured, server, *case).result()
        first = first or cpu
        print(f"{size}. {name}: {cpu:.2f} s, {cpu / first:.1f} x, {memory} MB")


def on_rows(url, spans):
    reader = f"{url}{'&' if '?' in url else '?'}options=-crole%3D{READER}"
    cases = {
        "A plain read": (plain_read, url, "*"),
        "A read that leaves JSON unparsed": (plain_read, url, "id, body, details::text"),
        "1 value": (search, reader, 1),
        "1,000 values": (search, reader, 1000),
    }
    with psycopg.connect(url, autocommit=True) as db:
        server = status_of(db.info.backend_pid)[1]
        db.execute("CREATE TABLE orders (id int PRIMARY KEY, body text, details jsonb)")
        db.execute(f"CREATE ROLE {READER} IN ROLE pg_read_all_data")
        try:
            for first, last in spans:
                db.execute(FILL, [first, last])
                db.execute("VACUUM ANALYZE orders")
                # The WAL's size is the server's setting, so this is measured only once.
                whole = {"1 value, with pages and WAL": (search, url, 1, True)}
                report(f"{last:,} rows", cases | whole if first == 1 else cases, server)
        finally:
            db.execute(f"DROP TABLE orders; DROP ROLE {READER}")


def on_logs(spans):
    with tempfile.TemporaryDirectory() as folder:
        cases = {
            "ripgrep, 1 value": (ripgrep, folder, 1),
            "ripgrep, 1,000 values": (ripgrep, folder, 1000),
            "1 value": (search, folder, 1),
            "1,000 values": (search, folder, 1000),
        }
        for first, last in spans:
            with Path(folder, f"app.{first}.log").open("w") as log:
                for n in range(first, last + 1):
                    id = hashlib.sha256(b"%d" % n).hexdigest()[:16]
                    log.write(LINE.format(n=n, day=n % 28 + 1, minute=n % 60, id=id))
            size = sum(each.stat().st_size for each in Path(folder).iterdir())
            report(f"{size / 1e6:.0f} MB of logs", cases)


def main(url, rows=1_000_000):
    tenth = int(rows) // 10
    spans = (1, tenth), (tenth + 1, 10 * tenth)
    on_rows(url, spans)
    on_logs(spans)


if __name__ == "__main__":
    main(*sys.argv[1:])
