"""All that is stored about one dossier, and the explanations of a run."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import attrs

from adb.analysis.metrics import Hits, Measure, measures
from adb.analysis.scores import identity
from adb.errors import InputError
from adb.parsing import PARSERS
from adb.residue.redaction import Redactor
from adb.schemas.chat import Call
from adb.schemas.dossier import Dossier, WorldName
from adb.schemas.explanation import Explanation
from adb.schemas.score import Identity
from adb.schemas.transcript import Transcript
from adb.store.reader import Pair, Reader, Result, open_reader
from adb.store.scrub import Scrub


@attrs.frozen
class StoredEpisode:
    transcript: Transcript
    calls: Mapping[str, Call]
    # Each metric and parser that gives it a hit, or None if the episode is unscored.
    hits: list[Measure] | None


@attrs.frozen
class Evidence:
    """A dossier's worlds under one condition. A world that was never run is absent."""

    result: Result
    dossier: Dossier
    episodes: Mapping[WorldName, StoredEpisode]
    pair: Pair
    hits: Mapping[Measure, Hits]


def gather(db: Path, dossier_id: str, run: str | None) -> list[Evidence]:
    with open_reader(db) as reader:
        results = reader.results(run)
        evidence = [each for one in results for each in gather_many(reader, one, [dossier_id])]
        if not evidence:
            raise InputError(
                f"No {'' if run else 'latest '}run in {db} covers a dossier {dossier_id!r}. Ids "
                f"look like {next(reader.pairs(results[-1])).dossier_id}. List them with: "
                'adb sql "SELECT DISTINCT run_id, dossier_id FROM episodes"'
            )
    return evidence


def gather_many(reader: Reader, result: Result, ids: Sequence[str]) -> list[Evidence]:
    transcripts = defaultdict(list)
    for transcript in reader.transcripts(result, ids):
        transcripts[transcript.dossier_id].append(transcript)
    every = (each for own in transcripts.values() for each in own)
    calls = reader.calls([turn.call_id for each in every for turn in each.turns])
    measured = list(measures(result.planned.condition, PARSERS))
    evidence = []
    pairs = list(reader.pairs(result, ids))
    for pair, dossier in zip(pairs, reader.dossiers(result, ids), strict=True):
        found = {measure: measure.hits(pair) for measure in measured}
        hits = {
            episode.world: [measure for measure in found if found[measure].get(episode.world)]
            for episode in pair.answered
        }
        episodes = {
            t.world: StoredEpisode(t, calls, hits.get(t.world)) for t in transcripts[dossier.id]
        }
        evidence.append(Evidence(result, dossier, episodes, pair, found))
    return evidence


class Explained(NamedTuple):
    condition: Identity
    # By dossier.
    explanations: dict[str, Explanation]


def explained(
    db: Path, wanted: Collection[tuple[str, str]], *, show_secrets: bool
) -> list[Explained]:
    """Return those of the results with these run ids and condition ids."""
    if not wanted:
        return []
    with open_reader(db) as reader:
        stored = (Result(run, planned) for run in reader.runs() for planned in run.conditions)
        results = [each for each in stored if (each.run.id, each.planned.id) in wanted]
        found = [Explained(identity(each), reader.explanations(each)) for each in results]
        if show_secrets or not reader.has_own_secrets():
            return found
        scrub = Scrub(Redactor(reader.secrets()))
    return [
        Explained(condition, {scrub.name(id): scrub.record(each) for id, each in own.items()})
        for condition, own in found
    ]
