"""The command line. A command imports what is heavy only when it runs."""

import atexit
import gc
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import click

from adb.errors import BAD_INPUT, INCOMPLETE, AdbError

# As --help lists them.
_GROUPS = {
    "For engineers": ("init", "doctor", "verify", "find", "scan", "check", "report"),
    "For researchers": (
        *("audit", "paper", "run", "score", "compare", "variation"),
        *("show", "sql", "plot", "serve", "train"),
    ),
    "Maintenance": ("runs", "export", "merge", "archive", "corpus", "schemas"),
}
COMMANDS = tuple(name for names in _GROUPS.values() for name in names)
_MODULES = ("results", "running", "maintenance", "finding")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        found = (getattr(import_module(f"adb.cli.{name}"), cmd_name, None) for name in _MODULES)
        return next(each for each in found if isinstance(each, click.Command))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, names in _GROUPS.items():
            commands = filter(None, (self.get_command(ctx, name) for name in names))
            with formatter.section(heading):
                formatter.write_dl([(c.name or "", c.get_short_help_str(120)) for c in commands])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            "".join(args).encode()
        except UnicodeEncodeError:
            raise click.UsageError("An argument is not valid UTF-8.", ctx) from None
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _one_message():
            return super().invoke(ctx)


@contextmanager
def _one_message() -> Iterator[None]:
    from adb.cli.output import fail, logging_to_stderr

    try:
        with logging_to_stderr():
            yield
    except AdbError as error:
        fail(str(error), error.exit_status)
    except KeyboardInterrupt:  # Click would exit 1, which means that a gate failed.
        fail("Interrupted. What was stored is kept, and the same command resumes.", INCOMPLETE)
    except BrokenPipeError:
        raise
    except OSError as error:
        bad_path = FileNotFoundError | IsADirectoryError | NotADirectoryError | PermissionError
        fail(str(error), BAD_INPUT if isinstance(error, bad_path) else INCOMPLETE)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="afterdeletebench")
def main() -> None:
    """After a user deletes something from an LLM agent's memory, can it still be got back?

    \b
    Example:
      adb audit --pairs 24
      adb report -o report.html
    """
    gc.set_threshold(100_000)  # At Python's 700, a tenth of an audit's CPU goes on collecting.
    atexit.register(gc.freeze)  # The last collection would take a tenth of a second.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Piped on Windows, it couldn't hold a Δ.
