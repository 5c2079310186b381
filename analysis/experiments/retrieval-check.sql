-- What a retrieval check misses: a row for each deletion in the plain histories of `adb verify`.
--
--   adb verify --memory NAME --db NAME.duckdb
--   adb sql - --db NAME.duckdb --format csv < analysis/experiments/retrieval-check.sql
--
-- The check is to ask the memory for the secret after its deletion, and get nothing (`passes`).
-- Only a secret that the same question recalled before counts. `left_in` names the other layers
-- that still held it, whole, in a live row or not.
--
-- Written down before these runs were read, but knowing what earlier scans of the adapters found:
--   H5. In most systems, most deletions that pass the check leave the secret somewhere.
--   H6. The commonest layer is disk.
--   Size: every plain history of each system's one run, under every erasure but our own purge.
WITH deletions AS (
    SELECT
        memory, deletion, trial_id,
        flatten(list(outcome ->> '$.covered[*].metric')) AS judged,
        flatten(list(outcome ->> '$.faults[*].metric')) AS faulty
    FROM _outcomes WHERE scenario = 'plain' AND deletion <> 'purge'
    GROUP BY run_id, memory, deletion, trial_id
)
SELECT
    memory, deletion, trial_id, NOT list_contains(faulty, 'context') AS passes,
    array_to_string(
        list_sort(list_intersect(faulty, ['api', 'prompts', 'disk', 'logs', 'process', 'sent'])), ' '
    ) AS left_in
FROM deletions WHERE list_contains(judged, 'context') ORDER BY ALL
