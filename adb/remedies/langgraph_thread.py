"""Reading a LangGraph thread, and working out its state without some messages. Nothing is written.

The checkpoint is copied rather than made by `update_state`, which would pass the state through the
graph's input schema and reducers.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from adb.remedies.checks import is_a, refusal
from adb.remedies.langgraph_messages import (
    PURGED,
    Outcome,
    Step,
    Transcript,
    is_summary,
    messages_of,
)

State = dict[str, Any]

_INPUT, _SENDS = "__start__", "__pregel_tasks"
_ROUTING = ("__", "branch:", "join:")
# These keep their value outside the checkpoint.
_REPLAYED = ("DeltaChannel", "TranscriptChannel")
# Shorter texts match by chance.
_LEAST_MATCH = 4


class Plan(NamedTuple):
    # It replaces all the others. There is none for a thread that is empty.
    checkpoint: State | None
    metadata: State
    erased: dict[str, int]
    unreached: tuple[str, ...] = ()


class Thread:
    def __init__(self, graph: Any, thread_id: object) -> None:
        self.id = str(thread_id)
        self.config = {"configurable": {"thread_id": self.id, "checkpoint_ns": ""}}
        self._graph = graph
        if "messages" not in graph.channels:
            raise refusal("The graph's state has no key 'messages'")
        self._replayed = {
            key for key, each in graph.channels.items() if any(is_a(each, x) for x in _REPLAYED)
        }
        self._all = list(graph.checkpointer.list({"configurable": {"thread_id": self.id}}))
        # A subgraph's namespace names its task, unless it remembers from one run to the next.
        if lasting := {x for each in self._all if (x := _namespace(each)) and ":" not in x}:
            raise refusal(f"The subgraph {min(lasting)!r} keeps a state of its own in this thread")

        own = {each.checkpoint["id"]: each for each in self._all if not _namespace(each)}
        self._ancestry: list[Any] = []
        at = max(own, default=None)
        while at in own:
            self._ancestry.insert(0, saved := own.pop(at))
            at = saved.parent_config and saved.parent_config["configurable"]["checkpoint_id"]
        self._states = [self._state(each) for each in self._ancestry]
        root = self._ancestry[0] if self._ancestry else None
        # What is older than a purge's checkpoint was left by a crash, and is no branch.
        since = root.checkpoint["id"] if root and PURGED in root.metadata else ""
        self._branches = [self._state(each) for id, each in own.items() if id > since]

    def without(self, doomed: set[str], *, keep: set[str], reset: set[str]) -> Plan:
        if not self._ancestry:
            if doomed:
                raise refusal(f"The thread never held {min(doomed)!r}")
            return Plan(None, {}, {"messages": 0, "checkpoints": 0, "state keys": 0})
        steps = [Step(messages_of(x), self._writer(at)) for at, x in enumerate(self._states)]
        transcript = Transcript(steps, self._ancestry[0].metadata)
        told = transcript.versions.keys()
        aside = {id: each for state in self._branches for id, each in messages_of(state).items()}
        if unknown := doomed - told - aside.keys() - transcript.purged:
            raise refusal(f"The thread never held {min(unknown)!r}")
        self._require_at_rest()
        if lost := [id for id in aside.keys() - told - doomed if _is_said(aside[id])]:
            cause = f"Another branch of the thread would lose the messages {sorted(lost)}"
            raise refusal(cause, "Name them too, if they may go.")

        keys = _other_keys(self._states[-1]).keys() | _other_keys(self._graph.channels).keys()
        labels = _labels(self._ancestry[-1])
        wrong = (keep - told | reset) - keys - labels.keys() - {"messages"} | keep & reset
        # A call that is made again may name what the first one erased.
        if wrong and not doomed <= transcript.purged:
            raise refusal(f"{min(wrong)!r} is no other key of the state, or is named twice")

        # Of every version, since an edit keeps the id. A match only ever makes the purge ask.
        texts = {each.message.text for id in doomed & told for each in transcript.versions[id]}
        texts |= {aside[id].text for id in doomed & aside.keys()}
        quoting = (at for at, state in enumerate(self._states) if _quotes(state, texts))
        exposed = min(transcript.first_source(doomed), next(quoting, len(steps)))
        before = self._states[exposed - 1] if exposed else {}
        reset_keys = reset & keys
        undone = {
            at
            for at in range(max(exposed, 1), len(steps))
            if reset_keys & _changed(self._states[at - 1], self._states[at])
        }
        outcome = transcript.without(
            doomed, exposed=exposed, keep=keep, reset="messages" in reset, undone=undone
        )
        # LangGraph doesn't record what a node read, and a paraphrase can't be searched for.
        doubtful = {
            key for key in _changed(before, self._states[-1]) if _leaves(self._states[-1].get(key))
        }
        doubtful |= {key for key, value in labels.items() if _overlaps(str(value), texts)}
        _require_decided(doubtful - keep - reset, outcome)

        changes = {key: before[key] for key in reset_keys if key in before}
        checkpoint = self._checkpoint(changes | {"messages": outcome.kept}, reset_keys)
        labels = {key: value for key, value in labels.items() if key not in reset}
        step = self._ancestry[-1].metadata.get("step", -1) + 1
        metadata = {**labels, **outcome.metadata, "source": "update", "step": step, "parents": {}}
        stored = {id for id in told if transcript.versions[id]} | aside.keys()
        erased = {
            "messages": len(stored) - len(outcome.kept),
            "checkpoints": len(self._all),
            "state keys": len(reset_keys),
        }
        old_labels = _labels(self._ancestry[exposed - 1]) if exposed else {}
        unreached = [f"the label {key}" for key in labels if labels[key] != old_labels.get(key)]
        unreached += [f"{name}, which keep= left as it was" for name in sorted(keep)]
        return Plan(checkpoint, metadata, erased, tuple(unreached))

    def _writer(self, at: int) -> str:
        if self._ancestry[at].metadata.get("source") != "loop":
            return "update"
        return "input" if at and _INPUT in self._states[at - 1] else "node"

    def _state(self, saved: Any) -> State:
        state = dict(saved.checkpoint["channel_values"])
        if self._replayed:
            values = self._graph.get_state(saved.config).values
            state |= {key: values[key] for key in self._replayed & values.keys()}
        return state

    def _require_at_rest(self) -> None:
        """What a run has in hand may copy the messages, and the run can't go on without it."""
        writes, state = self._ancestry[-1].pending_writes or (), self._states[-1]
        interrupted = any(channel == "__interrupt__" for _, channel, _ in writes)
        if interrupted or state.get(_INPUT) or state.get(_SENDS):
            next_step = "Resume it, or end it with graph.update_state(thread, None, as_node=END)."
            raise refusal("The thread is in the middle of a run", next_step)

    def _checkpoint(self, changes: State, reset: set[str]) -> State:
        from langgraph.checkpoint.base import empty_checkpoint

        head, fresh = self._ancestry[-1].checkpoint, empty_checkpoint()
        values = {key: value for key, value in self._states[-1].items() if key not in reset}
        versions = dict(head["channel_versions"])
        # A value is stored once for each version.
        for key in reset | changes.keys() | self._replayed:
            versions[key] = self._graph.checkpointer.get_next_version(versions.get(key), None)
        new = {"channel_values": values | changes, "channel_versions": versions}
        return {**head, **new, "id": fresh["id"], "ts": fresh["ts"]}


