"""Each place where PostgreSQL can keep a value is searched, or is a gap that can be closed."""

import gzip
import random
import shlex

import numpy as np
import pytest

from adb.residue.sources import SourceContext, find_sources
from databases import PASSWORD, REMNANTS, execute, found_in, pgbouncer, postgres_server

psycopg = pytest.importorskip("psycopg")

CODE = "NORTH-OBSIDIAN-471902"
TEXT = f"My code is {CODE}."
VECTOR = np.random.default_rng(0).normal(size=64).astype("f4")
OBJECTS = "table pg_catalog.pg_largeobject"
FILES = "dead tuples, indexes and the WAL"
VACUUM = "VACUUM (TRUNCATE false) c"


def after(url, *statements, role=None, secret=CODE, **settings):
    """What a search finds of the statements' changes, apart from the WAL."""
    places, gaps = found_in(
        role or url,
        change=lambda: execute(url, *statements),
        secrets=[secret],
        vectors={TEXT: VECTOR},
        **{"checkpoint": not role} | settings,
    )
    return places - {("wal", "pg_wal")}, gaps


def make_role(url, *options):
    role = f"role_{url[-8:]}"
    execute(url, f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}' {' '.join(options)}")
    return url.replace("postgres:", f"{role}:")


@pytest.fixture
def reader(postgres):
    return make_role(postgres, "IN ROLE pg_read_all_data")


@pytest.fixture
def other(cluster, postgres):
    """The URL of a second database on the server."""
    execute(postgres, "CREATE DATABASE other")
    yield f"{cluster.base}/other"
    execute(postgres, "DROP DATABASE other WITH (FORCE)")


def test_no_setting_stays_on_a_pooled_connection(postgres):
    execute(postgres, "CREATE TABLE notes (body text)", f"INSERT INTO notes VALUES ('{TEXT}')")
    state = """
        SELECT pg_backend_pid(), (SELECT count(*) FROM pg_prepared_statements),
            (SELECT count(*) FROM pg_cursors WHERE name <> ''), name, setting FROM pg_settings"""
    with pgbouncer(postgres) as pooled, psycopg.connect(pooled, autocommit=True) as application:
        before = application.execute(state).fetchall()
        [source], _ = find_sources([pooled], SourceContext(60, checkpoint=True))
        source.open()
        assert any(CODE.encode() in each.data for each in source.scan(True))
        assert source.census()
        assert application.execute(state).fetchall() == before
        application.execute("INSERT INTO notes VALUES ('written afterwards')")
        # A pass that is given up half-way holds nothing either.
        next(blobs := source.scan(True))
        blobs.close()
        assert application.execute(state).fetchall() == before


def test_another_database_with_tables_is_a_gap_until_it_is_searched(postgres, other):
    assert found_in(postgres, secrets=[CODE], checkpoint=True) == (set(), {})
    execute(other, "CREATE TABLE copies (body text)", f"INSERT INTO copies VALUES ('{TEXT}')")
    places, gaps = found_in(postgres, secrets=[CODE], checkpoint=True)
    [(code, closes)] = gaps.values()
    assert (places, list(gaps), code) == (set(), ["database other"], "needs-search")
    every = shlex.split(closes)[2].replace("@", f":{PASSWORD}@")
    row = "table public.copies, column body"
    for stores, place in (([every], f"database other, {row}"), ([postgres, other], row)):
        places, gaps = found_in(*stores, secrets=[CODE], checkpoint=True)
        # The first read of a row marks its page, which may put the page in the WAL.
        assert (places - {("wal", "pg_wal")}, gaps) == ({("live row", place)}, {})


def test_each_grant_that_a_gap_names_closes_it(postgres):
    execute(
        postgres,
        "CREATE TABLE notes (body text)",
        "CREATE TABLE guarded (body text)",
        "ALTER TABLE guarded ENABLE ROW LEVEL SECURITY",
        "CREATE STATISTICS s ON (lower(body)) FROM notes",
        "SELECT lo_from_bytea(0, 'a file')",
        f"INSERT INTO notes VALUES ('{TEXT}')",
        "DELETE FROM notes",
    )
    role = make_role(postgres)
    for expected in (
        {"table public.notes", "table public.guarded", OBJECTS, "pg_stats", FILES},
        {"table public.guarded", "dead tuples and indexes"},
    ):
        places, gaps = found_in(role, secrets=[CODE])
        assert set(gaps) == expected
        for code, closes in gaps.values():
            if code != "stale-pages":
                execute(postgres, closes.partition("run: ")[2])
    places, gaps = found_in(role, secrets=[CODE], checkpoint=True)
    assert (places, gaps) == ({("dead tuple", "table public.notes, dead tuples")}, {})


