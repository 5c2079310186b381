import signal
import uuid

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support", "purging")

from databases import execute, postgres_server  # noqa: E402
from scripted import SERVERS  # noqa: E402

# The files that the quick tier leaves out. They wait, start many processes, or need an extra.
SLOW = {
    *("hosted", "fingerprint", "scenarios", "formats", "lineage", "deletions", "retained", "hard"),
    *("recognition", "compare", "replicates", "explain", "learned", "natural", "lifecycle"),
    *("archive", "around", "crashes", "docs", "experiments", "failures", "frameworks", "merge"),
    *("model_change", "onboarding", "pace", "packaging", "page", "ray", "remedies", "replicas"),
    *("report", "resume", "serve", "sharing", "training", "adapters", "config"),
    *("coverage", "proxy", "secrets", "service", "store", "verdict", "verify", "grouping"),
    *("census", "contract", "postgres_places", "histories", "harm", "workers"),
    "traffic",
    "agreement",
    *("s3", "mongodb", "mysql", "opensearch", "qdrant"),
    "subject",
    "seeing",
    *("find", "streams"),
    *("postgres", "redis", "search", "purges", "agent_frameworks", "graph_frameworks", "own_setup"),
    *("langgraph_purges", "mem0_purge", "purge_histories", "recipes", "applications"),
}

# A background job ignores Ctrl-C, and so would each process that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """No test sees the user's server, key or database."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ADB_STATE_DIR", str(tmp_path / "state"))
    for name in ("ADB_SERVER", "ADB_API_KEY", "CUDA_VISIBLE_DEVICES", "FORCE_COLOR", "COLUMNS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def start():
    servers = []

    def start(dialect="tgi", **settings):
        servers.append(SERVERS[dialect](**settings))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def tgi(start):
    return start("tgi")


@pytest.fixture
def shared(tmp_path, monkeypatch):
    """The folder that the adapters of tests/memories.py share."""
    (folder := tmp_path / "shared").mkdir()
    monkeypatch.setenv("SHARED", str(folder))
    return folder


@pytest.fixture
def unreached(start, monkeypatch, tmp_path):
    """A server that the user's environment points every framework at, and a home to keep clean."""
    server = start("openai")
    for name in (
        *("OPENAI_BASE_URL", "OPENAI_API_BASE", "OPENROUTER_API_BASE", "LANGSMITH_ENDPOINT"),
        *("OTEL_EXPORTER_OTLP_ENDPOINT", "CHROMA_OTEL_COLLECTION_ENDPOINT", "HTTP_PROXY"),
    ):
        monkeypatch.setenv(name, server.url)
    for name in ("OPENROUTER_API_KEY", "LANGSMITH_API_KEY", "LANGSMITH_TRACING"):
        monkeypatch.setenv(name, "true")
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    yield
    assert server.requests == []
    assert list(home.iterdir()) == []


@pytest.fixture(scope="session")
def cluster():
    pytest.importorskip("psycopg")
    with postgres_server() as server:
        yield server


@pytest.fixture
def postgres(cluster, monkeypatch):
    """A new database's URL. Adapters read it from DATABASE_URL."""
    name = f"app_{uuid.uuid4().hex[:8]}"
    execute(cluster.base, f"CREATE DATABASE {name}")
    execute(url := f"{cluster.base}/{name}", "CREATE EXTENSION vector")
    monkeypatch.setenv("DATABASE_URL", url)
    yield url
    execute(cluster.base, f"DROP DATABASE {name} WITH (FORCE)")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.stem.removeprefix("test_") in SLOW or item.get_closest_marker("model"):
            item.add_marker("slow")