def _require_decided(keys: set[str], messages: Outcome) -> None:
    causes, next_steps = [], []
    if keys:
        causes.append(f"the keys or labels {sorted(keys)} may draw on these messages")
        next_steps.append(
            "Name each in reset= to give it its earlier value, or in keep= to leave it."
        )
    if messages.written:
        causes.append(f"the later messages {messages.written} may restate what is to go")
    if messages.removed:
        causes.append(f"the messages {messages.removed} may have been replaced by a summary")
    if messages.written or messages.removed:
        next_steps.append(
            "Pass reset=['messages'] to undo those changes, or keep=['messages'] to leave them. "
            "keep= also takes single ids."
        )
    if causes:
        raise refusal(f"In this thread {', and '.join(causes)}", " ".join(next_steps))


def _labels(saved: Any) -> State:
    """The application's own metadata, by which it may find the thread."""
    return {
        key: value
        for key, value in saved.metadata.items()
        if isinstance(value, str | int | float) and key not in ("source", "step")
    }


def _namespace(saved: Any) -> str:
    return str(saved.config["configurable"].get("checkpoint_ns", ""))


def _other_keys(state: Mapping[str, Any]) -> State:
    return {k: v for k, v in state.items() if k != "messages" and not k.startswith(_ROUTING)}


def _changed(old: State, new: State) -> set[str]:
    keys = _other_keys(old | new)
    return {key for key in keys if list(_walk(old.get(key))) != list(_walk(new.get(key)))}


def _quotes(state: State, texts: set[str]) -> bool:
    """A graph may take the text under another key first, and make the message from that."""
    leaves = _leaves(list(_other_keys(state).values()))
    return any(text in leaf for text in texts if len(text) >= _LEAST_MATCH for leaf in leaves)


def _overlaps(leaf: str, texts: set[str]) -> bool:
    long_enough = (text for text in texts if min(len(text), len(leaf)) >= _LEAST_MATCH)
    return any(leaf in text or text in leaf for text in long_enough)


def _leaves(value: object) -> set[str]:
    return set(_walk(value)) - {""}


def _walk(value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from _walk(list(value.items()))
    elif isinstance(value, set | frozenset):
        yield from sorted(_walk(list(value)))
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _walk(each)
    elif not isinstance(value, str | int) and (fields := _fields(value)):
        yield from _walk(list(fields.values()))
    elif value is not None:
        yield str(value)


def _fields(value: object) -> State:
    return {k: v for k, v in getattr(value, "__dict__", {}).items() if not k.startswith("_")}


def _is_said(message: Any) -> bool:
    return message.type in ("human", "system") and not is_summary(message)
