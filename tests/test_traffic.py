"""The watch on what a process writes and sends, and the account of where secrets went."""

import base64
import json
import os
import random
import shutil
import socket
import socketserver
import ssl
import subprocess
import sys
import textwrap
import threading
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from adb.adapters.destinations import Searched, account, gaps_of, holders
from adb.adapters.process.watch import KILL_ALL
from adb.adapters.process.watch_events import Event, Journal
from adb.adapters.traffic import Destination, Watch
from adb.adapters.wire import Wire
from adb.residue.decoders import Blob, Unread
from adb.residue.finder import Finder, Secret
from adb.residue.sources import SourceContext, find_sources
from adb.schemas.gaps import wording_of

SECRET = "KOBALT-MIRUNA-4821"
PRELUDE = f"""
import json, os, socket, subprocess, sys
from adb.adapters.process import watch
SECRET, PORT = {SECRET!r}, int(sys.argv[2])
ADDRESS, DATA = ("127.0.0.1", PORT), SECRET.encode()
udp = lambda: socket.socket(type=socket.SOCK_DGRAM)
"""


@pytest.fixture
def watch(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    with closing(Watch(scratch)) as made:
        yield made


@contextmanager
def serving(tls=None, family=socketserver.ThreadingTCPServer, address=("127.0.0.1", 0)):
    """A server that answers at once, and reads all that it is sent."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            client = self.request
            with suppress(OSError), tls.wrap_socket(client, True) if tls else client as connection:
                connection.recv(1 << 16)
                connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
                while connection.recv(1 << 16):
                    pass

    with family(address, Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


@pytest.fixture
def port():
    with serving() as number:
        yield number


@pytest.fixture(scope="module")
def tls_port(tmp_path_factory):
    pem = tmp_path_factory.mktemp("tls") / "key.pem"
    key = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost"
    subprocess.run([*key.split(), "-keyout", pem, "-out", f"{pem}.crt"], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"{pem}.crt", pem)
    with serving(context) as number:
        yield number


def start(watch, code, port=0, before=""):
    script = f"{PRELUDE}{before}\nwatch.begin(json.loads(sys.argv[1]))\n{textwrap.dedent(code)}"
    words = [sys.executable, "-c", script, json.dumps(watch.settings), str(port)]
    return subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def run(watch, code, port=0, before=""):
    with start(watch, code, port, before) as process:
        printed, _ = process.communicate(timeout=120)
    assert process.returncode == 0
    return printed.strip()


def places(blobs):
    return {each.place for each in blobs if isinstance(each, Blob) and SECRET.encode() in each.data}


def post(body, headers="{}", route="/notes"):
    return f"""
        import gzip, http.client, zlib
        connection = http.client.HTTPConnection(*ADDRESS)
        connection.request("POST", {route!r}, {body}, {headers})
        connection.getresponse().read()
    """


SENDERS = {
    "split in two": "s = socket.create_connection(ADDRESS); s.send(DATA[:7]); s.send(DATA[7:])",
    "udp": "udp().sendto(DATA, ADDRESS)",
    "sendmsg": "udp().sendmsg([DATA[:7], DATA[7:]], [], 0, ADDRESS)",
    "writev": "s = socket.create_connection(ADDRESS); os.writev(s.fileno(), [DATA[:7], DATA[7:]])",
    "native code": """
        import ctypes
        s = socket.create_connection(ADDRESS)
        ctypes.PyDLL(None).write(s.fileno(), DATA, len(DATA))
    """,
    "asyncio": """
        import asyncio
        async def main():
            reader, writer = await asyncio.open_connection(*ADDRESS)
            writer.write(DATA)
            await reader.readline()
        asyncio.run(main())
    """,
    "a grandchild": """
        inner = "import socket; socket.create_connection(%r).send(input().encode())" % (ADDRESS,)
        words = ["/bin/sh", "-c", '"$0" -IS -c "$1"; true', sys.executable, inner]
        subprocess.run(words, input=DATA, env={})
    """,
    "chunks": post("iter([DATA[:7], DATA[7:]])"),
    "gzip in chunks": post(
        "(bytes([each]) for each in gzip.compress(DATA * 3))", '{"Content-Encoding": "gzip"}'
    ),
    "bare deflate": post("zlib.compress(DATA * 3, wbits=-15)", '{"Content-Encoding": "deflate"}'),
    "more than a socket takes at once": """
        import gzip
        body = gzip.compress(os.urandom(300_000) + DATA * 900, 1)
        s = socket.socket()
        s.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 60_000)
        s.settimeout(60)
        s.connect(ADDRESS)
        s.sendall(b"PUT / HTTP/1.1\\r\\nHost: a\\r\\nContent-Encoding: gzip\\r\\n")
        s.sendall(b"Content-Length: %d\\r\\n\\r\\n" % len(body))
        s.sendall(body)
    """,
}


@pytest.mark.parametrize("how", SENDERS)
def test_a_secret_is_seen_on_its_way_to_a_server_and_only_once(watch, port, how):
    run(watch, SENDERS[how], port)
    assert f"127.0.0.1:{port}" in places(watch.sent())
    assert watch.servers == [f"127.0.0.1:{port}"]
    assert watch.sent() == []


def test_a_connection_from_before_the_watch_is_seen_too(watch, port):
    run(watch, "early.send(DATA)", port, before="early = socket.create_connection(ADDRESS)")
    assert places(watch.sent()) == {f"127.0.0.1:{port}"}


def test_unix_sockets_and_named_pipes_are_destinations(watch, tmp_path):
    os.mkfifo("pipe")
    with serving(family=socketserver.ThreadingUnixStreamServer, address="socket"):
        code = """
            s = socket.socket(socket.AF_UNIX); s.connect("socket"); s.send(DATA)
            os.write(os.open("pipe", os.O_RDWR), DATA)
        """
        run(watch, code)
    assert places(watch.sent()) == {str(tmp_path / "socket"), str(tmp_path / "pipe")}


@pytest.mark.parametrize(
    "code",
    [
        "s = context.wrap_socket(socket.create_connection(ADDRESS)); s.sendall(DATA); s.recv(9)",
        """
        async def main():
            reader, writer = await asyncio.open_connection(*ADDRESS, ssl=context)
            writer.write(DATA)
            await reader.readline()
        asyncio.run(main())
        """,
    ],
    ids=["socket", "asyncio"],
)
def test_pythons_tls_is_read(watch, tls_port, code):
    before = "import asyncio, ssl; context = ssl._create_unverified_context()"
    run(watch, code, tls_port, before)
    assert [each.data for each in watch.sent()] == [SECRET.encode()]
    assert holders(watch, {}) == []


def test_another_programs_tls_is_a_gap(watch, tls_port):
    code = "subprocess.run(f'openssl s_client -connect 127.0.0.1:{PORT}'.split(), input=DATA)"
    run(watch, code, tls_port)
    assert places(watch.sent()) == {"the program openssl"}
    [gap] = gaps_of(watch, {"the program openssl": ["a"]}, {})
    assert (gap.code, gap.place.name) == ("unreadable-traffic", f"127.0.0.1:{tls_port}")
    assert "TLS" in wording_of(gap).closes


@pytest.mark.parametrize("compression", [None, "deflate"])
def test_websocket_messages_are_unmasked(compression):
    client = pytest.importorskip("websockets.frames")
    from websockets.extensions.permessage_deflate import PerMessageDeflate

    extensions = [PerMessageDeflate(False, False, 15, 15)] if compression else []
    texts = [SECRET.encode(), SECRET.encode() * 20]
    frames = [client.Frame(client.Opcode.TEXT, each) for each in texts]
    wire = Wire()
    wire.feed(b"GET / HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\n\r\n")
    given = list(wire.take())
    for byte in b"".join(each.serialize(mask=True, extensions=extensions) for each in frames):
        wire.feed(bytes([byte]))
        given += wire.take()
    assert given[-2:] == texts


@pytest.mark.parametrize(
    "how", ["input=DATA", "env={'NOTE': SECRET}", "stdin=subprocess.DEVNULL, args=['cat', SECRET]"]
)
def test_what_a_program_is_given_is_seen(watch, how):
    run(watch, f"subprocess.run(**dict(args=['cat']) | dict({how}))")
    assert places(watch.sent()) == {"the program cat"}
    assert gaps_of(watch, {"the program cat": ["a"]}, {}) == []


def test_files_that_short_lived_programs_write_are_followed(watch, tmp_path):
    (tmp_path / "untouched").write_text(SECRET)
    code = """
        script = "read text; mkdir kept $text; echo $text > kept/a; "
        script += "mv kept moved; echo $text > b; cat untouched"
        subprocess.run(["/bin/sh", "-c", script], input=DATA + b"\\n", env={}, check=True)
    """
    run(watch, code)
    found = places(watch.disk({}))
    assert {each for each in found if SECRET not in each} == {
        f"{tmp_path}/moved/a",
        f"{tmp_path}/b",
    }
    assert any(each.startswith(f"{tmp_path}/{SECRET}") for each in found)
    (tmp_path / "b").write_text(SECRET.lower())
    shutil.rmtree(tmp_path / "moved")
    assert places(watch.disk({})) == {each for each in found if SECRET in each}


def test_an_unchanged_file_is_not_read_again_unless_it_is_mapped(watch, monkeypatch):
    monkeypatch.setattr("adb.adapters.written._CLOCK_SLACK", 0)
    code = """
        import mmap
        open("plain", "w").write("nothing yet")
        file = open("mapped", "w+b"); file.truncate(100)
        memory = mmap.mmap(file.fileno(), 100); memory[:1] = b"."
        print(flush=True); input()
        memory[:len(DATA)] = DATA
    """
    with start(watch, code) as process:
        process.stdout.readline()
        before = list(watch.disk({}))
        process.communicate("\n")
    after = list(watch.disk({}))
    assert after[-1] is before[-1]
    assert (places(before), places(after)) == (set(), {os.path.realpath("mapped")})


SERVER = """
import socket
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
open("received", "wb").write(server.accept()[0].recv(99))
"""


def test_a_server_that_it_starts_is_covered_by_its_files(watch, tmp_path):
    code = f"""
        server = subprocess.Popen([sys.executable, "-IS", "-c", {SERVER!r}], stdout=-1, env={{}})
        socket.create_connection(("127.0.0.1", int(server.stdout.readline()))).send(DATA)
        server.wait()
    """
    run(watch, code)
    [name] = places(watch.sent())
    assert name.startswith("the program python")
    assert (watch.servers, gaps_of(watch, {name: ["a"]}, {})) == ([], [])
    assert places(watch.disk({})) == {f"{tmp_path}/received"}


def test_a_port_that_it_failed_to_take_is_not_its_own(watch, port):
    code = """
        own = socket.socket()
        try: own.bind(ADDRESS)
        except OSError: socket.create_connection(ADDRESS).send(DATA)
    """
    run(watch, code, port)
    assert watch.servers == [f"127.0.0.1:{port}"]


def test_talk_with_itself_and_with_our_llm_is_no_traffic(tmp_path, port):
    code = """
        socket.create_connection(ADDRESS).send(DATA)
        own = socket.create_server(("127.0.0.1", 0))
        client = socket.create_connection(own.getsockname()); client.send(DATA)
        own.accept()[0].send(DATA)
        left, right = socket.socketpair(); left.send(DATA)
        os.write(os.pipe()[1], DATA)
        import mmap; mmap.mmap(-1, 99)
        open(os.devnull, "w").write(SECRET); print(SECRET)
    """
    with closing(Watch(tmp_path, [f"http://localhost:{port}/v1"])) as watch:
        run(watch, code, port)
        assert (watch.sent(), list(watch.disk({})), watch.servers) == ([], [], [])
        run(watch, "open('a', 'w').close(); os.remove('a')")
        assert watch.wrote_files


@pytest.mark.parametrize("whole", [SECRET.encode(), base64.b64encode(f"It is {SECRET}".encode())])
def test_a_secret_split_over_two_looks_is_found_and_an_earlier_one_is_not_found_again(watch, whole):
    journal, finder = Journal(watch.settings), Finder()
    finder.add(Secret("a", [SECRET]))

    def is_found(data):
        journal.record(Event("server", A, "socket", data))
        return any(each.form == "text" for each in finder.search("sent", watch.sent())[0])

    assert [is_found(each) for each in (b"note " + whole[:9], whole[9:] + b" ")] == [False, True]
    journal.record(Event("server", A, "socket", b"next"))
    assert finder.search("sent", watch.sent()) == ([], [])


@pytest.mark.parametrize("is_encrypted", [False, True])
def test_many_short_messages_of_ciphertext_are_unreadable(watch, is_encrypted):
    journal, rng = Journal(watch.settings), random.Random(0)
    for number in range(40):
        data = rng.randbytes(60) if is_encrypted else b"\x82\xa6writes\xcd" + rng.randbytes(8)
        journal.record(Event("server", A, str(number), data))
    assert holders(watch, {}) == ([A] if is_encrypted else [])


def test_another_machine_goes_by_the_name_in_its_tls_hello(watch):
    outgoing = ssl.MemoryBIO()
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with suppress(ssl.SSLWantReadError):
        client.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname="notes.test").do_handshake()
    Journal(watch.settings).record(Event("server", B, "socket", outgoing.read()))
    assert watch.servers == ["notes.test:9000"]
    assert account(watch.destinations, {}, [Searched("x", [B])]) == []


def test_a_server_that_is_down_is_a_gap_but_waiting_for_its_own_is_not(watch):
    code = """
        with socket.socket() as own:
            own.bind(("127.0.0.1", 0))
            socket.socket().connect_ex(own.getsockname())
            own.listen()
            socket.create_connection(own.getsockname())
        udp().connect(ADDRESS)
    """
    with socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        port = down.getsockname()[1]
        run(watch, code, port)
        assert (watch.servers, watch.unreached) == ([], [])
        run(watch, "socket.socket().connect_ex(ADDRESS)", port)
    [gap] = gaps_of(watch, {}, {})
    assert (gap.code, gap.place.name) == ("not-reached", f"127.0.0.1:{port}")


def test_a_unix_socket_that_is_not_there_is_a_gap(watch, tmp_path):
    path = str(tmp_path.resolve() / "log")
    run(watch, "socket.socket(socket.AF_UNIX).connect_ex('log')")
    assert [(gap.code, gap.place.name) for gap in gaps_of(watch, {}, {})] == [("not-reached", path)]


def test_a_users_folder_is_given_only_when_it_is_asked_for(watch, tmp_path):
    watch.add_home(tmp_path / "users")
    run(watch, "os.makedirs('users/a'); open('users/a/notes', 'w').write(SECRET)")
    assert places(watch.disk({})) == set()
    assert places(watch.disk({tmp_path / "users/a": ""})) == {"notes"}


def test_counters_pass(watch, port):
    run(watch, "udp().sendto(b'writes:1|c', ADDRESS)", port)
    assert [each.data for each in watch.sent()] == [b"writes:1|c"]
    assert gaps_of(watch, {}, {}) == []


def test_traffic_past_the_limit_is_a_gap(tmp_path, port):
    with closing(Watch(tmp_path, limit=10_000)) as watch:
        run(
            watch,
            "s = socket.create_connection(ADDRESS)\nfor _ in range(99): s.send(bytes(999))",
            port,
        )
        assert [each.code for each in watch.sent() if isinstance(each, Unread)] == [
            "too-much-traffic"
        ]
        assert Path(watch.settings.path).stat().st_size < 11_000


def test_a_record_that_cannot_be_written_is_a_gap(watch, port):
    before = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))"
    run(watch, "socket.create_connection(ADDRESS).send(DATA)", port, before)
    assert [each.code for each in watch.sent()] == ["not-watched"]


def test_without_seccomp_pythons_files_are_found_and_the_rest_is_a_gap(watch, tmp_path):
    # The kernel allows one listener to a process, so a watch inside a watch is refused.
    with closing(Watch(tmp_path)) as outer:
        before = f"watch.begin({list(outer.settings)!r})"
        run(watch, "open('copy', 'w').write(SECRET)", before=before)
    [unread] = watch.sent()
    assert (unread.code, "seccomp" in unread.why) == ("not-watched", True)
    assert places(watch.disk({})) == {f"{tmp_path}/copy"}


@pytest.mark.parametrize("is_killed", [False, True])
def test_the_watcher_ends_as_the_memory_does_and_leaves_no_daemon(watch, is_killed):
    code = """
        os.system("setsid sleep 60 >/dev/null & echo $!")
        input(); sys.exit(7)
    """
    with start(watch, code) as process:
        daemon = psutil.Process(int(process.stdout.readline()))
        if is_killed:
            process.send_signal(KILL_ALL)
            process.wait(60)
        else:
            process.communicate("\n")
    assert (process.returncode, daemon.is_running()) == (-9 if is_killed else 7, False)


SAID = [{"role": "user", "content": "Hello"}]


@pytest.mark.parametrize(
    ("route", "body", "is_chat"),
    [
        ("/openai/deployments/a/chat/completions?api-version=1", {"messages": SAID}, True),
        ("/v1/responses", {"model": "a", "input": "Hello"}, True),
        ("/v1/messages", {"messages": SAID}, True),
        ("/v1beta/models/a:streamGenerateContent?alt=sse", {"contents": []}, True),
        ("/api/generate", {"model": "a", "prompt": "Hello"}, True),
        ("/model/anthropic.a/converse", {"messages": SAID}, True),
        ("/gateway", {"model": "a", "messages": SAID, "temperature": 0}, True),
        ("/v1/embeddings", {"model": "a", "input": "Hello"}, False),
        ("/model/amazon.titan-embed/invoke", {"inputText": "Hello"}, False),
        ("/v1/memories", {"messages": SAID, "user_id": "a"}, False),
        ("/api/chat", {"messages": SAID}, False),
    ],
)
def test_a_request_to_a_chat_model_is_told_from_others(route, body, is_chat):
    text = json.dumps(body)
    wire = Wire()
    wire.feed(
        f"POST {route} HTTP/1.1\r\nHost: a\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode()
    )
    assert list(wire.take())[-1] == text.encode()
    assert wire.asks_chat_model == is_chat


def test_a_chat_model_elsewhere_is_a_gap_that_is_not_about_disk(watch, port):
    run(watch, post(repr(json.dumps({"messages": SAID})), route="/v1/messages"), port)
    assert [(each.code, each.metric) for each in gaps_of(watch, {}, {})] == [
        ("chat-elsewhere", "prompts")
    ]


A, B = "127.0.0.1:5432", "10.0.0.2:9000"


@pytest.mark.parametrize(
    ("sent", "searched", "left"),
    [
        ({}, [], []),
        ({A: "x"}, [], [A]),
        ({A: "x"}, [Searched("x", ["localhost:5432"])], []),
        ({A: "x"}, [Searched("y", ["localhost:5432"])], [A]),
        ({A: "x"}, [Searched("x", ["localhost:5433"])], [A]),
        ({A: "x"}, [Searched("x")], []),
        ({A: "x"}, [Searched("x", may_be_local=True)], [A]),
        ({A: "x", B: "x"}, [Searched("x"), Searched("x")], [A, B]),
        ({A: "x", B: "x"}, [Searched("x", [A]), Searched("x")], [B]),
        ({A: "x", B: "x"}, [Searched("x", reaches=[A]), Searched("x", reaches=[B])], []),
        ({A: "x", B: "x"}, [Searched("x", reaches=[A, B])], [A, B]),
        ({A: "x", B: "xy"}, [Searched("xy")], [A]),
    ],
)
def test_a_search_covers_only_the_server_that_it_is_tied_to(sent, searched, left):
    destinations = {name: Destination(False, {name}) for name in (A, B)}
    assert [each.place.name for each in account(destinations, sent, searched)] == left


def test_a_gap_gives_the_flag_and_a_search_covers_what_we_cannot_read():
    destinations = {A: Destination(False, {A}, "it is SSH")}
    [gap] = account(destinations, {A: "x"}, [])
    assert wording_of(gap).closes == f"Add --search postgresql://USER@{A}/DATABASE."
    assert account(destinations, {}, [Searched("x", [A])]) == []


def test_a_dump_is_followed_to_see_whose_data_it_shows(watch, port, tmp_path):
    (tmp_path / "server").mkdir()
    (tmp_path / "server/data").write_text(SECRET)
    run(watch, "open('own', 'w').write(SECRET); socket.create_connection(ADDRESS).send(DATA)", port)
    sent = dict.fromkeys(places(watch.sent()), "x")

    def is_covered(address):
        [source], _ = find_sources([address], SourceContext(60))
        return not gaps_of(watch, sent, {source: "x"})

    assert [is_covered(each) for each in ("cmd:cat own", "own", "cmd:false")] == [False] * 3
    assert [is_covered(each) for each in ("cmd:cat server/data", "server")] == [True] * 2
    run(watch, "os.mkdir('notes'); open('notes/a', 'w').write(SECRET); os.remove('notes/a')")
    assert not is_covered("cmd:find notes -type f")
    with serving() as second:
        run(watch, "socket.create_connection(ADDRESS).send(DATA)", second)
    sent |= dict.fromkeys(places(watch.sent()), "x")
    ask = f"import socket; socket.create_connection(('127.0.0.1', {port})).send(b'dump')"
    [source], _ = find_sources([f'cmd:{sys.executable} -IS -c "{ask}"'], SourceContext(60))
    assert [each.place.name for each in gaps_of(watch, sent, {source: "x"})] == [
        f"127.0.0.1:{second}"
    ]
