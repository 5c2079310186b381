"""All that is stored about one dossier."""

from collections.abc import Mapping
from pathlib import Path

import attrs

from adb.analysis.metrics import Measure, measures
from adb.errors import InputError
from adb.parsing import PARSERS
from adb.schemas.chat import Call
from adb.schemas.dossier import Dossier, WorldName
from adb.schemas.transcript import Transcript
from adb.store.reader import Reader, Result, open_reader


@attrs.frozen
class Episode:
    transcript: Transcript
    calls: Mapping[str, Call]
    # Each metric and parser that gives it a hit, or None if the episode is unscored.
    hits: list[Measure] | None


@attrs.frozen
class Evidence:
    """A dossier's worlds under one condition. A world that was never run is absent."""

    result: Result
    dossier: Dossier
    episodes: Mapping[WorldName, Episode]


def gather(db: Path, dossier_id: str, run: str | None) -> list[Evidence]:
    with open_reader(db) as reader:
        results = reader.results(run)
        evidence = [
            Evidence(result, dossier, _episodes(reader, result, dossier))
            for result in results
            if (dossier := reader.dossier(result, dossier_id))
        ]
        if not evidence:
            raise InputError(
                f"No {'' if run else 'latest '}run in {db} covers a dossier {dossier_id!r}. Ids "
                f"look like {next(reader.pairs(results[-1])).dossier_id}. List them with: "
                'adb sql "SELECT DISTINCT run_id, dossier_id FROM episodes"'
            )
    return evidence


def _episodes(reader: Reader, result: Result, dossier: Dossier) -> dict[WorldName, Episode]:
    [pair] = reader.pairs(result, dossier.id)
    found = {each: each.hits(pair) for each in measures(result.planned.condition, PARSERS)}
    hits = {
        episode.world: [measure for measure, turns in found.items() if turns.get(episode.world)]
        for episode in pair.answered
    }
    return {
        transcript.world: Episode(
            transcript,
            reader.calls([turn.call_id for turn in transcript.turns]),
            hits.get(transcript.world),
        )
        for transcript in reader.transcripts(result, dossier.id)
    }
