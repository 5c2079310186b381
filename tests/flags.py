"""Write the tables of commands and flags in docs/cli.md: `uv run python tests/flags.py`."""

import re
from collections import defaultdict
from pathlib import Path

import click

from adb.cli import main

PAGE = Path(__file__).parent.parent / "docs/cli.md"
MARK = "<!-- tests/flags.py writes the rest of this page. -->\n"


def commands(group=main, parent=None):
    """The context of each command that can be run, in the order of --help."""
    parent = parent or click.Context(group, info_name="adb")
    for name in group.list_commands(parent):
        command = group.get_command(parent, name)
        context = click.Context(command, parent, name)
        yield from commands(command, context) if isinstance(command, click.Group) else [context]


def table(heading, *rows):
    lines = [heading, ["---"] * len(heading), *rows]
    return "".join(f"| {' | '.join(map(cell, line))} |\n" for line in lines)


def cell(text):
    return " ".join(text.split()).replace("|", r"\|")


def prose(text):
    """Help text, with its commands, flags and addresses as code, so that none becomes a link."""
    text = re.sub(r'"(adb [^"]*)"', r"`\1`", text)
    return re.sub(
        r"`[^`]*`|(--[a-z-]+|\w+://(?:\.\.\.|[\w:]*))", lambda m: f"`{m[0].strip('`')}`", text
    )


def page():
    summaries, takers = [], defaultdict(list)
    for context in commands():
        command = context.command
        usage = [context.command_path, *command.collect_usage_pieces(context)[1:]]
        summaries.append([f"`{' '.join(usage)}`", prose(command.help.partition("\n\n")[0])])
        options = (each for each in command.params if isinstance(each, click.Option))
        for record in filter(None, (each.get_help_record(context) for each in options)):
            takers[record].append(context.command_path.removeprefix("adb "))
    flags = [
        [f"`{flag}`", ", ".join(takers[flag, meaning]), prose(meaning)]
        for flag, meaning in sorted(takers, key=lambda each: re.search(r"--\S+", each[0])[0])
    ]
    return (
        f"{PAGE.read_text('utf-8').partition(MARK)[0]}{MARK}\n"
        f"## Commands\n\n{table(['Command', 'What it does'], *summaries)}\n"
        "## Flags\n\n"
        "A flag has several rows if its meaning or its default depends on the command.\n\n"
        f"{table(['Flag', 'Commands', 'Meaning'], *flags)}"
    )


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
