"""The stored explanations of a run."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from adb.analysis.scores import identity
from adb.schemas.explanation import Explanation
from adb.schemas.score import Identity
from adb.store.reader import Result, open_reader


class Explained(NamedTuple):
    condition: Identity
    # By dossier.
    explanations: dict[str, Explanation]


def explained(db: Path, wanted: Collection[tuple[str, str]]) -> list[Explained]:
    """Those of the results with these run ids and condition ids."""
    if not wanted:
        return []
    with open_reader(db) as reader:
        stored = (Result(run, planned) for run in reader.runs() for planned in run.conditions)
        results = [each for each in stored if (each.run.id, each.planned.id) in wanted]
        return [Explained(identity(each), reader.explanations(each)) for each in results]
