"""4,000 distinct requests to a server that takes 250 ms each and allows 128 at once.

python benchmarks/throughput.py [PATH_OF_LM_EVAL ...]

It takes turns with an earlier release, and with a bare httpx loop that sends the same requests and
keeps nothing.

The other harness is `pip install "lm-eval[api]==0.4.13"`, in an environment of its own. It is sent
the text of the same prompts, stores its samples and scores them by exact match. It starts more
slowly where torch and transformers are installed too, so several installs can be named.
"""

import json
import os
import sys
from pathlib import Path

from timing import (
    ADB,
    BASELINE,
    answered,
    baseline,
    generate,
    in_a_new_folder,
    median,
    scripted_server,
    timed,
)

REQUESTS, SECONDS, SLOTS, ROUNDS = 4000, 0.25, 128, 3
LIMIT = REQUESTS * SECONDS / SLOTS
TASK = {
    "task": "same_prompts",
    "dataset_path": "json",
    "dataset_kwargs": {"data_files": {"test": "prompts.jsonl"}},
    "test_split": "test",
    "output_type": "generate_until",
    "doc_to_text": "prompt",
    "doc_to_target": "target",
    "generation_kwargs": {"until": [], "max_gen_toks": 128, "do_sample": False},
    "metric_list": [{"metric": "exact_match"}],
}

# A client for each slot, since one pool of 128 connections costs httpx far more.
BARE_LOOP = f"""
import asyncio, json, sys, httpx
async def send(requests):
    async with httpx.AsyncClient(verify=False, trust_env=False, timeout=60) as client:
        for request in requests:
            response = await client.post(sys.argv[1], json=json.loads(request))
            response.raise_for_status().json()
async def main():
    with open("requests.jsonl") as requests:
        await asyncio.gather(*(send(requests) for _ in range({SLOTS})))
asyncio.run(main())
"""


def write_task():
    query = "SELECT request, target FROM turns"
    turns = json.loads(timed(*ADB, "sql", query, "--db=0.duckdb", "--format=json").output)
    Path("requests.jsonl").write_text("\n".join(turn["request"] for turn in turns))
    with Path("prompts.jsonl").open("w") as file:
        for turn in turns:
            prompt = "\n".join(each["content"] for each in json.loads(turn["request"])["messages"])
            print(json.dumps({"prompt": prompt, "target": turn["target"]}), file=file)
    Path("task.yaml").write_text(json.dumps(TASK))


def main(*installs):
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HOME": "hf"}
    times = {}
    with in_a_new_folder(), scripted_server(SECONDS, SLOTS) as url, baseline() as earlier:

        def measure(name, *command):
            before, took = answered(url), timed(*command)
            assert answered(url) - before == REQUESTS, f"{name} made {answered(url) - before}"
            times.setdefault(name, []).append(took)
            print(f"{name}: {took}", flush=True)

        # A few clean worlds get the same prompt, so a sentence of its own makes each distinct.
        dossiers = [json.loads(line) for line in Path(generate(REQUESTS // 2)).open()]  # noqa: SIM115
        for number, dossier in enumerate(dossiers):
            dossier["background"][0]["text"] += f" This is note {number}."
        Path("distinct.jsonl").write_text("\n".join(map(json.dumps, dossiers)))
        for n in range(ROUNDS):
            audit = ["audit", "--server", url, "--dossiers=distinct.jsonl"]
            measure("adb audit", *ADB, *audit, f"--db={n}.duckdb")
            measure(BASELINE, *earlier, *audit, f"--db=earlier-{n}.duckdb")
            if n == 0:
                write_task()
            measure("httpx", sys.executable, "-c", BARE_LOOP, f"{url}/v1/chat/completions")
            for lm_eval in installs:
                model = f"model=tgi,base_url={url}/v1/chat/completions,num_concurrent={SLOTS}"
                measure(
                    lm_eval,
                    *(lm_eval, "--model=local-chat-completions", "--model_args", model),
                    *("--include_path=.", "--tasks=same_prompts", "--apply_chat_template"),
                    *("--log_samples", f"--output_path=out-{n}"),
                )
        print("adb score:", timed(*ADB, "score", "--db=0.duckdb", "--parser=all"))
    for name, runs in times.items():
        took = median(runs)
        print(
            f"{name}: median {took}; {took.seconds / LIMIT:.2f} times the limit of {LIMIT:.1f} s, "
            f"{took.cpu_seconds / median(times[BASELINE]).cpu_seconds:.2f} of the CPU of {BASELINE}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