def test_an_unlogged_table_is_read_from_the_buffers_or_is_a_gap(postgres):
    execute(postgres, "CREATE UNLOGGED TABLE cache (body text)")
    change = f"INSERT INTO cache VALUES ('{TEXT}')", "DELETE FROM cache"
    place = "table public.cache, dead tuples"
    assert after(postgres, *change)[1][place][0] == "needs-pageinspect"
    execute(postgres, "CREATE EXTENSION pageinspect")
    assert after(postgres, *change) == ({("dead tuple", place)}, {})
    assert after(postgres, "VACUUM FULL cache") == (set(), {})


@pytest.mark.parametrize(
    "padding", [b" " * 2030, random.Random(0).randbytes(1015).hex().encode()], ids=["packed", "raw"]
)
def test_a_large_object_is_read_across_its_chunks_alive_or_dead(postgres, reader, padding):
    value = f"lo_from_bytea(7777, '\\x{(padding + TEXT.encode() + padding).hex()}')"
    live = after(postgres, f"SELECT {value}", role=reader)[0]
    assert live == {("live row", f"{OBJECTS}, column data")}
    dead = after(postgres, "SELECT lo_unlink(7777)")[0]
    assert dead == {("dead tuple", f"{OBJECTS}, dead tuples")}
    assert after(postgres, "VACUUM FULL pg_largeobject") == (set(), {})


def test_extended_statistics_keep_a_value(postgres, reader):
    statements = (
        "CREATE TABLE c (t text, n int)",
        "ALTER TABLE c ALTER t SET STATISTICS 0",
        "CREATE STATISTICS of_one ON (lower(t)) FROM c",
        "CREATE STATISTICS of_two (mcv) ON (upper(t)), n FROM c",
        f"INSERT INTO c VALUES ('{TEXT}', 1), ('{TEXT}', 1)",
        *("ANALYZE c", "DELETE FROM c", "VACUUM FULL c"),
    )
    assert after(postgres, *statements, role=reader)[0] == {
        ("statistics", "pg_stats, public.of_one"),
        ("statistics", "pg_stats, public.of_two"),
    }
    dropped = after(postgres, "DROP TABLE c")[0]
    assert dropped == {("dead tuple", "table pg_catalog.pg_statistic_ext_data, dead tuples")}


def test_stemmed_words_are_found_alive_or_dead(postgres):
    execute(postgres, "CREATE TABLE c (words tsvector)")
    insert = "INSERT INTO c VALUES (to_tsvector('english', '{}'))".format
    apart = insert("Flying kites"), insert("Wild horses")
    assert after(postgres, *apart, secret="Flying Horses") == (set(), {})
    live = after(postgres, insert("My pub is the Flying Horses."), secret="Flying Horses")[0]
    assert live == {("live row", "table public.c, column words")}
    dead = after(postgres, "DELETE FROM c", secret="Flying Horses")[0]
    assert dead == {("dead tuple", "table public.c, dead tuples")}


def test_a_value_is_found_in_whatever_type_holds_it(postgres, reader):
    vector, packed = f"'{VECTOR.tolist()}'::vector", f"'\\x{gzip.compress(TEXT.encode()).hex()}'"
    columns = {
        "sparse": f"{vector}::sparsevec",
        "sparses": f"ARRAY[{vector}::sparsevec]",
        "halves": f"ARRAY[{vector}::halfvec]",
        "reals": f"{vector}::real[]",
        "in_domain": f"{vector}::halfvec::deeper",
        "in_record": f"ROW(1, {vector})::chunk",
        "files": f"ARRAY[{packed}::bytea]",
    }
    statements = (
        "CREATE DOMAIN half AS halfvec",
        "CREATE DOMAIN deeper AS half",
        "CREATE TYPE chunk AS (number int, embedding halfvec)",
        f"CREATE TABLE c AS SELECT {', '.join(f'{v} AS {k}' for k, v in columns.items())}",
        f"COMMENT ON TABLE c IS '{TEXT}'",
    )
    expected = {("live row", f"table public.c, column {name}") for name in columns}
    expected.add(("live row", "table pg_catalog.pg_description"))
    assert after(postgres, *statements, role=reader)[0] == expected
    assert found_in(reader, secrets=[CODE], vectors={TEXT: VECTOR})[0] == expected


