"""What watching a memory adds to a default `adb verify`, on the adapter that `adb init` writes.

python benchmarks/layers.py [ROUNDS [FLAG ...]]

The blind runs have no watcher, no search of the process or its output, and no check for quiet.
Flags, such as `--memory=langgraph --deletion=purge`, name another memory, which must pass.
"""

import sys

from timing import ADB, in_a_new_folder, timed

BLIND = """
from adb.adapters.hosted import HostedSubject
from adb.adapters.process.client import ForkServer
from adb.cli import main

async def nothing(*arguments, **keywords):
    return []

fork = ForkServer.fork
ForkServer.fork = lambda server, output, watch: fork(server, output, None)
HostedSubject.settle = HostedSubject.has_jobs = HostedSubject.held = HostedSubject.news = nothing
main()
"""


def main(rounds=3, *flags):
    flags = flags or ["--memory=memory_adapter.py:MyMemory"]
    commands = {"blind": [sys.executable, "-c", BLIND], "watched": ADB}
    runs = {name: [] for name in commands}
    with in_a_new_folder():
        timed(*ADB, "init")
        for turn in range(int(rounds)):
            for name, command in commands.items():
                runs[name].append(timed(*command, "verify", *flags, f"--db={name}-{turn}.duckdb"))
    for measure in ("seconds", "cpu_seconds"):
        blind, watched = (min(getattr(run, measure) for run in own) for own in runs.values())
        print(f"{measure}: blind {blind:.1f}, watched {watched:.1f}, {watched / blind - 1:+.0%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
