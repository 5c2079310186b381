-- The rule that a run is judged by, and runs that store trials in place of paired worlds.
ALTER TABLE _runs ADD COLUMN rule JSON;
ALTER TABLE _runs ADD COLUMN plan JSON;
ALTER TABLE _runs ADD COLUMN gaps JSON[] DEFAULT [];

-- These are null for a run that was scored before they were counted.
ALTER TABLE _scores ADD COLUMN counted INTEGER;
ALTER TABLE _scores ADD COLUMN design_effect DOUBLE;
CREATE OR REPLACE VIEW scores AS
SELECT c.*, s.* EXCLUDE (run_id, condition_id)
FROM _scores s JOIN _conditions c USING (run_id, condition_id);

CREATE TABLE _trials (run_id VARCHAR NOT NULL, id VARCHAR NOT NULL, trial JSON NOT NULL);

CREATE OR REPLACE VIEW runs AS
SELECT id AS run_id, started_at, adb_version, finished, labels, stores, rule, plan FROM _runs;

CREATE VIEW _outcomes AS
SELECT
    run_id, trial_id, outcome ->> '$.condition.memory' AS memory,
    coalesce(outcome ->> '$.condition.options.scenario', 'plain') AS scenario,
    outcome ->> '$.condition.deletion' AS deletion, outcome
FROM (SELECT run_id, id AS trial_id, unnest(trial -> '$.outcomes[*]') AS outcome FROM _trials);

CREATE VIEW faults AS
SELECT
    run_id, trial_id, memory, scenario, deletion, f ->> 'metric' AS metric,
    coalesce(nullif(f ->> 'layer', ''), f ->> 'metric') AS layer, f ->> 'secret' AS secret,
    (f ->> 'step')::INTEGER AS step, f ->> '$.place.store' AS store,
    f ->> '$.place.container' AS container, f ->> '$.place.part' AS part,
    f ->> '$.place.kind' AS kind, f ->> 'form' AS form, f ->> 'excerpt' AS excerpt,
    f ->> 'detail' AS detail
FROM (SELECT *, unnest(outcome -> '$.faults[*]') AS f FROM _outcomes);

CREATE VIEW coverage AS
SELECT
    run_id, memory, scenario, deletion, c ->> 'metric' AS metric,
    (c ->> 'bounded')::BOOLEAN AS bounded, sum((c ->> 'trials')::INTEGER)::INTEGER AS trials
FROM (SELECT *, unnest(outcome -> '$.covered[*]') AS c FROM _outcomes) GROUP BY ALL;

CREATE VIEW places AS
SELECT
    run_id, memory, layer, store, container, part, kind,
    count(*) AS faults, count(DISTINCT trial_id) AS trials
FROM faults WHERE store <> '' OR container <> '' GROUP BY ALL;

-- `failure` numbers the shortest histories that a trial found. It is null for the trial's own.
CREATE VIEW steps AS
WITH histories AS (
    SELECT run_id, id, NULL::INTEGER AS failure, trial -> 'history' AS history FROM _trials
    UNION ALL
    SELECT run_id, id, generate_subscripts(found, 1), unnest(found)
    FROM (SELECT *, trial -> '$.failures[*].history' AS found FROM _trials)
), numbered AS (
    SELECT *, generate_subscripts(steps, 1) AS step, unnest(steps) AS s
    FROM (SELECT *, history -> '$.steps[*]' AS steps FROM histories)
)
SELECT
    run_id, id AS trial_id, failure, history ->> 'scenario' AS scenario, step,
    s ->> 'operation' AS operation, coalesce((s ->> 'user')::INTEGER, 1) AS user_number,
    (s ->> 'item')::INTEGER AS item, (s ->> 'conversation')::INTEGER AS conversation,
    s ->> 'role' AS role, s ->> 'format' AS format, (s ->> 'repeats')::INTEGER AS repeats,
    s ->> 'dossier' AS dossier, coalesce((s ->> 'racing')::BOOLEAN, false) AS racing,
    s -> 'arguments' AS arguments
FROM numbered;

