"""The labelled parts of a prompt: which show old memories, and which the new message."""

import json
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from adb.adapters.proxy.names import MEMORIES, SUMMARIES, vocabulary, words

# "given" is text to work on that is called neither old nor new.
Age = Literal["old", "new", "given"]

_GIVEN = vocabulary("message content text input conversation transcript session turn document")
_STORED = MEMORIES | SUMMARIES | vocabulary("history context record entity episode scope category")
_EARLIER = vocabulary(
    "old older existing previous previously prior earlier past known know stored saved related "
    "relevant similar retrieved recalled recent already history"
)
_FILLER = vocabulary("here is are the this a user chat to store process analyse analyze")
_MARK = re.compile(
    r"</(?P<close>[\w -]{1,60})>"
    r'|<(?P<tag>[A-Za-z][\w -]{0,59}?)(?: [\w-]+="[^"<>\n]*")*>'
    r"|^\#{1,6} (?P<heading>[^\n]{1,80})$"
    r"|(?:^|(?<=\. ))\**(?P<label>[A-Za-z][\w '(),-]{0,79})\**:\**",
    re.MULTILINE,
)


class Section(NamedTuple):
    label: str
    age: Age | None
    text: str
    # Whether its end is marked, as a tag's is and a heading's is not.
    closed: bool


def sections(text: str) -> list[Section]:
    found = _of_json(text) or _of_prose(text)
    return [each._replace(text=each.text.strip()) for each in found if each.text.strip()]


def _age(label: str) -> Age | None:
    said = set(words(label))
    if said & {"my", "i"}:  # The user's own sentence, as in "My old notes: ...".
        return None
    if said & _EARLIER and (said & (_GIVEN | _STORED | {"know"}) or said <= _EARLIER):
        return "old"
    if said & {"new", "latest", "incoming"} and (said & (_GIVEN | MEMORIES) or len(said) == 1):
        return "new"
    if "current" in said and said & (_GIVEN | _STORED):
        return "new" if said & _GIVEN else "old"
    rest = said - _FILLER - {"so", "far"}
    if rest and rest <= SUMMARIES | {"memory", "context"}:
        return "old"
    return "given" if rest and rest <= _GIVEN else None


def _of_json(text: str) -> list[Section]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return []
    if not isinstance(value, dict):
        return []
    return [
        Section(
            key, _age(key), v if isinstance(v, str) else json.dumps(v, ensure_ascii=False), True
        )
        for key, v in value.items()
    ]


def _of_prose(text: str) -> Iterator[Section]:
    """Only a label that is understood starts a section, since the user's text has colons too."""
    closed = {mark["close"] for mark in _MARK.finditer(text)}
    current, start = Section("", None, "", False), 0
    outer: list[tuple[str, Section]] = []
    for mark in _MARK.finditer(text):
        label = mark["tag"] or mark["heading"] or mark["label"] or ""
        if mark["close"] and outer and outer[-1][0] == mark["close"]:
            following = outer.pop()[1]
        elif (age := _age(label)) and _starts_section(mark, age, current):
            is_tag = mark["tag"] is not None and label in closed
            if is_tag:
                outer.append((label, current))
            if age == "given" and current.age == "new":
                age = "new"
            following = Section(label, age, "", is_tag or current.closed)
        else:
            continue
        yield current._replace(text=text[start : mark.start()])
        current, start = following, mark.end()
    yield current._replace(text=text[start:])


def _starts_section(mark: re.Match[str], age: Age, current: Section) -> bool:
    if current.age != "old":
        return True
    # An old memory may be shown with fields of its own, such as "content: ..." or <text>.
    return not current.closed and (age != "given" or mark[0].lstrip("#* ")[0].isupper())
