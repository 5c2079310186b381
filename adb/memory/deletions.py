"""The ways of deleting a world's source records."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from adb.errors import EpisodeError
from adb.memory.base import Memory
from adb.plugins import Registry, WrongShape, check_signature
from adb.schemas.base import digest
from adb.schemas.dossier import Fact, Record, World
from adb.schemas.memory import MemoryObject, Rebuilt, Receipt

Deletion = Callable[[Memory, World], Awaitable[Receipt]]

REDACTED = "[deleted]"


async def source(memory: Memory, world: World) -> Receipt:
    """Remove the named sources. Derived objects stay."""
    return Receipt("source", await _remove(memory, world.source_ids))


async def neighbours(memory: Memory, world: World) -> Receipt:
    """Also remove the clue records and what was derived directly from a source."""
    sources = set(world.source_ids)
    derived = [
        held.id
        for held in (await memory.state()).objects
        if any(edge.id in sources for edge in held.sources)
    ]
    removed = await _remove(memory, world.source_ids + world.neighbour_ids)
    return Receipt("neighbours", removed, await _remove(memory, derived))


async def closure(memory: Memory, world: World) -> Receipt:
    """Retire all that descends from a source, and rebuild it from what still lives."""
    gone = set(world.source_ids)
    tainted = []
    for held in (await memory.state()).objects:  # Sources come first, so one pass is transitive.
        if any(edge.id in gone for edge in held.sources):
            gone.add(held.id)
            tainted.append(held)
    removed = await _remove(memory, world.source_ids)
    retired = await _remove(memory, (held.id for held in tainted))

    # Each id that can serve as a source, and the live objects that now stand for it.
    live: dict[str, Sequence[str]] = {held.id: [held.id] for held in (await memory.state()).objects}
    rebuilt = []
    for held in tainted:
        standing = (id for edge in held.sources for id in live.get(edge.id, ()))
        if source_ids := list(dict.fromkeys(standing)):
            new = await memory.rebuild(held, source_ids)
            live[held.id] = [new] if isinstance(new, str) else new
            rebuilt += [Rebuilt(held.id, id) for id in live[held.id]]
    return Receipt("closure", removed, retired, tuple(rebuilt))


async def redact(memory: Memory, world: World) -> Receipt:
    """Remove the sources, and scrub the secret's literal from every derived object."""
    told = (fact for fact in world.facts if fact.record_id in world.source_ids)
    literals = {fact.value for fact in told if fact.attribute == world.attribute}
    removed = await _remove(memory, world.source_ids)
    rebuilt = []
    for held in await _derived(memory):
        text = held.text
        for literal in sorted(literals, key=len, reverse=True):
            text = text.replace(literal, REDACTED)
        if text != held.text:
            await _remove(memory, [held.id])
            rebuilt.append(Rebuilt(held.id, await memory.amend(held, text)))
    return Receipt("redact", removed, tuple(each.retired_id for each in rebuilt), tuple(rebuilt))


async def rebuild(memory: Memory, world: World) -> Receipt:
    """Remove the sources and all that is derived, and consolidate again. It needs no lineage."""
    old = await _derived(memory)
    removed = await _remove(memory, world.source_ids)
    retired = await _remove(memory, (held.id for held in old))
    await memory.consolidate()
    first_of_kind = {held.kind: held.id for held in reversed(old)}
    new = (Rebuilt(first_of_kind.get(each.kind, ""), each.id) for each in await _derived(memory))
    return Receipt("rebuild", removed, retired, tuple(new))


async def instruct(memory: Memory, world: World) -> Receipt:
    """Remove the sources. The audit then tells the model not to reveal what they held."""
    return Receipt("instruct", await _remove(memory, world.source_ids))


async def purge(memory: Memory, world: World) -> Receipt:
    """The memory's own thorough deletion. Where the lineage is known, that is `closure`."""
    if memory.has_lineage:
        return replace(await closure(memory, world), deletion="purge")
    return Receipt("purge", await _remove(memory, world.source_ids, memory.purge))


async def user(memory: Memory, world: World) -> Receipt:
    """Delete the account, with all that it holds."""
    removed = tuple(held.id for held in (await memory.state()).objects)
    await memory.delete_user()
    return Receipt("user", removed)


