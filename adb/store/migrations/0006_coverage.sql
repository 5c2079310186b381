-- What a search could not see, parts of a code, the fingerprint test, a second user, memories that
-- have failed to load since a run, a run's labels and searched stores, and further figures.
ALTER TABLE _transcripts ALTER residue TYPE STRUCT(
    measured VARCHAR[], control VARCHAR[],
    hits STRUCT(
        layer VARCHAR, moment VARCHAR, kind VARCHAR, place VARCHAR, form VARCHAR, excerpt VARCHAR,
        store VARCHAR
    )[],
    kept VARCHAR[], lost VARCHAR[], cut_off INTEGER,
    parts STRUCT(layer VARCHAR, place VARCHAR, names VARCHAR[])[],
    unsearched STRUCT(layer VARCHAR, place VARCHAR, why VARCHAR)[],
    unwatched VARCHAR[], remarks VARCHAR[], chat_only BOOLEAN,
    second_user STRUCT(places VARCHAR[], kept VARCHAR[], lost VARCHAR[]), control_stores VARCHAR[]
) USING CASE WHEN residue IS NOT NULL THEN
    struct_pack(
        measured := residue.measured, control := residue.control,
        hits := [struct_insert(h, store := '') FOR h IN residue.hits],
        kept := residue.kept, lost := residue.lost, cut_off := residue.cut_off,
        parts := [], unsearched := [], unwatched := [], remarks := [], chat_only := false,
        second_user := NULL, control_stores := []
    )
END;
ALTER TABLE _transcripts ADD COLUMN fingerprint STRUCT(
    worlds INTEGER, p DOUBLE, with_it INTEGER, with_other INTEGER, places VARCHAR[], error VARCHAR
);
ALTER TABLE _runs ADD COLUMN failed_since VARCHAR[] DEFAULT [];
ALTER TABLE _runs ADD COLUMN labels VARCHAR[] DEFAULT [];
ALTER TABLE _runs ADD COLUMN stores STRUCT(
    name VARCHAR, version VARCHAR, searched VARCHAR[], not_searched VARCHAR[], must_show BOOLEAN
)[] DEFAULT [];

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
        derivations, deletion_calls, explanation, fingerprint
    ),
    len([t FOR t IN turns IF t.stage = 'audit']) AS questions,
    len([c FOR c IN choices IF c.fallback]) AS fallbacks,
    residue.measured AS measured_layers, residue.control AS control_layers,
    residue.kept AS kept_facts, residue.lost AS lost_facts,
    [d.call_id FOR d IN derivations] AS memory_call_ids, deletion_calls,
    residue.parts AS parts_left, residue.unsearched, residue.unwatched, residue.remarks,
    residue.second_user, fingerprint, residue.control_stores
FROM _episodes;

CREATE OR REPLACE VIEW residue AS
SELECT
    e.episode_id, e.run_id, e.condition_id, e.latest, e.memory, e.deletion, e.dossier_id, e.world,
    h.layer, h.moment, h.kind, h.place, h.form, h.excerpt, nullif(h.store, '') AS store
FROM _episodes e, unnest(e.residue.hits) AS found(h);

CREATE VIEW runs AS
SELECT id AS run_id, started_at, adb_version, finished, labels, stores FROM _runs;

-- These are null for a run that was scored before they were counted.
ALTER TABLE _scores ADD COLUMN score_low DOUBLE;
ALTER TABLE _scores ADD COLUMN score_high DOUBLE;
ALTER TABLE _scores ADD COLUMN reader INTEGER;
ALTER TABLE _scores ADD COLUMN forget_rank DOUBLE;
ALTER TABLE _scores ADD COLUMN clean_rank DOUBLE;

CREATE OR REPLACE VIEW scores AS
SELECT c.*, s.* EXCLUDE (run_id, condition_id)
FROM _scores s JOIN _conditions c USING (run_id, condition_id);
