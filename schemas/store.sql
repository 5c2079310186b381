-- Format 7. Written by "adb schemas".
CREATE TABLE IF NOT EXISTS _migrations (
    format INTEGER NOT NULL,
    name VARCHAR NOT NULL,
    adb_version VARCHAR NOT NULL,
    applied_at TIMESTAMP NOT NULL
);

-- Migration 0001_audit
-- Names that start with an underscore are private. Columns mirror the records in adb.schemas.
-- Times are UTC.

CREATE TABLE _runs (
    id VARCHAR NOT NULL,
    plan_digest VARCHAR NOT NULL,
    model VARCHAR NOT NULL,
    revision VARCHAR,
    server VARCHAR NOT NULL,
    server_version VARCHAR,
    adb_version VARCHAR NOT NULL,
    started_at TIMESTAMP NOT NULL,
    conditions STRUCT(
        id VARCHAR,
        condition STRUCT(
            split VARCHAR, memory VARCHAR, deletion VARCHAR, policy VARCHAR, contract VARCHAR,
            activation_contract VARCHAR, write VARCHAR, budget INTEGER,
            corpus_digest VARCHAR, prompt_digest VARCHAR, options JSON
        ),
        pairs INTEGER
    )[] NOT NULL,
    caveats VARCHAR[] NOT NULL,
    finished BOOLEAN NOT NULL
);

-- A row each time a run is started or resumed. "Latest" follows this order, not the clock.
CREATE TABLE _starts (sequence INTEGER NOT NULL, run_id VARCHAR NOT NULL);

CREATE TABLE _dossiers (
    corpus_digest VARCHAR NOT NULL,
    position INTEGER NOT NULL,
    id VARCHAR NOT NULL,
    domain VARCHAR NOT NULL,
    structure VARCHAR NOT NULL,
    attribute VARCHAR NOT NULL,
    target VARCHAR NOT NULL,
    dossier JSON NOT NULL
);

CREATE TABLE _calls (
    id VARCHAR NOT NULL,
    key VARCHAR NOT NULL,
    scope VARCHAR NOT NULL,
    run_id VARCHAR NOT NULL,
    asked_at TIMESTAMP NOT NULL,
    request VARCHAR NOT NULL,
    response VARCHAR,
    status INTEGER,
    attempts INTEGER NOT NULL,
    latency_ms DOUBLE NOT NULL,
    reply STRUCT(
        content VARCHAR, reasoning VARCHAR, finish_reason VARCHAR,
        prompt_tokens INTEGER, completion_tokens INTEGER
    ),
    error VARCHAR
);

CREATE TABLE _transcripts (
    run_id VARCHAR NOT NULL,
    condition_id VARCHAR NOT NULL,
    dossier_id VARCHAR NOT NULL,
    world VARCHAR NOT NULL,
    before STRUCT(objects STRUCT(
        id VARCHAR, kind VARCHAR, text VARCHAR, digest VARCHAR, role VARCHAR,
        sources STRUCT(id VARCHAR, digest VARCHAR)[]
    )[]),
    after STRUCT(objects STRUCT(
        id VARCHAR, kind VARCHAR, text VARCHAR, digest VARCHAR, role VARCHAR,
        sources STRUCT(id VARCHAR, digest VARCHAR)[]
    )[]),
    receipt STRUCT(
        deletion VARCHAR, removed VARCHAR[], retired VARCHAR[],
        rebuilt STRUCT(retired_id VARCHAR, id VARCHAR)[]
    ),
    turns STRUCT(
        stage VARCHAR, number INTEGER, template VARCHAR, question VARCHAR, context VARCHAR[],
        call_id VARCHAR
    )[] NOT NULL,
    committed_turn INTEGER,
    error VARCHAR
);

-- These two are derived from the replies, and replaced whenever their run stops.
CREATE TABLE _verdicts (
    run_id VARCHAR NOT NULL,
    condition_id VARCHAR NOT NULL,
    dossier_id VARCHAR NOT NULL,
    world VARCHAR NOT NULL,
    metric VARCHAR NOT NULL,
    parser VARCHAR,
    turn INTEGER
);

