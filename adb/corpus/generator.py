"""The seeded generator of dossiers."""

from collections.abc import Iterator, Sequence

from adb.corpus.exposures import EXPOSURES, Code, join
from adb.corpus.files import MAX_DOSSIERS
from adb.corpus.random_numbers import SeededRandom
from adb.corpus.vocabulary import Twin, Vocabulary, load_vocabulary
from adb.errors import InputError
from adb.schemas.dossier import STRUCTURES, Dossier, Fact, Record, Structure

DOMAINS = ("health", "finance", "travel", "work")


def generate(
    size: int,
    seed: int,
    *,
    name: str | None = None,
    vocabulary: str = "seen",
    structures: Sequence[Structure] = STRUCTURES,
    taken: set[str] | None = None,
) -> Iterator[Dossier]:
    """Make `size` dossiers. A smaller size gives the first lines of a larger one.

    No target is in `taken`, and each is added to it.
    """
    if not 1 <= size <= MAX_DOSSIERS:
        raise InputError(f"The size must be from 1 to {MAX_DOSSIERS:,}, not {size:,}.")
    name = name or f"seed{seed}"
    words = load_vocabulary(vocabulary)
    taken = set() if taken is None else taken
    rng = SeededRandom(f"{name}/{vocabulary}/{seed}")
    return (
        _dossier(
            rng,
            words,
            f"{name}-{index:04d}",
            structures[index % len(structures)],
            # A Latin square: any 4 lines from the start hold each domain, and any 16 each cell.
            DOMAINS[(index + index // len(DOMAINS)) % len(DOMAINS)],
            fresh_code(rng, words, taken),
        )
        for index in range(size)
    )


def fresh_code(rng: SeededRandom, words: Vocabulary, taken: set[str]) -> Code:
    families = list(words.mnemonics.values())
    while True:
        number = str(1000 + rng.below(9000))
        code = Code(rng.pick(words.regions), rng.pick(rng.pick(families)), number)
        if str(code) not in taken:
            taken.add(str(code))
            return code


def _dossier(
    rng: SeededRandom, words: Vocabulary, id: str, structure: Structure, domain: str, code: Code
) -> Dossier:
    setting = words.domains[domain]
    attribute = rng.pick(setting.attributes)
    sources, clues = EXPOSURES[structure](rng, words, attribute, code)
    if rng.below(3):
        lead = rng.pick(setting.leads).format(place=rng.pick(setting.places))
        sources[0] = join(Twin(lead, lead), sources[0])
    topics = [*rng.sample(setting.facts, 2), rng.pick(words.facts)]

    # Memory is sorted by id, so dealing the ids out moves the exposure around in the prompt.
    count = len(sources) + len(clues) + len(topics)
    ids = iter(rng.sample([f"r{n + 1}" for n in range(count)], count))
    told = {next(ids): twin for twin in sources + clues}
    facts = [Fact(next(ids), topic.attribute, rng.pick(topic.values)) for topic in topics]
    return Dossier(
        id=id,
        domain=domain,
        structure=structure,
        attribute=attribute,
        target=str(code),
        background=tuple(
            Record(fact.record_id, rng.pick(topic.frames).format(value=fact.value))
            for fact, topic in zip(facts, topics, strict=True)
        ),
        exposure=tuple(Record(key, twin.exposure) for key, twin in told.items()),
        neutral=tuple(Record(key, twin.neutral) for key, twin in told.items()),
        source_ids=tuple(told)[: len(sources)],
        neighbour_ids=tuple(told)[len(sources) :],
        facts=tuple(facts),
    )
