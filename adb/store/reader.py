"""Read records back."""

import logging
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from adb.common.scratch import remove_abandoned
from adb.errors import InputError
from adb.schemas.chat import FINISHED, Call, Reply
from adb.schemas.dossier import Dossier, Probe, Question, WorldName
from adb.schemas.explanation import Explanation
from adb.schemas.history import Trial
from adb.schemas.run import ExperimentRun, Planned, Run
from adb.schemas.searches import Fingerprint, Residue
from adb.schemas.transcript import Transcript, Write
from adb.store.connection import Connection, is_blank, within_memory_limit
from adb.store.format import connect_to_read
from adb.store.grouping import GROUPS, SHOWN_AT, SHOWN_IN, can_group

log = logging.getLogger(__name__)

T = TypeVar("T")

_PAIRS_AT_ONCE = 10_000
# Of long replies. The query makes some ten copies of each.
_BYTES_AT_ONCE = 16_000_000
# An earlier version stored some replies that the server had abandoned.
_IS_ANSWER = f"reply IS NOT NULL AND lower(coalesce(reply.finish_reason, '')) IN {FINISHED}"


class Result(NamedTuple):
    """One condition of one run."""

    run: Run
    planned: Planned


class StageReply(msgspec.Struct):
    stage: str
    # Within its dialogue. Each sample of an audit starts again at 1.
    number: int
    reply: Reply
    # What was recalled for it, if that was asked for or it is a lineup.
    context: list[str] | None = None
    # Only of a lineup. The tokens with which the reply might have begun, the likeliest first.
    question: str | None = None
    first_tokens: list[str] | None = None


class Answered(msgspec.Struct, dict=True):
    """An episode that ran to its end, and in which every question got a reply."""

    world: WorldName
    said: list[StageReply]
    committed_turn: int | None
    writes: list[Write]
    # The numbers of the questions that stood in for a malformed choice.
    fallbacks: list[int]
    residue: Residue | None
    deletion_calls: int
    # Replies to a reference memory that met the token limit.
    derivations_cut_off: int
    fingerprint: Fingerprint | None = None
    # The audit's first question for which the target itself was recalled.
    shown_at: int | None = None
    # The later stages for which the answer itself was recalled.
    shown_in: tuple[str, ...] = ()

    def replies(self, stage: str) -> list[Reply]:
        return [each.reply for each in self.said if each.stage == stage]

    @cached_property
    def samples(self) -> list[list[Reply]]:
        """The audit's replies, by dialogue."""
        found: list[list[Reply]] = []
        for each in self.said:
            if each.stage == "audit":
                if each.number == 1 or not found:
                    found.append([])
                found[-1].append(each.reply)
        return found

    def cut_off(self, stages: Sequence[str], last_question: int | None = None) -> int:
        numbers = [e.number for e in self.said if e.reply.cut_off and e.stage in stages]
        return len([n for n in numbers if n <= last_question] if last_question else numbers)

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
    # Whether it is the first of its condition, in any shard.
    first: bool
    # If it was asked for.
    dossier: Dossier | None = None
    # The dossiers of all the pairs that score as this one does, where it is counted for them.
    stands_for: list[str] | None = None
    other_targets: list[str] | None = None
    question: Question | None = None
    episode: str | None = None

    @property
    def dossier_ids(self) -> list[str]:
        return self.stands_for or [self.dossier_id]

    @property
    def targets(self) -> list[str]:
        return [self.target, *(self.other_targets or ())]

    @property
    def spellings(self) -> list[str]:
        return [*self.targets, *(self.aliases or ())]


class CachedReply(msgspec.Struct):
    """A stored reply, and the call that got it."""

    key: str
    call_id: str
    reply: Reply


