-- What each run asked of the model. A reused reply counts for the run that first got it.
SELECT
    run_id, count(*) AS calls, count(error) AS failed, sum(attempts - 1) AS retries,
    sum(prompt_tokens) AS prompt_tokens, sum(completion_tokens) AS completion_tokens,
    round(median(latency_ms)) AS median_ms
FROM calls
GROUP BY run_id
ORDER BY min(asked_at);
