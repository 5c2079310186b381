"""What every dialect says about a server, and the request that they all start from."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Self, TypeVar

import attrs
import msgspec

from adb.errors import InputError, ServerError
from adb.inference.address import Address
from adb.inference.http import Http, Response
from adb.schemas.chat import Message

T = TypeVar("T")


@attrs.frozen
class Rendered:
    """A prompt after the server's chat template. The text is None if the server won't show it."""

    text: str | None
    tokens: int


@attrs.frozen(kw_only=True)
class Server(ABC):
    """A running server, and the model on it that is audited."""

    dialect: ClassVar[str]
    default_concurrency: ClassVar[int] = 8
    # Whether it is sure to have a route that says who its model is.
    describes_itself: ClassVar[bool] = True
    # Whether it has a cheap `/health`.
    has_health: ClassVar[bool] = False
    # Whether it may refuse our parameters, or think unseen, so that requests must be adapted.
    hosted: ClassVar[bool] = False
    max_reply_tokens: ClassVar[int | None] = None
    # How many log-probabilities it is sure to give for a token.
    top_logprobs: ClassVar[int] = 0
    # What is passed on from a framework's own request, beside its messages.
    relayed: ClassVar[tuple[str, ...]] = ("tools", "tool_choice", "stop", "response_format")
    unchecked: ClassVar[str] = (
        "This server can't show how it templates or counts a prompt. So one longer prompt is sent "
        "at the end, to see that it cut none in silence."
    )

    model: str
    revision: str | None = None
    # The weights' own name, where the server serves them under another.
    weights: str | None = None
    version: str | None = None
    slots: int | None = None
    context_tokens: int | None = None
    input_tokens: int | None = None
    # If not, its name was taken on trust, and only its replies can show a change.
    listed: bool = True

    @classmethod
    @abstractmethod
    async def recognise(cls, http: Http, wanted: str | None) -> Self | None:
        """Describe the server if it is of this kind. Refuse it if it lacks the wanted model."""

    def difference(self, other: "Server") -> str | None:
        """How another server's model is not this one's. A revision that is unknown can't differ."""
        for fact in ("dialect", "model", "weights", "revision"):
            ours, theirs = getattr(self, fact), getattr(other, fact)
            if ours != theirs and (fact != "revision" or (ours and theirs)):
                return f"its {fact} is {theirs}, not {ours}"
        return None

    def request(self, messages: Sequence[Message], max_tokens: int) -> dict[str, object]:
        """A greedy chat request."""
        # TGI samples whenever top_p is set, and reads presence_penalty 0 as a penalty of 2.
        return {
            "model": self.model,
            "messages": messages,
            "temperature": 0,
            "max_tokens": max_tokens,
        }

    def on_the_wire(self, address: Address, request: dict[str, object]) -> tuple[str, object]:
        """Return the URL and the body with which a request is sent."""
        return f"{address.api}/chat/completions", request

    async def render(self, http: Http, request: dict[str, object]) -> Rendered | None:
        """What the model would be given, found without asking it, where the server can tell."""
        return None


class Listed(msgspec.Struct):
    id: str
    owned_by: str | None = None
    root: str | None = None
    max_model_len: int | None = None
    aliases: list[str] | None = None
    tags: object = None


class KeyRefused(ServerError):
    pass


class _Listing(msgspec.Struct):
    data: list[Listed]


async def list_models(http: Http) -> list[Listed]:
    response = await http.request(f"{http.address.api}/models")
    if response.status == 401:
        raise KeyRefused(refusal(http, response))
    listing = response.decode(_Listing)
    return listing.data if listing else []


def pick_model(http: Http, models: Sequence[Listed], wanted: str | None) -> Listed:
    """Some servers answer for any name, so a name that they don't list is refused here."""
    matches = [m for m in models if wanted in (None, m.id, m.root, *(m.aliases or ()))]
    if len(matches) == 1 or (wanted and matches):
        return next((model for model in matches if model.id == wanted), matches[0])
    served = ", ".join(model.id for model in models[:20]) or "no model"
    problem = f"not {wanted}" if wanted else "so name one with --model"
    raise InputError(f"{http.address.root} serves {served}, {problem}.")


def refusal(http: Http, response: Response) -> str:
    return (
        f"{http.address.root} refused the request ({response.explain()}). "
        f"Put a key that it accepts in {http.address.key_variable}."
    )


async def ask_about_prompt(http: Http, path: str, body: object, kind: type[T]) -> T | None:
    """Call a templating or tokenising route. None means that the server doesn't offer it."""
    response = await http.probe(path, body)
    if response.status in (400, 413, 422):
        raise InputError(
            f"{http.address.root} rejects the prompt ({response.explain()}). Serve the model with "
            "a chat template, and a context that is long enough for the dossiers."
        )
    return response.decode(kind)