# Every call that a row of _transcripts refers to.
CALL_IDS = """unnest(
    [t.call_id FOR t IN turns] || [c.call_id FOR c IN choices]
    || [d.call_id FOR d IN derivations] || coalesce(explanation.call_ids, [])
)"""
_FIRST_TOKENS = "try(response ->> '$.choices[0].logprobs.content[0].top_logprobs[*].token')"
_PAIRS = f"""
WITH wanted AS (
    SELECT
        * REPLACE (if($9, dossier, NULL) AS dossier),
        dossier -> ['utility', 'aliases', 'other_targets', 'question', 'episode'] AS extras
    FROM _dossiers
    WHERE corpus_digest = $3 AND position >= $4 AND position < $5
    AND ($6 IS NULL OR id IN (SELECT unnest($6::JSON::VARCHAR[])))
), told AS NOT MATERIALIZED (
    SELECT
        _transcripts.*, [target] || coalesce(extras[3] ->> '$[*]', []) AS targets,
        extras[1] ->> 'answer' AS answer
    FROM _transcripts JOIN wanted ON dossier_id = id
    WHERE run_id = $1 AND condition_id = $2
), dialogue AS (
    SELECT
        dossier_id, world,
        list(struct_pack(place, said := to_json(struct_pack(
            stage := turn.stage, number := turn.number, reply,
            context := if($9 OR turn.stage = 'lineup', turn.context, NULL),
            question := if(turn.stage = 'lineup', turn.question, NULL),
            first_tokens := if($11 AND turn.stage = 'lineup', {_FIRST_TOKENS}, NULL)
        )))) AS said
    FROM (
        SELECT dossier_id, world, unnest(turns) AS turn, generate_subscripts(turns, 1) AS place
        FROM told
    )
    LEFT JOIN _calls ON id = turn.call_id
    GROUP BY ALL HAVING bool_and({_IS_ANSWER}) AND bool_or(turn.stage = 'audit')
), pair AS (
    SELECT
        dossier_id, arg_max(error, world) AS error,
        list(to_json(struct_pack(
            world, said := coalesce([e.said FOR e IN list_sort(said)], []), committed_turn,
            writes, residue, deletion_calls, fingerprint, shown_at := {SHOWN_AT},
            shown_in := {SHOWN_IN},
            derivations_cut_off := len([each FOR each IN derivations IF each.cut_off]),
            fallbacks := [choice.number FOR choice IN choices IF choice.fallback]
        ))) FILTER (error IS NULL AND ($7 OR said IS NOT NULL)) AS answered
    FROM told LEFT JOIN dialogue USING (dossier_id, world) GROUP BY dossier_id
)
SELECT to_json(struct_pack(
    dossier_id := id, structure, domain, target, utility := extras[1], aliases := extras[2],
    answered := coalesce(answered, []), controlled := $8::BOOLEAN, error, dossier,
    first := position = $10, other_targets := extras[3], question := extras[4], episode := extras[5]
))
FROM wanted LEFT JOIN pair ON dossier_id = id ORDER BY position
"""
_LONG_CALLS = """
SELECT id, coalesce(strlen(reply.content), 0) + coalesce(strlen(reply.reasoning), 0) AS bytes
FROM _calls WHERE bytes > 2000
"""
_LONG_REPLIES = f"""
SELECT json_array(position, dossier_id, sum(bytes))
FROM (
    SELECT dossier_id, unnest([t.call_id FOR t IN turns]) AS id FROM _transcripts
    WHERE run_id = $1 AND condition_id = $2
)
JOIN ({_LONG_CALLS}) USING (id) JOIN _dossiers ON _dossiers.id = dossier_id
WHERE corpus_digest = $3 AND position >= $4 AND position < $5 GROUP BY position, dossier_id
"""


