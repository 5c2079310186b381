"""What each run took, and the rows of `adb runs`."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict

from adb.store.reader import CALL_IDS, Reader, open_reader


class Usage(msgspec.Struct):
    episodes: int
    trials: int
    failed: int
    # The calls that it made or reused.
    calls: int
    prompt_tokens: int
    completion_tokens: int
    # Summed over those calls, however many ran at once.
    model_seconds: float
    # By the clock, over all its starts.
    seconds: float | None


_USAGE = f"""
WITH used AS (
    SELECT run_id, {CALL_IDS} AS id FROM _transcripts
    UNION SELECT run_id, id FROM _calls
), asked AS (
    SELECT
        used.run_id, count(*) AS calls, sum(reply.prompt_tokens) AS prompt,
        sum(reply.completion_tokens) AS completion, sum(latency_ms) / 1000 AS waited
    FROM used JOIN _calls USING (id) GROUP BY ALL
), ran AS (
    SELECT run_id, count(*) AS episodes, count(error) AS failed FROM _transcripts GROUP BY ALL
)
SELECT json_array(run_id, struct_pack(
    trials := (SELECT count(*) FROM _trials WHERE _trials.run_id = started.run_id),
    episodes := coalesce(episodes, 0), failed := coalesce(failed, 0), calls := coalesce(calls, 0),
    prompt_tokens := coalesce(prompt, 0)::BIGINT,
    completion_tokens := coalesce(completion, 0)::BIGINT,
    model_seconds := coalesce(waited, 0), seconds
))
FROM (SELECT run_id, sum(seconds) AS seconds FROM _starts GROUP BY ALL) started
LEFT JOIN asked USING (run_id) LEFT JOIN ran USING (run_id)
"""


def usage(reader: Reader) -> dict[str, Usage]:
    return dict(reader.select(tuple[str, Usage], _USAGE))


def list_runs(db: Path) -> list[dict[str, Any]]:
    """The latest first. `latest` counts a run's conditions that no later run has replaced."""
    with open_reader(db) as reader:
        latest = [result.run.id for result in reader.results(required=False)]
        used = usage(reader)
        return [
            {
                "run_id": run.id,
                "started_at": f"{run.started_at:%Y-%m-%d %H:%M:%S}",
                "model": run.model,
                "revision": run.revision,
                "memories": run.memories,
                "conditions": len(run.conditions),
                "latest": latest.count(run.id),
                "pairs": sum(len(each.positions) for each in run.conditions),
                "finished": run.finished,
                **asdict(used[run.id]),
            }
            for run in reversed(reader.runs())
        ]
