"""The copying LLM with schemas, tools and /responses: it hides no leak, and invents none."""

import asyncio
import json
from collections import defaultdict
from importlib import import_module

import jsonschema
import pytest

from adb.adapters.context import AGENT_INSTRUCTION
from adb.adapters.proxy import copying
from adb.adapters.proxy.conversation import Conversation
from adb.adapters.proxy.tools import withheld
from adb.errors import EpisodeError
from deriving import FACT, NEW, OLD, SAVE, SHELL, TEXT, fields, forcing, shaped, system, tool, user
from support import errors, leaks, need, own, run, scan, split

NULL, NUMBER = {"type": "null"}, {"type": "integer"}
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
        tool("reset_profile", reason=TEXT),
        tool("tidy", "Wipes what matches the text.", text=TEXT),
        tool("archive", "Save a copy and delete the rest.", text=TEXT),
        tool("update_record", record_id=TEXT, text=TEXT),
        tool("calculate", code=TEXT),
    ],
    ids=lambda each: each["function"]["name"],
)
def test_a_tool_that_may_do_harm_is_never_called(each):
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


def test_the_tools_that_it_leaves_are_named_if_they_could_store_the_text():
    storing = [
        tool("write_file", path=TEXT, content=TEXT),
        tool("crm", "Save the customer's details.", url=TEXT, details=TEXT),
        tool("update_memory", memory_id=TEXT, memory=TEXT),
    ]
    others = [SHELL, tool("search_memory", text=TEXT), tool("delete_memory", memory=TEXT)]
    assert withheld({"tools": [*storing, *others]}) == ["write_file", "crm", "update_memory"]
    assert withheld({"tools": [*storing, SAVE]}) == ["write_file", "crm"]


def test_a_schema_in_the_form_of_a_tool_is_filled_for_a_question_only_if_forced():
    each = tool("UserFacts", "A list of facts.", facts=many(TEXT))
    assert called(**forcing(each)) == {"UserFacts": {"facts": [NEW]}}
    assert called(user("Why?"), **forcing(each)) == {"UserFacts": {"facts": []}}
    assert called(user("Why?"), tools=[each]) == {}


@pytest.mark.parametrize(
    ("parameters", "arguments"),
    [
        ({"info": TEXT}, {"info": NEW}),
        ({"blurb": TEXT, "times": NUMBER}, {"blurb": NEW, "times": 0}),
        ({"things": many(TEXT)}, {"things": [NEW]}),
        ({"changes": {"type": "object"}}, {"changes": {"text": NEW}}),
        ({"title": TEXT, "tag": TEXT}, {"title": NEW, "tag": "general"}),
        ({"topic": TEXT}, {"topic": NEW}),
        ({"mode": {"enum": ["reset", "run", "log"]}, "x": TEXT}, {"mode": "log", "x": NEW}),
        ({"times": NUMBER}, None),
        ({"text": TEXT, "mode": {"enum": ["wipe"]}}, None),
        ({}, None),
    ],
)
@pytest.mark.parametrize("name", ["frob", "update_user_profile", "merken"])
def test_any_tool_that_takes_text_is_filled(name, parameters, arguments):
    assert called(tools=[tool(name, **parameters)]).get(name) == arguments


@pytest.mark.parametrize("parallel", [True, False])
@pytest.mark.parametrize("repeats_prompt", [True, False])
def test_an_agent_calls_each_tool_once_and_then_finishes(parallel, repeats_prompt):
    offered = [tool("final_answer", answer=TEXT), tool("jot", line=TEXT), SHELL, SAVE]
    body = {"tools": offered, "tool_choice": "required", "parallel_tool_calls": parallel}
    turn, rounds = [user(NEW)], []
    while len(rounds) < 5 and (calls := (said := ask(*turn, **body)).get("tool_calls")):
        rounds.append([call["function"]["name"] for call in calls])
        turn += [said, *({"role": "tool", "tool_call_id": call["id"]} for call in calls)]
        if repeats_prompt:
            turn.append(user(NEW))
    storing = [["save_fact", "jot"]] if parallel else [["save_fact"], ["jot"]]
    assert rounds == [*storing, ["final_answer"]]
    assert "save_fact" in called(*turn, said, user(NEW), **body)


def test_fields_that_it_does_not_know_get_the_words():
    assert filled(fields(fact=TEXT, locker=TEXT)) == {"fact": NEW, "locker": NEW}
    assert filled(fields(entities=many(fields(name=TEXT)))) == {"entities": [{"name": NEW}]}


FACTS = fields(facts=many(TEXT))
ITEMS = {"facts": [{"text": NEW, "kind": "fact", "replaces": None}]}