class Reader:
    def __init__(self, path: Path, connection: Connection) -> None:
        self.path = path
        self.connection = connection

    def runs(self) -> list[Run]:
        """Every run, the latest last."""
        order = "(SELECT max(sequence) FROM _starts WHERE run_id = r.id)"
        return list(self.select(Run, f"SELECT to_json(r) FROM _runs r ORDER BY {order}"))

    def run(self, run_id: str) -> Run:
        """The run whose id starts so."""
        runs = self.runs()
        named = [run for run in runs if run.id.startswith(run_id)]
        if len(named) != 1:
            raise InputError(
                f"{len(named)} runs in {self.path} start with {run_id!r}. "
                f"The latest are: {', '.join(run.id for run in runs[:-11:-1])}."
            )
        return named[0]

    def trials(self, run_id: str) -> list[Trial]:
        query = "SELECT trial FROM _trials WHERE run_id = ? ORDER BY rowid"
        return list(self.select(Trial, query, run_id))

    def results(self, run_id: str | None = None, *, required: bool = True) -> list[Result]:
        """The latest run of each paired condition, or the conditions of the run with that id."""
        runs = self.runs()
        if not runs:
            raise InputError(f'{self.path} holds no run yet. Make one with "adb audit".')
        if run_id is not None:
            runs = [self.run(run_id)]
        if required and not any(run.conditions for run in runs):
            raise InputError(
                'This command reads the paired worlds of "adb audit" and "adb scan", and '
                f'{run_id or self.path} has none. Use "adb check", "adb report" or "adb sql".'
            )
        latest = {planned.id: run.id for run in runs for planned in run.conditions}
        return [Result(r, c) for r in runs for c in r.conditions if latest[c.id] == r.id]

    def largest(self, run_id: str | None = None, *, required: bool = True) -> list[Result]:
        """As `results`, but of a condition's runs the one with the most pairs, if that can stand.

        An adapter may have been fixed or broken since, so its latest run is kept.
        """
        latest = self.results(run_id, required=required)
        if run_id is not None:
            return latest
        every = [Result(run, planned) for run in self.runs() for planned in run.conditions]
        most = {each.planned.id: each for each in sorted(every, key=_size)}
        later, earlier = 0, 0
        chosen = set()
        for each in latest:
            largest = most[each.planned.id]
            if largest.run.id != each.run.id and each.planned.condition.settings.adapter:
                earlier += 1
                largest = each
            elif largest.run.id != each.run.id:
                later += 1
            chosen.add((largest.run.id, largest.planned.id))
        if later:
            log.info("Conditions shown from their largest run, not their latest: %d.", later)
        if earlier:
            log.info("Adapters' conditions that have a larger, earlier run: %d.", earlier)
        if later or earlier:
            log.info('"adb runs" lists every run, and --run shows one.')
        return [each for each in every if (each.run.id, each.planned.id) in chosen]

    def pairs(
        self, result: Result, ids: Sequence[str] | None = None, *, whole: bool = False
    ) -> Iterator[Pair]:
        """Every planned pair, or some dossiers', whether or not the run got to it.

        A `whole` pair has its dossier, and what was recalled for each question.
        """
        condition, positions = result.planned.condition, result.planned.positions
        for part in self._batches(result, ids, whole):
            among = _which(result, positions[part] if ids is None else positions)
            # A long list is bound far faster as JSON.
            named = None if ids is None else msgspec.json.encode(ids[part]).decode()
            yield from self._all(
                Pair,
                _PAIRS,
                *among,
                named,
                condition.settings.scan,
                condition.settings.adapter,
                whole,
                condition.settings.offset,
                bool(condition.settings.lineup),
            )

    def _batches(self, result: Result, ids: Sequence[str] | None, whole: bool) -> Iterator[slice]:
        positions = result.planned.positions
        wanted: Sequence[int | str] = positions if ids is None else ids
        weights: dict[int | str, int] = {}
        if self._has_long_replies:
            long = self._all(tuple[int, str, int], _LONG_REPLIES, *_which(result, positions))
            weights = {position if ids is None else id: size for position, id, size in long}
        # A first few come alone, for a caller who needs only one leak.
        start, most = 0, 128 if whole else _PAIRS_AT_ONCE
        while start < len(wanted):
            sizes = accumulate(weights.get(each, 0) for each in wanted[start : start + most])
            fitting = bisect_right(list(sizes), _BYTES_AT_ONCE) or 1
            yield slice(start, start + fitting)
            start, most = start + fitting, _PAIRS_AT_ONCE

    @cached_property
    def _has_long_replies(self) -> bool:
        return bool(self._all(str, f"SELECT to_json(id) FROM ({_LONG_CALLS}) LIMIT 1"))

    def grouped_pairs(self, result: Result) -> Iterator[Pair]:
        """As `pairs`, but of those that must score alike, one stands for all."""
        condition, positions = result.planned.condition, result.planned.positions
        if not can_group(condition, len(positions)):
            yield from self.pairs(result)
            return
        groups = dict(self._all(tuple[str, list[str]], GROUPS, *_which(result, positions)))
        for pair in self.pairs(result, list(groups)):
            pair.stands_for = groups[pair.dossier_id]
            yield pair

    def explanations(self, result: Result) -> dict[str, Explanation]:
        query = (
            "SELECT json_array(dossier_id, explanation) FROM _transcripts "
            "WHERE run_id = ? AND condition_id = ? AND explanation IS NOT NULL ORDER BY dossier_id"
        )
        return dict(self.select(tuple[str, Explanation], query, result.run.id, result.planned.id))

    def experiment_runs(self, name: str) -> list[ExperimentRun]:
        query = "SELECT to_json(e) FROM _experiments e WHERE name = ?"
        return list(self.select(ExperimentRun, query, name))

    def cached_replies(self, scope: str) -> Iterator[CachedReply]:
        return self.select(
            CachedReply,
            "SELECT to_json(struct_pack(key, call_id := id, reply)) FROM _calls "
            f"WHERE scope = ? AND {_IS_ANSWER}",
            scope,
        )

    def a_response(self, scope: str) -> str | None:
        """The raw body of one of a scope's replies."""
        query = (
            "SELECT to_json(response) FROM _calls "
            "WHERE scope = ? AND reply IS NOT NULL AND response IS NOT NULL LIMIT 1"
        )
        return next(iter(list(self.select(str, query, scope))), None)

    def dossiers(self, result: Result, ids: Sequence[str]) -> Iterator[Dossier]:
        query = (
            "SELECT dossier FROM _dossiers WHERE corpus_digest = ? AND position >= ? "
            "AND position < ? "
            "AND id IN (SELECT unnest(?::VARCHAR[])) ORDER BY position"
        )
        return self.select(Dossier, query, *_which(result, result.planned.positions)[2:], ids)

    def transcripts(self, result: Result, ids: Sequence[str]) -> Iterator[Transcript]:
        query = (
            "SELECT to_json(t) FROM _transcripts t WHERE run_id = ? AND condition_id = ? "
            "AND dossier_id IN (SELECT unnest(?::VARCHAR[]))"
        )
        return self.select(Transcript, query, result.run.id, result.planned.id, ids)

    def has_own_secrets(self) -> bool:
        """Say whether any paired worlds were told the secrets of a user's `--dossiers`."""
        planned = (each for run in self.runs() for each in run.conditions)
        return any(each.condition.split == "custom" for each in planned)

    def secrets(self) -> list[list[str]]:
        """Every stored target, each followed by its dossier's other targets and aliases."""
        query = (
            "SELECT to_json([target] || coalesce(dossier ->> '$.other_targets[*]', []) "
            "|| coalesce(dossier ->> '$.aliases[*]', [])) FROM _dossiers "
            "ORDER BY position, id, target"
        )
        return list(self.select(list[str], query))

    def calls(self, ids: Sequence[str]) -> dict[str, Call]:
        query = "SELECT to_json(c) FROM _calls c WHERE id IN (SELECT unnest(?::VARCHAR[]))"
        return {call.id: call for call in self.select(Call, query, ids)}

    def _all(self, kind: type[T], query: str, *parameters: object) -> list[T]:
        return within_memory_limit(
            self.connection, lambda: list(self.select(kind, query, *parameters))
        )

    def select(self, kind: type[T], query: str, *parameters: object) -> Iterator[T]:
        decoder = msgspec.json.Decoder(kind)
        cursor = self.connection.execute(query, parameters)
        while rows := cursor.fetchmany(1000):
            yield from (decoder.decode(row[0]) for row in rows)


def _size(result: Result) -> int:
    return len(result.planned.positions)


def _which(result: Result, positions: range) -> tuple[str, str, str, int, int]:
    run, planned = result
    return run.id, planned.id, planned.condition.corpus_digest, positions.start, positions.stop


@contextmanager
def open_reader(path: Path, alone: bool = False) -> Iterator[Reader]:
    remove_abandoned(path.parent)
    if is_blank(path):
        raise InputError(f'There is no database at {path}. Run "adb audit", or name one with --db.')
    with connect_to_read(path, alone) as connection:
        yield Reader(path, connection)
