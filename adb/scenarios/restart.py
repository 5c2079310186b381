"""`restart` and `crash`: a clean stop, or a kill, between two searches after the deletion."""

from typing import ClassVar

from adb.scenarios.plain import Scenario


class Restart(Scenario):
    needs: ClassVar[str | None] = "restart"

    async def after_search(self) -> None:
        assert self.search
        await self.memory.running.restart(kill=self.needs == "crash")
        await self.search.after_restart()


class Crash(Restart):
    needs = "crash"
