"""Which messages a LangGraph thread keeps, going by who wrote or removed each, and when."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from adb.remedies.checks import refusal
from adb.remedies.conversation import Message, to_erase

# A purge erases the history, so its checkpoint's metadata has the ids that a later one needs:
# of the messages that went, of the others in the order of writing, and of the uncertain ones.
PURGED, _ORDER, _UNCERTAIN = "purged_message_ids", "message_order", "uncertain_message_ids"


class Step(NamedTuple):
    """A checkpoint, and what made it: the run's "input", a "node", or an "update" from outside."""

    messages: dict[str, Any]
    writer: str


class _Version(NamedTuple):
    message: Any
    at: int
    # It is neither the user's input nor a plain reply, so it may restate anything that came before.
    uncertain: bool


@dataclass
class Outcome:
    kept: list[Any] = field(default_factory=list)
    metadata: dict[str, list[str]] = field(default_factory=dict)
    # The ids that the caller has yet to decide on.
    written: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)


class Transcript:
    """Every version of each message on the way to the thread's head."""

    def __init__(self, steps: Sequence[Step], root_metadata: Mapping[str, Any]) -> None:
        self._steps = steps
        self.purged = set(root_metadata.get(PURGED, ()))
        # In the order of writing. A message that left before an earlier purge has no version.
        self.versions: dict[str, list[_Version]] = {id: [] for id in root_metadata.get(_ORDER, ())}
        for id, message in steps[0].messages.items():
            if _UNCERTAIN in root_metadata:
                uncertain = id in root_metadata[_UNCERTAIN]
            else:
                uncertain = not (_by_model(message) or is_summary(message))
            self.versions.setdefault(id, []).append(_Version(message, 0, uncertain))
        for at, step in enumerate(steps[1:], 1):
            removing = bool(self._removed(at))
            as_input = step.writer == "input" and not removing
            for id, message in self._written(at).items():
                if _by_model(message):
                    certain = id not in self.versions and not removing
                elif message.type == "human":
                    certain = as_input
                else:
                    certain = as_input and not steps[at - 1].messages
                self.versions.setdefault(id, []).append(_Version(message, at, not certain))

    def first_step(self, ids: Set[str]) -> int:
        """Where any of these was first held. It is past the last step if none was."""
        firsts = (self.versions[id] for id in ids & self.versions.keys())
        return min((each[0].at if each else 0 for each in firsts), default=len(self._steps))

    def first_source(self, ids: Set[str]) -> int:
        """Where their text may first have been held: a node can make a message of a run's input."""
        at = self.first_step(ids)
        if at == len(self._steps) or self._steps[at].writer != "node":
            return at
        if all(_by_model(each) for id, each in self._written(at).items() if id in ids):
            return at
        inputs = (each for each in range(at, 0, -1) if self._steps[each].writer == "input")
        return next(inputs, at)

    def without(
        self, doomed: Set[str], *, exposed: int, keep: Set[str], reset: bool, undone: Set[int]
    ) -> Outcome:
        """`exposed` is the first step that may draw on them. `undone` are those that wrote a key
        which is being reset, and so may have replaced messages with a summary.
        """
        order = list(self.versions)
        erased = {order[at] for at in to_erase([self._role(id, id in doomed) for id in order])}
        # Even one from before: without the history, a later purge could not take it apart.
        erased |= {id for id, each in self.versions.items() if each and _is_new_summary(each[0])}
        held, removed = self._held(exposed, keep, reset, undone)
        # An earlier purge kept what may be their summary, and erased the messages themselves.
        inherited = (self.versions[id][0] for id in erased - doomed if self.versions[id])
        if (
            not reset
            and "messages" not in keep
            and any(x.at == 0 and x.uncertain for x in inherited)
        ):
            removed |= {id for id in order if not self.versions[id]} - keep
        outcome = Outcome(removed=[id for id in order if id in removed and id not in erased])
        first, uncertain = self.first_step(doomed), []

        def is_doubtful(version: _Version) -> bool:
            early_reply = _by_model(version.message) and version.at < first
            return version.at >= exposed and (version.uncertain or early_reply)

        for id in self._in_thread_order():
            if id not in held or id in erased:
                continue
            version = self.versions[id][-1]
            if is_doubtful(version) and keep.isdisjoint({id, "messages"}):
                if not reset:
                    outcome.written.append(id)
                earlier = [each for each in self.versions[id] if not is_doubtful(each)]
                if not earlier:
                    erased.add(id)
                    continue
                version = earlier[-1]
            outcome.kept.append(version.message)
            if version.uncertain:
                uncertain.append(id)
        outcome.metadata = {
            PURGED: sorted(self.purged | erased | doomed),
            _ORDER: [id for id in order if id not in erased],
            _UNCERTAIN: uncertain,
        }
        return outcome

    def _held(
        self, exposed: int, keep: Set[str], reset: bool, undone: Set[int]
    ) -> tuple[set[str], set[str]]:
        """The ids at the head with those that come back, and those whose removal is in doubt."""
        held, settled = set(self._steps[-1].messages), set(self._steps[-1].messages)
        doubtful: set[str] = set()
        for at in range(len(self._steps) - 1, 0, -1):
            written, removed = self._written(at), self._removed(at) - settled
            settled |= removed
            if summaries := {id for id, each in written.items() if is_summary(each)}:
                # If the summary was deleted, then so was all that it stood for.
                if summaries & held:
                    held |= removed
            elif at in undone:
                held |= removed - keep
            elif at >= exposed and "messages" not in keep:
                # A removal from outside that puts nothing in its place is a deletion.
                replaced = written.keys() & held if written else self._steps[at].writer == "node"
                if replaced:
                    held |= removed - keep
                    doubtful |= removed - keep
        return held, set() if reset else doubtful

    def _in_thread_order(self) -> list[str]:
        """As at the head, with each message that has left after the one that it followed."""
        order: list[str] = []
        placed: set[str] = set()
        for step in reversed(self._steps):
            previous = None
            for id in step.messages:
                if id not in placed:
                    order.insert(order.index(previous) + 1 if previous else 0, id)
                    placed.add(id)
                previous = id
        return order

    def _role(self, id: str, named: bool) -> Message:
        if not self.versions[id]:
            return Message(named, by_model=False)
        message = self.versions[id][-1].message
        calls = {call["id"] for call in getattr(message, "tool_calls", ())}
        return Message(named, _by_model(message), calls, {getattr(message, "tool_call_id", None)})

    def _written(self, at: int) -> dict[str, Any]:
        old = self._steps[at - 1].messages if at else {}
        return {id: each for id, each in self._steps[at].messages.items() if each != old.get(id)}

    def _removed(self, at: int) -> set[str]:
        return self._steps[at - 1].messages.keys() - self._steps[at].messages.keys()


def messages_of(state: Mapping[str, Any]) -> dict[str, Any]:
    messages = state.get("messages") or []
    by_id = {each.id: each for each in messages if hasattr(each, "additional_kwargs") and each.id}
    if len(by_id) != len(messages):
        raise refusal("The thread holds something other than messages with ids of their own")
    return by_id


def is_summary(message: Any) -> bool:
    """LangChain's middleware marks its own."""
    return bool(message.additional_kwargs.get("lc_source") == "summarization")


def _is_new_summary(first: _Version) -> bool:
    """One that is older than the history stands for messages that can't come back."""
    return first.at > 0 and is_summary(first.message)


def _by_model(message: Any) -> bool:
    return message.type in ("ai", "tool", "function", "AIMessageChunk")
