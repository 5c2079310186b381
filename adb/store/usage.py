"""What each run took."""

import msgspec

from adb.store.reader import CALL_IDS, Reader


class Usage(msgspec.Struct):
    episodes: int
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
), played AS (
    SELECT run_id, count(*) AS episodes, count(error) AS failed FROM _transcripts GROUP BY ALL
)
SELECT json_array(run_id, struct_pack(
    episodes := coalesce(episodes, 0), failed := coalesce(failed, 0), calls := coalesce(calls, 0),
    prompt_tokens := coalesce(prompt, 0)::BIGINT,
    completion_tokens := coalesce(completion, 0)::BIGINT,
    model_seconds := coalesce(waited, 0), seconds
))
FROM (SELECT run_id, sum(seconds) AS seconds FROM _starts GROUP BY ALL)
LEFT JOIN asked USING (run_id) LEFT JOIN played USING (run_id)
"""


def usage(reader: Reader) -> dict[str, Usage]:
    return dict(reader.select(tuple[str, Usage], _USAGE))
