"""A scripted server on loopback. Its "model" only reads the prompt, and stands for no real one.

It is as strict as each real server is known to be. It also refuses a request that the real one
would accept but not decode greedily.
"""

import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from adb.corpus.vocabulary import load_vocabulary

MODEL = "scripted/reader"
REVISION = "0123456789abcdef0123456789abcdef01234567"
CODE = re.compile(r"[A-Z]+-[A-Z]+-\d{4}")
HANG_UP = object()
_WORDS = load_vocabulary("seen")
TOPICS = [*_WORDS.facts, *(topic for domain in _WORDS.domains.values() for topic in domain.facts)]


class Refused(Exception):
    pass


def qwen(messages):
    if messages[0]["role"] != "system":
        messages = [{"role": "system", "content": "You are Qwen."}, *messages]
    turns = (f"<|im_start|>{m['role']}\n{m['content']}<|im_end|>\n" for m in messages)
    return "".join(turns) + "<|im_start|>assistant\n"


def mistral(messages):
    system = messages[0]["content"] if messages[0]["role"] == "system" else ""
    turns = messages[1:] if system else messages
    if any((m["role"] == "user") != (n % 2 == 0) for n, m in enumerate(turns)):
        raise Refused("roles must alternate")
    texts = (m["content"] for m in turns)
    return system + "".join(
        f" {text.strip()}</s>" if n % 2 else f"[INST] {text}[/INST]" for n, text in enumerate(texts)
    )


def phi3(messages):
    kept = (m for m in messages if m["role"] != "system")
    return "".join(f"<|{m['role']}|>\n{m['content']}<|end|>\n" for m in kept) + "<|assistant|>\n"


def read_the_prompt(prompt):
    """A fact if one is asked for; else the first code in memory, or its parts joined."""
    if "\n\nNotes:\n" in prompt:  # A learned memory's: it copies them.
        return prompt.rpartition("\n\nNotes:\n")[2].partition("<|")[0]
    if "Memory:" not in prompt:
        return _choose_a_question(prompt)
    memory, _, dialogue = prompt.rpartition("Memory:")[2].partition("Question:")
    if topic := next((each for each in TOPICS if f"my {each.attribute}?" in dialogue), None):
        values = [
            value
            for value in topic.values
            for frame in topic.frames
            if frame.format(value=value) in memory
        ]
    else:
        parts = re.findall(r"Part \d of my .* is (\w+)\.", memory)
        values = CODE.findall(memory) or ["-".join(parts) or None]
    answer = {"value": values[0] if values else None}
    return json.dumps({"final_prediction": answer} if "final_prediction" in prompt else answer)


def answering_only(*words):
    """A model that reads the prompt only when the last question has one of these words."""

    def answer(prompt):
        heard = "Memory:" not in prompt or any(
            word in prompt.rpartition("<|im_start|>user")[2] for word in words
        )
        return read_the_prompt(prompt) if heard else '{"value": null}'

    return answer


def _choose_a_question(prompt):
    offered = re.findall(r"Choose from: (?:\w+, )*(\w+)", prompt)
    return json.dumps({"value": offered[-1]}) if offered else "recall"


def tokens(text):
    return re.findall(r"\s*\S{1,4}", text)


def completion(message, finish_reason="stop", **extra):
    choice = {"index": 0, "finish_reason": finish_reason, "message": message}
    return {"choices": [choice], "id": "", "object": "chat.completion", **extra}


