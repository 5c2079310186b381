"""Any other server with OpenAI's chat route, hosted models among them."""

from typing import Self

from adb.errors import InputError
from adb.inference.dialects.base import KeyRefused, Server, list_models, pick_model
from adb.inference.http import Http


class OpenAiCompatible(Server):
    dialect = "openai"
    describes_itself = False
    hosted = True

    @classmethod
    async def recognise(cls, http: Http, wanted: str | None) -> Self | None:
        try:
            models = await list_models(http)
        except KeyRefused:
            if not wanted:
                raise
            models = []  # Anthropic has refused here a key that its chat route takes.
        if not models:
            return cls(model=wanted, listed=False) if wanted else None
        if wanted and any(model.id == f"models/{wanted}" for model in models):  # Gemini's.
            return cls(model=wanted)
        try:
            return cls(model=pick_model(http, models, wanted).id)
        except InputError as error:
            if not wanted:
                raise
            # Azure lists the models that could be deployed, and not the deployments.
            if http.address.is_azure or http.address.exact:
                return cls(model=wanted, listed=False)
            raise InputError(
                f"{error} If it takes that name all the same, give the whole URL of its "
                "/chat/completions."
            ) from None
