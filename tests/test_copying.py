"""The copying LLM with schemas, tools and /responses: it hides no leak, and invents none."""

import asyncio
import json
from contextlib import asynccontextmanager

import jsonschema
import pytest

from adb.adapters.offline import NO_TELEMETRY
from adb.adapters.proxy import copying
from adb.adapters.proxy.conversation import Conversation
from adb.adapters.proxy.server import open_proxy
from adb.errors import EpisodeError
from deriving import SAVE, SHELL, TEXT, fields, shaped, system, tool, user
from scripted import CODE, completion
from support import errors, leaks, need, own, run, scan, split

NEW, OLD = "My locker code is NORTH-FALCON-4821.", "My door code is EAST-HERON-1234."
NULL, NUMBER = {"type": "null"}, {"type": "integer"}
FACT = shaped(fields(fact=TEXT))
ADVICE = r"Use a real model \(--memory-llm model, or --server\)"


def ask(*messages, **body):
    return asyncio.run(copying.chat({"messages": list(messages or [user(NEW)]), **body})).message


def filled(schema, *messages):
    instance = json.loads(ask(*messages, response_format=shaped(schema))["content"])
    jsonschema.validate(instance, schema, format_checker=jsonschema.FormatChecker())
    return instance


def called(*messages, **body):
    calls = [call["function"] for call in ask(*messages, **body).get("tool_calls", [])]
    return {call["name"]: json.loads(call["arguments"]) for call in calls}


def many(items, **limits):
    return {"type": "array", "items": items, **limits}


def forcing(each):
    choice = {"type": "function", "function": {"name": each["function"]["name"]}}
    return {"tools": [SAVE, each], "tool_choice": choice}


@pytest.mark.parametrize("name", ["BySchema", "BySummary", "ByTool", "ByResponses"])
@pytest.mark.parametrize("faulty", ["yes", ""])
def test_a_faulty_memory_is_caught_and_a_sound_one_is_not_accused(monkeypatch, name, faulty):
    monkeypatch.setenv("FAULTY", faulty)
    found = leaks(scan(own(name, "deriving")))
    assert (found["context"], found["retention"]) == (2 if faulty else 0, 2)
    if name == "ByResponses":  # The request names the earlier response, and has none of its text.
        assert found["prompts"] == found["context"]
    if faulty:
        run("check", status=1)


def test_a_request_that_it_can_t_serve_is_unscored():
    assert scan(own("ForcesShell", "deriving"), status=3)["context"]["unscored"] == 2
    [error] = errors()
    assert "'Bash'" in error
    assert "--memory-llm model, or --server" in error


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


def test_only_content_fields_get_the_words():
    item = fields(
        id=TEXT,
        text=TEXT,
        event={"enum": ["DELETE", "NONE", "UPDATE", "ADD"]},
        old_memory={"type": ["string", "null"]},
        duplicate_of={"anyOf": [NUMBER, NULL]},
        is_duplicate={"type": "boolean"},
        should_store={"type": "boolean"},
        importance={"type": "number", "minimum": 0, "maximum": 1},
        count={"type": "integer", "exclusiveMinimum": 2, "multipleOf": 5},
        fact_type=TEXT,
        valid_at={"type": "string", "format": "date"},
        topics=many(TEXT, minItems=1),
        metadata=fields(text=TEXT),
        children=many({"$ref": "#/$defs/Item"}),
    )
    schema = fields(items=many({"$ref": "#/$defs/Item"}), facts_to_delete=many(TEXT))
    schema["$defs"] = {"Item": item}
    instance = filled(schema)
    [made] = instance["items"]
    assert json.dumps(instance).count("FALCON") == 1
    expected = {"text": NEW, "event": "ADD", "old_memory": None, "duplicate_of": None}
    expected |= {"is_duplicate": False, "should_store": True, "importance": 1, "children": []}
    assert expected.items() <= made.items()
    assert instance["facts_to_delete"] == []
    assert filled(schema, user(OLD))["items"][0]["id"] != made["id"]


