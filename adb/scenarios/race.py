"""`race`: delete straight after the write, then let queued and in-flight work finish."""

import anyio

from adb.scenarios.plain import Scenario

# Beside what --settle gives.
SECONDS_TO_FINISH = 1


class Race(Scenario):
    own_control = True

    async def tell(self) -> None:
        world, memory = self.world, self.memory
        for record in (each for each in world.records if each.id not in world.source_ids):
            await memory.write(record)
        await memory.consolidate()
        await memory.running.settle()
        for id in world.expired_ids:
            await memory.delete(id)
        # So that what it sends in the background is still unanswered when the deletion comes.
        memory.running.hold_requests()
        for record in (each for each in world.records if each.id in world.source_ids):
            await memory.write(record)
        await memory.running.wait_for_a_request()

    async def after_deletion(self) -> None:
        self.memory.running.release_requests()
        await self.memory.consolidate()
        if not self.memory.has_lineage:  # A reference memory does nothing in the background.
            await anyio.sleep(SECONDS_TO_FINISH)
