"""The order in which a run's episodes are played."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

from adb.adapters.residue.sought import Sought
from adb.audit.episode import Episode
from adb.audit.means import Means
from adb.audit.plan import Arm
from adb.parsing import parts_of
from adb.schemas.dossier import ALL_WORLDS
from adb.schemas.run import Planned, Run
from adb.schemas.transcript import Transcript


def queue(run: Run, arms: Sequence[Arm], means: Means) -> Iterator[list[Episode]]:
    """Lists that may run side by side. The episodes of one list run in turn.

    A dossier's episodes go together: they share prefixes, and a stop leaves whole pairs.
    """
    by_corpus: dict[str, list[tuple[Planned, Arm]]] = defaultdict(list)
    for planned, arm in zip(run.conditions, arms, strict=True):
        by_corpus[arm.corpus.digest].append((planned, arm))
    targets = {each.target for arm in arms if arm.source for each in arm.corpus.dossiers}
    codes = set(filter(parts_of, targets))
    for sharing in by_corpus.values():
        positions = range(max(planned.pairs for planned, _ in sharing))
        for position, world, (planned, arm) in product(positions, ALL_WORLDS, sharing):
            worlds, searched = arm.condition.worlds, arm.condition.searched
            if position >= planned.pairs or world not in worlds[: 1 if searched else None]:
                continue
            dossier = arm.corpus.dossiers[position]
            sought = Sought(*dossier.spellings, codes=codes) if searched else None
            # A searched pair's clean world comes second, so that it meets whatever got out of the
            # forget world, and is searched for the same embeddings.
            blanks = (Transcript(run.id, planned.id, dossier.id, each) for each in worlds)
            yield [
                Episode(blank, arm, dossier, means, sought)
                for blank in blanks
                if searched or blank.world == world
            ]
