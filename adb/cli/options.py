"""The options that several commands share."""

from collections.abc import Callable, Iterable
from functools import reduce
from pathlib import Path
from typing import Any

import click

from adb import defaults
from adb.parsing import DEFAULT_PARSERS, PARSER_GROUPS, PARSERS
from adb.report.formats import FORMATS

Option = Callable[[Callable[..., Any]], Callable[..., Any]]


def number(flag: str, default: int, help: str) -> Option:
    return click.option(flag, default=default, metavar="N", show_default=True, help=help)


def completing(names: Iterable[str]) -> Callable[[object, object, str], list[str]]:
    """Shell completion for a flag that has names of ours, and may take others."""
    known = list(names)
    return lambda context, parameter, typed: [name for name in known if name.startswith(typed)]


def together(*options: Option) -> Option:
    return lambda command: reduce(lambda done, option: option(done), reversed(options), command)


db = click.option(
    "--db",
    type=click.Path(path_type=Path, dir_okay=False),
    default=defaults.DB,
    show_default=True,
    help="The database.",
)
format = click.option(
    "--format",
    type=click.Choice(list(FORMATS), case_sensitive=False),
    default="table",
    show_default=True,
    help="How to print the results.",
)
parser = click.option(
    "--parser",
    multiple=True,
    metavar="NAME",
    shell_complete=completing([*PARSERS, *PARSER_GROUPS]),
    default=DEFAULT_PARSERS,
    show_default=True,
    help=f"Repeatable: {', '.join([*(p for p in PARSERS if '.' not in p), *PARSER_GROUPS])}.",
)
run = click.option(
    "--run", metavar="ID", help="A run's id, or its start.  [default: each condition's latest]"
)
redact = click.option(
    "--redact", is_flag=True, help="Mask every target, in any spelling that a parser knows."
)
pairs = click.option("--pairs", type=int, metavar="N", help="Use only the first N dossiers.")
timeout = click.option(
    "--timeout",
    type=float,
    metavar="SECONDS",
    help=f"For one attempt at a request, or one call to an adapter.  "
    f"[default: {defaults.TIMEOUT:g}, and {defaults.ADAPTER_TIMEOUT:g}]",
)
access = together(
    click.option(
        "--server",
        multiple=True,
        metavar="URL",
        help="With or without /v1. Repeat it for replicas of one model.  [default: ADB_SERVER, "
        'else what "adb serve" started, else the embedded model]',
    ),
    click.option("--model", help="The server's model; with no server, a GGUF file or a hub GGUF."),
    click.option("--model-revision", help="Lets runs share replies where the server reports none."),
    number("--max-tokens", defaults.MAX_TOKENS, "The longest reply."),
    click.option(
        "--concurrency",
        type=int,
        metavar="N",
        help="Requests to each server, and an adapter's worlds, at once.  "
        "[default: by server and cores]",
    ),
    timeout,
    number("--retries", defaults.RETRIES, "Further attempts at a request, with back-off."),
    click.option(
        "--wait",
        type=float,
        metavar="SECONDS",
        help="For a server to come up, or back.  "
        "[default: 15, or 900 if it is loading at the start]",
    ),
)
ray = click.option(
    "--ray",
    metavar="ADDRESS",
    help="Play the episodes on this Ray cluster: HOST:PORT, or auto. It needs the ray extra.",
)
shard = click.option(
    "--shard",
    metavar="I/N",
    help='Run only the Ith of N parts of the dossiers. "adb merge" joins them.',
)
chooser = together(
    click.option(
        "--policy-server",
        metavar="URL",
        help="The LLM of the prompted policies. Its key is read from ADB_POLICY_API_KEY.  "
        "[default: the audited model]",
    ),
    click.option("--policy-model", help="The model on that server."),
)