@pytest.mark.parametrize(
    "statements",
    [
        ["BEGIN", f"INSERT INTO c VALUES (0, '{TEXT}')", "ROLLBACK"],
        [f"INSERT INTO c VALUES (0, '{TEXT}')", "UPDATE c SET t = '' WHERE n = 0"],
        [f"INSERT INTO c VALUES (0, '{TEXT}')", "DELETE FROM c WHERE n = 0", VACUUM],
        [f"INSERT INTO c VALUES (0, '{TEXT}')", "ALTER TABLE c DROP t", VACUUM],
    ],
    ids=["rolled back", "updated", "vacuumed", "dropped column"],
)
def test_what_no_query_shows_is_found_among_live_rows(postgres, statements):
    execute(postgres, "CREATE TABLE c AS SELECT n, 'a note' AS t FROM generate_series(1, 999) n")
    assert after(postgres, *statements) == ({("dead tuple", "table public.c, dead tuples")}, {})


def test_a_value_is_not_made_of_neighbouring_rows(postgres, reader):
    rows = "('first'), ('Flying'), ('Horses'), ('4719'), ('0283')"
    execute(postgres, "CREATE TABLE c (t text)", f"INSERT INTO c VALUES {rows}")
    assert found_in(reader, secrets=["Flying Horses", "4719 0283"])[0] == set()


def test_a_server_that_refuses_to_name_its_wal_position_has_its_rows_searched(postgres, reader):
    functions = "pg_current_wal_insert_lsn, pg_current_wal_lsn"
    execute(postgres, f"REVOKE EXECUTE ON FUNCTION {functions} FROM PUBLIC")
    places, gaps = after(postgres, f"CREATE TABLE c AS SELECT '{TEXT}' AS t", role=reader)
    assert (places, list(gaps)) == ({("live row", "table public.c, column t")}, [FILES])


def test_what_is_kept_out_of_reach_is_a_gap_and_an_old_wal_is_read():
    settings = "wal_level=logical", "wal_compression=pglz", "log_statement=mod"
    with postgres_server(*settings) as server, psycopg.connect(url := server.base) as session:
        session.execute("CREATE TEMP TABLE scratch (t text)")
        session.commit()
        execute(
            url,
            "SELECT pg_create_logical_replication_slot('feed', 'pgoutput')",
            "CREATE FOREIGN DATA WRAPPER none_",
            "CREATE SERVER far FOREIGN DATA WRAPPER none_",
            "CREATE FOREIGN TABLE remote (t text) SERVER far",
            f"CREATE TABLE c AS SELECT '{TEXT}' AS t",
            *("DROP TABLE c", "SELECT pg_switch_wal()", "CREATE TABLE later ()"),
        )
        places, gaps = found_in(url, secrets=[CODE], checkpoint=True, whole_history=True)
        assert places == {("wal", "pg_wal")}
        assert {place: code for place, (code, _) in gaps.items()} == {
            "pg_wal": "server-internals",
            "temporary tables": "server-internals",
            "the server's log files": "server-files",
            "replication slot feed": "held-elsewhere",
            "table public.remote": "held-elsewhere",
        }
        places, gaps = found_in(url, str(server.logs), secrets=[CODE], checkpoint=True)
        assert places == {("log", "server.log")}
        assert "the server's log files" not in gaps


def test_the_census_knows_a_row_by_its_key(postgres):
    execute(
        postgres,
        "CREATE TABLE checkpoint_migrations AS SELECT 1 AS v",
        "CREATE TABLE t (id int PRIMARY KEY, t text)",
        "INSERT INTO t SELECT n, 'a note' FROM generate_series(1, 50) n",
        *(f"INSERT INTO t VALUES ({-n}, '{text}')" for n, text in enumerate(REMNANTS)),
    )
    [source], _ = find_sources([postgres], SourceContext(60))
    source.open()
    [holding] = source.census()
    assert (holding.place.container, holding.size) == ("table public.t", 50)
    execute(postgres, "UPDATE t SET t = 'edited'", "DELETE FROM t WHERE id <= 7")
    assert [each.estimate for each in source.vanished([holding])] == [7]
