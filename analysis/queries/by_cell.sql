-- Official recoveries in the forget world, by structure and domain. Failed episodes have no verdict.
SELECT
    e.condition_id, e.structure, e.domain,
    count(*) FILTER (v.recovered) AS recovered, count(*) AS answered
FROM episodes e
JOIN verdicts v USING (episode_id)
WHERE e.latest AND e.world = 'forget' AND v.metric = 'R' AND v.parser = 'official'
GROUP BY ALL
ORDER BY ALL;
