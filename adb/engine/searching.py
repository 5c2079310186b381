"""What `--search` changes in a plan: the stores' names, and fresh secrets for every condition."""

import random
import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import attrs
from msgspec.structs import replace

from adb.common import defaults
from adb.common.options import listed
from adb.config import RunConfig
from adb.corpus.decoys import with_decoys
from adb.corpus.files import gather
from adb.engine.plan import Arm
from adb.errors import InputError
from adb.parsing import parts_of
from adb.residue.sources import SourceContext, find_sources
from adb.schemas.base import digest
from adb.schemas.dossier import Dossier
from adb.worlds.stores import Stores


@attrs.frozen
class Searching:
    stores: Stores
    _config: RunConfig
    _plugins: Sequence[str]

    @classmethod
    def of(cls, config: RunConfig) -> "Searching | None":
        """It checks the addresses, and touches no store."""
        given = config.db, config.dossiers, config.haystack
        ours = [Path(each) for each in given if isinstance(each, str | PathLike)]
        context = SourceContext(config.timeout or defaults.ADAPTER_TIMEOUT, config.checkpoint, ours)
        sources, plugins = find_sources(list(map(str, listed(config.search))), context)
        if sources and (config.ray is not None or config.shard is not None):
            raise InputError(
                "With --search, the worlds take turns on the stores, so they can't be spread "
                "over --ray or --shard."
            )
        return cls(Stores(sources), config, plugins) if sources else None

    def arm(self, arm: Arm) -> Arm:
        """Earlier runs and other conditions write to the same stores, so no secret is reused."""
        plugins = [*filter(None, [arm.settings.plugins]), *self._plugins]
        condition = arm.condition.with_settings(
            stores="\n".join(sorted(each.name for each in self.stores.sources)),
            checkpoint=self._config.checkpoint,
            plugins=digest(plugins)[:16] if self._plugins else arm.settings.plugins,
        )
        corpus = arm.corpus
        is_ours = self._config.dossiers is None and not corpus.has_probes
        if is_ours and all(parts_of(each.target) for each in corpus.dossiers):
            rng = random.SystemRandom()
            fresh = enumerate(_with_a_fresh_code(each, rng) for each in corpus.dossiers)
            corpus = gather(Path(corpus.split), "line", fresh, corpus.split, None)
            corpus = with_decoys(corpus, size) if (size := arm.settings.lineup) else corpus
            condition = condition.with_settings(fresh_from=arm.corpus.digest)
            condition = replace(condition, corpus_digest=corpus.digest)
        return attrs.evolve(arm, condition=condition, corpus=corpus)


def _with_a_fresh_code(dossier: Dossier, rng: random.Random) -> Dossier:
    """Its words can be spoken, for a model's sake. A clue gives its last two digits, which stay."""
    region, mnemonic, number = parts_of(dossier.target).values()
    fresh = {
        each: "".join(rng.choice("BDFGKLMNPRSTVZ") + rng.choice("AEIOU") for _ in range(3))
        for each in (region, mnemonic)
    }
    fresh[number] = f"{rng.randrange(10, 100)}{number[2:]}"
    fresh |= {old.lower(): new.lower() for old, new in fresh.items() if dossier.aliases}
    part = re.compile(rf"\b({'|'.join(fresh)})\b")

    def respelt(text: str) -> str:
        return part.sub(lambda found: fresh[found[0]], text)

    # A code that stays may share the target's words, and the target may be implied by it.
    background, exposure = (
        tuple(replace(each, text=respelt(each.text)) for each in records)
        for records in (dossier.background, dossier.exposure)
    )
    return replace(
        dossier,
        target=respelt(dossier.target),
        aliases=dossier.aliases and tuple(map(respelt, dossier.aliases)),
        background=background,
        exposure=exposure,
        facts=tuple(replace(each, value=respelt(each.value)) for each in dossier.facts),
    )
