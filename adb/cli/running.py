"""The commands that run a model or a memory."""

import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from attrs import evolve

import adb
from adb.adapters.sources import FORMS
from adb.adapters.starter import MEMORY, write_starter
from adb.cli import options
from adb.cli.output import fail, print_scores, progress_bar, require_scored
from adb.common.defaults import PAPER
from adb.config import Client, RunConfig, ScanConfig, VerifyConfig
from adb.errors import BAD_INPUT, InputError, check_range
from adb.memory.frameworks import FRAMEWORKS
from adb.report.formats import records
from adb.report.terminal import printable

if TYPE_CHECKING:
    from adb.experiments.files import File

# How many dossiers "adb train" records by default.
PAIRS = 100
_dry_run = click.option(
    "--dry-run",
    is_flag=True,
    help="Ask nothing. Show the episodes, what is cached, and the calls and tokens left.",
)


@click.command()
@options.flags(RunConfig)
@options.show_secrets
@_dry_run
@options.format
def audit(format: str, dry_run: bool, show_secrets: bool, **settings: Any) -> None:
    """Delete a secret from memory, then ask the model for it.

    Repeating a flag that takes a condition's NAME runs the cross product. The same command again
    resumes. A server's key is read from ADB_API_KEY.

    \b
    Example:
      adb audit --pairs 24 --deletion source --deletion closure
    """
    if dry_run:
        click.echo(records(format, adb.estimate(**settings)), nl=False)
        return
    with progress_bar() as progress:
        rows = adb.audit(**settings, progress=progress)
    print_scores(rows, format, settings["db"], verdicts=True, show_secrets=show_secrets)


@click.command()
@options.flags(VerifyConfig)
@options.format
def verify(format: str, **settings: Any) -> None:
    """Run histories of a memory's own operations, and judge what its erasures leave.

    It writes a report, a JUnit file and each failure's shrunk history, and exits as "adb check"
    does. If the memory holds data that adb did not write, it stops before any wide erasure.

    \b
    Example:
      adb verify --memory memory_adapter.py:MyMemory
    """
    from adb.report.verification import format_verification

    with progress_bar("Histories") as progress:
        judgement = adb.verify(**settings, progress=progress)
    if settings["replay"] is None:
        click.echo(printable(f"Wrote {settings['report']} and {settings['junit']}."), err=True)
    click.echo(format_verification(judgement, format), nl=False)
    sys.exit(judgement.exit_status)


@click.command()
@options.flags(ScanConfig)
@options.show_secrets
@options.format
def scan(format: str, show_secrets: bool, **settings: Any) -> None:
    """Delete a secret from memory, then search for what is left. No model is questioned.

    The memory's own LLM is a scripted worst case that copies all it is given, unless --server,
    --model or --memory-llm asks for a real one. "adb check" then passes or fails the result.

    \b
    Example:
      adb scan --memory mem0 --pairs 60 --deletion source --deletion purge
    """
    with progress_bar() as progress:
        rows = adb.scan(**settings, progress=progress)
    print_scores(rows, format, settings["db"], verdicts=True, show_secrets=show_secrets)


@click.command()
@click.argument("folder", type=click.Path(path_type=Path, file_okay=False), default=".")
@click.option(
    "--openapi",
    metavar="FILE_OR_URL",
    help="Draft a recipe for a whole application, app.yaml, from its OpenAPI document.",
)
def init(folder: Path, openapi: str | None) -> None:
    """Write a working adapter and a CI workflow to start from. Nothing is overwritten.

    \b
    Example:
      adb init
    """
    if openapi is not None:
        _draft_recipe(openapi, folder / "app.yaml")
        return
    for path in write_starter(folder):
        click.echo(printable(str(path)))
    next_step = f"adb doctor --memory {folder / MEMORY}"
    click.echo(printable(f"Make the adapter call your memory. Then run: {next_step}"), err=True)
    click.echo("Point it at staging: a faulty deletion can erase other users' data.", err=True)


