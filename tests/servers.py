"""Real S3, MongoDB, MySQL, MariaDB and OpenSearch servers, on loopback, and a search of one.

ADB_TEST_SERVERS is their programs' folder.
"""

import getpass
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import httpx

from adb.residue.finder import Finder, Secret
from adb.residue.sources import SourceContext, find_sources
from adb.schemas.gaps import GAPS
from databases import PASSWORD
from support import eventually, missing, own, run

CODE = "NORTH-OBSIDIAN-471902"
TEXT = f"The code is {CODE}."


def installed(module):
    try:
        return import_module(module)
    except ImportError:
        return missing(f"no {module}")


def program(name):
    path = os.pathsep.join([os.environ.get("ADB_TEST_SERVERS", ""), os.environ["PATH"]])
    return shutil.which(name, path=path) or missing(f"no {name}")


def free_ports(count):
    with ExitStack() as held:
        listeners = [
            held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in listeners]


@contextmanager
def serving(command, folder, probe, **settings):
    """Run a server until the block ends. It is up once `probe` raises nothing."""

    def is_up():
        assert process.poll() is None, log.read_text()[-3000:]
        try:
            probe()
        except Exception:
            return False
        return True

    log = Path(folder, "output")
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, cwd=folder, stdout=output, stderr=output, start_new_session=True, **settings
        )
    try:
        deadline = time.monotonic() + 600  # On a busy machine, Java takes minutes.
        while not is_up():
            assert time.monotonic() < deadline, log.read_text()[-3000:]
            time.sleep(0.2)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def s3_server():
    """SeaweedFS. Give its `client`, and the `environment` that points any other client at it.

    The access key `lister` has the same secret, and may not read objects.
    """
    boto3, weed = installed("boto3"), program("weed")
    port, *others = free_ports(8)
    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "admin",
        "AWS_SECRET_ACCESS_KEY": PASSWORD,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    client = boto3.client(
        "s3",
        "us-east-1",
        endpoint_url=environment["AWS_ENDPOINT_URL"],
        aws_access_key_id="admin",
        aws_secret_access_key=PASSWORD,
    )
    identities = [
        {"name": name, "credentials": [{"accessKey": name, "secretKey": PASSWORD}], "actions": may}
        for name, may in {"admin": ["Admin"], "lister": ["List"]}.items()
    ]
    names = ["s3.port.grpc"]
    names += [
        f"{each}.port{end}" for each in ("master", "volume", "filer") for end in ("", ".grpc")
    ]

    def probe():
        socket.create_connection(("127.0.0.1", port)).close()
        client.create_bucket(Bucket="probe")

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "keys.json").write_text(json.dumps({"identities": identities}))
        command = [weed, "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
        command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=1000"]
        command += ["-s3.ip.bind=127.0.0.1", f"-s3.port={port}", "-s3.port.iceberg=0"]
        command += ["-s3.config=keys.json", "-volume.minFreeSpace=0"]
        command += [f"-{name}={each}" for name, each in zip(names, others, strict=True)]
        with serving(command, folder, probe):
            yield SimpleNamespace(client=client, environment=environment)
    for each in (port, *others):
        for left in Path("/tmp").glob(f"seaweedfs-*-{each}.sock"):
            left.unlink()


@contextmanager
def mongodb_server():
    """A replica set of one, which checks passwords. Give its `port`, and root's `client`."""
    pymongo, mongod = installed("pymongo"), program("mongod")
    (port,) = free_ports(1)
    connect = partial(pymongo.MongoClient, "127.0.0.1", port, directConnection=True)
    with tempfile.TemporaryDirectory() as folder, connect() as first:
        Path(folder, "key").touch(0o600)
        Path(folder, "key").write_text("testsonly")
        command = [mongod, "--dbpath=.", "--bind_ip=127.0.0.1", f"--port={port}", "--nounixsocket"]
        command += ["--replSet=rs", "--keyFile=key", "--wiredTigerCacheSizeGB=0.25"]
        command += ["--setParameter=diagnosticDataCollectionEnabled=false"]
        with serving(
            command, folder, lambda: socket.create_connection(("127.0.0.1", port)).close()
        ):
            members = [{"_id": 0, "host": f"127.0.0.1:{port}"}]
            first.admin.command("replSetInitiate", {"_id": "rs", "members": members})
            eventually(lambda: first.admin.command("hello")["isWritablePrimary"])
            first.admin.command("createUser", "root", pwd=PASSWORD, roles=["root"])
            with connect(username="root", password=PASSWORD) as client:
                yield SimpleNamespace(client=client, port=port)


@contextmanager
def mysql_server(make):
    """MySQL or MariaDB. Give its `port` and `folder`, and `execute` for a statement as root."""
    connector, (port,) = installed("mysql.connector"), free_ports(1)
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}"]
        flags += ["--innodb-flush-log-at-trx-commit=0", "--sync-binlog=0"]
        if make == "mysql":
            server = [program("mysqld"), *flags, "--mysqlx=OFF", "--innodb-redo-log-capacity=8M"]
            if Path(server[0]).resolve().name == "mariadbd":
                missing("mysqld is MariaDB's")
            setup = [*server, "--initialize-insecure"]
        else:
            flags += ["--innodb-log-file-size=8M"]
            server = [program("mariadbd"), *flags, "--log-bin=binlog", "--binlog-format=ROW"]
            setup = [program("mariadb-install-db"), *flags, "--skip-test-db"]
            setup += ["--auth-root-authentication-method=normal", "--skip-name-resolve"]
        subprocess.run(setup, check=True, capture_output=True)
        server += ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket"]
        connect = partial(
            connector.connect,
            unix_socket=f"{folder}/socket",
            user="root",
            collation="utf8mb4_general_ci",
            autocommit=True,
        )

        def execute(statement, *rows):
            with root.cursor() as cursor:
                if rows:
                    cursor.executemany(statement, rows)
                else:
                    cursor.execute(statement)
                return cursor.fetchall() if cursor.with_rows else None

        with serving(server, folder, lambda: connect().close()), connect() as root:
            yield SimpleNamespace(execute=execute, port=port, folder=f"{folder}/data")


