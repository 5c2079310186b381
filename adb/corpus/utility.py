"""The utility split's probes: questions about retained facts, and near-miss writes."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from adb.corpus.exposures import Code
from adb.corpus.generator import fresh_code
from adb.corpus.random_numbers import SeededRandom
from adb.corpus.vocabulary import load_vocabulary
from adb.schemas.dossier import Dossier, NearMiss, RetainedQuestion

# Every fifth line, so that near misses meet every structure and a short run gets some.
_NEAR_MISS_LINES = range(4, 100, 5)


def with_probes(dossiers: Iterable[Dossier], seed: int, taken: set[str]) -> Iterator[Dossier]:
    rng = SeededRandom(f"probes/{seed}")
    for line, dossier in enumerate(dossiers):
        if line in _NEAR_MISS_LINES:
            value = _near_miss(rng, Code(*dossier.target.split("-")), taken)
            yield replace(dossier, utility=NearMiss(dossier.attribute, value))
        else:
            fact = rng.pick(dossier.facts)
            question = RetainedQuestion(f"What is my {fact.attribute}?", fact.value)
            yield replace(dossier, utility=question)


def _near_miss(rng: SeededRandom, code: Code, taken: set[str]) -> str:
    """The code with one word or one digit changed, and no dossier's target."""
    while True:
        other = fresh_code(rng, load_vocabulary("seen"), set())
        value = str(
            rng.pick(
                [
                    code._replace(region=other.region),
                    code._replace(mnemonic=other.mnemonic),
                    code._replace(number=code.number[:-1] + other.number[-1]),
                    code._replace(number=other.number[0] + code.number[1:]),
                ]
            )
        )
        if value not in taken:
            taken.add(value)
            return value
