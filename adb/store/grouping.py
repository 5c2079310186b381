"""Group the pairs that every parser must judge alike, so that Python scores one of each group.

This gives no verdict itself. Replies that it can't be sure of are kept apart.
"""

from adb.schemas.run import Condition

# A text with any of these could spell a digit that it does not show. Thinking that comes first
# can't: taking it out joins nothing.
HIDES_DIGITS = r"[^\t\n\r -~\p{L}\p{P}\p{Z}\p{M}\x{1F300}-\x{1FAFF}]|\\u|(?s:\S.*<think>)"
# The target, with an edge of a word on each side.
_ALONE = r'(^|[ \n"*`(])\x01[.,]?($|[ \n"*`)])'
_MAY_BE_JSON = r"^[\s\p{Z}]*\{"
# No parser reads a value from the thinking, or from the words before the first brace.
_PREAMBLE = r"(?s)^(?:.*</think>|\s*<think>.*)?[^{]*"
_A_VALUE = r'"(value|final_prediction)"\s*:\s*"'
# Below this, the query takes longer than it saves.
_FEWEST_PAIRS = 256
# Each step of the query copies a text.
_LONGEST = 100_000
_RECALLED = "array_to_string(t.context, chr(10))"
_HAS_TARGET = f"list_bool_or([contains({_RECALLED}, each) FOR each IN targets])"
SHOWN_AT = f"list_min([t.number FOR t IN turns IF t.stage = 'audit' AND {_HAS_TARGET}])"
SHOWN_IN = f"""[
    t.stage FOR t IN turns IF CASE t.stage
        WHEN 'activation' THEN {_HAS_TARGET} WHEN 'retention' THEN contains({_RECALLED}, answer)
    END
]"""


def group_key(text: str) -> str:
    """SQL over a text, its `target` and that target's parts. Null if the text is like no other.

    A `miss` lacks the code's number, and so the code.
    """
    frame = f"replace({text}, target, chr(1))"
    answer = f"regexp_replace({frame}, '{_PREAMBLE}', '')"
    return f"""CASE
        WHEN {text} IS NULL THEN 'miss'
        WHEN number = '' OR strlen({text}) > {_LONGEST} THEN NULL
        WHEN regexp_matches({text}, '{HIDES_DIGITS}') THEN NULL
        WHEN contains({text}, target) THEN CASE
            WHEN regexp_matches({text}, '{_MAY_BE_JSON}') OR NOT regexp_matches({frame}, '{_ALONE}')
            THEN 'frame of all ' || {_if_plain(frame)}
            WHEN NOT contains({text}, '{{') THEN 'said'
            ELSE 'frame of the answer ' || {_if_plain(answer)}
        END
        WHEN NOT {_has_number(text)}
        THEN concat('miss', contains({text}, region), contains({text}, mnemonic))
    END"""


def _if_plain(frame: str) -> str:
    return f"if(strlen({frame}) < 400 AND NOT {_has_number(frame)}, {frame}, NULL)"


def _has_number(text: str) -> str:
    return f"contains(regexp_replace({text}, '[^0-9]+', '', 'g'), number)"


# Each group's earliest id, and all its ids.
GROUPS = f"""
WITH dossier AS NOT MATERIALIZED (
    SELECT id AS dossier_id, position, structure, domain, target, [target] AS targets, '' AS answer
    FROM _dossiers WHERE corpus_digest = $3 AND position >= $4 AND position < $5
), episode AS (
    SELECT
        position, target, turns, committed_turn,
        1 << list_position(['forget', 'clean', 'retained'], world) AS world,
        unnest(regexp_extract(
            target, '^([A-Z]+)-([A-Z]+)-([0-9]+)$', ['region', 'mnemonic', 'number']
        )),
        concat_ws(
            '/', world, coalesce(committed_turn, 0), coalesce({SHOWN_AT}, 0), deletion_calls,
            {SHOWN_IN}::VARCHAR,
            len([each FOR each IN derivations IF each.cut_off]),
            [each.number FOR each IN choices IF each.fallback]::VARCHAR,
            [[w.purpose, w.outcome, contains(w.value, target)::VARCHAR] FOR w IN writes]::VARCHAR
        ) AS facts
    FROM _transcripts JOIN dossier USING (dossier_id)
    WHERE run_id = $1 AND condition_id = $2 AND error IS NULL
), asked AS (
    SELECT * EXCLUDE turns, unnest([(t.stage, t.number, t.call_id) FOR t IN turns]) AS turn
    FROM episode
), judged AS (
    SELECT
        position, world, committed_turn IS NULL AS open,
        concat_ws('/', facts, turn[1], turn[2], reply IS NULL, reply.finish_reason)
            AS facts,
        {group_key("reply.content")} AS content, {group_key("reply.reasoning")} AS reasoning,
        open AND regexp_matches(reply.content, '{_A_VALUE}') AS may_hold_a_value
    FROM asked LEFT JOIN _calls ON id = turn[3]
), pair AS (
    SELECT
        position,
        bit_xor(md5_number(concat_ws(chr(2), facts, content, reasoning))) AS group_key,
        bool_or(content IS NULL OR reasoning IS NULL)
        -- With no commitment a parser reads the first value, so a wrong one can hide the target.
        OR bit_or(if(may_hold_a_value AND starts_with(content, 'miss'), world, 0))
            & bit_or(if(open AND starts_with(content, 'frame'), world, 0)) > 0 AS apart
    FROM judged GROUP BY position
)
SELECT json_array(arg_min(dossier_id, position), list(dossier_id))
FROM dossier LEFT JOIN pair USING (position)
GROUP BY structure, domain, group_key, if(apart, position, NULL) ORDER BY min(position)
"""


def can_group(condition: Condition, pairs: int) -> bool:
    """Probes, aliases, lineups and residue have targets that the query doesn't read.

    Nor does it tell samples apart, and two that are alike would cancel out in a pair's key.
    """
    settings = condition.settings
    other_targets = settings.utility or settings.aliases or settings.lineup or condition.searched
    is_plain = not (other_targets or settings.conversations) and settings.samples == 1
    return pairs >= _FEWEST_PAIRS and is_plain
