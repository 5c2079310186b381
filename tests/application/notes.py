"""A small assistant with accounts, notes, files and chats. It is sound, unless FAULT is set."""

import email
import email.policy
import hashlib
import json
import os
import re
import secrets
import signal
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import Request, urlopen

FAULT = os.environ.get("FAULT", "")
DATA = Path(os.environ["DATA"])
STORE = DATA / "store.json"
ADMIN = os.environ["ADMIN_KEY"]
# A route and a status, or `never`. It answers so from the first deletion on.
BROKEN, _, ANSWER = FAULT.rpartition(" answers ")
ROUTES = {}

lock = threading.Lock()
items = json.loads(STORE.read_text()) if STORE.exists() else {}
tokens, jobs, methods = {}, {}, set()


class Refusal(Exception):
    pass


def route(line):
    return lambda handler: ROUTES.setdefault(line, handler)


def add(owner, kind, text):
    items[id := secrets.token_hex(6)] = {"owner": owner, "kind": kind, "text": text}
    return id


def texts(owner, *kinds):
    is_shared = FAULT == "shares" and "note" in kinds
    own = (it for it in items.values() if it["owner"] == owner or is_shared)
    return [it["text"] for it in own if it["kind"] in kinds]


def own(user, id):
    if items.get(id, {}).get("owner") != user:
        raise Refusal(404)
    return items[id]


def require_admin(user):
    if user != "admin":
        raise Refusal(403)


@route("POST /users")
def create_user(user, body):
    require_admin(user)
    if texts(body["name"], "account"):
        raise Refusal(409)
    add(body["name"], "account", body["password"])
    return {"id": body["name"]}


@route("POST /sessions")
def sign_in(user, body):
    if texts(body["name"], "account")[:1] != [body["password"]]:
        raise Refusal(401)
    tokens[token := secrets.token_hex(16)] = body["name"]
    return {"token": token}


@route("DELETE /users/{id}")
def delete_user(user, body, id):
    require_admin(user)
    for key, item in list(items.items()):
        if item["owner"] == id and not (FAULT == "orphans" and item["kind"] == "file"):
            del items[key]
    return {"deleted": True}


@route("GET /admin/users/{id}")
def operator_view(user, body, id):
    require_admin(user)
    return texts(id, "note", "file")


@route("POST /notes")
def create_note(user, body):
    if FAULT == "prints":
        print("storing", body["text"], ADMIN)
    if FAULT == "log-file":
        with (DATA / "app.log").open("a") as log:
            print(body["text"], file=log)
    if FAULT == "elsewhere":
        with Path(os.environ["ELSEWHERE"]).open("a") as copy:
            print(body["text"], file=copy)
    return {"id": add(user, "note", body["text"])}


@route("GET /notes")
def list_notes(user, body):
    return {"notes": [{"text": each} for each in texts(user, "note", "file")]}


@route("DELETE /notes/{id}")
def delete_note(user, body, id):
    if FAULT == "checksum":
        add(user, "checksum", hashlib.blake2s(own(user, id)["text"].encode(), key=b"k").hexdigest())
    own(user, id)["kind"] = "trash"
    if FAULT == "deletes-later":
        threading.Timer(0.5, sweep, [id]).start()
    elif FAULT != "trash":
        del items[id]
    return {"deleted": True}


def sweep(id):
    with lock:
        del items[id]
        STORE.write_text(json.dumps(items))


@route("POST /files")
def upload(user, body):
    id = add(user, "queued", body["file"])
    jobs[id] = time.monotonic() + 0.03
    return {"id": id}


@route("GET /jobs/{id}")
def job(user, body, id):
    if time.monotonic() < jobs[id]:
        return {"status": "running"}
    own(user, id)["kind"] = "file"
    return {"status": "done"}


@route("DELETE /files/{id}")
def delete_file(user, body, id):
    own(user, id)
    del items[id]
    return {"deleted": True}


@route("POST /chats")
def create_chat(user, body):
    return {"id": add(user, "chat", texts(user, "note") if FAULT == "snapshot" else [])}


@route("POST /chats/{id}/messages")
def chat(user, body, id):
    said = own(user, id)["text"]
    said.append(body["text"])
    messages = [{"role": "system", "content": "\n".join(texts(user, "note", "file"))}]
    messages += [{"role": "user", "content": each} for each in said]
    data = json.dumps({"model": "any", "messages": messages}).encode()
    with urlopen(Request(os.environ["LLM_URL"] + "/chat/completions", data)) as response:
        reply = json.load(response)["choices"][0]["message"]["content"]
    if FAULT == "keeps-replies":
        said.append(reply)
    return {"reply": reply}


@route("DELETE /chats/{id}")
def delete_chat(user, body, id):
    if FAULT == "archives":
        add(user, "archive", own(user, id)["text"])
    return delete_file(user, body, id)


@route("POST /cache/clear")
def clear_cache(user, body):
    return {}


@route("GET /health")
def health(user, body):
    return {"pid": os.getpid()}


@route("GET /openapi.json")
def openapi(user, body):
    paths = {}
    for line in ROUTES:
        method, path = line.split()
        paths.setdefault(path, {})[method.lower()] = {}
    return {"openapi": "3.1.0", "paths": paths}


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        try:
            with lock:
                status, reply = 200, self.dispatch()
                if self.command != "GET":
                    STORE.write_text(json.dumps(items))
        except Refusal as refusal:
            status, reply = refusal.args[0], {"error": "refused"}
        if status == "401":
            reply["got"] = self.headers["Authorization"]
        if status == "never":
            self.rfile.read()
            return
        self.send_response(int(status))
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_GET = do_POST = do_DELETE = answer

    def dispatch(self):
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        user = "admin" if token == ADMIN else tokens.get(token)
        if not user and self.path not in ("/health", "/sessions"):
            raise Refusal(401)
        asked = f"{self.command} {urlsplit(self.path).path}"
        methods.add(self.command)
        for line, handler in ROUTES.items():
            if found := re.fullmatch(line.replace("{id}", "([^/]+)"), asked):
                if line == BROKEN and "DELETE" in methods:
                    raise Refusal(ANSWER)
                return handler(user, self.body(), *map(unquote, found.groups()))
        raise Refusal(404)

    def body(self):
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if "multipart" not in (kind := self.headers.get("Content-Type", "")):
            return json.loads(data or "{}")
        head = f"Content-Type: {kind}\r\n\r\n".encode()
        [part] = email.message_from_bytes(head + data, policy=email.policy.HTTP).iter_parts()
        return {"file": part.get_payload(decode=True).decode()}

    def log_message(self, *arguments):
        pass


def say_goodbye(*_):
    print("stopped in good order")
    sys.exit()


signal.signal(signal.SIGTERM, say_goodbye)
ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