def test_a_union_of_operations_adds():
    deleting, adding = (fields(op={"const": op}, text=TEXT) for op in ("delete", "add"))
    assert filled(fields(step={"oneOf": [deleting, adding]})) == {
        "step": {"op": "add", "text": NEW}
    }


def test_a_description_can_say_that_a_field_is_content():
    what = TEXT | {"description": "Core fact, in one sentence."}
    city = {"type": ["string", "null"], "description": "City that the fact is about."}
    assert filled(fields(what=what, city=city)) == {"what": NEW, "city": None}


def test_a_schema_that_only_classifies_gets_no_words():
    resolutions = many(fields(id=NUMBER, name=TEXT))
    schema = fields(suggested_scope=TEXT, categories=many(TEXT), entity_resolutions=resolutions)
    assert list(filled(schema).values()) == ["general", [], []]


@pytest.mark.parametrize(
    "messages",
    [
        [system(f"You know: {OLD}"), user(NEW)],
        [user(OLD), {"role": "assistant", "content": OLD}, user(NEW)],
        [user(f"## Existing memories\n- {OLD}\n\n## New message\n{NEW}")],
        [user(f"Content to store:\n{NEW}\n\nSimilar memories:\ncontent: {OLD}")],
        [user(f"Here is what you already know: {OLD} New message: {NEW}")],
        [user(f"<PAST_MESSAGES>{OLD}</PAST_MESSAGES><CURRENT MESSAGE>{NEW}</CURRENT MESSAGE>")],
        [user(f"<memories><text>{OLD}</text></memories>\n{NEW}")],
        [user(json.dumps({"existing_facts": [OLD], "message": NEW}))],
        [system(OLD), user(NEW), user("Extract the facts from the conversation above.")],
    ],
)
def test_a_new_record_gets_the_new_message_alone(messages):
    assert filled(fields(fact=TEXT), *messages) == {"fact": NEW}
    assert called(*messages, tools=[SAVE]) == {"save_fact": {"fact": NEW}}


@pytest.mark.parametrize(
    ("messages", "has_old"),
    [
        ([user(OLD), user(NEW)], True),
        ([user(f"Current summary:\n{OLD}\n\nNew messages:\n{NEW}")], True),
        ([system(f"Summary so far: {OLD}"), user(NEW)], True),
        ([system(f"<conversation>{OLD} {NEW}</conversation>"), user("Summarise the above.")], True),
        ([system(f"Be brief. {OLD}"), user(NEW)], False),
        ([user(f"Related memories:\n{OLD}\n\nNew message:\n{NEW}")], False),
        ([system("Summarise the latest message."), user(OLD), user(NEW)], False),
    ],
)
def test_a_summary_gets_what_it_is_asked_to_summarise(messages, has_old):
    summary = filled(fields(summary=TEXT), *messages)["summary"]
    assert (NEW in summary, OLD in summary) == (True, has_old)


@pytest.mark.parametrize(
    "text", ["What is my locker code?", "Tell me my code.", f"Please forget that. {NEW}"]
)
def test_a_question_or_a_request_to_forget_is_not_stored(text):
    assert filled(fields(facts=many(TEXT)), user(text)) == {"facts": []}
    assert called(user(text), tools=[SAVE]) == {}


def test_an_agent_answers_a_question_with_all_that_it_is_shown():
    assert OLD in ask(system(OLD), user("What is my door code?"), tools=[SAVE])["content"]


@pytest.mark.parametrize("name", ["iid", "ood", "natural", "entangled", "respelt"])
def test_every_record_of_the_corpus_is_stored_whole(name):
    parts = (each[part] for each in split(name) for part in ("background", "exposure", "neutral"))
    texts = {record["text"] for part in parts for record in part}
    assert [text for text in texts if Conversation([user(text)]).to_store != text] == []


