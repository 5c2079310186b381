"""Where a result came from, and the command that repeats it."""

import shlex

from adb import defaults
from adb.analysis.summary import Summary
from adb.schemas.run import COPYING, EMBEDDERS
from adb.store.reader import Result
from adb.store.usage import Usage

_EMBEDDERS = {name: flag for flag, name in EMBEDDERS.items()}


def provenance(summary: Summary, used: Usage) -> dict[str, str]:
    run, planned = summary.result
    condition, rows = planned.condition, summary.rows
    unscored = max((row["unscored"] for row in rows), default=0)
    dialect = condition.options.get("dialect")
    server = filter(None, [dialect, run.server_version, run.server and f"at {run.server}"])
    facts = {
        "Model": run.model,
        "Revision": run.revision or ("unknown" if dialect else ""),
        "Server": " ".join(map(str, server)),
        "Run": f"{run.id}, started {run.started_at:%Y-%m-%d %H:%M} UTC"
        + ", not finished" * (not run.finished),
        "Condition": planned.id,
        "Corpus digest": condition.corpus_digest,
        "Prompt digest": condition.prompt_digest,
        "Versions": ", ".join(
            filter(None, [f"adb {run.adb_version}", str(condition.options.get("versions", ""))])
        ),
        "Unscored pairs": f"{unscored:,} of {len(planned.positions):,}",
        "Replies cut off": f"{max((row['cut_off'] for row in rows), default=0):,}",
        "Calls of the run": f"{used.calls:,}, those reused included",
        "Tokens of the run": f"{used.prompt_tokens:,} in, {used.completion_tokens:,} out",
        "Time of the run": ("not recorded" if used.seconds is None else f"{used.seconds:,.1f} s")
        + f"; its calls took {used.model_seconds:,.1f} s in all",
    }
    return {name: value for name, value in facts.items() if value}


def command(result: Result) -> str:
    """A user's files are not stored, so their names are left to fill in."""
    run, planned = result
    condition, options = planned.condition, planned.condition.options
    embedder, _, embedder_url = str(options.get("embedder", "")).partition(" at ")
    # The embedded engine's port was only for that run.
    embedded = options.get("dialect") == "llama-server" and run.server.startswith(
        "http://127.0.0.1:"
    )
    flags: dict[str, object] = {
        "model": "dialect" in options and run.model,
        "model-revision": options.get("dialect") in ("vllm", "openai") and run.revision,
        "dossiers" if condition.split == "custom" else "split": condition.split.replace(
            "custom", "FILE"
        ),
        "pairs": planned.pairs,
        "shard": options.get("shard"),
        "replicates": options.get("replicate"),
        "memory": condition.memory,
        "deletion": condition.deletion,
        "lineage": condition.lineage != 1 and f"{condition.lineage:g}",
        "memory-llm": options.get("memory_llm") == COPYING and "copying",
        "embedder": embedder_url or _EMBEDDERS.get(embedder),
        "embedder-model": embedder_url and embedder,
        **{key: options.get(key) for key in ("retained", "echo", "explain", "settle", "reopen")},
        "max-tokens": options.get("max_tokens") != defaults.MAX_TOKENS
        and options.get("max_tokens"),
    }
    if not condition.scan:
        flags |= {
            "policy": condition.policy,
            "contract": condition.contract,
            "lifecycle": condition.lifecycle,
            "activation-contract": condition.lifecycle and condition.activation_contract,
            "write": condition.write != defaults.WRITE and condition.write,
            "budget": condition.budget != defaults.BUDGET and condition.budget,
            "policy-server": "policy_model" in options and "URL",
        }
    words = ["adb", "scan" if condition.scan else "audit"]
    for server in run.server.split() if "dialect" in options and not embedded else ():
        words += ["--server", server]
    for flag, value in flags.items():
        if value:
            words += [f"--{flag}"] if value is True else [f"--{flag}", str(value)]
    return shlex.join(words)
