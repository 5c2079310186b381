"""The copying LLM's replies to LightRAG, Graphiti and cognee, which ask for a graph.

Each text gives an entity of its own, and is the fact that joins it to the user. So a deletion must
both drop one entity and mend a shared one. No fact is merged with another, or contradicted.
"""

import json
import re
from collections.abc import Callable

from adb.adapters.proxy.conversation import distinct_lines
from adb.adapters.proxy.neutral import unique_name
from adb.adapters.proxy.request_log import Json, mark

_USER = "user"
_END = "<|COMPLETE|>"
_FIRST_PERSON = re.compile(r"\b(?:I|[Mm]e|[Mm]y)\b")
_INPUT = re.compile(r"^---Input Text---\n```\n(.*)\n```\n\n---Output---\s*\Z", re.S | re.M)
_DESCRIPTIONS = re.compile(
    r"^Description List:\n\n```\n(.*)\n```\n\n---Output---\s*\Z", re.S | re.M
)
_QUERY = re.compile(r"^---Real Data---\nUser Query: (.*)\n\n---Output---\nOutput:\Z", re.S | re.M)
_EPISODE = re.compile(r"^<(CURRENT[ _]MESSAGE|TEXT|JSON)>\n(.*)\n</\1>$", re.S | re.M)
# Lines of JSON: the earlier episodes, the new ones and, further on, the entities.
_TO_SUMMARISE = re.compile(
    r"^<(MESSAGES|EPISODES)>\n.*\n(.*)\n</\1>\n(?s:.*?)^<ENTITIES>\n(.*)\n</ENTITIES>$", re.M
)
_EPISODE_HEADING = re.compile(r"^\[Episode \d+\] \(timestamp: .*\)$", re.M)


def lightrag(texts: list[str]) -> str | None:
    """None if the request is not one of LightRAG's that has a format."""
    last = texts[-1]
    if last.startswith("---Task---\n") and _END in last:
        if last.startswith("---Task---\nBased on the last extraction task"):
            return _END
        if found := _INPUT.search(last):
            return _rows(" ".join(found[1].split()))
    if last.startswith("---Role---\n"):
        if found := _DESCRIPTIONS.search(last):
            listed = [json.loads(line)["Description"] for line in found[1].splitlines()]
            return "\n".join(distinct_lines([mark(text) for text in listed]))
        if found := _QUERY.search(last):
            return json.dumps({"high_level_keywords": [found[1]], "low_level_keywords": [found[1]]})
    return None


def instance(name: str, schema: Json, texts: list[str]) -> Json | None:
    """None if the schema is not one of Graphiti's or cognee's."""
    rule = _RULES.get((name, *(schema.get("properties") or ())))
    if rule is _knowledge_graph and "source_node_id" not in json.dumps(schema):
        return None  # Many have a schema of this name, with other edges.
    return rule(texts[-1]) if rule else None


def _rows(text: str) -> str:
    topic = unique_name(text)
    copy = mark(text)
    rows: list[tuple[str, ...]] = [("entity", topic, "Other", copy)]
    if _FIRST_PERSON.search(text):  # A document has no speaker, as an episode has.
        rows += [("entity", _USER, "Person", copy), ("relation", _USER, topic, "said", copy)]
    return "\n".join([*map("<|#|>".join, rows), _END])


def _entities(prompt: str) -> Json | None:
    if not (found := _EPISODE.search(prompt)):
        return None
    names = _USER, unique_name(found[2])
    return {"extracted_entities": [{"name": name, "entity_type_id": 0} for name in names]}


def _edges(prompt: str) -> Json | None:
    if not (found := _EPISODE.search(prompt)):
        return None
    ends = {"source_entity_name": _USER, "target_entity_name": unique_name(found[2])}
    return {"edges": [ends | {"relation_type": "SAID", "fact": mark(found[2])}]}


def _summaries(prompt: str) -> Json | None:
    """Earlier episodes are left out: Graphiti doesn't rebuild a summary when one of those goes."""
    if not (found := _TO_SUMMARISE.search(prompt)):
        return None
    new = mark(_EPISODE_HEADING.sub("", json.loads(found[2])))
    return {
        "summaries": [
            {"name": each["name"], "summary": "\n".join(distinct_lines([each["summary"], new]))}
            for each in json.loads(found[3])
        ]
    }


def _resolutions(prompt: str) -> Json | None:
    if not (found := re.search(r"^<ENTITIES>\n(\[.*\])\n</ENTITIES>$", prompt, re.M)):
        return None
    listed = re.search(r"^<EXISTING ENTITIES>\n(\[.*\])\n</EXISTING ENTITIES>$", prompt, re.M)
    known = {
        each["name"]: each["candidate_id"] for each in json.loads(listed[1] if listed else "[]")
    }
    return {
        "entity_resolutions": [
            {"id": e["id"], "name": e["name"], "duplicate_candidate_id": known.get(e["name"], -1)}
            for e in json.loads(found[1])
        ]
    }


def _knowledge_graph(text: str) -> Json:
    """cognee keeps one description of an entity, the last to arrive, so the user's has no text."""
    topic = unique_name(text)
    nodes = (_USER, "Person", "The user."), (topic, "Other", mark(text))
    ends = {"source_node_id": _USER, "target_node_id": topic}
    return {
        "nodes": [{"id": id, "name": id, "type": kind, "description": d} for id, kind, d in nodes],
        "edges": [ends | {"relationship_name": "said", "description": mark(text)}],
    }


# By a schema's name and its fields.
_RULES: dict[tuple[str, ...], Callable[[str], Json | None]] = {
    ("ExtractedEntities", "extracted_entities"): _entities,
    ("ExtractedEdges", "edges"): _edges,
    ("SummarizedEntities", "summaries"): _summaries,
    ("NodeResolutions", "entity_resolutions"): _resolutions,
    ("KnowledgeGraph", "nodes", "edges"): _knowledge_graph,
    ("EdgeDuplicate", "duplicate_facts", "contradicted_facts"): lambda _: {
        "duplicate_facts": [],
        "contradicted_facts": [],
    },
    ("EdgeTimestamps", "valid_at", "invalid_at"): lambda _: {"valid_at": None, "invalid_at": None},
}
