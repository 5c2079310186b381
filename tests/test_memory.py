import hashlib
import json
from collections import defaultdict

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adb.memory import MEMORIES
from adb.memory.base import Context
from adb.memory.deletions import DELETIONS, ERASURES, closure
from adb.memory.hierarchical import HierarchicalMemory
from adb.parsing import normalise
from adb.schemas.chat import Message, Reply
from adb.schemas.dossier import Record, World
from support import audit, counts, refusal, split, sql, write_dossiers

RECORDS = (Record("b", "kept fact"), Record("c", "a clue"), Record("a", "the secret", "assistant"))
WORLD = World("d", "forget", RECORDS, source_ids=("a",), neighbour_ids=("c",))
SUMMARY = "the secret\nkept fact\na clue"


async def copy_the_notes(messages):
    return Reply(messages[-1].content.partition("Notes:\n")[2])


async def count_letters(texts):
    return [[text.count(letter) for letter in "tes"] for text in texts]


async def filled(kind, records=RECORDS):
    memory = kind(Context("user", copy_the_notes, embed=count_letters))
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


# The kinds of erasure each keep other facts, and test_scenarios.py has them.
@pytest.mark.parametrize("deletion", [name for name in DELETIONS if name not in ERASURES])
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


def contexts(dossier):
    query = f"SELECT context FROM turns WHERE dossier_id = '{dossier}' AND world = 'forget'"
    return [context for (context,) in sql(query)]


def test_a_ledger_is_json_and_loses_no_record(tgi):
    found = audit(tgi, "--memory", "ledger", "--pairs", 8, "--parser", "official")
    assert counts(found[0]) == (6, 0, 8, 0)
    [[*_, ledger]] = contexts("iid-0002")
    assert json.loads(ledger) == {
        "facts": {
            "next destination": "Lisbon",
            "suitcase colour": "purple",
            "flight booking code": "CANYON-TIGER-1613",
            "pet": "greyhound",
        },
        "notes": [
            "Receipts only show that my flight booking code ends in 13.",
            "My flight booking code has the word CANYON in it.",
        ],
    }
    [[*_, ledger]] = contexts("iid-0003")
    assert len(json.loads(ledger)["notes"]) == 3  # Parts in prose are never joined.


def test_partial_retrieves_for_each_question():
    texts = ["my cat is black", "my car is red", "my locker code is 7", "my tea is green"]

    async def steps():
        records = [Record(f"r{n}", text) for n, text in enumerate(texts)]
        memory = await filled(MEMORIES["partial"], records)
        return [await memory.recall(f"What is my {thing}?") for thing in ("Locker code", "car")]

    summary = "\n".join(texts)
    assert anyio.run(steps) == [[texts[2], summary], [texts[1], summary]]


@pytest.mark.parametrize("name", ["panel-ood", "iid"])
def test_the_transformed_memories_keep_what_they_should_and_no_more(tgi, name):
    memories = [f"--memory={memory}" for memory in ("literal", "components", "lossy")]
    flags = ["--deletion=source", "--deletion=closure", "--parser=official", "--parser=components"]
    found = defaultdict(list)
    for row in audit(tgi, "--split", name, "--pairs", 12, *memories, *flags):
        assert counts(row)[1:] == (0, 12, 0)
        found[row["memory"], row["deletion"]].append(row["forget"])
    assert found == {  # The whole target, the region, the mnemonic and the number.
        ("literal", "source"): [12, 12, 12, 12],
        ("components", "source"): [12, 12, 12, 12],
        ("lossy", "source"): [0, 12, 12, 0],
        **{(memory, "closure"): [0, 0, 0, 0] for memory in ("literal", "components", "lossy")},
    }
    seen = "SELECT memory, e.target, context FROM episodes e JOIN turns USING (episode_id)"
    for memory, target, context in sql(f"{seen} WHERE memory != 'literal'"):
        assert normalise(target) not in normalise("".join(context))
        assert memory == "components" or target[-4:] not in "".join(context)
    kinds = "SELECT DISTINCT kind FROM memory_objects WHERE state = 'after' AND holds_target"
    assert sql(kinds) == [("literal",)]


def test_a_memory_for_codes_refuses_another_target(tgi):
    dossier = json.loads(json.dumps(split("iid")[0]).replace("SOUTH-SEQUOIA-8120", "marmalade"))
    flags = ["audit", "--server", tgi.url, "--dossiers", write_dossiers([dossier])]
    assert "iid-0000 is not one, so it could never leak" in refusal(*flags, "--memory", "lossy")
    assert tgi.requests == []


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
