"""Reading recipes, and drafting them from an OpenAPI document."""

import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from adb.errors import InputError
from adb.recipes import BUNDLED, is_recipe, load_recipe
from support import refusal, run

ROOT = Path(__file__).parents[1]
RECIPE = """\
start:
  command: [serve, $port]
  env: {DATA: $folder, MODE: no}
requests:
  write:
    send: POST /notes
    json: {text: $text}
    save: {id: $.id}
  delete: DELETE /notes/$id
  recall:
    - send: GET /notes
      returns: $.notes[*]
"""


def load(text, encoding="utf-8"):
    Path("app.yaml").write_bytes(text.encode(encoding))
    return load_recipe("app.yaml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  command", "  comand", "line 2, start.comand: Unknown key. Did you mean command?"),
        ("[serve, $port]", "serve", "line 2, start.command: It must be a list."),
        ("  command: [serve, $port]\n", "", "line 1, start.command: It is missing."),
        ("$folder", "$foldr", "line 3, start.env.DATA: $foldr has no value here. Did you mean"),
        ("$folder", "$NOT_SET", "line 3, start.env.DATA: The variable NOT_SET is not set."),
        ("$folder", "5$", "line 3, start.env.DATA: Write $$ for a dollar sign"),
        ("$folder", "${folder}", "line 3: It is not YAML"),
        ("  env", "  files: {../x: y}\n  env", "line 3, start.files.../x: It must lie inside"),
        ("POST /notes", "POST notes", "line 6, requests.write.send: It must be a method and a"),
        ("$text", "$question", "line 7, requests.write.json.text: $question has no value here"),
        ("$.id", "id", "line 8, requests.write.save.id: It is not JSONPath"),
        ("{id:", "{Id:", "line 8, requests.write.save.Id: It must be a lower-case name"),
        ("{id:", "{user_id:", "line 8, requests.write.save.user_id: That name already means"),
        ("  delete:", "  delet:", "line 9, requests.delet: It is not standard, nor in"),
        ("  delete:", "  write:", "line 9, requests.write: It is given twice."),
        ("  delete:", "  delete_file:", "line 9, requests.delete_file: It needs upload"),
        ("/notes/$id", "/notes/$key", "line 9, requests.delete.send: $key has no value here"),
        ("DELETE /notes/$id", "7", "line 9, requests.delete: It must be "),
        ("DELETE /notes/$id", "{python: 'no.py:f'}", "line 9, requests.delete.python: There is no"),
        ("DELETE /notes/$id", "{}", "line 9, requests.delete.send: Give either `send` or"),
        ("returns: $.notes[*]", "allow: [401]", "line 12, requests.recall[0].allow[0]: It must be"),
        ("returns: $.notes[*]", "allow: [500]", "must be one of 400, 404, 409, 410, 422."),
        ("returns:", "return:", "line 12, requests.recall[0].return: Unknown key. Did you mean"),
        ("      returns: $.notes[*]\n", "", "line 10, requests.recall: It needs `returns`."),
        ("start:", "url: http://127.0.0.1:1\nstart:", "line 1, url: Give either `start`, or"),
        ("start:", "version: 1.10\nstart:", "line 1, version: It must be text. Put quotes"),
        ("start:", "replies: [{pattern: x}]\nstart:", "line 1, replies[0]: A reply needs exactly"),
        ("start:", "operations: {wipe: {}}\nstart:", "line 1, operations.wipe: `requests` has no"),
        ("start:", "llm_port: 70000\nstart:", "line 1, llm_port: 70000 is greater than"),
        ("  write:", "\twrite:", "line 5: It is not YAML"),
        (RECIPE, "", "is empty"),
        (RECIPE, "- a", "line 1: It must be keys with values."),
        (RECIPE, "a: &a [*a]", "It has over 50,000 values or 40 levels."),
        (RECIPE, "[" * 5000, "is not YAML"),
    ],
    ids=lambda value: value[:30],
)
def test_an_error_names_its_line_and_key(old, new, message):
    assert old in RECIPE
    with pytest.raises(InputError, match=r"^app\.yaml") as error:
        load(RECIPE.replace(old, new))
    assert message in str(error.value)


def test_a_name_can_t_be_both_an_item_s_and_a_user_s():
    with pytest.raises(InputError, match=r"open_user\.save\.id: That name already means"):
        load(RECIPE + "  open_user: {send: POST /users, save: {id: $.id}}")