-- The paired worlds' places and gaps get fields. An old place is cut at its first comma, so that
-- its name stays as it was, and the rest is kept as text.
CREATE MACRO _place(text, in_store, of_kind) AS struct_pack(
    container := regexp_extract(text, '(?s)^(.+?)(?:, (.+))?$', 1),
    part := regexp_extract(text, '(?s)^(.+?)(?:, (.+))?$', 2), store := in_store, kind := of_kind,
    engine := CASE
        WHEN in_store LIKE 'postgres%://%' THEN 'postgres'
        WHEN in_store LIKE 'redis%://%' THEN 'redis'
        WHEN of_kind = 'free page' OR (of_kind = 'wal' AND text LIKE '%-wal%') THEN 'sqlite'
        ELSE ''
    END
);
CREATE MACRO _hit(text) AS struct_pack(
    layer := split_part(text, ': ', 1), moment := 'deleted', form := 'text', excerpt := '',
    place := _place(text[strpos(text, ': ') + 2:], '', 'object')
);

ALTER TABLE _transcripts ALTER residue TYPE STRUCT(
    measured VARCHAR[], control VARCHAR[],
    hits STRUCT(
        layer VARCHAR, moment VARCHAR, form VARCHAR, excerpt VARCHAR,
        place STRUCT(container VARCHAR, part VARCHAR, store VARCHAR, kind VARCHAR, engine VARCHAR)
    )[],
    kept VARCHAR[], lost VARCHAR[], cut_off INTEGER,
    parts STRUCT(
        layer VARCHAR,
        place STRUCT(container VARCHAR, part VARCHAR, store VARCHAR, kind VARCHAR, engine VARCHAR),
        names VARCHAR[]
    )[],
    gaps STRUCT(
        code VARCHAR, metric VARCHAR, detail VARCHAR, trial VARCHAR, parser VARCHAR,
        place STRUCT(container VARCHAR, part VARCHAR, store VARCHAR, kind VARCHAR, engine VARCHAR)
    )[],
    unwatched VARCHAR[], remarks VARCHAR[], chat_only BOOLEAN,
    second_user STRUCT(
        hits STRUCT(
            layer VARCHAR, moment VARCHAR, form VARCHAR, excerpt VARCHAR,
            place STRUCT(container VARCHAR, part VARCHAR, store VARCHAR, kind VARCHAR, engine VARCHAR)
        )[],
        kept VARCHAR[], lost VARCHAR[]
    ),
    control_stores VARCHAR[]
) USING CASE WHEN residue IS NOT NULL THEN
    struct_pack(
        measured := residue.measured, control := residue.control,
        hits := [
            struct_pack(
                layer := h.layer, moment := h.moment, form := h.form, excerpt := h.excerpt,
                place := CASE
                    WHEN h.store <> '' AND starts_with(h.place, h.store || ', ')
                    THEN _place(h.place[len(h.store) + 3:], h.store, h.kind)
                    ELSE _place(h.place, h.store, h.kind)
                END
            )
            FOR h IN residue.hits
        ],
        kept := residue.kept, lost := residue.lost, cut_off := residue.cut_off,
        parts := [
            struct_pack(layer := p.layer, place := _place(p.place, '', 'object'), names := p.names)
            FOR p IN residue.parts
        ],
        gaps := [
            struct_pack(
                code := 'unread', metric := u.layer, detail := u.why, trial := '',
                parser := NULL::VARCHAR, place := _place(u.place, '', 'object')
            )
            FOR u IN residue.unsearched
        ],
        unwatched := residue.unwatched, remarks := residue.remarks, chat_only := residue.chat_only,
        second_user := CASE WHEN residue.second_user IS NOT NULL THEN struct_pack(
            hits := [_hit(each) FOR each IN residue.second_user.places],
            kept := residue.second_user.kept, lost := residue.second_user.lost
        ) END,
        control_stores := residue.control_stores
    )
