"""Write the tables of commands and flags in docs/cli.md: `uv run python tests/flags.py`."""

import re
from collections import Counter, defaultdict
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


def meaning(helps):
    """The commonest of a flag's help texts, without its names and its default."""
    texts = Counter(re.split(r"\s*(?:Repeatable|\[default)", each)[0] for each in helps)
    return prose(texts.most_common(1)[0][0])


def page():
    summaries, helps = [], defaultdict(list)
    for context in commands():
        command = context.command
        usage = [context.command_path, *command.collect_usage_pieces(context)[1:]]
        summaries.append([f"`{' '.join(usage)}`", prose(command.help.partition("\n\n")[0])])
        for each in command.params:
            if isinstance(each, click.Option) and not each.hidden:
                helps[max(each.opts, key=len)].append(each.help)
    flags = [[f"`{flag}`", meaning(helps[flag])] for flag in sorted(helps)]
    return (
        f"{PAGE.read_text('utf-8').partition(MARK)[0]}{MARK}\n"
        f"## Commands\n\n{table(['Command', 'What it does'], *summaries)}\n"
        "## Flags\n\n"
        "This is each flag's usual meaning. `adb COMMAND --help` lists the flags that a command\n"
        "takes, with their exact meanings, values and defaults.\n\n"
        f"{table(['Flag', 'Meaning'], *flags)}"
    )


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