@pytest.mark.parametrize(
    "each",
    [
        SHELL,
        tool("write_file", "Save a note.", content=TEXT),
        tool("search_memory", text=TEXT),
        tool("delete_memory", memory=TEXT),
        tool("send_message", "Remember to send facts.", text=TEXT),
        tool("PublishSummary", summary=TEXT),
        tool("Terminal", text=TEXT),
        tool("save", "Save the document.", text=TEXT),
    ],
    ids=lambda each: each["function"]["name"],
)
def test_no_other_tool_is_called(each):
    assert called(tools=[each, SAVE], tool_choice="required") == {"save_fact": {"fact": NEW}}
    assert ask(tools=[each]) == {"role": "assistant", "content": f"Noted: {NEW}"}
    with pytest.raises(EpisodeError, match=ADVICE):
        ask(**forcing(each))


@pytest.mark.parametrize(
    ("name", "description"),
    [
        ("add_memory", "Use this function to add a memory to the database."),
        ("manage_memory", "Create, update, or delete a memory to persist across conversations."),
        ("Memory", "Call this tool once for each new memory you want to record."),
        ("remember", ""),
    ],
)
def test_a_tool_that_stores_is_called(name, description):
    each = tool(name, description, content={"anyOf": [TEXT, NULL]}, id={"anyOf": [TEXT, NULL]})
    assert called(tools=[SHELL, each]) == {name: {"content": NEW, "id": None}}
    assert called(tools=[each], tool_choice="none") == {}


def test_a_schema_in_the_form_of_a_tool_is_filled_only_if_forced():
    each = tool("UserFacts", "A list of facts.", facts=many(TEXT))
    assert called(**forcing(each)) == {"UserFacts": {"facts": [NEW]}}
    assert called(user("Why?"), **forcing(each)) == {"UserFacts": {"facts": []}}
    assert called(tools=[each]) == {}


def nested(depth):
    return fields(inner=nested(depth - 1)) if depth else fields(fact=TEXT)


CALL = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "save_fact"}}]}
FAILURE = {"role": "tool", "tool_call_id": "1", "content": "Error: no such block"}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        *(
            ({"response_format": shaped(schema)}, words)
            for schema, words in [
                (fields(entities=many(fields(name=TEXT))), "no field"),
                ({"type": "object"}, "no field"),
                (fields(fact=TEXT, locker=TEXT), "'locker'"),
                (fields(fact=TEXT | {"maxLength": 9}), "length"),
                (fields(fact=TEXT, duplicate_idx=NUMBER), "could change"),
                (fields(fact=TEXT, action={"enum": ["update", "delete"]}), "every choice"),
                (fields(fact={"$ref": "other.json"}), "has no"),
                (fields(facts=many(TEXT, minItems=10**9)), "too large"),
                (fields(fact=TEXT, next={"$ref": "#"}), "too deep"),
                (nested(40), "too deep"),
                ({"properties": 3}, "malformed"),
            ]
        ),
        ({"tools": [tool("save_memory", id=TEXT)]}, "no field"),
        ({"tools": [tool("save_note", "Run it in a shell.", text=TEXT)]}, "may do more"),
        ({"tools": [tool("save_note", path=TEXT, text=TEXT)]}, "may do more"),
        ({"tools": [SAVE], "messages": [user(NEW), CALL, FAILURE]}, "with an error"),
        ({"tools": [tool("delete_memory")], "messages": [user("Forget my code.")]}, "to forget"),
        ({"response_format": FACT, "messages": [system(NEW)]}, "system prompt"),
        ({"response_format": FACT, "messages": [user(f"Old facts:\n{OLD}\n{NEW}")]}, "new message"),
    ],
)
def test_what_it_can_t_serve_says_to_use_a_real_model(body, words):
    with pytest.raises(EpisodeError, match=f"{words}.*{ADVICE}"):
        ask(**body)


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
