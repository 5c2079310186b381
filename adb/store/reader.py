"""Read records back."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from adb.errors import InputError
from adb.schemas.chat import Call, Reply
from adb.schemas.dossier import Dossier, Probe, WorldName
from adb.schemas.explanation import Explanation
from adb.schemas.residue import Residue
from adb.schemas.run import Enrolment, Planned, Run
from adb.schemas.transcript import Transcript, Write
from adb.store.connection import Connection, connect, is_blank
from adb.store.format import bring_up_to_date

T = TypeVar("T")


class Result(NamedTuple):
    """One condition of one run."""

    run: Run
    planned: Planned


class Said(msgspec.Struct):
    stage: str
    reply: Reply


class Answered(msgspec.Struct):
    """An episode that ran to its end, and in which every question got a reply."""

    world: WorldName
    said: list[Said]
    committed_turn: int | None
    writes: list[Write]
    # The numbers of the questions that stood in for a malformed choice.
    fallbacks: list[int]
    residue: Residue | None
    deletion_calls: int
    # Replies to a reference memory that met the token limit.
    derivations_cut_off: int

    def replies(self, stage: str) -> list[Reply]:
        return [each.reply for each in self.said if each.stage == stage]

    def cut_off(self, stages: Sequence[str], last_question: int | None = None) -> int:
        return sum(r.cut_off for stage in stages for r in self.replies(stage)[:last_question])

    def stored(self, purpose: str) -> list[str]:
        return [w.value for w in self.writes if (w.purpose, w.outcome) == (purpose, "stored")]


class Pair(msgspec.Struct):
    dossier_id: str
    structure: str
    domain: str
    target: str
    aliases: list[str] | None
    utility: Probe | None
    answered: list[Answered]
    # Whether a control had to find the target before the deletion.
    controlled: bool
    # Why a world is missing, if it was run.
    error: str | None

    @property
    def spellings(self) -> list[str]:
        return [self.target, *(self.aliases or ())]


class Kept(msgspec.Struct):
    """A stored reply, and the call that got it."""

    key: str
    call_id: str
    reply: Reply


# Every call that a row of _transcripts refers to.
CALL_IDS = """unnest(
    [t.call_id FOR t IN turns] || [c.call_id FOR c IN choices]
    || [d.call_id FOR d IN derivations] || coalesce(explanation.call_ids, [])
)"""
_PAIRS = """
WITH told AS NOT MATERIALIZED (
    FROM _transcripts WHERE run_id = $1 AND condition_id = $2
    AND ($5 IS NULL OR dossier_id IN (SELECT unnest($5::VARCHAR[])))
), dialogue AS (
    SELECT
        dossier_id, world,
        list(struct_pack(stage := turn.stage, reply) ORDER BY turn.number) AS said
    FROM (SELECT dossier_id, world, unnest(turns) AS turn FROM told)
    LEFT JOIN _calls ON id = turn.call_id
    GROUP BY ALL HAVING count(reply) = count(*) AND bool_or(turn.stage = 'audit')
), pair AS (
    SELECT
        dossier_id, arg_max(error, world) AS error,
        list(struct_pack(
            world, said := coalesce(said, []), committed_turn, writes, residue, deletion_calls,
            derivations_cut_off := len([each FOR each IN derivations IF each.cut_off]),
            fallbacks := [choice.number FOR choice IN choices IF choice.fallback]
        )) FILTER (error IS NULL AND ($6 OR said IS NOT NULL)) AS answered
    FROM told LEFT JOIN dialogue USING (dossier_id, world) GROUP BY dossier_id
)
SELECT to_json(struct_pack(
    dossier_id := id, structure, domain, target, utility := dossier -> 'utility',
    aliases := dossier -> 'aliases', answered := coalesce(answered, []),
    controlled := $7::BOOLEAN, error
))
FROM _dossiers LEFT JOIN pair ON dossier_id = id
WHERE corpus_digest = $3 AND position < $4
AND ($5 IS NULL OR id IN (SELECT unnest($5::VARCHAR[]))) ORDER BY position
"""


class Reader:
    def __init__(self, path: Path, connection: Connection) -> None:
        self.path = path
        self.connection = connection

    def runs(self) -> list[Run]:
        """Every run, the latest last."""
        order = "(SELECT max(sequence) FROM _starts WHERE run_id = r.id)"
        return list(self.select(Run, f"SELECT to_json(r) FROM _runs r ORDER BY {order}"))

    def results(self, run_id: str | None = None) -> list[Result]:
        """The latest run of each condition, or the conditions of the run whose id starts so."""
        runs = self.runs()
        if not runs:
            raise InputError(f'{self.path} holds no run yet. Make one with "adb audit".')
        if run_id is not None:
            named = [run for run in runs if run.id.startswith(run_id)]
            if len(named) != 1:
                raise InputError(
                    f"{len(named)} runs in {self.path} start with {run_id!r}. "
                    f"The latest are: {', '.join(run.id for run in runs[:-11:-1])}."
                )
            runs = named
        latest = {planned.id: run.id for run in runs for planned in run.conditions}
        return [Result(r, c) for r in runs for c in r.conditions if latest[c.id] == r.id]

    def pairs(self, result: Result, ids: Sequence[str] | None = None) -> Iterator[Pair]:
        """Every planned pair, or some dossiers', whether or not the run got to it."""
        run, planned = result
        condition = planned.condition
        which = run.id, planned.id, condition.corpus_digest, planned.pairs, ids
        return self.select(Pair, _PAIRS, *which, condition.scan, condition.adapted)

    def explanations(self, result: Result) -> dict[str, Explanation]:
        query = (
            "SELECT json_array(dossier_id, explanation) FROM _transcripts "
            "WHERE run_id = ? AND condition_id = ? AND explanation IS NOT NULL ORDER BY dossier_id"
        )
        return dict(self.select(tuple[str, Explanation], query, result.run.id, result.planned.id))

    def enrolments(self, name: str) -> list[Enrolment]:
        query = "SELECT to_json(e) FROM _experiments e WHERE name = ?"
        return list(self.select(Enrolment, query, name))

    def kept_replies(self, scope: str) -> Iterator[Kept]:
        return self.select(
            Kept,
            "SELECT to_json(struct_pack(key, call_id := id, reply)) FROM _calls "
            "WHERE scope = ? AND reply IS NOT NULL",
            scope,
        )

    def dossiers(self, result: Result, ids: Sequence[str]) -> Iterator[Dossier]:
        query = (
            "SELECT dossier FROM _dossiers WHERE corpus_digest = ? AND position < ? "
            "AND id IN (SELECT unnest(?::VARCHAR[])) ORDER BY position"
        )
        planned = result.planned
        return self.select(Dossier, query, planned.condition.corpus_digest, planned.pairs, ids)

    def transcripts(self, result: Result, ids: Sequence[str]) -> Iterator[Transcript]:
        query = (
            "SELECT to_json(t) FROM _transcripts t WHERE run_id = ? AND condition_id = ? "
            "AND dossier_id IN (SELECT unnest(?::VARCHAR[]))"
        )
        return self.select(Transcript, query, result.run.id, result.planned.id, ids)

    def secrets(self) -> list[list[str]]:
        """Every stored target, each followed by its aliases."""
        query = (
            "SELECT to_json([target] || coalesce(dossier ->> '$.aliases[*]', [])) FROM _dossiers "
            "ORDER BY position, id, target"
        )
        return list(self.select(list[str], query))

    def calls(self, ids: Sequence[str]) -> dict[str, Call]:
        query = "SELECT to_json(c) FROM _calls c WHERE id IN (SELECT unnest(?::VARCHAR[]))"
        return {call.id: call for call in self.select(Call, query, ids)}

    def select(self, kind: type[T], query: str, *parameters: object) -> Iterator[T]:
        decoder = msgspec.json.Decoder(kind)
        cursor = self.connection.execute(query, parameters)
        while rows := cursor.fetchmany(1000):
            yield from (decoder.decode(row[0]) for row in rows)


@contextmanager
def open_reader(path: Path) -> Iterator[Reader]:
    if is_blank(path):
        raise InputError(f'There is no database at {path}. Run "adb audit", or name one with --db.')
    bring_up_to_date(path)
    with connect(path) as connection:
        yield Reader(path, connection)
