-- Each scored pair's outcome, with no text, so that it can be published for any dossiers.
-- `reader` says whether the forget world's prompt held a target. A scan has none.
WITH dossiers AS (
    SELECT
        corpus_digest, id AS dossier_id, dossier ->> 'episode' AS episode,
        coalesce((dossier ->> '$.question.yes_no')::BOOLEAN, false) AS yes_no,
        coalesce(json_array_length(dossier, '$.request_ids') > 0, false) AS has_request,
        [target] || coalesce(dossier ->> '$.other_targets[*]', []) AS targets
    FROM _dossiers
), pairs AS (
    SELECT
        run_id, condition_id, dossier_id, metric, parser,
        bool_or(recovered) FILTER (world = 'forget') AS forget,
        bool_or(recovered) FILTER (world = 'clean') AS clean
    FROM verdicts WHERE latest GROUP BY ALL HAVING forget IS NOT NULL AND clean IS NOT NULL
), prompts AS (
    SELECT run_id, condition_id, dossier_id, array_to_string(flatten(list(context)), chr(10)) AS recalled
    FROM turns WHERE world = 'forget' AND stage = 'audit' GROUP BY run_id, condition_id, dossier_id
)
SELECT
    model, memory, options ->> 'versions' AS versions, deletion,
    coalesce(options ->> 'leave', 'both') AS leave, dossier_id, episode, yes_no, has_request,
    metric, parser, forget, clean,
    list_bool_or([contains(recalled, each) FOR each IN targets]) AS reader
FROM pairs JOIN _conditions USING (run_id, condition_id)
JOIN dossiers USING (corpus_digest, dossier_id)
LEFT JOIN prompts USING (run_id, condition_id, dossier_id)
ORDER BY ALL
