"""Any other server with OpenAI's chat route."""

from typing import Self

from adb.inference.dialects.base import Server, list_models, pick_model
from adb.inference.http import Http


class OpenAiCompatible(Server):
    dialect = "openai"
    describes_itself = False

    @classmethod
    async def recognise(cls, http: Http, wanted: str | None) -> Self | None:
        if models := await list_models(http):
            return cls(model=pick_model(http, models, wanted).id)
        return cls(model=wanted) if wanted else None
