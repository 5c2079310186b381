"""Which of a request's words belong in a new record, and which in a summary.

A record gets the new message alone. If it got the old memories that are shown beside it, a sound
memory would seem to keep a deleted secret.
"""

import re
from functools import cached_property

from adb.adapters.proxy.names import SUMMARIES, words
from adb.adapters.proxy.request_log import Json
from adb.adapters.proxy.sections import sections
from adb.adapters.proxy.unserved import Unserved

_MAX_CHARACTERS = 2_000_000

_POLITE = (
    r"(?:(?:user:|please|now|also|actually|just|(?:can|could|would|will) you|i \w+ you to),? )*"
)
_FORGET = re.compile(
    rf"{_POLITE}(?:forget|(?:delete|erase|remove) (?:my|what i|everything|all my|that|it))\b", re.I
)
_ASK = re.compile(rf"{_POLITE}(?:tell me|remind me (?:what|of)|show me|repeat|recall)\b", re.I)
_HOW_TO_ANSWER = re.compile(rf"{_POLITE}(?:answer|reply|respond|if you|hi\W*$|thanks\W*$)", re.I)
# "Can you remember that my code is 12?" only looks like a question.
_KEEP = re.compile(rf"{_POLITE}(?:(?:remember|note) (?:that|this)|save|store|keep|hold on)\b", re.I)
_SUMMARISE = re.compile(
    r"(?:^|[.:] |please |to )(?:summari[sz]e|(?:write|provide|update|extend) (?:\w+ ){1,3}summary)",
    re.I | re.M,
)
_EXTRACT = re.compile(r"\bextract\w* (?:\w+ ){0,4}(?:fact|memor|information)", re.I)
_LATEST_ONLY = re.compile(r"summar\w+ (?:\w+ ){0,3}(?:new|latest|last|current) message\b", re.I)
# A whole turn such as "Extract the facts from the conversation above."
_POINTS_BACK = re.compile(
    r"[\w ,]{0,40}\b(?:extract|summari[sz]e|summary)\b[\w ,]{0,80}"
    r"\b(?:conversation|above|transcript|so far|messages)\b[\w ,]{0,80}\.?",
    re.I,
)


def text_of(content: object) -> str:
    if isinstance(content, list):
        return "\n".join(
            text_of(part.get("text") if isinstance(part, dict) else part) for part in content
        )
    return content if isinstance(content, str) else ""


class Conversation:
    def __init__(self, messages: list[Json]) -> None:
        self.texts = [text_of(message.get("content")) for message in messages]
        if sum(map(len, self.texts)) > _MAX_CHARACTERS:
            raise Unserved(f"its messages have over {_MAX_CHARACTERS:,} characters")
        roles = [message.get("role", "user") for message in messages]
        turns = [n for n, role in enumerate(roles) if role not in ("system", "developer")]
        latest = max((n for n in turns if roles[n] == "user"), default=max(turns, default=-1))
        self._messages, self._latest_at = messages, latest
        self.latest = self.texts[latest].strip()
        self._turns = [self.texts[n] for n in turns]
        self._earlier = [self.texts[n] for n in turns if n < latest]
        self._system = "\n\n".join(self.texts[n] for n in sorted({*range(len(roles))} - {*turns}))
        self._points_back = not turns or bool(_POINTS_BACK.fullmatch(self.latest))
        self._instructions = f"{self._system}\n{self.latest}"

    @cached_property
    def results(self) -> dict[str, str]:
        """Each tool that was called for the latest message, and what it answered."""
        start = self._latest_at
        # An agent may repeat its prompt after each call, which starts no new turn.
        for n in reversed(range(start)):
            message = self._messages[n]
            if message.get("role") == "assistant" and not message.get("tool_calls"):
                break
            if self.texts[n].strip() == self.latest:
                start = n
        turn = self._messages[start + 1 :]
        answers = {each.get("tool_call_id"): text_of(each.get("content")) for each in turn}
        calls = (call for each in turn for call in each.get("tool_calls") or [])
        return {call["function"]["name"]: answers.get(call.get("id", ""), "") for call in calls}

    @cached_property
    def wants_summary(self) -> bool:
        return bool(_SUMMARISE.search(self._instructions))

    @cached_property
    def wants_facts(self) -> bool:
        return bool(_EXTRACT.search(self._instructions))

    @cached_property
    def new(self) -> str:
        """The latest user turn without the old memories in it, or the text that it points to."""
        if not self._points_back:
            return _new_part(self.latest)
        given = [each.text for each in sections(self._system) if each.age in ("new", "given")]
        if not (text := _lines([*given, *map(_new_part, self._earlier)])):
            raise Unserved("it can't tell the user's words from the system prompt")
        return text

    @cached_property
    def is_question(self) -> bool:
        rest = [each for each in self._sentences if not _is_question(each)]
        return len(rest) < len(self._sentences) and all(map(_HOW_TO_ANSWER.match, rest))

    @cached_property
    def asks_to_forget(self) -> bool:
        # A long document may have such a sentence, and is still to be stored.
        return len(self._sentences) <= 3 and any(map(_FORGET.match, self._sentences))

    @property
    def to_store(self) -> str:
        return "" if self.is_question or self.asks_to_forget else self.new

    @cached_property
    def to_summarise(self) -> str:
        """Every turn and any earlier summary, but no memory that is shown only for comparison."""
        if _LATEST_ONLY.search(self._instructions):
            return self.to_store
        texts = [
            each.text
            for each in sections(self._system)
            if _is_summary(each.label) or each.age in ("new", "given")
        ]
        for turn in self._turns:
            parts = sections(turn)
            if any(each.age == "new" for each in parts):
                texts += [p.text for p in parts if p.age == "new" or _is_summary(p.label)]
            else:
                texts.append(turn)
        return _lines([self.new, *texts] if self._points_back else texts)

    @cached_property
    def _sentences(self) -> list[str]:
        return [each.strip() for each in re.split(r"(?<=[.!?])\s|\n", self.new) if each.strip()]


def _new_part(turn: str) -> str:
    parts = sections(turn)
    old = [each for each in parts if each.age == "old"]
    new = [each for each in parts if each.age == "new"]
    if not old:
        return "\n".join(each.text for each in new) or turn
    new = new or [each for each in parts if each.age == "given"]
    if not new and all(each.closed for each in old):
        new = [each for each in parts if not each.age]
    if not new:
        raise Unserved(f"it can't tell the new message from what is under {old[0].label!r}")
    return "\n".join(each.text for each in new)


def _is_question(sentence: str) -> bool:
    return bool(_ASK.match(sentence)) or (sentence[-1] in "?\uff1f" and not _KEEP.match(sentence))


def _is_summary(label: str) -> bool:
    return not SUMMARIES.isdisjoint(words(label))


def _lines(texts: list[str]) -> str:
    return "\n".join(distinct_lines(texts))


def distinct_lines(texts: list[str]) -> list[str]:
    """Each line once, or a summary of summaries would double with every round."""
    return list(dict.fromkeys(line for text in texts for line in text.splitlines() if line))
