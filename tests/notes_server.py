"""An MCP memory server unlike the reference one. It numbers its notes, and hides a deleted one."""

import json
import os
import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("notes", log_level="CRITICAL")
FILE = Path(sys.argv[1])
FAULT = os.environ.get("FAULT")


def load():
    return json.loads(FILE.read_text()) if FILE.exists() else []


def change(number, **values):
    notes = load()
    notes[number] |= values
    FILE.write_text(json.dumps(notes))


@server.tool()
def add(owner: str, body: str) -> str:
    notes = [*load(), {"owner": owner, "body": body, "hidden": False}]
    FILE.write_text(json.dumps(notes))
    return f"Saved as note {len(notes) - 1}."


@server.tool()
def hide(number: int) -> str:
    if FAULT == "error":
        raise ToolError("the notes are locked")
    if FAULT == "words":
        return "Sorry, the notes are locked."
    if FAULT == "exit":
        os._exit(1)
    change(number, hidden=True)
    return "Done."


@server.tool()
def erase(number: int) -> str:
    change(number, body="")
    return "Done."


@server.tool()
def find(owner: str, hidden: bool = False) -> list[str]:
    return [note["body"] for note in load() if (note["owner"], note["hidden"]) == (owner, hidden)]


(Path.home() / "started").touch()
if pids := os.environ.get("PIDS"):
    (Path(pids) / str(os.getpid())).touch()
print("Not JSON-RPC, as some servers print.", flush=True)
try:
    server.run()
finally:
    if pids:
        (Path(pids) / str(os.getpid())).write_text("closed")
