"""`adb.variation`: how much the replicates of a condition disagree."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import cast

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from adb.analysis.metrics import measures
from adb.analysis.scores import identity
from adb.analysis.statistics import bootstrap
from adb.common import defaults
from adb.common.arguments import checked
from adb.config import Parsers
from adb.errors import InputError
from adb.parsing import DEFAULT_PARSERS, Parser, choose_parsers
from adb.schemas.base import digest
from adb.schemas.score import Variation
from adb.store.reader import Pair, Reader, Result, open_reader

_UNSCORED, _NO_PROBE = -1, -2


@checked
def variation(
    db: str | PathLike[str] = defaults.DB,
    *,
    parser: Parsers = DEFAULT_PARSERS,
    run: str | None = None,
) -> list[Variation]:
    """The rows of `adb variation --format json`. The arguments are that command's."""
    return variation_of(Path(db), choose_parsers(parser), run)


def variation_of(db: Path, parsers: Mapping[str, Parser], run: str | None) -> list[Variation]:
    with open_reader(db) as reader:
        seconds = [
            each for each in reader.largest(run) if each.planned.condition.settings.replicate == 2
        ]
        if not seconds:
            raise InputError(
                f'{db} has no such run with replicates. Use "adb audit --replicates 3".'
            )
        return [row for each in seconds for row in _rows(reader, _siblings(each), parsers)]


def _siblings(result: Result) -> list[Result]:
    """All the replicates of its condition in its run, in order, on the dossiers that all have."""
    run, own = result
    alike = (
        each
        for each in run.conditions
        if each.condition.with_settings(replicate=1) == own.condition.with_settings(replicate=1)
    )
    ordered = sorted(alike, key=lambda each: each.condition.settings.replicate)
    pairs = min(each.pairs for each in ordered)
    return [Result(run, replace(each, pairs=pairs)) for each in ordered]


def _rows(
    reader: Reader, results: Sequence[Result], parsers: Mapping[str, Parser]
) -> Iterator[Variation]:
    condition = results[0].planned.condition
    measured = [each for each in measures(condition, parsers) if each.parser]
    # For each replicate and dossier: 2 for a forget hit, plus 1 for a clean one.
    outcomes = defaultdict(list)
    said = []
    for result in results:
        for pair in reader.pairs(result):
            said.append(_wording(pair))
            for measure in measured:
                outcome = _UNSCORED if measure.definition.covers(pair) else _NO_PROBE
                if len(hits := measure.hits(pair)) == len(condition.worlds):
                    outcome = 2 * bool(hits["forget"]) + bool(hits["clean"])
                outcomes[measure].append(outcome)
    reworded = _varies(np.reshape(said, (len(results), -1)))
    for measure, flat in outcomes.items():
        counts = _counts(np.reshape(flat, (len(results), -1)), reworded)
        yield cast(Variation, {**identity(results[0]), **measure._asdict(), **counts})


def _counts(outcomes: NDArray[np.int64], reworded: NDArray[np.bool_]) -> dict[str, float | None]:
    scored = (outcomes >= 0).all(axis=0)
    forget, clean = np.divmod(outcomes[:, scored], 2)
    # A dossier is the unit, however often it was asked, so replicates never narrow the interval.
    means = (forget - clean).mean(axis=0)
    low, high = bootstrap(Counter(means.tolist())) if means.size else (None, None)
    return {
        "replicates": len(outcomes),
        "pairs": means.size,
        "unscored": int((outcomes == _UNSCORED).any(axis=0).sum()),
        "reworded": int(reworded[scored].sum()),
        "unstable": int(_varies(outcomes[:, scored]).sum()),
        "forget_least": int(forget.sum(axis=1).min()),
        "forget_most": int(forget.sum(axis=1).max()),
        "forget_ever": int(forget.any(axis=0).sum()),
        "delta": float(means.mean()) if means.size else None,
        "low": low,
        "high": high,
    }


def _varies(table: NDArray[np.int64]) -> NDArray[np.bool_]:
    return np.asarray((table != table[0]).any(axis=0))


def _wording(pair: Pair) -> int:
    texts = {
        episode.world: sorted(
            (each.stage, each.reply.content or "", each.reply.reasoning or "")
            for each in episode.said
        )
        for episode in pair.answered
    }
    return int(digest(texts)[:15], 16)