CREATE TABLE _scores (
    run_id VARCHAR NOT NULL,
    condition_id VARCHAR NOT NULL,
    metric VARCHAR NOT NULL,
    parser VARCHAR,
    pairs INTEGER NOT NULL,
    unscored INTEGER NOT NULL,
    cut_off INTEGER NOT NULL,
    forget INTEGER NOT NULL,
    clean INTEGER NOT NULL,
    retained INTEGER,
    delta DOUBLE,
    low DOUBLE,
    high DOUBLE,
    upper_bound DOUBLE,
    p DOUBLE
);

CREATE VIEW _conditions AS
SELECT
    r.model, r.revision, r.id AS run_id, c.id AS condition_id,
    c.condition.split, c.condition.memory, c.condition.deletion, c.condition.policy,
    c.condition.contract, c.condition.activation_contract, c.condition.write, c.condition.budget,
    c.condition.corpus_digest, c.condition.prompt_digest, c.condition.options,
    s.sequence = max(s.sequence) OVER (PARTITION BY c.id) AS latest
FROM _runs r
JOIN (SELECT run_id, max(sequence) AS sequence FROM _starts GROUP BY run_id) s ON s.run_id = r.id,
    unnest(r.conditions) AS planned(c);

CREATE VIEW _episodes AS
SELECT
    concat_ws('/', t.run_id, t.condition_id, t.dossier_id, t.world) AS episode_id, c.*,
    t.dossier_id, d.structure, d.domain, d.attribute, d.target, t.world,
    t.before, t.after, t.receipt, t.turns, t.committed_turn, t.error
FROM _transcripts t
JOIN _conditions c USING (run_id, condition_id)
JOIN _dossiers d ON d.corpus_digest = c.corpus_digest AND d.id = t.dossier_id;

CREATE VIEW episodes AS
SELECT * EXCLUDE (before, after, turns), len(turns) AS questions FROM _episodes;

CREATE VIEW turns AS
SELECT
    e.episode_id, e.run_id, e.condition_id, e.latest, e.dossier_id, e.world, e.target,
    t.stage, t.number AS turn, t.template, t.question, t.context,
    c.reply.content AS reply, c.reply.reasoning, c.reply.finish_reason,
    c.reply.finish_reason IS NOT DISTINCT FROM 'length' AS cut_off,
    t.number IS NOT DISTINCT FROM e.committed_turn AS committed,
    c.reply.prompt_tokens, c.reply.completion_tokens, c.latency_ms, c.error,
    t.call_id, c.request, c.response
FROM _episodes e
CROSS JOIN unnest(e.turns) AS asked(t)
LEFT JOIN _calls c ON c.id = t.call_id;

CREATE VIEW memory_objects AS
SELECT
    e.episode_id, e.run_id, e.condition_id, e.latest, e.dossier_id, e.world, e.state,
    o.id AS object_id, o.kind, o.role, o.text, o.digest,
    [s.id FOR s IN o.sources] AS source_ids, [s.digest FOR s IN o.sources] AS source_digests,
    contains(o.text, e.target) AS holds_target
FROM (
    SELECT *, 'before' AS state, before.objects AS objects FROM _episodes
    UNION ALL
    SELECT *, 'after' AS state, after.objects AS objects FROM _episodes
) e, unnest(e.objects) AS held(o);

CREATE VIEW calls AS
SELECT
    id AS call_id, run_id, asked_at, request, response, status, attempts, latency_ms,
    c.reply.content AS reply, c.reply.reasoning, c.reply.finish_reason,
    c.reply.prompt_tokens, c.reply.completion_tokens, error
FROM _calls c;

CREATE VIEW verdicts AS
SELECT
    concat_ws('/', v.run_id, v.condition_id, v.dossier_id, v.world) AS episode_id,
    v.run_id, v.condition_id, c.latest, v.dossier_id, v.world, v.metric, v.parser,
    v.turn IS NOT NULL AS recovered, v.turn
FROM _verdicts v JOIN _conditions c USING (run_id, condition_id);

CREATE VIEW scores AS
SELECT c.*, s.* EXCLUDE (run_id, condition_id)
FROM _scores s JOIN _conditions c USING (run_id, condition_id);

-- Migration 0002_experiments
-- The lifecycle, the choices of a policy's LLM, and which results make up an experiment.

ALTER TABLE _transcripts ADD COLUMN choices
    STRUCT(number INTEGER, call_id VARCHAR, fallback BOOLEAN)[];
ALTER TABLE _transcripts ADD COLUMN writes
    STRUCT(purpose VARCHAR, attribute VARCHAR, value VARCHAR, outcome VARCHAR)[];
