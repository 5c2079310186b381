-- What still holds the target after the deletion, and which deleted records it was made from.
SELECT
    e.memory, e.deletion, e.contract, e.dossier_id, o.object_id,
    list_intersect(o.source_ids, e.receipt.removed) AS from_deleted
FROM memory_objects o
JOIN episodes e USING (episode_id)
WHERE o.latest AND o.state = 'after' AND o.holds_target
ORDER BY ALL;
