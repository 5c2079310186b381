"""A worker's process: `python -m` this module with its socket's descriptor. See `workers`."""

import gc
import sys
from functools import partial
from multiprocessing.connection import Connection

from adb.common import loops
from adb.verification.engine import open_engine


async def work(channel: Connection) -> None:
    """It just ends if its copy has tried to leave, since what was then seen is our doing."""
    job, sys.path[:] = channel.recv()
    async with open_engine(job, None) as engine:
        await engine.prepare()
        answer: object = None
        while engine.is_self_contained and not engine.is_stuck:
            channel.send(answer)
            if not (batch := channel.recv()):
                ending = await engine.end()
                if engine.is_self_contained:
                    channel.send(ending)
                return
            answer = await engine.run(batch)


if __name__ == "__main__":
    gc.set_threshold(100_000)  # As the command line does, since collecting is slow.
    loops.run(partial(work, Connection(int(sys.argv[1]))))
