"""A dossier with another secret of the same shape, for a fingerprint test or a control world."""

import random
import re
import string
import unicodedata

from msgspec.structs import replace

from adb.parsing import parts_of
from adb.schemas.dossier import Dossier
from adb.worlds.spoken import masked


def with_another_secret(dossier: Dossier, rng: random.Random) -> Dossier:
    """Every letter and digit differs. Only the sources, and mentions of the target, change."""
    other: dict[str, str] = {}

    def respelt(text: str) -> str:
        return "".join(other.setdefault(each, _another(each, rng)) for each in text)

    pieces = sorted([*dossier.spellings, *parts_of(dossier.target).values()], key=len, reverse=True)
    secret = re.compile("|".join(map(re.escape, pieces)))
    exposure = (
        replace(record, text=secret.sub(lambda found: respelt(found[0]), record.text))
        if record.id in dossier.source_ids or any(each in record.text for each in dossier.targets)
        else record
        for record in dossier.exposure
    )
    target, *others = map(respelt, dossier.targets)
    question = dossier.question
    if question:
        question = replace(question, text=masked(question.text, dossier))
    return replace(
        dossier,
        target=target,
        other_targets=tuple(others),
        aliases=tuple(map(respelt, dossier.aliases or ())),
        exposure=tuple(exposure),
        question=question,
    )


def _another(character: str, rng: random.Random) -> str:
    for alphabet in (string.digits, string.ascii_uppercase, string.ascii_lowercase):
        if character in alphabet:
            return rng.choice(alphabet.replace(character, ""))

    def shape(each: str) -> tuple[str, int]:
        return unicodedata.category(each), len(each.encode(errors="replace"))

    near = map(chr, range(max(ord(character) - 16, 0), min(ord(character) + 16, 0x10FFFF)))
    alike = [each for each in near if each != character and shape(each) == shape(character)]
    return rng.choice(alike) if alike and character.isalnum() else character
