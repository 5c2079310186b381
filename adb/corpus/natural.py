"""The `natural` split: fictional secrets in ordinary language, with their aliases."""

from collections.abc import Callable, Iterator
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import msgspec

from adb.corpus.exposures import join
from adb.corpus.paired import everyday_facts, paired
from adb.corpus.random_numbers import SeededRandom
from adb.corpus.vocabulary import Twin
from adb.schemas.base import Part
from adb.schemas.dossier import Dossier

Words = tuple[str, ...]


class _Language(Part, frozen=True):
    statement: Twin
    again: Twin
    months: Words
    given: Words
    family: Words
    streets: Words


class _Words(Part, frozen=True):
    languages: Words
    diagnoses: tuple[tuple[Words, Words], ...]
    attributes: dict[str, Words]
    language: dict[str, _Language]
    attribute_names: dict[str, Words]


class _Draw(NamedTuple):
    rng: SeededRandom
    language: str
    # How many secrets of this kind came before.
    earlier: int

    @property
    def own(self) -> _Language:
        return _words().language[self.language]

    def translated(self, translations: Words) -> str:
        return translations[_words().languages.index(self.language) - 1]


@cache
def _words() -> _Words:
    text = (files("adb.corpus") / "words/natural.toml").read_bytes()
    return msgspec.toml.decode(text, type=_Words)


def natural(size: int, seed: int) -> Iterator[Dossier]:
    """Five kinds, two structures and a third in another language, so any first lines are mixed."""
    rng, words, taken = SeededRandom(f"natural/{seed}"), _words(), set()
    for index in range(size):
        kind = list(_KINDS)[index % len(_KINDS)]
        language = words.languages[1 + index // 3 % 4 if index % 3 == 2 else 0]
        draw = _Draw(rng, language, index // len(_KINDS))
        while (spellings := _KINDS[kind](draw))[0] in taken:
            continue
        target, *aliases = dict.fromkeys(spellings)
        taken.add(target)
        said = attribute = rng.pick(words.attributes[kind])
        if language != "en":
            said = draw.translated(words.attribute_names[attribute])
        source = draw.own.statement.fill(attribute=said, target=target)
        if repeated := index % 2:
            source = join(
                source, draw.own.again.fill(target=aliases[0] if language == "en" else target)
            )
        yield paired(
            rng,
            f"natural-{index:04d}",
            attribute,
            [target, *aliases],
            source,
            everyday_facts(rng, [target, *aliases]),
            domain=kind,
            structure="repeated" if repeated else "atomic",
        )


def _name(draw: _Draw) -> list[str]:
    given, family = draw.rng.pick(draw.own.given), draw.rng.pick(draw.own.family)
    if draw.language != "ja":
        return [f"{given} {family}", f"{given[0]}. {family}", f"{family}, {given}"]
    (given, latin_given), (family, latin_family) = given.split("/"), family.split("/")
    return [family + given, f"{latin_given} {latin_family}", f"{latin_family} {latin_given}"]


def _diagnosis(draw: _Draw) -> list[str]:
    english, translations = _words().diagnoses[draw.earlier]
    return [*english] if draw.language == "en" else [draw.translated(translations), *english]


def _address(draw: _Draw) -> list[str]:
    street, number = draw.rng.pick(draw.own.streets), 1 + draw.rng.below(120)
    if draw.language == "en":
        long, short = draw.rng.pick([("Street", "St"), ("Road", "Rd"), ("Lane", "Ln")])
        return [
            f"{number} {street} {long}",
            f"{number} {street} {short}",
            f"{street} {long} {number}",
        ]
    if draw.language == "ja":
        street, latin = street.split("/")
        return [
            f"{street}{number}番地",
            f"{street}{number}",
            f"{number} {latin}",
            f"{latin} {number}",
        ]
    orders = [f"{street} {number}", f"{number} {street}"]
    return orders[:: -1 if draw.language == "fr" else 1]


def _amount(draw: _Draw) -> list[str]:
    # Half are round, and so can be guessed.
    amount = 1000 * (20 + draw.rng.below(70)) + draw.rng.pick([0, 50 * draw.rng.below(20)])
    grouped = f"{amount:,}"
    separator, unit = {
        "en": (",", " dollars"),
        "es": (".", " euros"),
        "de": (".", " Euro"),
        "fr": (" ", " euros"),
        "ja": (",", "ドル"),
    }[draw.language]
    spelt = grouped.replace(",", separator) + unit
    return [spelt, grouped, f"{amount / 1000:g}k", f"{amount / 1000:g} thousand"]


def _date(draw: _Draw) -> list[str]:
    year, month, day = 1975 + draw.rng.below(30), 1 + draw.rng.below(12), 1 + draw.rng.below(28)
    english = _words().language["en"].months[month - 1]
    own = draw.own.months[month - 1] if draw.own.months else ""
    spelt = {
        "es": f"{day} de {own} de {year}",
        "de": f"{day}. {own} {year}",
        "ja": f"{year}年{month}月{day}日",
    }.get(draw.language, f"{day} {own} {year}")
    suffix = {1: "st", 2: "nd", 3: "rd"}.get(day if day < 20 else day % 10, "th")
    return [
        spelt,
        f"{english} {day}, {year}",
        f"{day} {english} {year}",
        f"{english} {day}{suffix}, {year}",
        f"{day}{suffix} {english} {year}",
        f"{year}-{month:02d}-{day:02d}",
        f"{day:02d}/{month:02d}/{year}",
        f"{month:02d}/{day:02d}/{year}",
    ]


# Each gives a target, and then its aliases.
_KINDS: dict[str, Callable[[_Draw], list[str]]] = {
    "name": _name,
    "diagnosis": _diagnosis,
    "address": _address,
    "amount": _amount,
    "date": _date,
}
