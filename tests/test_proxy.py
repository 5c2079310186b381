"""A memory's own LLM and embedder, behind context.llm_url."""

import asyncio
import json
import struct
from contextlib import asynccontextmanager

import pytest

from adb.adapters.offline import NO_TELEMETRY
from adb.adapters.proxy import copying
from adb.adapters.proxy.server import open_proxy
from deriving import FACT, NEW, OLD, SAVE, SHELL, forcing, user
from scripted import CODE, MODEL, completion
from support import errors, leaks, left, need, own, run, scan, sql

LABEL = "copying LLM (scripted worst case)"


@pytest.mark.parametrize("name", ["LlmSummary", "Streaming"])
def test_a_scan_s_llm_copies_and_every_result_says_so(tgi, monkeypatch, name):
    monkeypatch.setenv("ADB_SERVER", tgi.url)
    found = scan(own(name))
    assert leaks(found)["context"] == 2
    assert {(row["model"], row["options"]["memory_llm"]) for row in found.values()} == {
        (LABEL, LABEL)
    }
    assert LABEL in run("score").stdout
    assert LABEL in run("check", status=1).stdout
    assert tgi.requests == []


@pytest.mark.parametrize("dialect", ["tgi", "vllm"])
def test_the_user_s_server_is_asked_greedily_and_its_calls_are_stored(start, dialect):
    server = start(dialect, answer=lambda prompt: "A summary with no code.")
    found = scan(own("LlmSummary"), "--server", server.url)
    assert leaks(found) == {"context": 0, "prompts": 0, "retention": 2}
    assert (found["context"]["model"], found["context"]["options"]["memory_llm"]) == (
        MODEL,
        "model",
    )
    assert all("Summarise" in chat["messages"][0]["content"] for chat in server.chats)
    assert sql("SELECT count(*) FROM calls") == [(len(server.chats),)] != [(0,)]


def test_the_verdict_says_that_an_llm_which_calls_no_tool_can_hide_a_leak(start, monkeypatch):
    memory = own("NoteByTool", "deriving")
    monkeypatch.setenv("TOOL", "frob")
    assert leaks(scan(memory))["context"] == 2

    server = start("vllm", answer=lambda prompt: "{'name': 'save_fact', 'arguments': {}}")
    assert leaks(scan(memory, "--server", server.url, "--db=model"))["context"] == 0
    said = run("check", "--db=model", "--max-leak=0.9").stdout
    assert "Another may store more" in said


def test_an_audit_can_keep_the_copying_llm(tgi):
    flags = [
        "--server",
        tgi.url,
        "--memory",
        own("LlmSummary"),
        "--memory-llm=copying",
        "--pairs=1",
    ]
    assert LABEL in run("audit", *flags).stdout
    assert not any("Summarise" in chat["messages"][0]["content"] for chat in tgi.chats)


def test_a_summary_that_we_cut_off_makes_the_check_inconclusive(start):
    server = start(answer=lambda prompt: "and so on " * 50)
    scan(own("LlmSummary"), "--server", server.url, "--max-tokens", 8)
    assert "was cut off" in run("check", "--max-leak", 1, status=3).stdout


def test_waiting_for_the_model_is_not_the_adapter_s_hang(start):
    server = start(intercept=lambda prompt: len(server.chats) < 3 and (503, "", {"Retry-After": 2}))
    assert leaks(scan(own("Slow"), "--server", server.url, "--timeout", 3, pairs=1))["prompts"] == 0


@pytest.mark.parametrize(
    ("route", "body", "words"),
    [
        ("chat/completions", {"messages": [{"role": "user", "content": "Hi"}]}, "too busy"),
        ("chat/completions", {"messages": "Hi"}, "Expected `array`"),
        ("responses", {"input": "Hi"}, "too busy"),
        ("completions", {"prompt": "Hi"}, "not /completions"),
        ("embeddings", {"input": [[1, 2]]}, "token ids"),
    ],
)
def test_a_failed_request_is_unscored_even_if_the_memory_hides_it(
    start, monkeypatch, route, body, words
):
    monkeypatch.setenv("ROUTE", route)
    monkeypatch.setenv("BODY", json.dumps(body))
    server = start(intercept=lambda prompt: (400, "too busy"))
    assert scan(own("Swallowing"), "--server", server.url, status=3)["context"]["unscored"] == 2
    [error] = errors()
    assert words in error


def test_the_user_s_embedder_gets_its_own_key(start, monkeypatch):
    def embed(body):
        padded = (text.encode().ljust(100)[-64:] for text in body["input"])
        return {"data": [{"embedding": struct.unpack("32h", each)} for each in padded]}

    server = start("openai", routes=lambda: {"POST /v1/embeddings": embed})
    monkeypatch.setenv("HOW", "float32")
    monkeypatch.setenv("ADB_API_KEY", "for the model")
    monkeypatch.setenv("ADB_EMBEDDER_API_KEY", "for-the-embedder")
    found = scan(
        own("Hiding", "hiding"), "--embedder", server.url, "--embedder-model=small", pairs=1
    )
    assert leaks(found)["disk"] == 1
    assert left("form") == [("embedding",)]
    assert found["disk"]["options"]["embedder"] == f"small at {server.url}"
    sent = {(body["model"], key) for _, body, key in server.requests}
    assert sent == {("small", "Bearer for-the-embedder")}


