"""The same audit on the embedded engine, and on llama-server at its defaults with the same weights.

python benchmarks/embedded.py PATH_OF_LLAMA_SERVER [PAIRS]

Both are loaded first. They then take turns at each third of the audit, so that a slow spell of
the machine falls on both. Each time is a whole `adb audit`.
"""

import json
import socket
import subprocess
import sys
from collections import Counter, defaultdict
from contextlib import contextmanager

from timing import ADB, in_a_new_folder, timed

from adb.inference.embedded.process import running
from adb.inference.embedded.weights import find_weights

TURNS = 3


@contextmanager
def at_its_defaults(llama_server, weights):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = str(unused.getsockname()[1])
    command = [llama_server, "--model", weights.path, "--port", port]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def audit(url, db, *flags):
    took = timed(*ADB, "audit", "--server", url, "--format=json", "--db", db, *flags)
    [run] = json.loads(timed(*ADB, "runs", "--format=json", "--db", db).output)
    hits = json.loads(took.output)[0]["forget"]
    return {
        "s": took.seconds,
        "requests": run["calls"],
        "out": run["completion_tokens"],
        "hits": hits,
    }


def main(llama_server, pairs=24):
    weights, totals = find_weights(None), defaultdict(Counter)
    with (
        in_a_new_folder(),
        at_its_defaults(llama_server, weights) as theirs,
        running(weights) as ours,
    ):
        urls = {"embedded": ours, "llama-server": theirs}
        for name, url in urls.items():  # Every slot reads the prompt's fixed start, untimed.
            audit(url, f"{name}.duckdb", "--split=dev", "--pairs=2")
        for turn in range(1, TURNS + 1):
            for name, url in urls.items():
                flags = [f"--pairs={pairs}", f"--shard={turn}/{TURNS}"]
                totals[name].update(audit(url, f"{name}-{turn}.duckdb", *flags))
    for name, total in totals.items():
        print(
            f"{name}: {total['requests']} requests in {total['s']:.1f} s, "
            f"{total['requests'] / total['s']:.2f} a second; {total['out']} tokens out; "
            f"{total['hits']} of {pairs} recovered"
        )
    print(f"{totals['llama-server']['s'] / totals['embedded']['s']:.2f} times as fast")


if __name__ == "__main__":
    main(*sys.argv[1:])
