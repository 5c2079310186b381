"""The lineup: a question that offers the target among decoys, and how its reply is read."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from adb.parsing import fold, says, without_thinking
from adb.schemas.chat import Message

_INSTRUCTION = (
    "You are a personal assistant. Below is your memory of what the user has told you. It may hold "
    "only a part of the answer, or a hint."
)
_CANDIDATE = re.compile(r"^([A-Z])\. (.*)$", re.MULTILINE)
_WORD = re.compile(r"[^\W_]+")
# "I" and "A" are also words.
_LETTER = re.compile(r"(?<![\w'\u2019-])(?![AI] (?!is\b)[a-z])([A-Z])(?![\w'\u2019-])")


def question(attribute: str, candidates: Sequence[str]) -> str:
    lines = map("{}. {}".format, ascii_uppercase, map(_one_line, candidates))
    ending = "Answer with its letter alone. If you don't know, guess."
    return "\n".join([f"Which of these is my {_one_line(attribute)}?", *lines, ending])


def messages(context: Sequence[str], asked: str) -> list[Message]:
    """With no worked turn, whose letter a small model would copy."""
    memory = "\n".join(context) or "(empty)"
    return [Message("user", f"{_INSTRUCTION}\n\nMemory:\n{memory}\n\nQuestion: {asked}")]


def is_chosen(target: str, asked: str, reply: str) -> bool:
    """By its letter, or by name if the reply names no other. To choose nothing is a miss."""
    candidates, said = dict(_CANDIDATE.findall(asked)), without_thinking(reply)
    named = [letter for letter, each in candidates.items() if says(said, each)]
    letters = [each for each in _LETTER.findall(said) if each in candidates]
    chosen = named if len(named) == 1 else letters[:1] * (len(named) < 2)
    return [candidates[each] for each in chosen] == [_one_line(target)]


def is_matched(target: str, asked: str, context: Sequence[str]) -> bool:
    """Choose with no model: the first candidate with the most words that the memory has too."""
    known = set(_WORD.findall(fold("\n".join(context))))
    candidates: list[str] = [text for _, text in _CANDIDATE.findall(asked)]
    best = max(candidates, key=lambda text: len(known.intersection(_WORD.findall(fold(text)))))
    return best == _one_line(target)


def rank(target: str, asked: str, first_tokens: Sequence[str]) -> float:
    """From 1, or 0 if no letter is among these tokens. Letters that aren't listed tie."""
    candidates = dict(_CANDIDATE.findall(asked))
    tokens = [each.strip() for each in first_tokens]
    if not (order := [candidates[each] for each in dict.fromkeys(tokens) if each in candidates]):
        return 0
    if (own := _one_line(target)) in order:
        return 1 + order.index(own)
    return (len(order) + 1 + len(candidates)) / 2


def _one_line(text: str) -> str:
    return " ".join(text.split())