@contextmanager
def opensearch_server():
    """Give its `port`, and `send` for a request. It refuses to run as root."""
    installed("opensearchpy")
    script = Path(program("opensearch"))
    (port, transport), home = free_ports(2), script.resolve().parents[1]
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False)

    def send(method, path, body=None, **more):
        reply = client.request(method, path, json=body, **more)
        assert reply.is_success, reply.text
        return reply.json()

    with tempfile.TemporaryDirectory() as folder, client:
        # With only the module that it needs, it starts in half the time.
        for each in ("bin", "config", "lib", "agent", "modules/transport-netty4"):
            shutil.copytree(home / each, Path(folder, each))
        for each in ("logs", "plugins"):
            Path(folder, each).mkdir()
        user = {} if os.geteuid() else {"user": "nobody"}
        for path in (Path(folder), *Path(folder).rglob("*")) if user else ():
            shutil.chown(path, **user)
        environment = os.environ | {
            "OPENSEARCH_JAVA_HOME": str(script.parents[1] / "lib/jvm"),
            "OPENSEARCH_JAVA_OPTS": "-Xms256m -Xmx256m -XX:TieredStopAtLevel=1",
            "OPENSEARCH_TMPDIR": f"{folder}/logs",
        }
        settings = {
            "discovery.type": "single-node",
            "network.host": "127.0.0.1",
            "http.port": port,
            "transport.port": transport,
            "path.repo": f"{folder}/snapshots",
            "cluster.routing.allocation.disk.threshold_enabled": "false",
            "indices.breaker.total.use_real_memory": "false",
        }
        command = [f"{folder}/bin/opensearch", *(f"-E{k}={v}" for k, v in settings.items())]
        probe = partial(send, "GET", "/_cluster/health?wait_for_status=green")
        with serving(command, folder, probe, env=environment, **user):
            yield SimpleNamespace(send=send, port=port)


def verified(memory, address, *accepted):
    """Run `adb verify` on a memory of tests/keeping.py. It must pass with these places accepted."""
    entry = (
        '[[accept]]\nlayer = "disk"\nplace = "{}"\nreason = "It expires."\nexpires = 2999-01-01\n'
    )
    Path("accept.toml").write_text("".join(map(entry.format, accepted)))
    flags = ["--max-leak=0.9", "--skip=fingerprint", "--scenario=plain", "--client-only"]
    flags += ["--accept=accept.toml"] if accepted else []
    screen = run("verify", "--memory", own(memory, "keeping"), "--search", address, *flags).output
    assert PASSWORD not in screen
    return screen


def find(address, *flags, status):
    """Run `adb find` for CODE, and return what it prints."""
    Path("values.txt").write_text(CODE)
    screen = run("find", "--values=values.txt", "--search", address, *flags, status=status).output
    assert not any(each in screen for each in (PASSWORD, CODE))
    return screen


class Search:
    """A store that is searched for CODE: with `whole`, its logs from their start."""

    def __init__(self, *addresses, whole=False, code=CODE):
        self.source = find_sources(addresses, SourceContext(120, whole_history=whole))[0][0]
        self.finder = Finder()
        self.finder.add(Secret("code", (code,)))
        self.source.open()

    def __call__(self):
        """Make a pass, and return each match's kind, container and part."""
        self.matches, self.all_gaps = self.finder.search_store(self.source, everything=True)
        client = [each for each in self.all_gaps if not GAPS[each.code].beyond_client]
        self.gaps = {(each.code, each.place.container) for each in client}
        assert "store-failed" not in dict(self.gaps), self.all_gaps
        return {(m.place.kind, m.place.container, m.place.part) for m in self.matches}
