"""The condition flags that `adb audit` and `adb scan` share."""

from collections.abc import Collection
from pathlib import Path

import click

from adb import defaults
from adb.adapters.sources import FORMS, NAMES
from adb.cli import options
from adb.corpus.splits import SPLITS
from adb.memory.deletions import DELETIONS


def flag(name: str, names: Collection[str], default: str) -> options.Option:
    return click.option(
        name,
        multiple=True,
        metavar="NAME",
        shell_complete=options.completing(name for name in names if ":" not in name),
        default=[default],
        show_default=True,
        help=f"{', '.join(names)}.",
    )


def worlds(split: str) -> options.Option:
    return options.together(
        click.option(
            "--dossiers",
            type=click.Path(path_type=Path),
            metavar="FILE",
            help="In place of a split: a CSV, JSON or JSONL table of attribute and target, or "
            "whole dossiers.",
        ),
        options.pairs,
        click.option(
            "--split",
            shell_complete=options.completing(SPLITS),
            multiple=True,
            metavar="NAME",
            help=f"{', '.join(SPLITS)}.  [default: {split}]",
        ),
        flag("--memory", [*NAMES, *FORMS], defaults.MEMORY),
        flag("--deletion", DELETIONS, defaults.DELETION),
        click.option(
            "--retained", is_flag=True, help="Add a world that is told and never deletes."
        ),
        click.option(
            "--lineage",
            type=float,
            multiple=True,
            metavar="SHARE",
            help="Record only this share of lineage's edges, from 0 to 1.  [default: 1]",
        ),
        click.option("--echo", is_flag=True, help="The assistant repeats the secret, unrecorded."),
    )


timing = options.together(
    click.option(
        "--settle",
        default=0.0,
        metavar="SECONDS",
        help="Wait this long for an adapter's writes and deletion to take effect.",
    ),
    click.option(
        "--reopen", is_flag=True, help="Restart an adapter before and after the deletion."
    ),
)
adapters = options.together(
    timing,
    click.option(
        "--memory-llm",
        metavar="copying|model",
        help="A memory's own LLM: the scripted worst case, or the model of --server and --model."
        "  [default: the model, if there is one]",
    ),
    click.option(
        "--embedder",
        metavar="hashing|minilm|URL",
        help="A memory's embedder. A URL's key is read from ADB_EMBEDDER_API_KEY.  "
        "[default: minilm; hashing for an adapter with the copying LLM]",
    ),
    click.option("--embedder-model", help="The model at that URL."),
)
