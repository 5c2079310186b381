from typing import Any

import click

import adb
from adb import defaults
from adb.cli import conditions, options
from adb.cli.output import print_scores, progress_bar


@click.command()
@options.db
@conditions.worlds(defaults.SCAN_SPLIT)
@conditions.adapters
@options.access
@options.ray
@options.shard
@options.format
def scan(format: str, **settings: Any) -> None:
    """Delete a secret from memory, then search for what is left. No model is questioned.

    The memory's own LLM is a scripted worst case that copies all it is given, unless --server,
    --model or --memory-llm asks for a real one. "adb check" then passes or fails the result.

    \b
    Example:
      adb scan --memory mem0 --pairs 60 --deletion source --deletion purge
    """
    with progress_bar() as progress:
        rows = adb.scan(**settings, progress=progress)
    print_scores(rows, format, settings["db"])
