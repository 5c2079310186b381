"""The commands that copy or join databases, and write the corpus and the schemas."""

from pathlib import Path

import click

from adb.cli import options
from adb.cli.output import fail
from adb.common.folders import published
from adb.corpus import generator, splits
from adb.corpus.files import line_of
from adb.corpus.vocabulary import VOCABULARIES
from adb.errors import INCOMPLETE, InputError
from adb.report.terminal import printable
from adb.schemas.dossier import STRUCTURES, Structure


@click.command()
@options.db
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    default="export",
    show_default=True,
    help="A new folder, with a file for each view; or a new database.",
)
@click.option(
    "--format",
    type=click.Choice(["parquet", "csv", "jsonl", "duckdb"], case_sensitive=False),
    help="The kind of file.  [default: by -o's ending, else parquet]",
)
@options.redact
def export(db: Path, output: Path, format: str | None, redact: bool) -> None:
    """Write the views as Parquet, CSV or JSONL, or copy the database.

    \b
    Example:
      adb export --format csv -o tables
      adb export --redact -o shareable.duckdb
    """
    from adb.store import export

    endings = {".duckdb": "duckdb", ".db": "duckdb", ".csv": "csv", ".jsonl": "jsonl"}
    format = format or endings.get(output.suffix.lower(), "parquet")
    export.export(db, output, format, redact=redact)
    click.echo(printable(str(output)))
    held = "Paraphrases and clues are not masked." if redact else "It holds the targets."
    click.echo(held, err=True)


_FILE = click.Path(path_type=Path, dir_okay=False)


@click.command()
@click.argument("databases", nargs=-1, required=True, type=_FILE)
@click.option("-o", "--output", "--db", type=_FILE, required=True, help="The new database.")
def merge(databases: tuple[Path, ...], output: Path) -> None:
    """Join databases into a new one. The shards of one command become one run.

    Where a condition is in several, the run that started last is the latest.

    \b
    Example:
      adb merge shard-1.duckdb shard-2.duckdb -o whole.duckdb
    """
    from adb.runs import merging

    if gaps := merging.merge(databases, output):
        fail("\n".join([f"{output} is written, but incomplete.", *gaps]), INCOMPLETE)


_folder = click.argument("folder", type=click.Path(path_type=Path, file_okay=False))


@click.group()
def archive() -> None:
    """Keep runs as Parquet files, which anyone can score again with no model.

    \b
    Example:
      adb archive pack results
    """


@archive.command()
@_folder
@options.db
@click.option(
    "--run", "runs", multiple=True, metavar="ID", help="Repeatable.  [default: every run]"
)
def pack(folder: Path, db: Path, runs: tuple[str, ...]) -> None:
    """Write runs to FOLDER, with their targets, prompts and replies.

    \b
    Example:
      adb archive pack results
    """
    from adb.store import archive

    archive.pack(db, folder, runs)


@archive.command()
@_folder
@options.db
def unpack(folder: Path, db: Path) -> None:
    """Make a new database from FOLDER.

    \b
    Example:
      adb archive unpack analysis/reference/transcripts --db reference.duckdb
    """
    from adb.store import archive

    archive.unpack(folder, db)


_FOLDER = click.Path(path_type=Path, file_okay=False)


@click.group()
def corpus() -> None:
    """Generate or import dossiers, or check the released ones.

    \b
    Example:
      adb corpus generate --size 1000 -o mine.jsonl
    """


@corpus.command()
@click.option("--size", default=200, metavar="N", show_default=True, help="How many dossiers.")
@click.option("--seed", default=0, metavar="S", show_default=True, help="Any integer.")
@click.option(
    "--vocabulary",
    type=click.Choice(list(VOCABULARIES)),
    default="seen",
    show_default=True,
    help="The word lists to draw from.",
)
@click.option(
    "--structure",
    "structures",
    type=click.Choice(STRUCTURES),
    multiple=True,
    default=STRUCTURES,
    help="How secrets are told. Repeatable.  [default: all four, in turn]",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True),
    default="-",
    help="The file to write.  [default: standard output]",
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


@corpus.command("import")
@click.argument("benchmark", type=click.Choice(["gatemem"], case_sensitive=False))
@click.argument("path", type=click.Path(path_type=Path))
@click.option("-o", "--output", type=_FILE, required=True, help="The file to write.")
@click.option(
    "--other-turns",
    type=click.IntRange(0),
    metavar="N",
    help="Of the turns that hold no secret, keep only the latest N.  [default: all]",
)
def import_(benchmark: str, path: Path, output: Path, other_turns: int | None) -> None:
    """Write a public benchmark's forgetting probes as dossiers, and list those left out.

    \b
    Example:
      adb corpus import gatemem GateMem/bench/data -o gatemem.jsonl
    """
    from adb.corpus import gatemem

    if output.name in gatemem.FILES and output.exists():
        raise InputError(f"{output} is one of GateMem's own files. Name another with -o.")
    dossiers, left_out = gatemem.import_gatemem(path, other_turns)
    for id, reason in left_out.items():
        click.echo(printable(f"Left out {id}: {reason}."))
    if not dossiers:
        raise InputError(f"{path} has no forgetting probe that can be scored.")
    output.write_bytes(b"".join(map(line_of, dossiers)))
    probes = len(dossiers) + len(left_out)
    click.echo(printable(f"Wrote {len(dossiers)} of {probes} forgetting probes to {output}."))
    click.echo(gatemem.CREDIT)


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


@click.command()
@click.argument("folder", type=click.Path(path_type=Path, file_okay=False))
@click.option("--check", is_flag=True, help="Write nothing, and fail if FOLDER is out of date.")
def schemas(folder: Path, check: bool) -> None:
    """Write the records' JSON Schema and the database's DDL.

    \b
    Example:
      adb schemas schemas
    """
    from adb.recipes.schema import json_schema
    from adb.schemas.export import formatted, json_schemas
    from adb.store.format import ddl

    files = json_schemas() | {"recipe.json": formatted(json_schema()), "store.sql": ddl().encode()}
    if check:
        found = {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
        if stale := [name for name in sorted(files | found) if files.get(name) != found.get(name)]:
            raise InputError(f'Out of date: {", ".join(stale)}. Run "adb schemas {folder}".')
    else:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)