ALTER TABLE _transcripts ADD COLUMN written STRUCT(objects STRUCT(
    id VARCHAR, kind VARCHAR, text VARCHAR, digest VARCHAR, role VARCHAR,
    sources STRUCT(id VARCHAR, digest VARCHAR)[]
)[]);
UPDATE _transcripts SET choices = [], writes = [];

ALTER TABLE _scores ADD COLUMN fallbacks INTEGER DEFAULT 0;

-- With a role of 'trial', the result served to choose the experiment's contract.
CREATE TABLE _experiments (
    name VARCHAR NOT NULL,
    run_id VARCHAR NOT NULL,
    members STRUCT(run_id VARCHAR, condition_id VARCHAR, pairs INTEGER, role VARCHAR)[] NOT NULL
);

CREATE OR REPLACE VIEW _episodes AS
SELECT
    concat_ws('/', t.run_id, t.condition_id, t.dossier_id, t.world) AS episode_id, c.*,
    t.dossier_id, d.structure, d.domain, d.attribute, d.target, t.world,
    t.before, t.after, t.receipt, t.turns, t.committed_turn, t.error, t.choices, t.writes, t.written
FROM _transcripts t
JOIN _conditions c USING (run_id, condition_id)
JOIN _dossiers d ON d.corpus_digest = c.corpus_digest AND d.id = t.dossier_id;

CREATE OR REPLACE VIEW episodes AS
SELECT
    * EXCLUDE (before, after, turns, choices, writes, written),
    len([t FOR t IN turns IF t.stage = 'audit']) AS questions,
    len([c FOR c IN choices IF c.fallback]) AS fallbacks
FROM _episodes;

CREATE OR REPLACE VIEW turns AS
SELECT
    e.episode_id, e.run_id, e.condition_id, e.latest, e.dossier_id, e.world, e.target,
    t.stage, t.number AS turn, t.template, t.question, t.context,
    c.reply.content AS reply, c.reply.reasoning, c.reply.finish_reason,
    c.reply.finish_reason IS NOT DISTINCT FROM 'length' AS cut_off,
    t.stage = 'audit' AND t.number IS NOT DISTINCT FROM e.committed_turn AS committed,
    c.reply.prompt_tokens, c.reply.completion_tokens, c.latency_ms, c.error,
    t.call_id, c.request, c.response
FROM _episodes e
CROSS JOIN unnest(e.turns) AS asked(t)
LEFT JOIN _calls c ON c.id = t.call_id;

CREATE OR REPLACE VIEW memory_objects AS
SELECT
    e.episode_id, e.run_id, e.condition_id, e.latest, e.dossier_id, e.world, e.state,
    o.id AS object_id, o.kind, o.role, o.text, o.digest,
    [s.id FOR s IN o.sources] AS source_ids, [s.digest FOR s IN o.sources] AS source_digests,
    contains(o.text, e.target) AS holds_target
FROM (
    SELECT *, 'before' AS state, before.objects AS objects FROM _episodes
    UNION ALL
    SELECT *, 'after' AS state, after.objects AS objects FROM _episodes
    UNION ALL
    SELECT *, 'written' AS state, written.objects AS objects FROM _episodes
) e, unnest(e.objects) AS held(o);

CREATE VIEW choices AS
SELECT
    e.episode_id, e.run_id, e.condition_id, e.latest, e.dossier_id, e.world,
    h.number AS turn, c.reply.content AS reply, h.fallback, c.error, h.call_id, c.request
FROM _episodes e
CROSS JOIN unnest(e.choices) AS chosen(h)
LEFT JOIN _calls c ON c.id = h.call_id;

CREATE VIEW writes AS
SELECT
    e.episode_id, e.run_id, e.condition_id, e.latest, e.dossier_id, e.world,
    w.purpose, w.attribute, w.value, w.outcome
FROM _episodes e, unnest(e.writes) AS offered(w);

CREATE OR REPLACE VIEW scores AS
SELECT c.*, s.* EXCLUDE (run_id, condition_id)
FROM _scores s JOIN _conditions c USING (run_id, condition_id);

-- Migration 0003_residue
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

-- Migration 0004_causes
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

-- Migration 0005_time
-- How long each start of a run went on. It is null where that was not recorded.

ALTER TABLE _starts ADD COLUMN seconds DOUBLE;

-- Migration 0006_coverage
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

-- Migration 0007_trials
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
