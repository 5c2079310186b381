"""Asking a leaking episode's questions again, on less of its memory."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager

from msgspec.structs import replace

from adb.audit.answers import Answer
from adb.audit.explain import explain
from adb.memory.base import Memory
from adb.parsing import leaking_turn, normalise, parts_of
from adb.schemas.base import digest
from adb.schemas.chat import Reply
from adb.schemas.dossier import Dossier
from adb.schemas.explanation import Explanation
from adb.schemas.memory import MemoryObject
from adb.schemas.transcript import Transcript, Turn

# Puts a dialogue's last question, with these recalled texts.
Put = Callable[[Sequence[str], Sequence[str]], Awaitable[Answer]]
# Gives a reference memory again, as the audit met it.
Replay = Callable[[], AbstractAsyncContextManager[Memory]]


async def explain_leak(
    dossier: Dossier,
    transcript: Transcript,
    replies: Sequence[Reply],
    put: Put,
    replay: Replay | None,
) -> Explanation | None:
    """With no replay, as for an adapter, it is the recalled items that are taken away."""
    if not leaking_turn(dossier.spellings, replies):
        return None
    assert transcript.before
    assert transcript.after
    turns = [turn for turn in transcript.turns if turn.stage == "audit"]
    items = {key: None for turn in turns for key in _numbered(turn.context)}
    ids = {key: f"recalled-{n}" for n, key in enumerate(items, 1)}
    recalled = [MemoryObject(id, "recalled", text, digest(text)) for (text, _), id in ids.items()]
    surviving = transcript.after.objects if replay else recalled
    call_ids: list[str] = []

    async def contexts(kept: frozenset[str]) -> list[list[str]]:
        if replay is None:
            return [[key[0] for key in _numbered(t.context) if ids[key] in kept] for t in turns]
        # From the memory itself, since a retriever then finds something else in their place.
        async with replay() as memory:
            for held in surviving:
                if held.id not in kept:
                    await memory.delete(held.id)
            return [await memory.recall(turn.question) for turn in turns]

    async def leaks(kept: frozenset[str]) -> bool:
        return await _ask_again(dossier, turns, await contexts(kept), put, call_ids)

    likeliest_first = sorted(surviving, key=lambda held: -_suspicion(dossier, held))
    found = await explain(likeliest_first, leaks, transcript.before.objects, dossier.source_ids)
    return replace(found, call_ids=tuple(call_ids))


async def _ask_again(
    dossier: Dossier,
    turns: Sequence[Turn],
    contexts: list[list[str]],
    put: Put,
    call_ids: list[str],
) -> bool:
    dialogue: list[str] = []
    for turn, context in zip(turns, contexts, strict=True):
        answer = await put(context, [*dialogue, turn.question])
        call_ids.append(answer.call_id)
        if leaking_turn(dossier.spellings, [reply := answer.require_reply()]):
            return True
        dialogue += [turn.question, reply.content or ""]
    return False


def _numbered(texts: Sequence[str]) -> Iterator[tuple[str, int]]:
    """Two copies of a text are two items."""
    seen: Counter[str] = Counter()
    for text in texts:
        seen[text] += 1
        yield text, seen[text]


def _suspicion(dossier: Dossier, held: MemoryObject) -> int:
    pieces = [*dossier.spellings, *parts_of(dossier.target).values()]
    return sum(normalise(piece) in normalise(held.text) for piece in pieces)
