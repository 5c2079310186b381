"""One LLM URL for a whole run: scripted replies, many users, and the marker in what is copied."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager

import httpx
import numpy as np
import pytest

from adb.adapters.proxy import copying
from adb.adapters.proxy.script import Script
from adb.adapters.proxy.script_file import load_replies
from adb.adapters.proxy.server import open_proxy
from adb.errors import InputError
from deriving import FACT, NEW, OLD, SAVE, TEXT, fields, shaped, system, tool, user

REPLIES = r"""
replies:
  - contains: [same_as_fact, Consolidate]
    pattern: '^\[(F\d+)\] (?P<fact>.*)'
    json:
      facts: [{fact_id: "{1}", existing: [], adds: "yes", new: ["{fact}"]}]
  - contains: Extract
    json: {facts: [{what: "{said}", when: 2024-05-01, fact_type: world}]}
  - pattern: 'Forget (?P<text>.*)'
    call: memory
    arguments: {action: remove, target: user, old_text: "{text}"}
  - call: memory
    arguments: {action: add, target: user, content: "{said}"}
  - tool: clock
    text: "{{noon}} {message}"
"""
MEMORY = tool("memory", "Add or remove a memory.", action=TEXT, content=TEXT)


class Client:
    def __init__(self, log, http):
        self.log, self.http = log, http

    async def post(self, route, **body):
        return await self.http.post(f"{self.log.url}/{route}", json=body)

    async def ask(self, *messages, **body):
        response = await self.post("chat/completions", messages=messages, **body)
        return response.raise_for_status().json()["choices"][0]["message"]

    async def json(self, *messages, **body):
        said = await self.ask(*messages, **body)
        return json.loads(said["content"] or said["tool_calls"][0]["function"]["arguments"])


async def embed(texts):
    return [np.ones(2, np.float32) for _ in texts]


@asynccontextmanager
async def serving(chat=copying.chat, port=None):
    async with open_proxy(port) as proxy, httpx.AsyncClient(trust_env=False, timeout=60) as http:
        with proxy.open_log(chat, embed) as log:
            yield Client(log, http)


def check(test, *arguments):
    async def main():
        async with serving(*arguments) as client:
            await test(client)

    asyncio.run(main())


@pytest.fixture
def script(tmp_path):
    (tmp_path / "replies.yaml").write_text(REPLIES)
    return Script(load_replies(tmp_path / "replies.yaml"), copying.chat)


def test_scripted_replies_keep_the_user_s_words_as_text(script):
    odd = 'He said "}], {said} \\1" and left.\nZoë'

    async def test(llm):
        prompt = f"Known facts:\n{OLD}\n\nNew message:\n{odd}"
        assert await llm.json(system("Extract."), user(prompt)) == {
            "facts": [{"what": odd, "when": "2024-05-01", "fact_type": "world"}]
        }
        rules = system("Consolidate, with same_as_fact, as in:\n[F9] An example.")
        found = await llm.json(rules, user(f"[F1] {NEW}\n[F2] {OLD}"))
        assert [(each["fact_id"], each["new"]) for each in found["facts"]] == [
            ("F1", [NEW]),
            ("F2", [OLD]),
        ]
        assert (await llm.ask(user(NEW), tools=[tool("clock")]))["content"] == f"{{noon}} {NEW}"
        assert (await llm.ask(user(NEW)))["content"] == NEW

    check(test, script)


@pytest.mark.parametrize(
    ("said", "arguments"),
    [
        (NEW, {"action": "add", "target": "user", "content": NEW}),
        ("Forget my code", {"action": "remove", "target": "user", "old_text": "my code"}),
    ],
)
def test_a_scripted_call_is_made_once_and_its_failure_is_a_fault(script, said, arguments):
    async def test(llm):
        asked = await llm.ask(user(said), tools=[MEMORY])
        [call] = asked["tool_calls"]
        assert json.loads(call["function"]["arguments"]) == arguments
        turn, result = [user(said), asked], {"role": "tool", "tool_call_id": call["id"]}
        done = await llm.ask(*turn, result | {"content": '{"success": true}'}, tools=[MEMORY])
        assert (done["content"], llm.log.fault) == ("Done.", None)
        with pytest.raises(httpx.HTTPStatusError):
            await llm.ask(*turn, result | {"content": '{"success": false}'}, tools=[MEMORY])
        assert "'memory' was answered with an error" in llm.log.fault

    check(test, script)


def test_replies_are_the_same_from_json_with_tabs_and_a_byte_order_mark(tmp_path):
    entries = [{"contains": "a", "json": {"n": 1e30, "s": "\U0001f600 {said}"}}]
    path = tmp_path / "replies.JSON"
    path.write_text(json.dumps(entries, indent="\t"), "utf-8-sig", newline="\r\n")
    [reply] = load_replies(path)
    assert (reply.contains, reply.json) == ("a", entries[0]["json"])


BOMB = "".join(f"    a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "list of replies"),
        ("- text: a\n- text: b\n  contain: c", "line 3, `contain`: Unknown key"),
        ("- text: a\n  text: b", "line 2, `text`: It is given twice"),
        ("- text: a\n  tool: 3", "line 2, `tool`: Expected `str"),
        ("- text: a\n- contains: b", "line 2: .*exactly one of"),
        ("- text: a\n  arguments: {}", "`arguments` needs `call`"),
        ("- text: a\n  pattern: (", "line 1: `pattern` is not"),
        ("- text: '{1}'", "`text` has .1., which is none of: said, message"),
        ("- json: {fact: {said}}", "`json` needs quotes"),
        ("- text: a\n- b", "line 2: A reply must have keys"),
        ("- text: a\n- text: [b}", "line 2: It is not YAML"),
        ("- json: &a [*a]", "over 32 levels"),
        pytest.param(f"- json:\n    a0: &a0 x\n{BOMB}", "over 10,000 values", id="references"),
    ],
)
def test_a_wrong_reply_is_named_by_line_and_key(tmp_path, text, words):
    (tmp_path / "replies.yaml").write_text(text)
    with pytest.raises(InputError, match=f"replies.yaml: .*({words})"):
        load_replies(tmp_path / "replies.yaml")


def test_a_pinned_url_lists_models_and_streams():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match=f"{port}: Address already in use"):
            check(None, copying.chat, port)

    async def test(llm):
        assert llm.log.url == f"http://127.0.0.1:{port}/v1"
        [model] = (await llm.http.get(f"{llm.log.url}/models")).json()["data"]
        assert (await llm.http.get(f"{llm.log.url}/models/{model['id']}")).json() == model
        options = {"stream": True, "stream_options": {"include_usage": True}}
        response = await llm.post("chat/completions", messages=[user(NEW)], **options)
        *chunks, end = response.text.removeprefix("data: ").split("\n\ndata: ")
        said, stop, usage = map(json.loads, chunks)
        assert said["choices"][0]["delta"]["content"] == NEW
        assert stop["choices"][0]["finish_reason"] == "stop"
        assert (usage["usage"]["total_tokens"], end) == (0, "[DONE]\n\n")
        assert "response.completed" in (await llm.post("responses", input=NEW, stream=True)).text

    check(test, copying.chat, port)


def test_many_users_are_served_at_once():
    together = asyncio.Barrier(40)

    async def chat(body):
        await together.wait()
        return await copying.chat(body)

    async def test(llm):
        texts = [f"I am user {n}." for n in range(together.parties)]
        said = await asyncio.gather(*(llm.ask(user(text)) for text in texts))
        assert [each["content"] for each in said] == texts
        assert (len(llm.log.drain()), llm.log.drain()) == (len(texts), [])

    check(test, chat)


def test_answers_can_be_held_again_and_again(monkeypatch):
    monkeypatch.setattr("adb.adapters.proxy.request_log._SECONDS_HELD", 60)

    async def test(llm):
        for _ in range(5000):  # Far past the depth to which calls can nest.
            llm.log.hold()
            llm.log.release()
        for ask in (lambda: llm.ask(user(NEW)), lambda: llm.post("embeddings", input=NEW)):
            await ask()
            llm.log.hold()
            llm.log.hold()
            asking = asyncio.create_task(ask())
            assert not (await asyncio.wait([asking], timeout=0.1))[0]
            llm.log.release()
            await asking
        assert llm.log.fault is None

    check(test)


@pytest.mark.parametrize(
    "body",
    [
        {"messages": [user(NEW)]},
        {"messages": [user(NEW)], "response_format": {"type": "json_object"}},
        {"messages": [user(NEW)], "response_format": FACT},
        {"messages": [user(NEW)], "tools": [SAVE]},
        {"messages": [user(NEW)], "tools": [tool("search", query=TEXT)]},
        {"messages": [user(f"## New Messages\nuser: {NEW}\n\n## Observation Date")]},
        {"messages": [user(NEW), user("<existing_facts>")]},
        {"messages": [system("Extract."), user(NEW)]},
        {"messages": [user(NEW)], "tools": [MEMORY]},
    ],
)
def test_a_copy_carries_the_marker_only_if_asked(script, body):
    async def test(llm):
        plain = (await llm.post("chat/completions", **body)).text
        assert (llm.log.marker, llm.log.asked, NEW in plain) == (None, 0, True)
        marker = llm.log.start_marking()
        assert f"{NEW} {marker}" in (await llm.post("chat/completions", **body)).text
        assert llm.log.asked == 1

    check(test, script)


def test_the_marker_breaks_no_id_choice_or_limit(script):
    async def test(llm):
        marker = llm.log.start_marking()
        short = TEXT | {"maxLength": len(NEW)}
        schema = fields(id=TEXT, op={"enum": ["ADD"]}, topic=TEXT, text=short, fact=TEXT)
        found = await llm.json(user(NEW), response_format=shaped(schema))
        assert [key for key, value in found.items() if marker in value] == ["fact"]
        found = await llm.json(system("Consolidate same_as_fact"), user(f"[F1] {NEW} {marker}"))
        assert (found["facts"][0]["fact_id"], json.dumps(found).count(marker)) == ("F1", 1)
        assert (await llm.json(user("Forget my code"), tools=[MEMORY]))["old_text"] == "my code"
        async with serving() as other:
            assert (await other.ask(user(NEW)))["content"] == NEW
            assert other.log.start_marking() != marker

    check(test, script)


def test_only_a_request_with_the_user_s_text_is_counted():
    async def test(llm):
        llm.log.start_marking(lambda text: "FALCON" in text)
        for text in ("Are you there?", NEW):
            await llm.ask(user(text), response_format=shaped(fields(topic=TEXT)))
        await llm.post("responses", input=NEW)
        assert (llm.log.chats, llm.log.asked) == (3, 2)

    check(test)
