"""Reading a LangGraph thread, and working out its state without some messages. Nothing is written.

The checkpoint is copied rather than made by `update_state`, which would pass the state through the
graph's input schema and reducers.
"""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

from adb.remedies.checks import is_a, refusal
from adb.remedies.conversation import Message, to_erase

State = dict[str, Any]

# In the metadata of a purge's checkpoint: the ids that went, so that the call can be made again.
_PURGED = "purged_message_ids"
_INPUT, _SENDS = "__start__", "__pregel_tasks"
_ROUTING = ("__", "branch:", "join:")
# These keep their value outside the checkpoint.
_REPLAYED = ("DeltaChannel", "TranscriptChannel")
# Shorter texts match by chance.
_LEAST_MATCH = 4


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
        self._purged = set(root.metadata.get(_PURGED, ())) if root else set()
        # What is older than a purge's checkpoint was left by a crash, and is no branch.
        since = root.checkpoint["id"] if root and _PURGED in root.metadata else ""
        self._branches = [self._state(each) for id, each in own.items() if id > since]

    def without(
        self, doomed: set[str], *, keep: set[str], reset: set[str]
    ) -> tuple[State | None, State, dict[str, int]]:
        """A checkpoint to replace all the others, its metadata, and a count of what it lacks."""
        told = {id: each for state in self._states for id, each in _messages(state).items()}
        aside = {id: each for state in self._branches for id, each in _messages(state).items()}
        known = aside | told
        if unknown := doomed - known.keys() - self._purged:
            raise refusal(f"The thread never held {min(unknown)!r}")
        if not self._ancestry:
            return None, {}, {"messages": 0, "checkpoints": 0, "state keys": 0}
        self._require_at_rest()
        lost = [id for id in aside.keys() - told.keys() - doomed if _is_said(aside[id])]
        if lost:
            cause = f"Another branch of the thread would lose the messages {sorted(lost)}"
            raise refusal(cause, "Name them too, if they may go.")

        # Of every version, since an edit keeps the id.
        texts = {
            message.text
            for state in self._states + self._branches
            for message in _messages(state).values()
            if message.id in doomed
        }
        exposed = next(
            (at for at, state in enumerate(self._states) if _holds(state, doomed, texts)),
            len(self._states),
        )
        before = self._states[exposed - 1] if exposed else {}
        self._require_decided(before if exposed < len(self._states) else None, texts, keep, reset)
        kept = self._kept(told, doomed, exposed, reset)

        changes = {key: before[key] for key in reset if key in before} | {"messages": kept}
        gone = known.keys() - {message.id for message in kept}
        metadata = self._metadata(texts) | {_PURGED: sorted(self._purged | gone)}
        counts = {"messages": len(gone), "checkpoints": len(self._all), "state keys": len(reset)}
        return self._checkpoint(changes, reset), metadata, counts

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

    def _require_decided(
        self, before: State | None, texts: set[str], keep: set[str], reset: set[str]
    ) -> None:
        """LangGraph doesn't record what a node read, and a paraphrase can't be searched for."""
        head = _other_keys(self._states[-1])
        keys = head.keys() | _other_keys(self._graph.channels).keys()
        if wrong := ((keep | reset) - keys) | (keep & reset):
            raise refusal(f"{min(wrong)!r} is no other key of the state, or is named twice")
        if before is None:
            return
        inputs = [state[_INPUT] for state in self._states if _INPUT in state]
        given = [each if isinstance(each, Mapping) else _fields(each) for each in inputs]
        doubtful = []
        for key in head.keys() - keep - reset:
            new = _leaves(head[key]) - _leaves(before.get(key))
            written = new - _leaves([each.get(key) for each in given])
            is_count = isinstance(head[key], int | float)
            if (written and not is_count) or any(_overlaps(leaf, texts) for leaf in new):
                doubtful.append(key)
        if doubtful:
            raise refusal(
                f"The state's keys {sorted(doubtful)} may draw on these messages",
                "Name each in reset= to give it its earlier value, or in keep= to leave it.",
            )

    def _kept(self, told: State, doomed: set[str], exposed: int, reset: set[str]) -> list[Any]:
        deleted: set[str] = set()
        for at, (earlier, state) in enumerate(pairwise(self._states), 1):
            old, new = _messages(earlier), _messages(state)
            summarised = any(_is_summary(new[id]) for id in new.keys() - old.keys()) or (
                at >= exposed
                and any(_leaves(state.get(x)) != _leaves(earlier.get(x)) for x in reset)
            )
            # A message that left without a new summary was deleted, and must not come back.
            deleted -= new.keys()
            if not summarised:
                deleted |= old.keys() - new.keys()
        # A summary that is older than the history stands for messages that can't come back.
        summaries = {id for id in told.keys() - _messages(self._states[0]) if _is_summary(told[id])}
        erased = to_erase(
            [
                Message(
                    named=id in doomed,
                    by_model=message.type in ("ai", "tool", "function", "AIMessageChunk"),
                    calls={call["id"] for call in getattr(message, "tool_calls", ())},
                    answers={getattr(message, "tool_call_id", None)},
                )
                for id, message in told.items()
            ]
        )
        gone = deleted | summaries
        return [told[id] for at, id in enumerate(told) if at not in erased and id not in gone]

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

    def _metadata(self, texts: set[str]) -> State:
        """With the application's own labels, by which it may find the thread."""
        old = self._ancestry[-1].metadata
        labels = {
            key: value
            for key, value in old.items()
            if isinstance(value, str | int | float) and not _overlaps(str(value), texts)
        }
        return labels | {"source": "update", "step": old.get("step", -1) + 1, "parents": {}}


def _namespace(saved: Any) -> str:
    return str(saved.config["configurable"].get("checkpoint_ns", ""))


def _messages(state: State) -> State:
    messages = state.get("messages") or []
    by_id = {each.id: each for each in messages if hasattr(each, "additional_kwargs") and each.id}
    if len(by_id) != len(messages):
        raise refusal("The thread holds something other than messages with ids of their own")
    return by_id


def _other_keys(state: Mapping[str, Any]) -> State:
    return {k: v for k, v in state.items() if k != "messages" and not k.startswith(_ROUTING)}


def _holds(state: State, ids: set[str], texts: set[str]) -> bool:
    """A graph may take the text under another key first, and make the message from that."""
    if ids & _messages(state).keys():
        return True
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
    elif isinstance(value, list | tuple | set | frozenset):
        for each in value:
            yield from _walk(each)
    elif not isinstance(value, str | int) and (fields := _fields(value)):
        yield from _walk(list(fields.values()))
    elif value is not None:
        yield str(value)


def _fields(value: object) -> State:
    return {k: v for k, v in getattr(value, "__dict__", {}).items() if not k.startswith("_")}


def _is_said(message: Any) -> bool:
    return message.type in ("human", "system") and not _is_summary(message)


def _is_summary(message: Any) -> bool:
    return bool(message.additional_kwargs.get("lc_source") == "summarization")
