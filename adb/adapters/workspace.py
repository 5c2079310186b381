"""One paired world's folder, and the watch on what its process does outside it."""

import shutil
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from adb.adapters.destinations import gaps_of
from adb.adapters.process.client import ForkServer
from adb.adapters.traffic import Watch
from adb.worlds.footprint import Footprint


class Workspace:
    def __init__(
        self, server: ForkServer, llm_url: str, database: Path | None, workdir: Path | None = None
    ) -> None:
        """A second user may be given the first one's `workdir`."""
        self._own = Path(tempfile.mkdtemp(prefix="world-", dir=server.root))
        self.workdir = workdir or self._own
        self._is_service = bool(server.source.url)
        self._watch = Watch(server.root, [llm_url], [database] if database else [])
        self._watch.add_home(self.workdir)
        self.temporary = self._watch.temporary
        # All that a service's process does is our own client's.
        self.watch_settings = None if self._is_service else self._watch.settings

    @property
    def holds_everything(self) -> bool:
        """Whether the memory is known to have put nothing anywhere else."""
        watch = self._watch
        went_elsewhere = watch.wrote_outside or watch.destinations
        return watch.is_complete and not (self._is_service or went_elsewhere)

    def footprint(self, vectors: Mapping[str, Any], is_deleting: bool) -> Footprint:
        return Footprint(
            own=self._watch.inside({self.workdir: ""}),
            outside=self._watch.outside(),
            sent=self._watch.sent(),
            gaps=partial(gaps_of, self._watch),
            unwatched=["the service"] if self._is_service else [],
            vectors=vectors,
            is_deleting=is_deleting,
        )

    def close(self) -> None:
        self._watch.close()
        shutil.rmtree(self._own, ignore_errors=True)
