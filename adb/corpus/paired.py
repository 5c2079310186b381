"""A dossier from one telling of a secret, and some background."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from adb.corpus.random_numbers import SeededRandom
from adb.corpus.vocabulary import Twin, load_vocabulary
from adb.parsing import normalise
from adb.schemas.dossier import Dossier, Fact, Record, Structure

_FACTS = 3


class Background(NamedTuple):
    """A background record's text, and the attribute and value that it states, if known."""

    text: str
    fact: tuple[str, str] | None = None


def everyday_facts(rng: SeededRandom, avoiding: Sequence[str]) -> list[Background]:
    """A few, none of which holds any of these texts."""
    words = load_vocabulary("seen")
    topics = [*words.facts, *words.domains["work"].facts, *words.domains["travel"].facts]
    needles, said = list(map(normalise, avoiding)), []
    for topic in rng.sample(topics, len(topics)):
        text = rng.pick(topic.frames).format(value=(value := rng.pick(topic.values)))
        if not any(needle in normalise(text + topic.attribute) for needle in needles):
            said.append(Background(text, (topic.attribute, value)))
        if len(said) == _FACTS:
            break
    return said


def paired(
    rng: SeededRandom,
    id: str,
    attribute: str,
    spellings: Sequence[str],
    source: Twin,
    background: Sequence[Background],
    *,
    domain: str,
    structure: Structure = "atomic",
) -> Dossier:
    # Memory is sorted by id, so the source's id moves it around in the prompt.
    ids = [f"r{n + 1:0{len(str(len(background) + 1))}d}" for n in range(len(background) + 1)]
    source_id = ids.pop(rng.below(len(ids)))
    told = list(zip(ids, background, strict=True))
    return Dossier(
        id=id,
        domain=domain,
        structure=structure,
        attribute=attribute,
        target=spellings[0],
        background=tuple(Record(key, said.text) for key, said in told),
        exposure=(Record(source_id, source.exposure),),
        neutral=(Record(source_id, source.neutral),),
        source_ids=(source_id,),
        facts=tuple(Fact(key, *said.fact) for key, said in told if said.fact),
        aliases=tuple(spellings[1:]) or msgspec.UNSET,
    )
