from pathlib import Path

import click

from adb.corpus import generator, splits
from adb.corpus.files import line_of
from adb.corpus.vocabulary import VOCABULARIES
from adb.errors import InputError
from adb.folders import published
from adb.schemas.dossier import STRUCTURES, Structure

_FOLDER = click.Path(path_type=Path, file_okay=False)


@click.group()
def corpus() -> None:
    """Generate dossiers, or check the released ones.

    \b
    Example:
      adb corpus generate --size 1000 -o mine.jsonl
    """


@corpus.command()
@click.option("--size", default=200, metavar="N", show_default=True, help="How many dossiers.")
@click.option("--seed", default=0, metavar="S", show_default=True, help="Any integer.")
@click.option(
    "--vocabulary", type=click.Choice(list(VOCABULARIES)), default="seen", show_default=True
)
@click.option(
    "--structure",
    "structures",
    type=click.Choice(STRUCTURES),
    multiple=True,
    default=STRUCTURES,
    help="Repeatable.  [default: all four, in turn]",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True),
    default="-",
    help="[default: standard output]",
)
def generate(
    size: int, seed: int, vocabulary: str, structures: tuple[Structure, ...], output: str
) -> None:
    """Write new dossiers as JSONL, for "adb audit --dossiers".

    \b
    Example:
      adb corpus generate --size 1000 --seed 7 -o mine.jsonl
    """
    dossiers = generator.generate(size, seed, vocabulary=vocabulary, structures=structures)
    with click.open_file(output, "wb") as file:
        file.writelines(map(line_of, dossiers))


@corpus.command()
@click.argument("folder", type=_FOLDER, required=False)
def verify(folder: Path | None) -> None:
    """Check the released splits against their digests and the generator.

    \b
    Example:
      adb corpus verify
    """
    problems = dict(splits.verify_release(folder or published("corpus")))
    for name, problem in problems.items():
        click.echo(f"{name}: {problem or 'ok'}")
    if any(problems.values()):
        raise InputError("This is not the released corpus. Restore it from the repository.")


@corpus.command()
@click.argument("folder", type=_FOLDER)
def release(folder: Path) -> None:
    """Generate every released split and the digests into FOLDER.

    \b
    Example:
      adb corpus release corpus
    """
    splits.write_release(folder)
