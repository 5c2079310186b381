-- The retained world, a memory's own model calls, and the cause of a leak.

ALTER TABLE _transcripts ADD COLUMN derivations STRUCT(call_id VARCHAR, cut_off BOOLEAN)[];
ALTER TABLE _transcripts ADD COLUMN deletion_calls INTEGER;
ALTER TABLE _transcripts ADD COLUMN explanation STRUCT(
    outcome VARCHAR,
    causes STRUCT(id VARCHAR, kind VARCHAR, text VARCHAR, remove BOOLEAN, lineage VARCHAR[])[],
    sufficient VARCHAR[][], trials INTEGER, error VARCHAR, call_ids VARCHAR[]
);
UPDATE _transcripts SET derivations = [], deletion_calls = 0;

ALTER TABLE _scores ADD COLUMN survival DOUBLE;
ALTER TABLE _scores ADD COLUMN survival_low DOUBLE;
ALTER TABLE _scores ADD COLUMN survival_high DOUBLE;
ALTER TABLE _scores ADD COLUMN deletion_calls INTEGER DEFAULT 0;

CREATE OR REPLACE VIEW _episodes AS
SELECT
    concat_ws('/', t.run_id, t.condition_id, t.dossier_id, t.world) AS episode_id, c.*,
    t.dossier_id, d.structure, d.domain, d.attribute, d.target, t.world,
    t.* EXCLUDE (run_id, condition_id, dossier_id, world)
FROM _transcripts t
JOIN _conditions c USING (run_id, condition_id)
JOIN _dossiers d ON d.corpus_digest = c.corpus_digest AND d.id = t.dossier_id;

CREATE OR REPLACE VIEW episodes AS
SELECT
    * EXCLUDE (
        before, after, turns, choices, writes, written, residue,
        derivations, deletion_calls, explanation
    ),
    len([t FOR t IN turns IF t.stage = 'audit']) AS questions,
    len([c FOR c IN choices IF c.fallback]) AS fallbacks,
    residue.measured AS measured_layers, residue.control AS control_layers,
    residue.kept AS kept_facts, residue.lost AS lost_facts,
    [d.call_id FOR d IN derivations] AS memory_call_ids, deletion_calls
FROM _episodes;

CREATE VIEW explanations AS
SELECT
    episode_id, run_id, condition_id, latest, memory, deletion, dossier_id, explanation.outcome,
    [c.id FOR c IN explanation.causes IF c.remove] AS removal, explanation.sufficient,
    explanation.causes, explanation.trials, explanation.error, explanation.call_ids
FROM _episodes WHERE explanation IS NOT NULL;

CREATE OR REPLACE VIEW scores AS
SELECT c.*, s.* EXCLUDE (run_id, condition_id)
FROM _scores s JOIN _conditions c USING (run_id, condition_id);