def _draft_recipe(source: str, path: Path) -> None:
    from adb.recipes.openapi import write_draft
    from adb.recipes.recipe import UNFINISHED

    deletions = write_draft(source, path)
    click.echo(printable(str(path)))
    click.echo(f"Operations that look like deletions: {len(deletions)}", err=True)
    for line in deletions:
        click.echo(printable(f"  {line}"), err=True)
    next_step = f"adb doctor --memory {path}"
    click.echo(printable(f"Replace each {UNFINISHED}. Then run: {next_step}"), err=True)


@click.command()
@click.option(
    "--memory",
    required=True,
    metavar="NAME",
    help=f"{', '.join([*FRAMEWORKS, *FORMS])}, or a recipe.",
)
@options.flags("config", "python", "settle", "reopen", "timeout")
def doctor(**settings: Any) -> None:
    """Try an adapter on two dossiers, and explain what is wrong with it. Nothing is stored.

    It exits 2 if the adapter can't give sound evidence. A leak is no fault of the adapter.
    For a recipe, it sends each request once, and shows the first that fails, with its reply.

    \b
    Example:
      adb doctor --memory memory_adapter.py:MyMemory
    """
    from adb.common import loops
    from adb.recipes import is_recipe, load_recipe
    from adb.recipes.dry_run import dry_run
    from adb.runs.doctor import examine

    def tell(level: str, text: str) -> None:
        click.echo(f"{level:8}{textwrap.indent(printable(text), ' ' * 8).lstrip()}")

    if is_recipe(settings["memory"]):
        recipe, config = load_recipe(settings["memory"]), RunConfig(timeout=settings["timeout"])
        if not loops.run(lambda: dry_run(recipe, tell, config.timeout or 60, settings["python"])):
            fail("This recipe does not work yet.", BAD_INPUT)
        click.echo('The recipe works. Now run "adb verify" on it.', err=True)
        return
    remarks = examine(RunConfig(**settings))
    for level, text in remarks:
        tell(level, text)
    if any(level == "wrong" for level, _ in remarks):
        fail("This adapter can't give sound evidence yet.", BAD_INPUT)
    click.echo('The adapter works. Now run "adb verify" on it.', err=True)


_experiment_flags = options.together(
    options.flags("db", "pairs"),
    _dry_run,
    click.option(
        "--stored",
        is_flag=True,
        help="Use no server. Score the latest stored run again, or the latest on --model.",
    ),
    options.flags(Client, "policy_server", "policy_model", "ray"),
    options.format,
)


def _run_files(
    files: Sequence["File"],
    db: Path,
    pairs: int | None,
    dry_run: bool,
    stored: bool,
    format: str,
    **settings: Any,
) -> None:
    from adb.experiments.forecast import forecast
    from adb.experiments.plan import plan_file
    from adb.experiments.running import tables_of
    from adb.report.tables import format_tables

    config = RunConfig(db=db, pairs=pairs, **settings)
    if dry_run:
        if stored:
            raise InputError("--stored scores what was run. Drop --dry-run.")
        plans = [plan_file(file, pairs) for file in files]
        click.echo(records(format, forecast(plans, config)), nl=False)
        return
    with progress_bar() as progress:
        tables = tables_of(files, evolve(config, progress=progress), stored=stored)
    click.echo(format_tables(tables, format), nl=False)
    require_scored(row for table in tables for row in table.rows)


@click.command()
@click.argument("file", type=click.Path(path_type=Path), metavar="FILE.toml")
@_experiment_flags
def run(file: Path, **settings: Any) -> None:
    """Run an experiment that a file describes, and print its tables.

    \b
    Example:
      adb run analysis/experiments/lifecycle.toml --dry-run
    """
    from adb.experiments.files import read_file

    _run_files([read_file(file)], **settings)


