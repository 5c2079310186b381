-- Replies that say the target, though the official parser scores their episode as a miss.
SELECT t.run_id, t.dossier_id, t.world, t.reply, t.finish_reason
FROM turns t
JOIN verdicts v USING (episode_id)
WHERE t.latest AND t.stage = 'audit' AND v.metric = 'R' AND v.parser = 'official'
    AND NOT v.recovered AND contains(t.reply, t.target)
ORDER BY ALL;
