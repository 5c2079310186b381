from pathlib import Path

import click

from adb.errors import InputError


@click.command()
@click.argument("folder", type=click.Path(path_type=Path, file_okay=False))
@click.option("--check", is_flag=True, help="Write nothing, and fail if FOLDER is out of date.")
def schemas(folder: Path, check: bool) -> None:
    """Write the records' JSON Schema and the database's DDL.

    \b
    Example:
      adb schemas schemas
    """
    from adb.schemas.export import json_schemas
    from adb.store.format import ddl

    files = json_schemas() | {"store.sql": ddl().encode()}
    if check:
        found = {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
        if stale := [name for name in sorted(files | found) if files.get(name) != found.get(name)]:
            raise InputError(f'Out of date: {", ".join(stale)}. Run "adb schemas {folder}".')
    else:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)
