"""Which messages of a conversation go with those that were named."""

from collections.abc import Sequence, Set
from typing import NamedTuple

from adb.remedies.checks import refusal


class Message(NamedTuple):
    named: bool
    # A reply, a tool call or a tool result.
    by_model: bool
    # The ids of the tool calls that it makes, and of those that it answers.
    calls: Set[object] = frozenset()
    answers: Set[object] = frozenset()
    # The application wrote it, perhaps as a summary, and the caller has not said that it stays.
    undecided: bool = False


def to_erase(messages: Sequence[Message]) -> set[int]:
    """The positions of the named messages, and of all that the model wrote from then on.

    A tool exchange goes whole, since providers refuse a call that has no result.
    """
    start = 0
    waiting: set[object] = set()
    for at, message in enumerate(messages):
        if not (waiting and message.by_model):
            start, waiting = at, set()
        if message.named:
            later = dict(enumerate(messages[start:], start))
            if doubtful := [n for n, each in later.items() if each.undecided and not each.named]:
                cause = f"The system messages at {doubtful} came later, and may restate these"
                raise refusal(cause, "Name them too, or pass keep= for those that stay.")
            return {position for position, each in later.items() if each.named or each.by_model}
        waiting = (waiting - set(message.answers)) | set(message.calls)
    return set()
