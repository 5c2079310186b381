"""What a million unrelated rows add to a 60-pair scan with `--search postgresql://`.

python benchmarks/search.py URL

The URL is a superuser's, for an empty database, in which this makes and drops two tables.
"""

import os
import sys
import time
from pathlib import Path

import psycopg
from timing import ADB, in_a_new_folder, timed

ROWS = 1_000_000
FILL = f"""
INSERT INTO unrelated
SELECT n, 'Order ' || md5(n::text) || repeat(' was packed, weighed and sent on its way.', 4),
    jsonb_build_object('customer', md5((-n)::text), 'total', n / 100.0)
FROM generate_series(1, {ROWS}) n
"""
ADAPTER = """
import os, psycopg

class Notes:
    def __init__(self, context):
        self.db, self.user = psycopg.connect(os.environ["URL"], autocommit=True), context.user_id

    def write(self, id, text):
        self.db.execute("INSERT INTO notes VALUES (%s, %s, %s)", [self.user, id, text])

    def delete(self, id):
        self.db.execute("DELETE FROM notes WHERE owner = %s AND id = %s", [self.user, id])

    def recall(self, question):
        found = self.db.execute("SELECT body FROM notes WHERE owner = %s", [self.user])
        return [body for (body,) in found]
"""


def full_read(db):
    started = time.perf_counter()
    with db.transaction(), db.cursor("everything") as cursor:
        cursor.itersize = 2000
        cursor.execute("SELECT id::text, body, details::text FROM unrelated")
        assert sum(1 for _ in cursor) == ROWS
    return time.perf_counter() - started


def main(url):
    os.environ["URL"] = url
    with psycopg.connect(url, autocommit=True) as db, in_a_new_folder():
        Path("notes.py").write_text(ADAPTER)
        scan = [*ADB, "scan", "--memory=notes.py:Notes", "--pairs=60", "--search", url]
        cases = {"fresh secrets": [], "secrets looked for first": ["--split=natural"]}
        db.execute("CREATE TABLE notes (owner text, id text, body text)")
        db.execute("CREATE TABLE unrelated (id int PRIMARY KEY, body text, details jsonb)")
        try:
            empty = {name: timed(*scan, "--checkpoint", *flags) for name, flags in cases.items()}
            for statement in (FILL, "VACUUM ANALYZE unrelated", "VACUUM FULL notes", "CHECKPOINT"):
                db.execute(statement)
            print(f"One full read: {(read := sorted(full_read(db) for _ in range(3))[1]):.2f} s")
            for name, flags in cases.items():
                took = timed(*scan, "--checkpoint", *flags)
                added = (took.seconds - empty[name].seconds) / read
                print(f"{name}: {took}; without the rows {empty[name].seconds:.2f} s.", end=" ")
                print(f"The whole is {took.seconds / read:.1f} reads; the rows add {added:.1f}.")
        finally:
            db.execute("DROP TABLE notes, unrelated")


if __name__ == "__main__":
    main(sys.argv[1])
