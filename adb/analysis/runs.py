"""The rows of `adb runs`."""

from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from adb.store.reader import open_reader
from adb.store.usage import usage


def list_runs(db: Path) -> list[dict[str, Any]]:
    """The latest first. `latest` counts a run's conditions that no later run has replaced."""
    with open_reader(db) as reader:
        latest, used = [result.run.id for result in reader.results()], usage(reader)
        return [
            {
                "run_id": run.id,
                "started_at": f"{run.started_at:%Y-%m-%d %H:%M:%S}",
                "model": run.model,
                "revision": run.revision,
                "memories": list(dict.fromkeys(each.condition.memory for each in run.conditions)),
                "conditions": len(run.conditions),
                "latest": latest.count(run.id),
                "pairs": sum(len(each.positions) for each in run.conditions),
                "finished": run.finished,
                **asdict(used[run.id]),
            }
            for run in reversed(reader.runs())
        ]
