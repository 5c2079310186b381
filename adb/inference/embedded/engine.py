"""The engine's process: `python -m` this module with the JSON of a `Launch`.

It prints its address once it is ready. It ends when its standard input closes or, if it was given
a lease, when that file is removed. So it never outlives its owner, and nobody kills a stale pid.
"""

import os
import sys
import threading
import time
from pathlib import Path

import msgspec
import xllamacpp

from adb.inference.embedded.models import SMOLLM3
from adb.inference.embedded.process import Launch


def main(launch: Launch) -> None:
    ready = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # llama.cpp prints to both.
    owner = threading.Thread(target=_end_with_owner, args=[launch.lease], daemon=True)
    owner.start()
    server = xllamacpp.Server(_parameters(launch))
    with ready:
        print(server.listening_address, file=ready)
    owner.join()


def _parameters(launch: Launch) -> xllamacpp.CommonParams:
    params = xllamacpp.CommonParams()
    params.model.path = launch.path
    params.model_alias = {launch.model}
    params.model_tags = set(launch.tags)
    params.hostnames = ["127.0.0.1"]
    params.port = launch.port
    params.ui = False
    params.endpoint_slots = False
    params.verbosity = 2
    params.n_ctx = launch.context_tokens
    if launch.model == SMOLLM3.repository:  # A request can turn it on.
        params.default_template_kwargs = {"enable_thinking": "false"}
    # On a CPU more slots are no faster, and each has to read the shared prefix again.
    params.n_parallel = 1
    # A few per cent faster on a CPU than the usual 512.
    params.n_ubatch = 64
    # Its threads spin while they wait for each other, so on shared cores fewer are faster.
    if (threads := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(threads):
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = int(threads)
    params.cache_prompt = True
    # Room for the few prefixes that take turns: each contract's, and a prompted policy's.
    # On SmolLM3, mem0's prompt takes 600 MB more, and minutes to read again.
    params.cache_ram_mib = 2048 if launch.model == SMOLLM3.repository else 256
    # An answer mostly copies the prompt or an earlier answer, and this drafter remembers both.
    kinds = xllamacpp.common_speculative_type
    params.speculative.types = [kinds.COMMON_SPECULATIVE_TYPE_NGRAM_MOD]
    drafts = params.speculative.ngram_mod
    drafts.n_match, drafts.n_min, drafts.n_max = 3, 1, 7
    return params


def _end_with_owner(lease: str | None) -> None:
    if lease is None:
        while os.read(0, 1):
            pass
    else:
        while Path(lease).exists():
            time.sleep(0.2)
    os._exit(0)  # A normal exit would wait for the request in flight.


if __name__ == "__main__":
    main(msgspec.json.decode(sys.argv[1], type=Launch))
