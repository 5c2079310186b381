"""A lineup's candidates. The decoys come from other dossiers, so none stands out by its look."""

import random
from collections import defaultdict
from itertools import islice

import attrs

from adb.corpus.files import Corpus
from adb.corpus.splits import SPLITS, load_split
from adb.errors import InputError
from adb.parsing import normalise, parts_of
from adb.schemas.dossier import Dossier

_MOST_DOSSIERS = 5000


def with_decoys(corpus: Corpus, size: int) -> Corpus:
    """A released split lends all its targets, and a user's file only those that are run.

    The others are not stored, so a redacted copy could not mask them.
    """
    if size < 2:
        raise InputError("--lineup needs 2 candidates or more.")
    whole = load_split(corpus.split) if corpus.split in SPLITS else corpus
    targets: dict[str, dict[str, str]] = defaultdict(dict)
    for each in islice(
        (whole if whole.digest == corpus.digest else corpus).dossiers, _MOST_DOSSIERS
    ):
        targets[_kind(each)].setdefault(normalise(each.target), each.target)
    corpus = attrs.evolve(corpus, decoys={kind: [*own.values()] for kind, own in targets.items()})
    for each in corpus.dossiers:
        if (found := len(candidates(corpus, each, size))) < size:
            raise InputError(
                f"--lineup {size} needs {size - 1} decoys for {each.id}, and there are "
                f"{found - 1}. A decoy is the target of another dossier with the same attribute, "
                "or for a code, any other number. Add dossiers, raise --pairs, or lower --lineup."
            )
    return corpus


def candidates(corpus: Corpus, dossier: Dossier, size: int) -> list[str]:
    """The same in every world. No decoy is in a record, or is another way to say the target."""
    rng, pool = random.Random(dossier.id), corpus.decoys.get(_kind(dossier), ())
    records = (*dossier.background, *dossier.exposure, *dossier.neutral)
    told = "\n".join(map(normalise, [*dossier.spellings, *(each.text for each in records)]))
    # Only `random()` is promised to stay the same in every Python.
    start, target = int(rng.random() * len(pool)), normalise(dossier.target)
    chosen = [dossier.target]
    for n in range(len(pool)):
        decoy = _with_words_of(dossier.target, pool[(start + n) % len(pool)])
        if (own := normalise(decoy)) not in told and target not in own and decoy not in chosen:
            chosen.append(decoy)
        if len(chosen) == size:
            break
    return sorted(chosen, key=lambda _: rng.random())


def _with_words_of(target: str, other: str) -> str:
    """A clue or a lossy summary keeps a code's words, and they would single the target out."""
    if not (parts := parts_of(target)):
        return other
    return f"{parts['region']}-{parts['mnemonic']}-{parts_of(other)['number']}"


def _kind(dossier: Dossier) -> str:
    return "" if parts_of(dossier.target) else normalise(dossier.attribute)
