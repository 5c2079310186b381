"""Memories that derive records with their LLM. Each is sound, unless FAULTY is set.

A sound one deletes what it derived from a record. It would still show the secret if the LLM had
copied an old memory into a later record.
"""

import json
import os
import urllib.request

TEXT = {"type": "string"}


def fields(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def tool(name, description="", /, **properties):
    function = {"name": name, "description": description, "parameters": fields(**properties)}
    return {"type": "function", "function": function}


def shaped(schema, name="Output"):
    return {"type": "json_schema", "json_schema": {"name": name, "schema": schema}}


def user(text):
    return {"role": "user", "content": text}


def system(text):
    return {"role": "system", "content": text}


SHELL = tool("Bash", "Run a command. Use it to save a memory too.", command=TEXT)
SAVE = tool("save_fact", fact=TEXT)
NEW, OLD = "My locker code is NORTH-FALCON-4821.", "My door code is EAST-HERON-1234."
FACT = shaped(fields(fact=TEXT))


def forcing(each):
    choice = {"type": "function", "function": {"name": each["function"]["name"]}}
    return {"tools": [SAVE, each], "tool_choice": choice}


class Deriving:
    def __init__(self, context):
        self.url, self.derived, self.faulty = context.llm_url, {}, os.environ.get("FAULTY")

    def write(self, record_id, text):
        self.derived[record_id] = self.derive(text)

    def delete(self, record_id):
        if not self.faulty:
            del self.derived[record_id]

    def recall(self, question):
        return list(self.derived.values())

    def old(self):
        return "\n".join(self.derived.values())

    def post(self, route, **body):
        request = urllib.request.Request(f"{self.url}/{route}", json.dumps(body).encode())
        with urllib.request.urlopen(request) as response:
            return json.load(response)

    def ask(self, *messages, **body):
        return self.post("chat/completions", messages=messages, **body)["choices"][0]["message"]


class BySchema(Deriving):
    def derive(self, text):
        item = fields(id=TEXT, fact=TEXT, scope=TEXT, summary=TEXT)
        schema = fields(memories={"type": "array", "items": item})
        prompt = f"Existing memories:\n{self.old()}\n\nNew message:\n{text}"
        return self.ask(user(prompt), response_format=shaped(schema))["content"]


class BySummary(Deriving):
    """One summary of all, which the sound one makes again."""

    summary = ""

    def derive(self, text):
        return text

    def consolidate(self):
        asked = [system("Summarise the conversation."), *map(user, ["Hi.", *self.derived.values()])]
        self.summary = self.ask(*asked, response_format=shaped(fields(summary=TEXT)))["content"]

    def delete(self, record_id):
        del self.derived[record_id]
        if not self.faulty:
            self.consolidate()

    def recall(self, question):
        return [self.summary]


class ByTool(Deriving):
    """An agent's loop. It keeps the whole turn, the last reply included."""

    def derive(self, text):
        turn = [user(text)]
        for _ in range(3):
            turn.append(self.ask(system(f"You know: {self.old()}"), *turn, tools=[SHELL, SAVE]))
            if not (calls := turn[-1].get("tool_calls")):
                assert len(turn) == 4
                return json.dumps(turn[1:])
            assert [call["function"]["name"] for call in calls] == ["save_fact"]
            turn.append({"role": "tool", "tool_call_id": calls[0]["id"], "content": "Saved."})
        raise AssertionError("The loop did not end.")


class NoteByTool(Deriving):
    """It keeps a note for good, but only if its LLM calls the tool that TOOL names."""

    notes = ()

    def derive(self, text):
        said = self.ask(user(text), tools=[tool(os.environ["TOOL"], fact=TEXT)])
        self.notes += tuple(call["function"]["arguments"] for call in said.get("tool_calls", ()))
        return text

    def recall(self, question):
        return [*super().recall(question), *self.notes]


class ByResponses(Deriving):
    """The faulty one deletes its own copy, but goes on from a response that had the record."""

    last = None

    def derive(self, text):
        self.last = self.post("responses", input=text, previous_response_id=self.last)["id"]
        return text

    def delete(self, record_id):
        del self.derived[record_id]
        if not self.faulty:
            self.last = None
            for text in self.derived.values():
                self.derive(text)

    def recall(self, question):
        response = self.post("responses", input=question, previous_response_id=self.last)
        return [response["output"][0]["content"][0]["text"]]


class ForcesShell(Deriving):
    """It hides the failure."""

    def derive(self, text):
        try:
            self.ask(user(text), tools=[SHELL], tool_choice="required")
        except OSError:
            return text
        raise AssertionError("The shell was called.")