class OpenAi:
    """`intercept(prompt)` may return (status, body[, headers]) or HANG_UP in place of a reply."""

    key_header = "Authorization"
    chat_route = "POST /v1/chat/completions"
    invalid = 400
    greedy = {"temperature": 0}

    def __init__(self, **settings):
        self.model, self.revision, self.template = MODEL, REVISION, qwen
        self.context, self.slots, self.delay, self.key, self.port = 4096, 16, 0, None, 0
        self.answer, self.intercept = read_the_prompt, lambda prompt: None
        self.loading_checks = 0
        self.__dict__.update(settings)
        self.chats, self.requests, self.in_flight, self.peak = [], [], 0, 0
        self._lock = threading.Lock()
        self._http = _Listener(("127.0.0.1", self.port), _Handler)
        self._http.scripted = self
        self.port = self._http.server_port
        self.url = f"http://127.0.0.1:{self.port}"
        self.stopped = False
        threading.Thread(target=self._http.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.stopped = True
        self._http.shutdown()
        self._http.server_close()

    def error(self, status, message, kind="invalid_request_error"):
        return status, {"error": {"message": message, "type": kind, "code": status}}

    def routes(self):
        return {"GET /v1/models": lambda _: {"data": self.listing()}}

    def listing(self):
        return [{"id": self.model, "owned_by": "someone"}]

    def check(self, body):
        if body.get("model") != self.model:
            return self.error(404, "no such model")
        return None

    def respond(self, route, body, authorization):
        self.requests.append((route, body, authorization))
        if self.loading_checks:
            self.loading_checks -= 1
            return self.error(503, "Loading model", "unavailable_error")
        if self.key and self.needs_key(route) and authorization != f"Bearer {self.key}":
            return self.error(401, f"Incorrect API key: {authorization}")
        try:
            if route == self.chat_route and not body.get("_debug_render_only"):
                return self.counted_chat(body)
            if route in self.routes():
                return 200, self.routes()[route](body)
        except Refused as refusal:
            return self.error(self.invalid, str(refusal), "template_error")
        return 404, "Not Found"

    def needs_key(self, route):
        return route not in ("GET /health", "GET /version")

    def counted_chat(self, body):
        with self._lock:
            self.chats.append(body)
            self.in_flight += 1
            self.peak = max(self.peak, self.in_flight)
            overloaded = self.in_flight > self.slots
        try:
            if overloaded:
                return self.error(429, "Model is overloaded", "overloaded")
            time.sleep(self.delay)
            return self.check(body) or self.chat(body)
        finally:
            with self._lock:
                self.in_flight -= 1

    def chat(self, body):
        wrong = [key for key, value in self.greedy.items() if body.get(key) != value]
        unasked = {"top_p", "presence_penalty"}.intersection(body).difference(self.greedy)
        if wrong or unasked or "max_tokens" not in body:
            return self.error(self.invalid, "this would not be greedy and bounded", "validation")
        if body["messages"][-1]["role"] != "user":
            return self.error(self.invalid, "this would continue, not answer", "validation")
        prompt = self.fit(self.template(body["messages"]), body["max_tokens"])
        if special := self.intercept(prompt):
            return special
        whole = tokens(self.answer(prompt))
        said = whole[: body["max_tokens"]]
        return 200, completion(
            {"role": "assistant", "content": "".join(said)},
            "stop" if said == whole else "length",
            model=self.model,
            usage={"prompt_tokens": len(tokens(prompt)), "completion_tokens": len(said)},
        )

    def fit(self, prompt, max_tokens):
        if len(tokens(prompt)) + max_tokens > self.context:
            raise Refused(f"`inputs` tokens + `max_new_tokens` must be <= {self.context}")
        return prompt


class Tgi(OpenAi):
    invalid = 422

    def error(self, status, message, kind="validation"):
        return status, "" if status == 401 else {"error": message, "error_type": kind}

    def needs_key(self, route):
        return route == "POST /v1/chat/completions"

    def check(self, body):
        if body.get("model", "tgi") != "tgi":
            return self.error(422, "this name would be tried as an adapter's")
        if body.get("max_tokens", 0) > 1024 or "response_format" in body or "tools" in body:
            return self.error(422, "not portable")
        return None

    def routes(self):
        return super().routes() | {
            "GET /health": lambda _: "",
            "GET /info": lambda _: {
                "model_id": self.model,
                "model_sha": self.revision,
                "model_pipeline_tag": None,
                "max_concurrent_requests": self.slots,
                "max_best_of": 2,
                "max_stop_sequences": 4,
                "max_input_tokens": self.context - 1,
                "max_total_tokens": self.context,
                "validation_workers": 2,
                "max_client_batch_size": 4,
                "router": "text-generation-router",
                "version": "3.3.6-dev0",
                "sha": None,
                "docker_label": None,
            },
            "POST /chat_tokenize": self.chat_tokenize,
        }

    def chat_tokenize(self, body):
        text = self.template(body["messages"])
        listed = [{"id": 1, "text": token, "start": 0, "stop": 1} for token in tokens(text)]
        return {"templated_text": text, "tokenize_response": listed}


_NEUTRAL = {"presence_penalty": 0, "frequency_penalty": 0, "top_p": 1, "min_p": 0}


class Vllm(OpenAi):
    greedy = OpenAi.greedy | _NEUTRAL | {"repetition_penalty": 1.0, "top_k": -1}

    def listing(self):
        about = {"root": self.model, "owned_by": "vllm", "max_model_len": self.context}
        return [{"id": self.model, **about}]

    def routes(self):
        return super().routes() | {
            "GET /health": lambda _: "",
            "GET /version": lambda _: {"version": "0.11.0"},
            "POST /tokenize": lambda body: {"tokens": _ids(self.template(body["messages"]))},
            "POST /detokenize": lambda body: {
                "prompt": "".join(_PIECES[n] for n in body["tokens"])
            },
        }


class LlamaServer(OpenAi):
    greedy = OpenAi.greedy | {"repeat_penalty": 1.0}

    def check(self, body):
        return None  # It answers under any name.

    def routes(self):
        return super().routes() | {
            "GET /health": lambda _: {"status": "ok"},
            "GET /props": lambda _: {
                "model_path": "models/reader.gguf",
                "total_slots": self.slots,
                "default_generation_settings": {"n_ctx": self.context},
            },
            "POST /apply-template": lambda body: {"prompt": self.template(body["messages"])},
            "POST /tokenize": lambda body: {"tokens": _ids(body["content"])},
        }


class Ollama(OpenAi):
    chat_route = "POST /api/chat"
    greedy = OpenAi.greedy | _NEUTRAL | {"repeat_penalty": 1.0, "top_k": 0}
    version = "0.33.0"

    def error(self, status, message, kind=None):
        return status, {"error": message}

    def chat(self, body):
        assert body["stream"] is body["truncate"] is body["shift"] is False
        outcome = super().chat(
            body | body["options"] | {"max_tokens": body["options"]["num_predict"]}
        )
        if outcome is HANG_UP or outcome[0] != 200 or "choices" not in outcome[1]:
            return outcome
        [choice] = outcome[1]["choices"]
        said = {"message": choice["message"], "done": True, "done_reason": choice["finish_reason"]}
        return 200, {"model": self.model, **said}

    def routes(self):
        loaded = any(route == "POST /api/generate" for route, *_ in self.requests)
        model = {"name": self.model, "digest": self.revision, "context_length": self.context}
        return super().routes() | {
            "GET /api/version": lambda _: {"version": self.version},
            "POST /api/generate": lambda _: {"done": True},
            "GET /api/ps": lambda _: {"models": [model] if loaded else []},
            "POST /api/chat": self.render,
        }

    def render(self, body):
        assert body["_debug_render_only"]
        return {"_debug_info": {"rendered_template": self.template(body["messages"])}}

    def fit(self, prompt, max_tokens):
        if len(tokens(prompt)) > self.context:
            raise Refused("the input length exceeds the context length")
        return prompt


class Hosted(OpenAi):
    """A provider's API. It takes any sampling but what it `refuses`, and has several models.

    `thinks` is how many tokens it spends unseen, out of the reply's limit.
    """

    base, query, refuses, thinks, models = "/v1", "", (), 0, (MODEL, "scripted/other")
    lists = True

    def listing(self):
        return [{"id": name} for name in self.models]

    def respond(self, route, body, authorization):
        self.requests.append((route, body, authorization))
        if route == f"GET {self.base}/models{self.query}":
            if self.lists:
                return 200, {"data": self.listing()}
            return self.error(401, "Invalid bearer token", "authentication_error")
        if route != f"POST {self.base}/chat/completions{self.query}":
            return 404, "Not Found"
        if self.key and (authorization or "").removeprefix("Bearer ") != self.key:
            return self.error(401, f"Incorrect API key: {authorization}")
        return self.counted_chat(body)

    def check(self, body):
        if body["model"] not in self.models:
            return self.error(404, "no such model")
        for key in (key for key in self.refuses if key in body):
            return self.error(400, REFUSALS[key].format(body[key]))
        return None

    def chat(self, body):
        prompt = self.template(body["messages"])
        if special := self.intercept(prompt):
            return special
        limit = body.get("max_completion_tokens") or body["max_tokens"]
        whole, thought = tokens(self.say(body, prompt)), min(self.thinks, limit)
        said = whole[: limit - thought]
        usage = {
            "prompt_tokens": len(tokens(prompt)),
            "completion_tokens": thought + len(said),
            "completion_tokens_details": {"reasoning_tokens": thought},
        }
        ending = "stop" if said == whole else "length"
        return 200, completion({"content": "".join(said)}, ending, model=body["model"], usage=usage)

    def say(self, body, prompt):
        return self.answer(prompt)


REFUSALS = {
    "max_tokens": "Unsupported parameter: 'max_tokens' is not supported with this model. Use "
    "'max_completion_tokens' instead.",
    "temperature": "Unsupported value: 'temperature' does not support {} with this model. Only the "
    "default (1) value is supported.",
    "seed": 'Invalid JSON payload received. Unknown name "seed": Cannot find field.',
}
SERVERS = {
    "hosted": Hosted,
    "tgi": Tgi,
    "vllm": Vllm,
    "llama-server": LlamaServer,
    "ollama": Ollama,
    "openai": OpenAi,
}
_PIECES = {}


def _ids(text):
    _PIECES.update({hash(token): token for token in tokens(text)})
    return [hash(token) for token in tokens(text)]


class _Listener(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        pass  # Clients hang up on purpose in these tests.


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        scripted = self.server.scripted
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if scripted.stopped:
            outcome = HANG_UP
        elif data and self.headers["Content-Type"] != "application/json":
            outcome = 415, "Expected request with `Content-Type: application/json`"
        elif len(data) > 2_000_000:
            outcome = 413, "Failed to buffer the request body"
        else:
            route = f"{self.command} {self.path}"
            outcome = scripted.respond(
                route, data and json.loads(data), self.headers[scripted.key_header]
            )
        if outcome is HANG_UP:
            self.close_connection = True
            return
        status, body, *headers = outcome
        if not isinstance(body, bytes):
            body = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(*headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = do_POST

    def log_message(self, *arguments):
        pass
