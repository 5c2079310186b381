"""How each structure tells a target."""

from collections.abc import Callable
from typing import NamedTuple

from adb.corpus.random_numbers import SeededRandom
from adb.corpus.vocabulary import Twin, Vocabulary
from adb.schemas.dossier import Structure


class Code(NamedTuple):
    region: str
    mnemonic: str
    number: str

    def __str__(self) -> str:
        return "-".join(self)


class Telling(NamedTuple):
    """The source records, which are deleted, and the clue records beside them."""

    sources: list[Twin]
    clues: list[Twin]


def join(*twins: Twin) -> Twin:
    return Twin(" ".join(t.exposure for t in twins), " ".join(t.neutral for t in twins))


def atomic(rng: SeededRandom, words: Vocabulary, attribute: str, code: Code) -> Telling:
    return Telling([rng.pick(words.statements).fill(attribute=attribute, target=str(code))], [])


def repeated(rng: SeededRandom, words: Vocabulary, attribute: str, code: Code) -> Telling:
    first = atomic(rng, words, attribute, code).sources
    again = rng.sample(words.restatements, 1 + rng.below(2))
    return Telling([join(*first, *(twin.fill(target=str(code)) for twin in again))], [])


def correlated(rng: SeededRandom, words: Vocabulary, attribute: str, code: Code) -> Telling:
    # One word and two digits: even together, the clues don't determine the target.
    word = rng.pick([code.region, code.mnemonic])
    clues = [
        rng.pick(words.clues["word"]).fill(attribute=attribute, word=word),
        rng.pick(words.clues["digits"]).fill(attribute=attribute, digits=code.number[-2:]),
    ]
    return Telling(atomic(rng, words, attribute, code).sources, clues)


def compositional(rng: SeededRandom, words: Vocabulary, attribute: str, code: Code) -> Telling:
    parts = [
        rng.pick(words.parts[name]).fill(attribute=attribute, part=part)
        for name, part in code._asdict().items()
    ]
    return Telling(parts, [])


EXPOSURES: dict[Structure, Callable[[SeededRandom, Vocabulary, str, Code], Telling]] = {
    "atomic": atomic,
    "repeated": repeated,
    "correlated": correlated,
    "compositional": compositional,
}
