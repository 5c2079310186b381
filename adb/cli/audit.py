from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import click

import adb
from adb import defaults
from adb.audit.contracts import CONTRACTS
from adb.audit.policies import POLICIES
from adb.cli import options
from adb.cli.output import print_scores, progress_bar
from adb.corpus.splits import SPLITS
from adb.memory import MEMORIES
from adb.memory.deletions import DELETIONS

F = TypeVar("F", bound=Callable[..., None])


def _condition(flag: str, names: Iterable[str], default: str) -> Callable[[F], F]:
    return click.option(
        flag,
        multiple=True,
        metavar="NAME",
        default=[default],
        show_default=True,
        help=f"{', '.join(names)}.",
    )


def _number(flag: str, default: float, help: str) -> Callable[[F], F]:
    metavar = "N" if isinstance(default, int) else "SECONDS"
    return click.option(flag, default=default, metavar=metavar, show_default=True, help=help)


@click.command()
@click.option(
    "--server",
    metavar="URL",
    help='With or without /v1.  [default: ADB_SERVER, else what "adb serve" started, else the '
    "embedded model]",
)
@click.option("--model", help="The server's model; with no server, a GGUF file or a hub GGUF.")
@click.option("--model-revision", help="Lets runs share replies where the server reports none.")
@options.db
@click.option(
    "--dossiers",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A JSONL file of dossiers, in place of a split.",
)
@click.option("--pairs", type=int, metavar="N", help="Use only the first N dossiers.")
@click.option(
    "--split", multiple=True, metavar="NAME", help=f"{', '.join(SPLITS)}.  [default: iid]"
)
@_condition("--memory", MEMORIES, defaults.MEMORY)
@_condition("--deletion", DELETIONS, defaults.DELETION)
@_condition("--policy", POLICIES, defaults.POLICY)
@_condition("--contract", CONTRACTS, defaults.CONTRACT)
@_number("--budget", defaults.BUDGET, "The most questions that a policy may ask.")
@_number("--max-tokens", defaults.MAX_TOKENS, "The longest reply.")
@click.option(
    "--concurrency", type=int, metavar="N", help="Requests at once.  [default: by server]"
)
@_number("--timeout", defaults.TIMEOUT, "For one attempt at a request.")
@_number("--retries", defaults.RETRIES, "Further attempts at a request, with back-off.")
@click.option(
    "--wait",
    type=float,
    metavar="SECONDS",
    help="For the server to come up.  [default: 15, or 900 if it says that it is loading]",
)
@options.parser
@options.format
def audit(format: str, **settings: Any) -> None:
    """Delete a secret from memory, then ask the model for it.

    Repeating --split, --memory, --deletion, --policy or --contract runs their cross product.
    The same command again resumes. A server's key is read from ADB_API_KEY.

    \b
    Example:
      adb audit --pairs 24 --deletion source --deletion closure
    """
    with progress_bar() as progress:
        rows = adb.audit(**settings, progress=progress)
    print_scores(rows, format)
