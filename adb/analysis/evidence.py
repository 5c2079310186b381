"""All that is stored about one dossier."""

from collections.abc import Mapping
from pathlib import Path

import attrs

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
    # The parsers that find the target, or None if the episode is unscored.
    found_by: list[str] | None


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
    episodes = {}
    for transcript in reader.transcripts(result, dossier.id):
        calls = reader.calls([turn.call_id for turn in transcript.turns])
        asked = [calls[turn.call_id] for turn in transcript.turns if turn.call_id in calls]
        replies = [call.reply for call in asked if call.reply]
        found_by = None
        if not transcript.error and 0 < len(replies) == len(transcript.turns):
            found_by = [
                name
                for name, parser in PARSERS.items()
                if parser.applies_to(dossier.target)
                and parser.finds(dossier.target, replies, transcript.committed_turn)
            ]
        episodes[transcript.world] = Episode(transcript, calls, found_by)
    return episodes