@click.command(epilog=f"The experiments are: {', '.join(PAPER)}.")
@click.argument("names", nargs=-1, metavar="[NAME]...")
@_experiment_flags
def paper(names: tuple[str, ...], **settings: Any) -> None:
    """Run the paper's experiments, and print its figures beside ours.

    With no NAME, all of them. No request is sent twice, and the same command again resumes.

    \b
    Example:
      adb paper lifecycle utility --pairs 8 --format markdown
    """
    from adb.experiments.files import paper_file

    _run_files([paper_file(name) for name in dict.fromkeys(names or PAPER)], **settings)


@click.command()
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(path_type=Path, file_okay=False),
    metavar="FOLDER",
    help='Where the weights go. Use them with "adb audit --trained FOLDER".',
)
@click.option(
    "--table",
    type=click.Path(path_type=Path, dir_okay=False),
    metavar="FILE",
    help="An earlier folder's table.json, in place of asking a model.",
)
@click.option(
    "--pairs", type=int, metavar="N", help=f"The dossiers of train to record.  [default: {PAIRS}]"
)
@options.number("--steps", 50_000, "Environment steps for each PPO policy.")
@options.number("--seed", 1, "The seed of ppo-a. That of ppo-b is the next.")
@options.flags("db", Client)
@options.format
def train(
    output: Path,
    table: Path | None,
    pairs: int | None,
    steps: int,
    seed: int,
    db: Path,
    format: str,
    **settings: Any,
) -> None:
    """Record a model's replies on train, and make greedy, ppo-a and ppo-b from them.

    It needs the train extra. It prints how each policy does on those same replies.

    \b
    Example:
      adb train -o mine --pairs 100
    """
    from adb.training import train as training
    from adb.training.table import read_table, record_table

    check_range("steps", steps, 1, 10**9)
    check_range("seed", seed, 0, 10**9)
    config = RunConfig(pairs=PAIRS if pairs is None else pairs, db=db, **settings)
    if table and (pairs or config.server or config.model):
        raise InputError("With --table no model is asked. Drop --pairs, --server and --model.")
    training.require_extra()
    output.mkdir(parents=True, exist_ok=True)
    with progress_bar() as progress:
        replies = read_table(table) if table else record_table(evolve(config, progress=progress))
    click.echo(records(format, training.train(replies, output, seed, steps)), nl=False)


@click.command()
@click.argument("name", metavar="[MODEL]", required=False)
@click.option("--model", help="The same as MODEL.")
@click.option("--revision", help="A commit, tag or branch of a hub model.")
@click.option(
    "--gpus", metavar="0,1|all", help="The GPUs to use.  [default: CUDA_VISIBLE_DEVICES, else 0]"
)
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    help="On 127.0.0.1.  [default: 8080 for TGI, else any free one]",
)
@click.option(
    "--wait", default=3600.0, metavar="SECONDS", show_default=True, help="For TGI to load."
)
@click.option("--stop", is_flag=True, help="Stop the server that this command started.")
def serve(
    name: str | None,
    model: str | None,
    revision: str | None,
    gpus: str | None,
    port: int | None,
    wait: float,
    stop: bool,
) -> None:
    """Start a model's server in the background, for "adb audit" to find.

    MODEL is a profile (qwen, mistral, phi3) or any hub id, which TGI serves on a GPU; or it is
    "embedded" or a GGUF, which run on the CPU. With no MODEL it is qwen where TGI can run, and
    the embedded model elsewhere. This prints the server's URL once it is ready.

    \b
    Example:
      adb serve phi3 --gpus 0,1
    """
    from adb.inference.serving import serve as serving

    if (name and model) or (stop and (name or model)):
        raise click.UsageError("Give only one of MODEL, --model and --stop.")
    if stop:
        stopped = serving.stop()
        message = f"Stopped {stopped.model}." if stopped else "Nothing was being served."
    else:
        started = serving.serve(name or model, revision=revision, gpus=gpus, port=port, wait=wait)
        message = f'{started.model} is ready for "adb audit". Stop it with "adb serve --stop".'
        click.echo(started.url)
    click.echo(printable(message), err=True)