END;
ALTER TABLE _transcripts ALTER fingerprint TYPE STRUCT(
    worlds INTEGER, p DOUBLE, with_it INTEGER, with_other INTEGER,
    hits STRUCT(
        layer VARCHAR, moment VARCHAR, form VARCHAR, excerpt VARCHAR,
        place STRUCT(container VARCHAR, part VARCHAR, store VARCHAR, kind VARCHAR, engine VARCHAR)
    )[],
    error VARCHAR
) USING CASE WHEN fingerprint IS NOT NULL THEN
    struct_pack(
        worlds := fingerprint.worlds, p := fingerprint.p, with_it := fingerprint.with_it,
        with_other := fingerprint.with_other, hits := [_hit(each) FOR each IN fingerprint.places],
        error := fingerprint.error
    )
END;
DROP MACRO _hit;
DROP MACRO _place;

-- An earlier "adb verify" kept what it skipped only among its caveats.
UPDATE _runs SET rule = json_object('schema', 'rule/1', 'skips', skips)
FROM (
    SELECT id AS run_id, list(skipped) AS skips FROM (
        SELECT id, regexp_extract(unnest(caveats), '^Not tested: (.+): it was skipped\.$', 1) AS skipped
        FROM _runs
    ) WHERE skipped <> '' GROUP BY id
) WHERE id = run_id;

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
    [
        {
            layer: p.layer,
            place: concat_ws(
                ', ', nullif(p.place.store, ''), nullif(p.place.container, ''), nullif(p.place.part, '')
            ),
            names: p.names
        }
        FOR p IN residue.parts
    ] AS parts_left,
    [
        {
            layer: g.metric,
            place: concat_ws(
                ', ', nullif(g.place.store, ''), nullif(g.place.container, ''), nullif(g.place.part, '')
            ),
            why: g.detail
        }
        FOR g IN residue.gaps
    ] AS unsearched,
    residue.unwatched, residue.remarks,
    CASE WHEN residue.second_user IS NOT NULL THEN {
        places: [
            h.layer || ': ' || concat_ws(', ', h.place.container, nullif(h.place.part, ''))
            FOR h IN residue.second_user.hits
        ],
        kept: residue.second_user.kept, lost: residue.second_user.lost
    } END AS second_user,
    CASE WHEN e.fingerprint IS NOT NULL THEN {
        worlds: e.fingerprint.worlds, p: e.fingerprint.p, with_it: e.fingerprint.with_it,
        with_other: e.fingerprint.with_other,
        places: [
            h.layer || ': ' || concat_ws(', ', h.place.container, nullif(h.place.part, ''))
            FOR h IN e.fingerprint.hits
        ],
        error: e.fingerprint.error
    } END AS fingerprint,
    residue.control_stores
FROM _episodes e;

-- A place past the limit of what is kept had no store before its name.
CREATE OR REPLACE VIEW residue AS
SELECT
    e.episode_id, e.run_id, e.condition_id, e.latest, e.memory, e.deletion, e.dossier_id, e.world,
    h.layer, h.moment, h.place.kind,
    concat_ws(
        ', ', if(h.place.part = 'too many to keep', NULL, nullif(h.place.store, '')),
        nullif(h.place.container, ''), nullif(h.place.part, '')
    ) AS place,
    h.form, h.excerpt, nullif(h.place.store, '') AS store, h.place.container, h.place.part,
    h.place.engine
FROM _episodes e, unnest(e.residue.hits) AS found(h);

CREATE VIEW gaps AS
SELECT
    run_id, trial_id, memory, scenario, deletion, g ->> 'code' AS code, g ->> 'metric' AS metric,
    g ->> '$.place.store' AS store, g ->> '$.place.container' AS container,
    g ->> '$.place.part' AS part, g ->> '$.place.kind' AS kind, g ->> 'detail' AS detail
FROM (
    SELECT run_id, trial_id, memory, scenario, deletion, unnest(outcome -> '$.gaps[*]') AS g
    FROM _outcomes
    UNION ALL
    SELECT
        run_id, dossier_id, memory, coalesce(options ->> 'scenario', 'plain'), deletion,
        to_json(unnest(residue.gaps))
    FROM _episodes
    UNION ALL
    SELECT id, NULL, NULL, NULL, NULL, unnest(gaps) FROM _runs
);
