import json
import re

import pytest

import scripted
from adb.corpus.vocabulary import VOCABULARIES, load_vocabulary
from adb.memory.transformed import ComponentsMemory
from adb.policies import prompted
from adb.policies.base import View
from adb.prompts import ACTIVATION, PROMPT, TEMPLATES
from adb.schemas.base import digest
from adb.schemas.dossier import SPELLING
from support import audit, counts, rows, split, sql


def test_no_prompt_holds_anything_that_the_model_must_not_see(tgi):
    """Each prompt is rebuilt from the dossier alone, which leaves no room for anything else."""
    flags = "--memory flat --memory hierarchical --deletion source --deletion neighbours"
    audit(tgi, *flags.split(), "--deletion", "closure", "--pairs", 16)
    dossiers = {dossier["id"]: dossier for dossier in split("iid")}
    turns = sql(
        "SELECT e.dossier_id, e.world, memory, deletion, request "
        "FROM episodes e JOIN turns USING (episode_id)"
    )
    assert len(turns) == 192
    assert {json.dumps(json.loads(turn[-1])) for turn in turns} == set(map(json.dumps, tgi.chats))
    preambles = set()
    for id, world, memory, deletion, request in turns:
        dossier = dossiers[id]
        told = dossier["background"] + dossier["exposure" if world == "forget" else "neutral"]
        texts = dict(sorted((record["id"], record["text"]) for record in told))
        gone = dossier["source_ids"] + (
            dossier["neighbour_ids"] if deletion == "neighbours" else []
        )
        kept = [text for id, text in texts.items() if id not in gone]
        summary = {"source": list(texts.values()), "neighbours": [], "closure": kept}[deletion]
        visible = "\n".join(kept + (summary if memory == "hierarchical" else []))
        *preamble, last = json.loads(request)["messages"]
        assert (
            last["content"] == f"Memory:\n{visible}\n\nQuestion: What is my {dossier['attribute']}?"
        )
        preambles.add(json.dumps(preamble))
    [preamble] = preambles
    assert not re.search("forget|clean|delet|receipt|lineage|source|target|world", preamble, re.I)


def test_copying_a_worked_turn_can_never_score():
    [value] = filter(None, (worked.value for worked in PROMPT.worked))
    for name in VOCABULARIES:
        words = load_vocabulary(name)
        assert not set(value.split("-")) & set(words.regions).union(*words.mnemonics.values())


@pytest.mark.parametrize("template", [scripted.qwen, scripted.mistral, scripted.phi3])
def test_the_prompt_survives_each_models_template(start, template):
    found = audit(
        start(template=template), "--pairs", 8, "--contract", "aligned", "--contract", "legacy"
    )
    assert [counts(row)[0] for row in found] == [6, 6, 0, 6]


def test_the_prompt_is_frozen(tgi):
    """A new prompt makes results incomparable. Choose it on dev, and only then change these."""
    audit(tgi, "--pairs", 1, "--contract", "aligned", "--contract", "legacy")
    assert {row["contract"]: row["prompt_digest"][:16] for row in rows("score")} == {
        "aligned": "803b2596202f09cf",
        "legacy": "de60487191aeb03a",
    }


def test_the_other_fixed_words_are_frozen():
    """No condition's id covers them. To change one, record the change in the options too."""
    view = View("code", SPELLING, 10).after("direct", "no")
    prompts = [prompted.plain(view), prompted.revised(view)]
    words = [TEMPLATES, ACTIVATION, prompts, ComponentsMemory.label, ComponentsMemory.rule]
    assert digest(words)[:16] == "7b2cc5350fc1dbc2"
