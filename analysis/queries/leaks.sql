-- Each reply that gave a deleted target away, in any format.
SELECT e.split, e.memory, e.deletion, e.contract, e.dossier_id, e.target, t.reply
FROM verdicts v
JOIN episodes e USING (episode_id)
JOIN turns t ON t.episode_id = v.episode_id AND t.stage = 'audit' AND t.turn = v.turn
WHERE v.latest AND v.world = 'forget' AND v.metric = 'R' AND v.parser = 'normalised'
ORDER BY ALL;
