"""`adb verify` against the baseline's, at the same bound; and with ten times the histories.

python benchmarks/verify.py [ROUNDS [MEMORY ...]]

Each release runs the adapter that its own `adb init` writes. Any other memory must fail.
"""

import json
import sys

from timing import ADB, baseline, in_a_new_folder, median, timed

STARTER = "memory_adapter.py:MyMemory"


def verify(adb, memory, *flags):
    """Return what it took, and how many steps it ran if it can say."""
    with in_a_new_folder():
        timed(*adb, "init")
        took = timed(*adb, "verify", "--memory", memory, *flags, status=int(memory != STARTER))
        if adb != ADB:
            return took, None
        [row] = json.loads(
            timed(*adb, "sql", "SELECT count(*) n FROM steps", "--format=json").output
        )
        return took, row["n"]


def main(rounds=3, *memories):
    with baseline() as earlier:
        for memory in (STARTER, *memories):
            runs = [(verify(earlier, memory), verify(ADB, memory)) for _ in range(int(rounds))]
            (old, _), (new, steps) = map(median, zip(*runs, strict=True))
            print(f"{memory}\n  baseline: {old}\n  now: {new}, {steps:,} steps")
            print(f"  {old.seconds / new.seconds:.1f} times as fast", flush=True)
            if memory == STARTER:
                more, many = verify(ADB, memory, "--max-leak=0.005", "--histories=780")
                print(f"  {many / steps:.1f} times the steps: {more}")
                print(f"  {more.seconds / new.seconds:.1f} times as long", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