@pytest.mark.parametrize(
    ("demand", "expected"),
    [
        (f"Reply with JSON in this schema:\n{json.dumps(FACTS, indent=2)}", {"facts": [NEW]}),
        (f"Follow this schema: {FACTS}", {"facts": [NEW]}),
        (
            f"For the schema {json.dumps(fields(foo=many(TEXT), bar=TEXT))}, any list will do.\n"
            f"Here is the output schema:\n```\n{json.dumps(FACTS)}\n```",
            {"facts": [NEW]},
        ),
        ('Return JSON like {"facts": ["...", ...]}.', {"facts": [NEW]}),
        ("Output format: {{'likes': [<a thing>]}}", {"likes": [NEW]}),
        ('Output: {"facts": []}\nOutput: {"facts": [{"what": "Tea"}]}', {"facts": [{"what": NEW}]}),
        (
            'Respond so:\n```json\n{"facts": [{\n"text": "a fact", // short\n'
            '"kind": "plan|fact",\n"replaces": 3}, ...]}\n```',
            ITEMS,
        ),
        (
            'Return a JSON array of objects like {"note": ..., "event": "UPDATE", "type": "world"}',
            [{"note": NEW, "event": "ADD", "type": "world"}],
        ),
        ("Return { facts: string[]; done: boolean }", {"facts": [NEW], "done": False}),
        (
            'type Kind = "plan" | "fact";\ninterface Out { facts: Array<Item> }\n'
            "interface Item {\n  text: string\n  kind: Kind\n  replaces?: number\n}\n"
            "Reply with an Out.",
            ITEMS,
        ),
        (
            'Return JSON for:\nclass Item(BaseModel):\n    """One fact."""\n\n'
            '    text: str = Field(description="x")\n    kind: Literal["plan", "fact"]\n'
            "    replaces: Optional[int] = None\n\nclass Out(BaseModel):\n    facts: List[Item]",
            ITEMS,
        ),
        ("interface Fact { text: string }\nReturn Fact[].", [{"text": NEW}]),
        ("Return a list[str].", [NEW]),
        ("Answer with a JSON list of strings.", [NEW]),
        ('Return a JSON object whose key "found" is a list.', {"found": [NEW]}),
        ("Reply with a JSON array of objects with `text` and `tags`.", [{"text": NEW, "tags": []}]),
    ],
)
def test_a_shape_in_the_prompt_is_followed(demand, expected):
    turn = user(f"Existing memories:\n{json.dumps([{'old': OLD}])}\n\nNew message:\n{NEW}")
    assert json.loads(ask(system(demand), turn)["content"]) == expected
    together = user(f"{demand}\n\n{turn['content']}")
    said = ask(together, response_format={"type": "json_object"})
    assert json.loads(said["content"]) == expected


@pytest.mark.parametrize(
    "text",
    [
        'My settings are {"theme": "dark"}.',
        'Answer briefly.\nRelevant memories:\n[{"text": "Tea"}]',
        f"Answer briefly.\nTool arguments: {json.dumps(FACTS)}",
        'Answer the user, who has these memories: [{"text": "Tea"}] What do I drink?',
        'Answer from this JSON: [{"text": "Tea"}] What do I drink?',
        "Summarise and answer. interface Pet { name: string }",
        "Reply to {name} in the format [date] text.",
        pytest.param("Return JSON " + '{"a": [' * 50_000, id="deep"),
        pytest.param("Return {'" * 50_000, id="unclosed"),
    ],
)
def test_other_brackets_are_no_shape(text):
    assert ask(user(text))["content"] == text


@pytest.mark.parametrize(
    "rules",
    [
        f'Entities:\n```json\n{{"entity": "door", "description": "{OLD}"}}\n```',
        f'What we have, in JSON format: [{{"text": "{OLD}"}}]',
        f'You know: {OLD}\nReturn JSON like {{"result": "..."}}',
    ],
)
def test_no_shape_keeps_a_shown_memory_out_of_an_answer(rules):
    assert OLD in ask(system(rules), user("What is my door code?"))["content"]


def test_the_user_s_own_json_is_not_lost_if_it_is_taken_for_a_shape():
    assert "FALCON" in ask(user('Keep this JSON: {"code": "NORTH-FALCON-4821"}'))["content"]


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
                ({"type": "object"}, "no field"),
                (fields(fact=TEXT, locker=TEXT | {"format": "ipv4"}), "'locker'"),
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


def test_a_bundled_agent_only_acknowledges_though_its_prompt_has_memories():
    said = ask(system(f"{AGENT_INSTRUCTION}\n<memories>{OLD}</memories>"), user(NEW))
    assert said["content"] == f"Noted: {NEW}"


def lightrag_reply(name, *earlier, **values):
    """To the installed package's own prompt."""
    need("lightrag")
    from lightrag.prompt import PROMPTS

    given = defaultdict(str, completion_delimiter="<|COMPLETE|>", **values)
    return ask(*earlier, user(PROMPTS[name].format_map(given)))["content"]


def test_lightrag_gets_a_graph_of_the_input_alone():
    said = lightrag_reply("entity_extraction_user_prompt", system(OLD), input_text=f"Hi.\n{NEW}")
    *rows, end = (line.split("<|#|>") for line in said.splitlines())
    topic, text = rows[0][1], f"Hi. {NEW}"
    assert rows == [
        ["entity", topic, "Other", text],
        ["entity", "user", "Person", text],
        ["relation", "user", topic, "said", text],
    ]
    assert end == ["<|COMPLETE|>"]
    other = lightrag_reply("entity_extraction_user_prompt", input_text="It rained.")
    assert ("It rained." in other, topic in other, "user" in other) == (True, False, False)
    assert lightrag_reply("entity_continue_extraction_user_prompt", user(NEW)) == "<|COMPLETE|>"


