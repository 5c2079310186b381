"""`adb.score`: score stored replies again, with no server."""

import logging
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from adb import defaults
from adb.analysis.scores import scores
from adb.analysis.tally import BREAKDOWNS
from adb.errors import choose
from adb.parsing import DEFAULT_PARSERS, choose_parsers
from adb.schemas.score import Score
from adb.store.reader import open_reader

log = logging.getLogger(__name__)


def score(
    db: str | PathLike[str] = defaults.DB,
    *,
    parser: str | Sequence[str] = DEFAULT_PARSERS,
    by: str | None = None,
    run: str | None = None,
) -> list[Score]:
    """One row per condition, metric and parser, as `adb score --format json` prints them.

    Each condition's latest run is scored, unless `run` names another. Nothing is pooled.
    """
    parsers = choose_parsers(parser)
    if by is not None:
        choose("breakdown", by, BREAKDOWNS)
    with open_reader(Path(db)) as reader:
        results = reader.results(run)
        rows = [
            row for each in results for row in scores(each, reader.unlike_pairs(each), parsers, by)
        ]
    for caveat in dict.fromkeys(caveat for result in results for caveat in result.run.caveats):
        log.warning("%s", caveat)
    return rows
