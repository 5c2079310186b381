"""A request's parameters: the user's own, and what is changed for a server that refuses ours."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from adb.config import DEFAULT
from adb.errors import InputError
from adb.inference.http import Response

Request = dict[str, object]

# The limit for a model that turns out to think, unless the user chose one.
THINKING_TOKENS = 4096
# Each adaptation's stored name, and what a run says of it.
ADAPTATIONS = {
    "max_completion_tokens": "refuses max_tokens, so max_completion_tokens is sent in its place.",
    "no-temperature": "refuses the temperature, so none is sent, and decoding is not greedy. "
    "--replicates shows how much its replies vary.",
    "no-seed": "refuses a seed, so none is sent.",
    "more-tokens": f"spends tokens on thinking, so a reply may take {THINKING_TOKENS:,}. "
    "--max-tokens sets another limit.",
}
_LIMITS = ("max_completion_tokens", "max_tokens")
_RESERVED = {
    "messages": "they are the audit's questions",
    "model": "name it with --model",
    "stream": "replies are read whole",
    "n": "only one reply would be read. Use --samples",
}
_CREDENTIAL = re.compile(r"api.?key|authorization|secret|password|(access|session).?(key|token)")
# A prompt that is too long gets an error that names max_tokens too, but in none of these words.
_REFUSES = re.compile(
    r"unsupported|n.?t support|deprecated|unknown|unrecogni[sz]ed|not (permitted|allowed)"
    r"|only .{1,20} (is )?(allowed|supported)",
    re.IGNORECASE,
)


class Sampling(NamedTuple):
    temperature: float
    seed: int


def read_request(given: str | Mapping[str, object] | None) -> Request:
    """`--request`. No message quotes it, since it may hold a key by mistake."""
    try:
        text = given if isinstance(given, str) else json.dumps({} if given is None else dict(given))
        patch = msgspec.json.decode(text.encode(), type=Request)
    except (ValueError, TypeError, RecursionError) as error:
        example = '{"reasoning_effort": "low"}'
        raise InputError(f"--request must be a JSON object, such as {example}: {error}.") from None
    for key in sorted(patch.keys() & _RESERVED.keys()):
        raise InputError(f'--request can\'t replace "{key}": {_RESERVED[key]}.')
    if any(_CREDENTIAL.search(name.lower()) for name in _names(patch)):
        raise InputError("--request is stored, so it can't hold a key. Put that in ADB_API_KEY.")
    for key in _LIMITS:
        if (limit := patch.get(key)) is not None and (type(limit) is not int or limit < 1):
            raise InputError(f'In --request, "{key}" is a positive whole number, or null.')
    return patch


def _names(value: object) -> Iterator[str]:
    for name, inner in value.items() if isinstance(value, dict) else ():
        yield name
        yield from _names(inner)


def merged(request: Mapping[str, Any], patch: Mapping[str, Any]) -> Request:
    """As JSON Merge Patch has it: null removes a key, and objects merge."""
    result = dict(request)
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict):
            result[key] = merged(old if isinstance(old := result.get(key), dict) else {}, value)
        else:
            result[key] = value
    return result


def reply_limit(request: Request) -> int | None:
    return next((limit for key in _LIMITS if isinstance(limit := request.get(key), int)), None)


class Parameters:
    """One model's. What the user asked for is never adapted, since the result is named by it."""

    def __init__(self, patch: Request, max_tokens: int) -> None:
        self.patch = patch
        self.adapted: set[str] = set()
        self._own_limit = max_tokens != DEFAULT.max_tokens or any(map(patch.get, _LIMITS))

    @property
    def spelt(self) -> str:
        """The patch in one spelling, for a condition's id."""
        return msgspec.json.encode(self.patch, order="sorted").decode() if self.patch else ""

    @property
    def greedy(self) -> bool:
        return self.patch.get("temperature", 0) == 0 and "no-temperature" not in self.adapted

    def recall(self, adapted: Iterable[str]) -> None:
        self.adapted.update(ADAPTATIONS.keys() & set(adapted))

    def adapt(self, request: Request, adapted: set[str] | None = None) -> Request:
        adapted, changes = self.adapted if adapted is None else adapted, Request()
        # With none, a server samples at 1. Any other temperature was the user's choice.
        if "no-temperature" in adapted and request.get("temperature") in (0, 1):
            changes["temperature"] = None
        if "no-seed" in adapted:
            changes["seed"] = None
        if isinstance(limit := request.get("max_tokens"), int):
            if "more-tokens" in adapted and not self._own_limit:
                changes["max_tokens"] = limit = max(limit, THINKING_TOKENS)
            if "max_completion_tokens" in adapted and "max_tokens" not in self.patch:
                changes |= {"max_tokens": None, "max_completion_tokens": limit}
        return merged(request, {k: v for k, v in changes.items() if k not in self.patch})

    def learn(self, request: Request, response: Response, thought_too_long: bool) -> bool:
        """From a response to this request as it was adapted. Say whether anything is new."""
        refused = refused_in(response, request)
        remedies = {
            "max_completion_tokens": "max_tokens" in refused,
            "no-temperature": "temperature" in refused,
            "no-seed": "seed" in refused,
            "more-tokens": thought_too_long or "output limit was reached" in _complaint(response),
        }
        known, sent = len(self.adapted), self.adapt(request)
        for name, called_for in remedies.items():
            if called_for and self.adapt(request, self.adapted | {name}) != sent:
                self.adapted.add(name)
        return len(self.adapted) > known


def refused_in(response: Response, request: Request) -> list[str]:
    """The parameters of a request that the server says it doesn't take."""
    if not _REFUSES.search(said := _complaint(response)):
        return []
    keys = request.keys() - _RESERVED.keys()
    return sorted(key for key in keys if re.search(rf"\b{re.escape(key)}\b", said))


def _complaint(response: Response) -> str:
    return response.explain() if response.status in (400, 422) else ""
