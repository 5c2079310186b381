"""What a field is for, judged by its name and description."""

import re
from enum import Enum, auto


class Kind(Enum):
    FACT = auto()
    TEXT = auto()
    SUMMARY = auto()
    ANSWER = auto()
    # It points at an old record, to change or drop it.
    CHANGE = auto()
    ACTION = auto()
    ID = auto()
    NAME = auto()
    DATE = auto()
    METADATA = auto()
    UNKNOWN = auto()


CONTENT = frozenset({Kind.FACT, Kind.TEXT, Kind.SUMMARY, Kind.ANSWER})


def words(name: object) -> list[str]:
    """Of prose, snake_case or CamelCase: in lower case, and without plurals."""
    found = re.findall(r"[A-Z]{2,}s?(?![a-z])|[A-Z]?[a-z]+|[A-Z]", str(name or ""))
    return [re.sub(r"(?<=\w[^s])s$", "", re.sub(r"ies$", "y", word.lower())) for word in found]


def vocabulary(text: str) -> frozenset[str]:
    return frozenset(words(text))


def first_sentence(description: object) -> list[str]:
    return words(re.split(r"[.!?]\s|\n\n", str(description or "").strip()[:1000])[0])


MEMORIES = vocabulary("memory fact note observation insight knowledge preference")
SUMMARIES = vocabulary("summary synopsis recap profile")
DELETING = vocabulary("delete deleted deletion remove removed removal forget erase clear purge")
DESTROYING = DELETING | vocabulary(
    "reset wipe drop destroy truncate prune flush discard evict expire invalidate revoke cancel "
    "kill terminate shutdown reboot restart uninstall rollback revert rm del unlink"
)
CHANGING = DELETING | vocabulary(
    "duplicate duplicated dup merge merged replace replaced replacement supersede superseded "
    "contradict contradicted contradiction contradicting conflict conflicting invalid invalidate "
    "invalidated obsolete outdated stale update updated overwrite patch old existing previous "
    "resolution drop expire expired expiry expiration ttl"
)
ADDING = vocabulary(
    "add save store remember memorize memorise record insert upsert create append write keep "
    "retain persist"
)
_HEADS = {
    Kind.FACT: MEMORIES | vocabulary("statement claim takeaway"),
    Kind.TEXT: vocabulary("content text message description detail information info value"),
    Kind.SUMMARY: SUMMARIES,
    Kind.ANSWER: vocabulary("answer reply response"),
    Kind.ACTION: vocabulary("action event operation op decision"),
    Kind.ID: vocabulary("id uuid uid identifier key slug index idx path file filename"),
    Kind.NAME: vocabulary("name title subject"),
    Kind.DATE: vocabulary("date time timestamp datetime at when start end"),
    Kind.METADATA: vocabulary(
        "scope category topic label tag keyword type kind namespace folder metadata source target "
        "role speaker author owner user language status sentiment emotion context relation "
        "relationship reason reasoning rationale explanation thought error importance priority "
        "confidence score complexity who where why"
    ),
}
_KINDS = {word: kind for kind, heads in _HEADS.items() for word in heads}
_PREPOSITIONS = vocabulary("to of for about from in")


def kind_of(name: str, description: object = "") -> Kind:
    """By the name's last noun, so that `memory_id` is an id and `facts_to_save` are facts."""
    said = words(name)
    phrase = said[: next((n for n, word in enumerate(said) if n and word in _PREPOSITIONS), None)]
    kind = _KINDS.get(phrase[-1], Kind.UNKNOWN) if phrase else Kind.UNKNOWN
    changing = CHANGING.intersection(said)
    if changing and not (changing == {"updated"} and kind in (Kind.SUMMARY, Kind.DATE)):
        return Kind.CHANGE
    if kind in CONTENT and {"error", "reason", "category", "topic", "label"} & set(phrase):
        return Kind.METADATA
    if kind not in (Kind.UNKNOWN, Kind.TEXT, Kind.FACT):
        return kind
    opening = first_sentence(description)
    if _CHANGE_DESCRIBED.match(" ".join(opening)):
        return Kind.CHANGE
    if kind is Kind.UNKNOWN:
        # Only its opening: "City that the fact is about" describes no fact.
        noun = [word for word in opening if word not in ("a", "an", "the", "list", "of")][:2]
        return next((_KINDS[word] for word in reversed(noun) if word in _KINDS), kind)
    return kind


_CHANGE_DESCRIBED = re.compile(
    r"(\w+ ){0,4}(to|should be) (be )?(delete|remove|forget|forgotten|replace)d?\b"
)
