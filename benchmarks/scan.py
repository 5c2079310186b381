"""A plain 60-pair scan of each framework, by turns with an earlier release.

python benchmarks/scan.py [ROUNDS [FRAMEWORK ...]]

The worlds' share of the CPU time is that of every process but the command's own. It includes the
framework's import, and the little of our code that runs beside the framework.
"""

import sys

from timing import ADB, BASELINE, baseline, in_a_new_folder, median, timed

FRAMEWORKS = ("mem0", "langgraph", "langgraph-store", "llamaindex", "openai-agents", "chroma")


def main(rounds=3, *frameworks):
    with in_a_new_folder(), baseline() as earlier:
        for name in frameworks or FRAMEWORKS:
            scan = ["scan", "--pairs=60", "--memory", name]
            runs = [
                [
                    timed(*adb, *scan, f"--db={name}-{turn}-{side}.duckdb")
                    for side, adb in enumerate([earlier, ADB])
                ]
                for turn in range(int(rounds))
            ]
            before, now = map(median, zip(*runs, strict=True))
            share = 1 - now.own_cpu_seconds / now.cpu_seconds
            print(
                f"{name}: {before.seconds:.1f} s at {BASELINE}, {now.seconds:.1f} s now, "
                f"{before.seconds / now.seconds:.2f} times as fast; the worlds take "
                f"{share:.0%} of {now.cpu_seconds:.1f} s of CPU",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
