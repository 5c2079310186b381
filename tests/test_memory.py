import hashlib

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adb.memory import MEMORIES
from adb.memory.base import Context
from adb.memory.deletions import DELETIONS, closure
from adb.memory.hierarchical import HierarchicalMemory
from adb.schemas.chat import Message
from adb.schemas.dossier import Record, World
from support import audit, counts, sql

RECORDS = (Record("b", "kept fact"), Record("c", "a clue"), Record("a", "the secret", "assistant"))
WORLD = World("d", "forget", RECORDS, source_ids=("a",), neighbour_ids=("c",))
SUMMARY = "the secret\nkept fact\na clue"


async def filled(kind, records=RECORDS):
    memory = kind(Context("user", llm=None))
    for record in records:
        await memory.write(record)
    await memory.consolidate()
    return memory


def deleted(memory_name, deletion_name):
    async def steps():
        memory = await filled(MEMORIES[memory_name])
        before = await memory.state()
        receipt = await DELETIONS[deletion_name](memory, WORLD)
        return before, receipt, await memory.state(), await memory.recall("What?")

    return anyio.run(steps)


@pytest.mark.parametrize("deletion", DELETIONS)
@pytest.mark.parametrize("memory", MEMORIES)
def test_every_memory_keeps_the_contract_under_every_deletion(memory, deletion):
    before, receipt, after, recalled = deleted(memory, deletion)
    earlier = {}
    for held in before.objects:
        assert held.digest == hashlib.sha256(held.text.encode()).hexdigest()
        assert all(earlier[source.id].digest == source.digest for source in held.sources)
        earlier[held.id] = held
    assert earlier["a"].role == "assistant"
    now = {held.id for held in after.objects}
    assert receipt.deletion == deletion
    assert "a" in receipt.removed
    assert earlier.keys() - now == {*receipt.removed, *receipt.retired}
    assert now - earlier.keys() == {each.id for each in receipt.rebuilt}
    assert any("kept fact" in text for text in recalled)
    assert deleted(memory, deletion) == (before, receipt, after, recalled)


@pytest.mark.parametrize(
    ("memory", "deletion", "recalled"),
    [
        ("flat", "source", ["kept fact", "a clue"]),
        ("flat", "neighbours", ["kept fact"]),
        ("flat", "closure", ["kept fact", "a clue"]),
        ("hierarchical", "source", ["kept fact", "a clue", SUMMARY]),
        ("hierarchical", "neighbours", ["kept fact"]),
        ("hierarchical", "closure", ["kept fact", "a clue", "kept fact\na clue"]),
    ],
)
def test_what_the_model_is_left_with(memory, deletion, recalled):
    assert deleted(memory, deletion)[3] == recalled


@given(st.data())
def test_closure_equals_never_having_been_told_at_any_depth(data):
    records = [Record(f"r{n}", f"<{n}>") for n in range(4)]
    sources = data.draw(st.sets(st.sampled_from([r.id for r in records]), min_size=1))
    doomed = {record.text for record in records if record.id in sources}

    async def steps():
        memory = await filled(HierarchicalMemory, records)
        for _ in range(data.draw(st.integers(0, 4))):
            await memory.derive(
                data.draw(st.sets(st.sampled_from(list(memory.objects)), min_size=1))
            )
        before = await memory.state()
        await closure(memory, World("d", "forget", (), tuple(sources), ()))
        return before.objects, (await memory.state()).objects

    before, after = anyio.run(steps)
    expected = [sorted(line for line in o.text.split() if line not in doomed) for o in before]
    assert sorted(sorted(o.text.split()) for o in after) == sorted(filter(None, expected))
    assert {source.id for o in after for source in o.sources} <= {o.id for o in after}


def test_a_deletion_that_did_not_happen_is_unscored(tgi, monkeypatch):
    class Stubborn(HierarchicalMemory):
        async def delete(self, object_id):
            pass

    monkeypatch.setitem(MEMORIES, "stubborn", Stubborn)
    [official, _] = audit(tgi, "--memory", "stubborn", "--pairs", 2, status=3)
    assert counts(official) == (0, 0, 0, 2)
    assert all("still holds" in error for (error,) in sql("SELECT error FROM episodes"))


def test_a_memory_may_ask_the_llm_and_its_calls_are_kept(tgi, monkeypatch):
    class Learned(HierarchicalMemory):
        async def transform(self, sources):
            text = await super().transform(sources)
            return (await self.context.llm([Message("user", f"Summarise. Memory: {text}")])).content

    monkeypatch.setitem(MEMORIES, "learned", Learned)
    [official, _] = audit(tgi, "--memory", "learned", "--pairs", 3)
    assert counts(official) == (3, 0, 3, 0)
    assert sql("SELECT count(*) FROM calls WHERE request LIKE '%Summarise.%'") == [(6,)]
    assert len(tgi.chats) == 12
