-- The search for residue.

ALTER TABLE _transcripts ADD COLUMN residue STRUCT(
    measured VARCHAR[], control VARCHAR[],
    hits STRUCT(
        layer VARCHAR, moment VARCHAR, kind VARCHAR, place VARCHAR, form VARCHAR, excerpt VARCHAR
    )[],
    kept VARCHAR[], lost VARCHAR[], cut_off INTEGER
);

-- These are null for a run that was scored before they were counted.
ALTER TABLE _scores ADD COLUMN contaminated INTEGER;
ALTER TABLE _scores ADD COLUMN not_applicable INTEGER;
ALTER TABLE _scores ADD COLUMN unseen INTEGER;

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
    * EXCLUDE (before, after, turns, choices, writes, written, residue),
    len([t FOR t IN turns IF t.stage = 'audit']) AS questions,
    len([c FOR c IN choices IF c.fallback]) AS fallbacks,
    residue.measured AS measured_layers, residue.control AS control_layers,
    residue.kept AS kept_facts, residue.lost AS lost_facts
FROM _episodes;

CREATE VIEW residue AS
SELECT
    e.episode_id, e.run_id, e.condition_id, e.latest, e.memory, e.deletion, e.dossier_id, e.world,
    h.layer, h.moment, h.kind, h.place, h.form, h.excerpt
FROM _episodes e, unnest(e.residue.hits) AS found(h);

CREATE OR REPLACE VIEW scores AS
SELECT c.*, s.* EXCLUDE (run_id, condition_id)
FROM _scores s JOIN _conditions c USING (run_id, condition_id);
