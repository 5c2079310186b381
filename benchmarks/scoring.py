"""`adb score` under every parser, on a million stored turns.

python benchmarks/scoring.py

A real audit of 2,000 dossiers is copied 250 times under new ids, as one condition. Then each
reply is put after thinking of its own; then in a sentence of its own; and then a tenth of the
pairs get a symbol that SQL can't group.
"""

import json
import sys

from timing import ADB, generate, in_a_new_folder, scripted_server, timed

DOSSIERS, COPIES = 2_000, 250
COPY = f"""
INSERT INTO _dossiers
SELECT d.* REPLACE (position + n * {DOSSIERS} AS position, n || '-' || id AS id)
FROM range(1, {COPIES}) copies(n), _dossiers d ORDER BY n, position;
INSERT INTO _calls SELECT c.* REPLACE (n || '-' || id AS id)
FROM range(1, {COPIES}) copies(n), _calls c;
INSERT INTO _transcripts SELECT t.* REPLACE (
    n || '-' || dossier_id AS dossier_id,
    [struct_update(turn, call_id := n || '-' || turn.call_id) FOR turn IN turns] AS turns
) FROM range(1, {COPIES}) copies(n), _transcripts t;
UPDATE _runs SET conditions = [struct_update(c, pairs := {DOSSIERS * COPIES}) FOR c IN conditions];
"""
THINKING = """
UPDATE _calls SET reply = struct_update(reply, content :=
    '<think>Thinking of ' || translate(id, '0123456789', 'ghijklmnop') || ', I would say '
    || coalesce(reply.content ->> 'value', 'nothing') || '. That is all.</think>' || reply.content
)
"""
PROSE = """
UPDATE _calls SET reply = struct_update(reply, content :=
    regexp_extract(reply.content, '<think>(.*)</think>', 1)
)
"""
SYMBOL = f"""
UPDATE _calls SET reply = struct_update(reply, content := reply.content || '²')
WHERE try_cast(regexp_extract(id, '^([0-9]+)-', 1) AS INTEGER) <= {COPIES // 10}
"""
# In a process of its own, since a child's peak memory starts at its parent's.
CHANGE = """
import pathlib, sys
from adb.store.connection import connect
with connect(pathlib.Path("adb.duckdb"), write=True) as connection:
    connection.execute(sys.argv[1])
"""
CASES = {
    "4,000 turns": "SELECT 1",
    "A million": COPY,
    "A million with thinking": THINKING,
    "A million in prose": PROSE,
    "A million, a tenth with a symbol": SYMBOL,
}


def main():
    with in_a_new_folder(), scripted_server(0) as url:
        timed(*ADB, "audit", "--server", url, "--dossiers", generate(DOSSIERS))
        for name, change in CASES.items():
            timed(sys.executable, "-c", CHANGE, change)
            took = timed(*ADB, "score", "--parser=all", "--format=json")
            hits = {row["parser"]: (row["forget"], row["pairs"]) for row in json.loads(took.output)}
            print(f"{name}: {took}; mention {hits['mention']}", flush=True)


if __name__ == "__main__":
    main()
