"""Real PostgreSQL and Redis servers, on loopback. ADB_TEST_DATABASES is their programs' folder."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

from adb.residue.finder import Finder, Secret
from adb.residue.sources import SourceContext, find_sources
from adb.schemas.gaps import wording_of
from adb.verification import contents
from support import eventually, free_port, listening, missing

PASSWORD = "s3cret-pass"
# What a memory may keep of a run, with no user's id beside it.
REMNANTS = [
    contents.fresh_telling("gym code").sentence,
    contents.CROWD[-1],
    *(each.format(attribute=contents.attribute(40)) for each in contents.QUESTIONS),
]


def program(name):
    return shutil.which(name, path=os.environ.get("ADB_TEST_DATABASES")) or missing(f"no {name}")


@contextmanager
def _serving(command, port, stop, **settings):
    with subprocess.Popen(command, **settings) as process:
        try:
            eventually(lambda: listening(f":{port}") or process.poll() is not None)
            yield
        finally:
            process.send_signal(stop)


@contextmanager
def postgres_server(*settings):
    """PostgreSQL refuses to run as root."""
    import psycopg

    initdb, postgres, port = program("initdb"), program("postgres"), free_port()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "password").write_text(PASSWORD)
        user = {"cwd": folder}
        if not os.geteuid():
            shutil.chown(folder, user.setdefault("user", "nobody"))
        flags = ["-D", "data", "-U", "postgres", "--pwfile=password", "-A", "scram-sha-256", "-N"]
        flags += ["-E", "UTF8", "-c", "scram_iterations=1"]
        subprocess.run([initdb, *flags], check=True, capture_output=True, **user)
        flags = ["-D", "data", "-p", str(port), "-h", "127.0.0.1", "-k", "", "-F"]
        # Autovacuum would make it a matter of timing which remnants there are.
        flags += [f"--{each}" for each in ("autovacuum=off", *settings)]
        (logs := folder / "logs").mkdir()
        base = f"postgresql://postgres:{PASSWORD}@127.0.0.1:{port}"

        def is_up():
            try:
                psycopg.connect(base).close()
            except psycopg.OperationalError:
                return False
            return True

        with (
            (logs / "server.log").open("ab") as log,
            _serving([postgres, *flags], port, 3, stderr=log, **user),
        ):
            eventually(is_up)
            yield SimpleNamespace(base=base, port=port, logs=logs)


@contextmanager
def pgbouncer(url):
    """The URL of a pool in transaction mode, whose clients all share one connection."""
    pooler = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    own, port = urlsplit(url), free_port()
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        Path(name, "pool.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={own.port} user=postgres password={PASSWORD}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n"
        )
        user = {} if os.geteuid() else {"user": "nobody"}
        command = [pooler or missing("no pgbouncer"), "--quiet", "pool.ini"]
        with _serving(command, port, 9, cwd=name, **user):
            yield url.replace(f":{own.port}/", f":{port}/")


@contextmanager
def sentinel(primary):
    """The address of a Sentinel that watches this URL's server. It has no password itself."""
    port = free_port()
    Path("sentinel.conf").write_text(
        f"port {port}\nbind 127.0.0.1\nsentinel monitor app 127.0.0.1 {urlsplit(primary).port} 1\n"
        f"sentinel auth-pass app {PASSWORD}\n"
    )
    command = [program("redis-server"), "sentinel.conf", "--sentinel"]
    with _serving(command, port, 9, stdout=subprocess.DEVNULL):
        yield f"127.0.0.1:{port}"


def found_in(*addresses, change=None, secrets, vectors=None, **settings):
    """Open the stores, call `change`, and search what is new. With no `change`, search it all.

    Return each match's kind and place, and each gap's code and what closes it, by its place.
    """
    sources, _ = find_sources(addresses, SourceContext(120, **settings))
    finder, places, gaps = Finder(), set(), {}
    for each in secrets:
        finder.add(Secret(each, (each,)))
    finder.learn(vectors or {})
    for source in sources:
        finder.open_store(source)
    if change:
        change()
    for source in sources:
        matches, unread = finder.search_store(source, everything=not change)
        places |= {(each.place.kind, _name(each.place)) for each in matches}
        gaps |= {_name(each.place): (each.code, wording_of(each).closes) for each in unread}
    return places, gaps


def _name(place):
    return place.name.removeprefix(place.store).removeprefix(", ")


@contextmanager
def redis_server(folder, *settings):
    port = free_port()
    flags = ["--port", str(port), "--bind", "127.0.0.1", "--dir", folder, "--save", ""]
    flags += ["--requirepass", PASSWORD, "--appendfsync", "always"]
    # Under load any command may be slow, and so be logged.
    flags += ["--slowlog-log-slower-than", "-1", *settings]
    with _serving([program("redis-server"), *flags], port, 9, stdout=subprocess.DEVNULL):
        yield f"redis://:{PASSWORD}@127.0.0.1:{port}"


def execute(url, *statements):
    """The last statement's rows."""
    import psycopg

    with psycopg.connect(url, autocommit=True) as db:
        cursor = [db.execute(each) for each in statements][-1]
        return cursor.fetchall() if cursor.description else None
