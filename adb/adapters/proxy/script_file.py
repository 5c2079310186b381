"""Scripted replies from a YAML or JSON file."""

import json
from pathlib import Path
from typing import Any

import msgspec
import yaml

from adb.adapters.proxy.script import ScriptedReply
from adb.errors import InputError, at, reading

_MAX_CHARACTERS = 1_000_000


def load_replies(path: Path) -> list[ScriptedReply]:
    """Read a list of replies, alone or under `replies`. An error names its line and key."""
    with reading(path), path.open(encoding="utf-8-sig") as file:
        text = file.read(_MAX_CHARACTERS + 1)
    with at(path):
        if len(text) > _MAX_CHARACTERS:
            raise InputError(f"It is over {_MAX_CHARACTERS:,} characters long.")
        node, entries = _parse(text, path.suffix.lower() == ".json")
        if isinstance(entries, dict) and list(entries) == ["replies"]:
            node, entries = node.value[-1][1], entries["replies"]
        if not entries or not isinstance(entries, list):
            raise InputError("It must hold a list of replies, alone or under `replies`.")
        return [_reply(*each) for each in zip(node.value, entries, strict=True)]


def _parse(text: str, is_json: bool) -> tuple[Any, object]:
    """Return the tree that knows the lines, and the values."""
    try:
        if is_json:  # JSON is YAML, except that it may be indented with tabs.
            values = json.loads(text)
            return yaml.compose(text.replace("\t", " "), yaml.SafeLoader), values
        return yaml.compose(text, yaml.SafeLoader), yaml.safe_load(text)
    except json.JSONDecodeError as error:
        raise InputError(f"line {error.lineno}: It is not JSON: {error.msg}.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"line {line}: It is not YAML: {error.problem}.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"It is not YAML: {error}") from None
    except RecursionError:
        raise InputError("It is nested too deeply.") from None


def _reply(node: yaml.Node, entry: object) -> ScriptedReply:
    if not isinstance(entry, dict):
        raise InputError(f"{_line(node)}: A reply must have keys, such as `contains` and `text`.")
    types = {field.name: field.type for field in msgspec.structs.fields(ScriptedReply)}
    seen = set()
    for key, _ in node.value:
        if key.value == "<<":  # YAML's way to take in another entry's keys.
            continue
        with at(f"{_line(key)}, `{key.value}`"):
            if key.value not in types:
                raise InputError(f"Unknown key. Choose from: {', '.join(types)}.")
            if key.value in seen:
                raise InputError("It is given twice. Start each reply with a dash.")
            seen.add(key.value)
            try:
                msgspec.convert(entry[key.value], types[key.value])
            except msgspec.ValidationError as error:
                raise InputError(f"{error}. If it is text, put it in quotes.") from None
    try:
        return msgspec.convert(entry, ScriptedReply)
    except msgspec.ValidationError as error:
        raise InputError(f"the reply at {_line(node)}: {error}.") from None


def _line(node: yaml.Node) -> str:
    return f"line {node.start_mark.line + 1}"
