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
