"""Real PostgreSQL and Redis servers, on loopback. ADB_TEST_DATABASES is their programs' folder."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from support import eventually, free_port, listening, missing

PASSWORD = "s3cret-pass"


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
def redis_server(folder, *settings):
    port = free_port()
    flags = ["--port", str(port), "--bind", "127.0.0.1", "--dir", folder, "--save", ""]
    flags += ["--requirepass", PASSWORD, "--appendfsync", "always", *settings]
    with _serving([program("redis-server"), *flags], port, 9, stdout=subprocess.DEVNULL):
        yield f"redis://:{PASSWORD}@127.0.0.1:{port}"


def execute(url, *statements):
    """The last statement's rows."""
    import psycopg

    with psycopg.connect(url, autocommit=True) as db:
        cursor = [db.execute(each) for each in statements][-1]
        return cursor.fetchall() if cursor.description else None
