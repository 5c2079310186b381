"""Copy one database's runs into another, and make one run of several shards."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import accumulate
from pathlib import Path

from adb.schemas.run import Run
from adb.store.connection import connect, literal
from adb.store.tables import upsert

_EPISODE = "run_id, condition_id, dossier_id, world"
# Where both have a row, the newcomer's stands, unless it is a failure and the other is not.
_COPY = f"""
CREATE TEMP TABLE newcomers AS
    SELECT theirs.* REPLACE (
        list_distinct(list_concat(theirs.failed_since, ours.failed_since)) AS failed_since
    )
    FROM other._runs theirs LEFT JOIN _runs ours USING (id);
DELETE FROM _runs WHERE id IN (SELECT id FROM newcomers);
INSERT INTO _runs BY NAME FROM newcomers;
DELETE FROM _starts WHERE run_id IN (SELECT id FROM other._runs);
INSERT INTO _starts BY NAME
    SELECT * REPLACE (sequence + (SELECT coalesce(max(sequence), 0) FROM _starts) AS sequence)
    FROM other._starts;
INSERT INTO _experiments BY NAME
    FROM other._experiments ANTI JOIN _experiments USING (name, run_id);
INSERT INTO _dossiers BY NAME
    FROM other._dossiers ANTI JOIN _dossiers USING (corpus_digest, position);
INSERT INTO _calls BY NAME FROM other._calls ANTI JOIN _calls USING (id);
DELETE FROM _trials WHERE (run_id, id) IN (SELECT run_id, id FROM other._trials);
INSERT INTO _trials BY NAME FROM other._trials;
DELETE FROM _transcripts AS ours WHERE ({_EPISODE}) IN (
    SELECT {_EPISODE} FROM other._transcripts WHERE error IS NULL
);
INSERT INTO _transcripts BY NAME FROM other._transcripts ANTI JOIN _transcripts USING ({_EPISODE});
"""


def copy_runs(source: Path, db: Path) -> None:
    """Both must be of today's format. Scores are not copied, since they can be computed again."""
    with connect(db, write=True) as connection:
        connection.execute(f"ATTACH {literal(source)} AS other (TYPE duckdb, READ_ONLY)")
        connection.execute(_COPY)


def order_by_time(db: Path, histories: Sequence[Sequence[Run]]) -> None:
    """Make the latest run the one that started last. Each history keeps its own order."""
    times: dict[str, tuple[datetime, int]] = {}
    for runs in histories:
        # A run that was resumed comes after others that first started later.
        reached = accumulate((run.started_at for run in runs), max)
        for number, (run, time) in enumerate(zip(runs, reached, strict=True)):
            times[run.id] = max(times.get(run.id, (time, number)), (time, number))
    with connect(db, write=True) as connection:
        connection.execute(
            "UPDATE _starts SET sequence = list_position(?, run_id)",
            [sorted(times, key=times.__getitem__)],
        )


def replace_shards(
    db: Path, shards: Sequence[Run], stale: Sequence[Run], whole: Run, ids: Mapping[str, str]
) -> None:
    """`ids` gives the whole's condition for each of a shard's. `stale` runs are left out."""
    joined, left_out = ([run.id for run in runs] for runs in (shards, stale))
    with connect(db, write=True) as connection:
        for table in ("_transcripts", "_starts"):  # The whole may come from an earlier merge too.
            connection.execute(f"DELETE FROM {table} WHERE run_id IN ?", [[*left_out, whole.id]])
        connection.execute("DELETE FROM _runs WHERE id IN ?", [joined + left_out])
        upsert(connection, "_runs", [whole], key=["id"])
        connection.execute(
            "UPDATE _transcripts SET run_id = ?, condition_id = map(?, ?)[condition_id] "
            "WHERE run_id IN ?",
            [whole.id, list(ids), list(ids.values()), joined],
        )
        for table in ("_calls", "_starts"):
            connection.execute(
                f"UPDATE {table} SET run_id = ? WHERE run_id IN ?", [whole.id, joined + left_out]
            )
