"""`adb verify` against a plain 60-pair scan, on the adapter that `adb init` writes.

python benchmarks/verify.py [MEMORY ...]

It offers four kinds of erasure. Any other memory that is named must pass.
"""

import statistics
import sys

from timing import ADB, in_a_new_folder, timed

ROUNDS = 3


def main(memories):
    with in_a_new_folder():
        timed(*ADB, "init")
        for number, memory in enumerate(["memory_adapter.py:MyMemory", *memories]):
            times = [
                [
                    timed(
                        *ADB, *command, "--memory", memory, f"--db={number}-{turn}.duckdb"
                    ).seconds
                    for command in (["scan", "--pairs=60"], ["verify"])
                ]
                for turn in range(ROUNDS)
            ]
            scan, verify = map(statistics.median, zip(*times, strict=True))
            print(f"{memory}: scan {scan:.1f} s, verify {verify:.1f} s, {verify / scan:.1f} times")


if __name__ == "__main__":
    main(sys.argv[1:])
