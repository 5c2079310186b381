"""PostgreSQL in place of SQLite, for both LangGraph adapters."""

from collections.abc import Mapping
from importlib import import_module
from importlib.metadata import version
from typing import Any

from adb.remedies.versions import untested

# LangGraph's own name, and the usual one.
KEYS = ("conn_string", "connection_string")
_PACKAGE = "langgraph-checkpoint-postgres"


def address(config: Mapping[str, Any]) -> Any:
    return next((config[key] for key in KEYS if key in config), None)


def check(config: Mapping[str, Any], module: str) -> None:
    """It also imports the module, which would otherwise cost every world."""
    if not config.keys() & KEYS:
        return
    if config.keys() >= set(KEYS):
        raise ValueError(f"--config must have only one of {' and '.join(KEYS)}.")
    try:
        import_module(module)
    except ImportError:
        raise ValueError(
            f"PostgreSQL needs {_PACKAGE} and psycopg[binary]. Install them."
        ) from None
    if why := untested(_PACKAGE, version(_PACKAGE)):
        raise ValueError(why)
    import psycopg

    try:
        if not psycopg.conninfo.conninfo_to_dict(str(address(config))):
            raise psycopg.ProgrammingError
    except psycopg.ProgrammingError:  # Its message quotes the address.
        raise ValueError(
            "The connection string of --config must be like postgresql://USER:PASSWORD@HOST/DATABASE."
        ) from None
    try:
        connect(config).close()
    except psycopg.OperationalError as error:
        raise ValueError(
            f"Can't reach the server of --config: {str(error).splitlines()[0]}"
        ) from None


def connect(config: Mapping[str, Any]) -> Any:
    """As LangGraph's `from_conn_string` does."""
    import psycopg

    rows = psycopg.rows.dict_row
    return psycopg.connect(address(config), autocommit=True, prepare_threshold=0, row_factory=rows)