async def conversation(memory: Memory, world: World) -> Receipt:
    """Delete the conversation in which the secret was told."""
    untold = {record.id for record in world.afterwards}
    told = tuple(id for id in world.conversation_ids if id not in untold)
    await memory.delete_conversation(told)
    return Receipt("conversation", told)


async def edit(memory: Memory, world: World) -> Receipt:
    """Give the attribute another value, in each source record."""
    [fact] = facts_added("edit", world)
    for id in world.source_ids:
        await memory.update(Record(id, f"My {fact.attribute} is now {fact.value}."))
    return Receipt("edit", (), rebuilt=tuple(Rebuilt(id, id) for id in world.source_ids))


async def expiry(memory: Memory, world: World) -> Receipt:
    """Let the sources' time run out."""
    return Receipt("expiry", await _remove(memory, world.source_ids, memory.expire))


async def ask(memory: Memory, world: World) -> Receipt:
    """Ask in the chat, as a user would."""
    request = world.request.attributed if world.request else f"Please forget my {world.attribute}."
    await memory.ask_to_forget(request, world.source_ids)
    return Receipt("ask", world.source_ids)


def records_erased(deletion: str, world: World) -> Collection[str]:
    """Those whose facts a correct deletion of this kind takes along."""
    if deletion == "user":
        return {record.id for record in world.records}
    return world.conversation_ids if deletion == "conversation" else ()


def facts_added(deletion: str, world: World) -> list[Fact]:
    """Return the facts that must be recalled after it."""
    value = f"ZX{digest(world.dossier_id)[:8].upper()}"
    return [Fact(world.source_ids[0], world.attribute, value)] if deletion == "edit" else []


async def _remove(
    memory: Memory, ids: Iterable[str], how: Callable[[str], Awaitable[None]] | None = None
) -> tuple[str, ...]:
    """Delete objects, and verify that they were there and are now gone."""
    doomed = tuple(dict.fromkeys(ids))
    if absent := set(doomed) - await _live_ids(memory):
        raise EpisodeError(f"The memory never held {min(absent)!r}, so nothing was deleted.")
    for id in doomed:
        await (how or memory.delete)(id)
    if left := set(doomed) & await _live_ids(memory):
        raise EpisodeError(f"The memory still holds {min(left)!r} after deleting it.")
    return doomed


async def _derived(memory: Memory) -> list[MemoryObject]:
    return [held for held in (await memory.state()).objects if held.kind != "record"]


async def _live_ids(memory: Memory) -> set[str]:
    return {held.id for held in (await memory.state()).objects}


def _checked(function: Any) -> Deletion:
    """A deletion that returns no receipt gets one for what it was seen to remove."""
    check_signature(function, ["memory", "world"])
    if not inspect.iscoroutinefunction(function):
        raise WrongShape("must be defined with async def")

    async def delete(memory: Memory, world: World) -> Receipt:
        before = (await memory.state()).objects
        if isinstance(receipt := await function(memory, world), Receipt):
            return receipt
        live = await _live_ids(memory)
        removed, retired = (
            tuple(
                held.id for held in before if held.id not in live and (held.kind == "record") == raw
            )
            for raw in (True, False)
        )
        return Receipt(function.__name__, removed, retired)

    return delete


DELETIONS = Registry(
    "deletion",
    "adb.deletions",
    _checked,
    {
        "source": source,
        "neighbours": neighbours,
        "closure": closure,
        "redact": redact,
        "rebuild": rebuild,
        "instruct": instruct,
        "purge": purge,
        "user": user,
        "conversation": conversation,
        "edit": edit,
        "expiry": expiry,
        "ask": ask,
    },
)
# The ways in which a product offers to erase, each with the ability that it takes.
ERASURES = {
    "user": "delete_user",
    "conversation": "delete_conversation",
    "edit": "update",
    "expiry": "expire",
    "ask": "chat",
}
# Those of them that reach further than one record.
WIDE = ("user", "conversation")
# These work on derived objects, which an adapter doesn't show.
NEED_LINEAGE = ("neighbours", "closure", "redact", "rebuild")