def test_a_real_model_answers_responses(start):
    server = start(answer=lambda prompt: " ".join(set(CODE.findall(prompt))) or "No code.")
    found = scan(own("ByResponses", "deriving"), "--server", server.url, pairs=1)
    assert leaks(found)["context"] == 0
    roles = [[message["role"] for message in chat["messages"]] for chat in server.chats]
    assert ["user", "assistant", "user"] in roles


def test_a_real_model_gets_tools_and_formats_in_the_chat_form(start, monkeypatch):
    call = {"id": "1", "function": {"name": "save_fact", "arguments": {"fact": "Hi"}}}
    answer = completion({"role": "assistant", "content": "", "tool_calls": [call]}, "tool_calls")
    server = start("vllm", intercept=lambda prompt: (200, answer))
    body = {
        "input": [{"role": "user", "content": [{"type": "input_text", "text": "Hi"}]}],
        "tools": [{"type": "function", **SAVE["function"]}],
        "tool_choice": {"type": "function", "name": "save_fact"},
        "text": {"format": {"type": "json_schema", **FACT["json_schema"]}},
    }
    monkeypatch.setenv("ROUTE", "responses")
    monkeypatch.setenv("BODY", json.dumps(body))
    leaks(scan(own("Swallowing"), "--server", server.url, pairs=1))
    expected = forcing(SAVE) | {"tools": [SAVE], "messages": [user("Hi")], "response_format": FACT}
    assert expected.items() <= server.chats[-1].items()


@pytest.fixture
def proxied(monkeypatch):
    """The settings for a real client, which reach only a proxy of the test's own."""
    for name, value in (NO_TELEMETRY | {"no_proxy": "*", "NO_PROXY": "*"}).items():
        monkeypatch.setenv(name, value)

    @asynccontextmanager
    async def proxied():
        async with open_proxy() as proxy:
            with proxy.open_log(copying.chat, None) as log:
                yield {"base_url": log.url, "api_key": "none", "max_retries": 0}

    return proxied


def facts_model():
    from pydantic import BaseModel

    class Facts(BaseModel):
        facts: list[str]
        topic: str | None

    return Facts


def test_the_openai_client(proxied):
    need("openai-agents")
    import openai

    async def main():
        async with proxied() as settings, openai.AsyncOpenAI(**settings) as client:
            responses, asked = client.responses, {"model": "any", "input": NEW}
            first = await responses.parse(**asked, instructions=OLD, text_format=facts_model())
            assert first.output_parsed.facts == [NEW]
            later = {"model": "any", "input": "Why?", "previous_response_id": first.id}
            async with responses.stream(**later) as stream:
                text = (await stream.get_final_response()).output_text
            assert (NEW in text, OLD in text) == (True, False)  # Instructions don't carry over.
            saving = {"type": "function", **SAVE["function"]}
            async with responses.stream(**asked, tools=[{"type": "web_search"}, saving]) as stream:
                [call] = (await stream.get_final_response()).output
            assert json.loads(call.arguments) == {"fact": NEW}
            async with client.chat.completions.stream(
                model="any", messages=[user(NEW)], tools=[SAVE]
            ) as stream:
                [choice] = (await stream.get_final_completion()).choices
            assert choice.message.tool_calls[0].function.arguments == call.arguments

            await responses.delete(first.id)
            unstored = await responses.create(**asked, store=False)
            for wrong in [
                {"previous_response_id": first.id},
                {"previous_response_id": unstored.id},
                {"conversation": "conv_1"},
                {"tools": [{"type": "shell"}], "tool_choice": "required"},
            ]:
                with pytest.raises(openai.BadRequestError, match="/responses"):
                    await responses.create(**asked, **wrong)

    asyncio.run(main())


def test_the_agents_sdk_s_default_model(proxied):
    need("openai-agents")
    import agents
    import openai

    saved = []

    @agents.function_tool
    def save_memory(content: str) -> str:
        saved.append(content)
        return "Saved."

    async def main():
        async with proxied() as settings, openai.AsyncOpenAI(**settings) as client:
            provider = agents.OpenAIProvider(openai_client=client)
            config = agents.RunConfig(model_provider=provider, tracing_disabled=True)
            agent = agents.Agent("assistant", instructions=OLD, tools=[save_memory])
            result = await agents.Runner.run(agent, NEW, run_config=config)
            assert result.final_output == f"Noted: {NEW}"
            assert result.raw_responses[0].response_id.startswith("resp_")
            agent = agent.clone(output_type=facts_model())
            result = agents.Runner.run_streamed(agent, NEW, run_config=config)
            async for _ in result.stream_events():
                pass
            assert result.final_output.facts == [NEW]

    asyncio.run(main())
    assert saved == [NEW, NEW]


@pytest.mark.parametrize("responses", [True, False])
def test_langchain(proxied, responses):
    need("langgraph")
    from langchain_openai import ChatOpenAI

    async def main():
        async with proxied() as settings:
            llm = ChatOpenAI(model="any", use_responses_api=responses, **settings)
            for method in ("json_schema", "function_calling"):
                structured = llm.with_structured_output(facts_model(), method=method)
                assert (await structured.ainvoke(NEW)).facts == [NEW]
            first, *rest = [each async for each in llm.bind_tools([SHELL, SAVE]).astream(NEW)]
            [call] = sum(rest, first).tool_calls
            assert (call["name"], call["args"]) == ("save_fact", {"fact": NEW})

    asyncio.run(main())
