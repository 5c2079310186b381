"""Where a result came from, and the command that repeats it."""

import shlex
from collections.abc import Iterator

from msgspec.structs import asdict

from adb.analysis.summary import Summary
from adb.common.options import fields, listed
from adb.config import COPYING, EMBEDDERS, SWITCHES, RunConfig, ScanConfig
from adb.prompts import CONTRACTS
from adb.store.reader import Result
from adb.store.usage import Usage


def provenance(summary: Summary, used: Usage) -> dict[str, str]:
    run, planned = summary.result
    condition, rows = planned.condition, summary.rows
    unscored = max((row["unscored"] for row in rows), default=0)
    dialect = condition.settings.dialect
    server = filter(None, [dialect, run.server_version, run.server and f"at {run.server}"])
    facts = {
        "Model": run.model,
        "Revision": run.revision or ("unknown" if dialect else ""),
        "Server": " ".join(map(str, server)),
        "Run": f"{run.id}, started {run.started}" + ("" if run.finished else ", not finished"),
        "Condition": planned.id,
        "Corpus digest": condition.corpus_digest,
        "Prompt digest": condition.prompt_digest,
        "Plug-ins' digest": condition.settings.plugins,
        "Adapter's digest": condition.settings.adapter_digest,
        "Configuration's digest": condition.settings.config_digest,
        "Labels": ", ".join(run.labels),
        "Stores": ", ".join(f"{s.name} ({s.version})" if s.version else s.name for s in run.stores),
        "Versions": ", ".join(
            filter(None, [f"adb {run.adb_version}", condition.settings.versions])
        ),
        "Unscored pairs": f"{unscored:,} of {len(planned.positions):,}",
        "Replies cut off": "; ".join(_cut_off(summary)) or "0",
        "Time of the run": "not recorded" if used.seconds is None else f"{used.seconds:,.1f} s",
    }
    if used.calls:
        facts["Time of the run"] += f"; its calls took {used.model_seconds:,.1f} s in all"
        facts["Calls of the run"] = f"{used.calls:,} to a model's server, those reused included"
        facts["Tokens of the run"] = f"{used.prompt_tokens:,} in, {used.completion_tokens:,} out"
    if condition.settings.memory_llm == COPYING:
        facts["The memory's requests"] = "Answered by the scripted LLM, and not counted"
    return {name: value for name, value in facts.items() if value}


def _cut_off(summary: Summary) -> Iterator[str]:
    for measure in summary.verdict.findings:
        if (row := summary.row(*measure)) and row["cut_off"]:
            yield f"{measure.metric}: {row['cut_off']:,} in all worlds"


def command(result: Result) -> str:
    """A user's files are not stored, so their names are left to fill in."""
    settings, values = result.planned.condition.settings, _arguments(result)
    words = ["adb", "scan" if settings.scan else "audit"]
    for name, field in fields(ScanConfig if settings.scan else RunConfig).items():
        for value in listed(values.get(name)):
            if value != "" and (value != field.default or name in ("memory", "deletion")):
                words += [field.flag] if value is True else [field.flag, str(value)]
    return shlex.join(words)


def _arguments(result: Result) -> dict[str, object]:
    """What is stored of a result, by the fields of `RunConfig` that give it."""
    run, planned = result
    condition, settings = planned.condition, planned.condition.settings
    values = asdict(condition) | {name: getattr(settings, name) for name in SWITCHES}
    values |= {
        "pairs": planned.pairs,
        "scenario": settings.scenario,
        "search": [
            f"{each} ARGUMENTS" if each.startswith("cmd:") else each
            for each in settings.stores.splitlines()
        ],
        "checkpoint": settings.checkpoint,
        "label": run.labels,
        "lineage": settings.lineage,
        "replicates": settings.replicate,
        "shard": settings.shard if condition.shard_of[1] > 1 else None,
        "memory_llm": "copying" if settings.memory_llm == COPYING else None,
        "policy_server": "URL" if settings.policy_model else None,
        "activation_contract": condition.activation_contract if settings.lifecycle else None,
    }
    if condition.split == "custom":
        values |= {"split": None, "dossiers": "FILE"}
    if condition.contract not in CONTRACTS:  # The prompt has its own.
        values |= {"contract": None, "activation_contract": None}
    if flag := {name: flag for flag, name in EMBEDDERS.items()}.get(settings.embedder):
        values["embedder"] = flag
    elif settings.embedder:
        values["embedder"] = settings.embedder_url or "URL"
        values["embedder_model"] = settings.embedder_model or "NAME"
    if settings.dialect:
        # The embedded engine's port was only for that run.
        embedded = settings.dialect == "llama-server" and run.server.startswith("http://127.0.0.1:")
        values |= {
            "server": None if embedded else run.server.split(),
            "model": run.model,
            "model_revision": run.revision if settings.dialect in ("vllm", "openai") else None,
            "max_tokens": settings.max_tokens,
            "request": settings.request,
        }
    return values