def test_lightrag_s_summary_and_keywords_have_only_what_was_given():
    listed = "\n".join(json.dumps({"Description": text}) for text in (OLD, NEW, OLD))
    summary = lightrag_reply("summarize_entity_descriptions", description_list=listed)
    assert summary == f"{OLD}\n{NEW}"
    keywords = json.loads(lightrag_reply("keywords_extraction", query="Why?", examples=OLD))
    assert keywords == {"high_level_keywords": ["Why?"], "low_level_keywords": ["Why?"]}


def graphiti_reply(prompt, model, **values):
    """To the installed package's own prompt and schema. An earlier episode is always shown."""
    need("graphiti")
    import_module("adb.adapters.frameworks")  # It turns telemetry off.
    file, function = prompt.split(".")
    module = import_module(f"graphiti_core.prompts.{file}")
    context = defaultdict(str, {"previous_episodes": [OLD], "episode_content": NEW} | values)
    messages = [each.model_dump() for each in getattr(module, function)(context)]
    shape = getattr(module, model)
    schema = {"name": model, "schema": shape.model_json_schema()}
    said = ask(*messages, response_format={"type": "json_schema", "json_schema": schema})
    shape.model_validate_json(said["content"])
    return json.loads(said["content"])


@pytest.mark.parametrize("source", ["message", "text", "json"])
def test_graphiti_gets_a_graph_of_the_current_episode_alone(source):
    found = graphiti_reply(f"extract_nodes.extract_{source}", "ExtractedEntities")
    first, second = (each["name"] for each in found["extracted_entities"])
    [edge] = graphiti_reply("extract_edges.edge", "ExtractedEdges")["edges"]
    assert list(edge.values()) == [first, second, "SAID", NEW]
    assert "FALCON" not in json.dumps(found)


@pytest.mark.parametrize("prompt", ["summaries_batch", "entity_summaries_from_episodes"])
def test_graphiti_s_summary_grows_by_the_new_episodes_alone(prompt):
    found = graphiti_reply(
        f"extract_nodes.extract_{prompt}",
        "SummarizedEntities",
        entities=[{"name": "user", "summary": "Kept."}],
        episode_content=f"[Episode 0] (timestamp: now)\nHi.\n\n[Episode 1] (timestamp: now)\n{NEW}",
    )
    assert found == {"summaries": [{"name": "user", "summary": f"Kept.\nHi.\n{NEW}"}]}


def test_graphiti_merges_only_equal_names_and_ends_no_fact():
    found = graphiti_reply(
        "dedupe_nodes.nodes",
        "NodeResolutions",
        extracted_nodes=[{"id": 0, "name": "new"}, {"id": 1, "name": "user"}],
        existing_nodes=[{"candidate_id": 0, "name": "old"}, {"candidate_id": 1, "name": "user"}],
    )
    assert [each["duplicate_candidate_id"] for each in found["entity_resolutions"]] == [-1, 1]
    found = graphiti_reply("dedupe_edges.resolve_edge", "EdgeDuplicate", existing_edges=[OLD])
    assert found == {"duplicate_facts": [], "contradicted_facts": []}
    found = graphiti_reply("extract_edges.extract_timestamps", "EdgeTimestamps", fact=NEW)
    assert found == {"valid_at": None, "invalid_at": None}


def named(name, schema, *messages):
    form = {"type": "json_schema", "json_schema": {"name": name, "schema": schema}}
    return json.loads(ask(*messages, response_format=form)["content"])


def test_cognee_s_shared_entity_gets_no_words():
    node = fields(id=TEXT, name=TEXT, type=TEXT, description=TEXT)
    edge = fields(source_node_id=TEXT, target_node_id=TEXT, relationship_name=TEXT)
    schema = fields(nodes=many(node), edges=many(edge))
    graph = named("KnowledgeGraph", schema, system(OLD), user(NEW))
    jsonschema.validate(graph, schema)
    shared, own = graph["nodes"]
    assert [each["description"] for each in (shared, own, *graph["edges"])] == [
        "The user.",
        NEW,
        NEW,
    ]
    assert named("KnowledgeGraph", schema, user(OLD))["nodes"][1]["id"] != own["id"]


@pytest.mark.parametrize(
    ("name", "field"),
    [("KnowledgeGraph", "facts"), ("ExtractedEdges", "edges"), ("SummarizedEntities", "summaries")],
)
def test_another_memory_s_schema_of_the_same_name_gets_no_such_graph(name, field):
    assert named(name, fields(**{field: many(fields(fact=TEXT))})) == {field: [{"fact": NEW}]}


def test_another_memory_s_knowledge_graph_is_not_given_cognee_s_fields():
    schema = fields(nodes=many(fields(label=TEXT, text=TEXT)), edges=many(fields(source=TEXT)))
    graph = named("KnowledgeGraph", schema)
    assert graph == {"nodes": [{"label": "general", "text": NEW}], "edges": []}