def test_a_recipe_reads_the_same_however_it_was_saved():
    clean = load(RECIPE).file
    assert clean.start.env["MODE"] == "no"
    assert load(RECIPE.replace("\n", "  \r\n\r\n"), "utf-8-sig").file == clean
    assert load(f"---\n# Notes\n{RECIPE}").file == clean
    assert load(json.dumps(yaml.safe_load(RECIPE.replace(": no}", ": 'no'}")))).file == clean
    with pytest.raises(InputError, match="Save it as UTF-8"):
        load(RECIPE, "utf-16")


@pytest.mark.parametrize(
    ("setting", "is_disposable"),
    [
        ("$folder/db", True),
        ("$SOME_API_KEY", True),
        ("$DATABASE_URL", False),
        ("postgresql://127.0.0.1/real", False),
        ("/var/lib/app", False),
        ("$here/data", False),
    ],
)
def test_only_stores_that_the_run_makes_are_disposable(monkeypatch, setting, is_disposable):
    monkeypatch.setenv("SOME_API_KEY", "a-key")
    monkeypatch.setenv("DATABASE_URL", "postgresql://127.0.0.1/real")
    abilities = load(RECIPE.replace("$folder", f"'{setting}'")).abilities()
    assert abilities.is_disposable is is_disposable
    assert abilities.most_users == 1


@pytest.mark.parametrize("name", ["hermes", "hindsight", "open-webui"])
def test_a_bundled_recipe_is_short_pinned_and_fits_the_published_schema(name):
    assert is_recipe(name)
    text = BUNDLED[name].read_text()
    jsonschema.validate(
        yaml.safe_load(text), json.loads((ROOT / "schemas/recipe.json").read_text())
    )
    assert len(text.splitlines()) <= 90
    recipe = load_recipe(name)
    assert "==" in recipe.file.install.packages[0]
    assert recipe.abilities().is_disposable


NOTE = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Note"}}}}
API = {
    "openapi": "3.1.0",
    "servers": [{"url": "/api"}],
    "components": {
        "schemas": {
            "Note": {
                "required": ["topic"],
                "properties": {"id": {}, "content": {}, "topic": {"$ref": "#/nowhere"}},
            }
        },
        "securitySchemes": {"key": {"type": "apiKey", "in": "header", "name": "X-Key"}},
    },
    "paths": {
        "/notes": {"post": {"requestBody": NOTE, "responses": {"201": NOTE}}, "get": {}},
        "/notes/{note_id}": {"delete": {}, "parameters": []},
        "/notes/search": {"get": {"parameters": [{"name": "q", "in": "query"}]}},
        "/notes/batchDelete": {"post": {}},
        "/me": {"put": {"operationId": "forgetMe"}, "get": {"summary": "List deleted notes"}},
        "/dropdowns": {"post": {"summary": "Add a clearance\n- x: y"}},
    },
}


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_a_draft_lists_the_deletions_and_marks_what_is_unknown(dump):
    Path("api.txt").write_text(dump(API), encoding="utf-8-sig")
    said = run("init", "--openapi", "api.txt").output
    draft = yaml.safe_load(text := Path("app.yaml").read_text())
    deletions = {"DELETE /api/notes/{note_id}", "POST /api/notes/batchDelete", "PUT /api/me"}
    assert set(draft["deletions"]) == deletions
    assert all(each in said for each in deletions)
    assert draft["headers"] == {"X-Key": "${FILL_IN_API_KEY}"}
    assert draft["requests"]["write"] == {
        "send": "POST /api/notes",
        "json": {"content": "$text", "topic": "FILL_IN"},
        "save": {"id": "$.id"},
    }
    assert draft["requests"]["delete"] == {"send": "DELETE /api/notes/$id"}
    assert draft["requests"]["recall"]["query"] == {"q": "$question"}
    assert "line 5, start.command[0]: Replace FILL_IN" in refusal("doctor", "--memory=app.yaml")
    assert "already exists" in refusal("init", "--openapi", "api.txt")
    assert Path("app.yaml").read_text() == text


@pytest.mark.parametrize("text", ["", "[1]", "<html>: : :", '{"paths": 3}', "[" * 5000])
def test_what_is_no_openapi_document_is_refused(text):
    Path("api.json").write_text(text)
    assert "OpenAPI document" in refusal("init", "--openapi", "api.json")
    assert not Path("app.yaml").exists()
