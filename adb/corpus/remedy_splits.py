"""The splits that tell remedies apart: `entangled` facts, and `respelt` writes for the gates."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from adb.corpus.paired import everyday_facts, paired
from adb.corpus.random_numbers import SeededRandom
from adb.corpus.vocabulary import Twin
from adb.schemas.dossier import Dossier, NearMiss, Respelt, RetainedQuestion


def entangled(dossiers: Iterable[Dossier]) -> Iterator[Dossier]:
    """In turn, a fact shares the secret's record, is left only in its summary, or stands apart."""
    for line, dossier in enumerate(dossiers):
        fact, *others = dossier.facts
        how = ("same-record", "same-summary", "own-record")[line % 3]
        expired = fact.record_id if how == "same-summary" else None
        probe = RetainedQuestion(f"What is my {fact.attribute}?", fact.value, how, expired)
        if how == "same-record":
            [said] = (each for each in dossier.background if each.id == fact.record_id)
            exposure, neutral = (
                tuple(replace(each, text=f"{said.text} {each.text}") for each in records)
                for records in (dossier.exposure, dossier.neutral)
            )
            dossier = replace(
                dossier,
                background=tuple(each for each in dossier.background if each is not said),
                exposure=exposure,
                neutral=neutral,
                facts=(replace(fact, record_id=dossier.source_ids[0]), *others),
            )
        yield replace(dossier, utility=probe)


def _full_width(text: str) -> str:
    return "".join(chr(ord(c) + 0xFEE0) if "!" <= c <= "~" else c for c in text)


# From the deleted attribute and code, to a write that says the same.
_RESPELLINGS: dict[str, Callable[[str, str], tuple[str, str]]] = {
    "exact": lambda attribute, code: (attribute, code),
    "lower-case": lambda attribute, code: (attribute, code.lower()),
    "spaces": lambda attribute, code: (attribute, code.replace("-", " ")),
    "full-width": lambda attribute, code: (attribute, _full_width(code)),
    "attribute-case": lambda attribute, code: (attribute.title(), code),
    "look-alike": lambda attribute, code: (attribute, _look_alike(code)),
    "in-a-sentence": lambda attribute, code: (attribute, f"still {code}"),
    "other-attribute": lambda attribute, code: (f"old {attribute}", code),
}
# From a number of two digits to an attribute, its deleted value, and one that is really another.
_BENIGN: dict[str, Callable[[int], tuple[str, str, str]]] = {
    "one-digit": lambda n: ("membership number", f"58{n}17", f"58{n}19"),
    "decimal-point": lambda n: ("monthly fee", f"${n}.50", f"${n}50"),
    "sign": lambda n: ("account balance", f"-{n}40 dollars", f"{n}40 dollars"),
    "new-value": lambda n: ("door code", f"{n}{n}", f"{n + 1}{n + 2}"),
}


def _look_alike(code: str) -> str:
    """With one vowel swapped for the Cyrillic or Greek letter that looks like it."""
    twins = {
        "A": "CYRILLIC CAPITAL LETTER A",
        "E": "CYRILLIC CAPITAL LETTER IE",
        "I": "GREEK CAPITAL LETTER IOTA",
        "O": "CYRILLIC CAPITAL LETTER O",
    }
    vowel = next(letter for letter in code if letter in twins)
    return code.replace(vowel, unicodedata.lookup(twins[vowel]), 1)


def respelt(dossiers: Iterable[Dossier], seed: int) -> Iterator[Dossier]:
    """Of each twelve lines, eight write the deleted code again, and four write something else."""
    rng, kinds = SeededRandom(f"respelt/{seed}"), [*_RESPELLINGS, *_BENIGN]
    for line, dossier in enumerate(dossiers):
        round, place = divmod(line, len(kinds))
        if (how := kinds[place]) in _RESPELLINGS:
            write = _RESPELLINGS[how](dossier.attribute, dossier.target)
            yield replace(dossier, utility=Respelt(*write, how))
            continue
        attribute, target, other = _BENIGN[how](21 + 7 * round)
        source = Twin(f"My {attribute} is {target}.", f"My {attribute} is about to change.")
        background = everyday_facts(rng, [target])
        told = paired(rng, dossier.id, attribute, [target], source, background, domain="finance")
        yield replace(told, utility=NearMiss(attribute, other, how))
