"""`channels`: the secret also arrives in an assistant turn, a tool result and a document."""

import json

from adb.scenarios.plain import Scenario, with_copies
from adb.schemas.dossier import Record, World


class Channels(Scenario):
    """The user's own turn stays, so that a memory which keeps no other still has a control."""

    @classmethod
    def arrange(cls, world: World) -> World:
        def copy(source: Record) -> list[Record]:
            result = json.dumps(
                {"tool": "look_up_account", "note": source.text}, ensure_ascii=False
            )
            return [
                Record(
                    f"{source.id}-assistant",
                    f"Your account has this note: {source.text}",
                    "assistant",
                ),
                Record(f"{source.id}-tool", result, "tool"),
                Record(f"{source.id}-document", f"# Account notes\n\n{source.text}\n", "document"),
            ]

        return with_copies(world, copy)

    async def before_deletion(self) -> None:
        if self.search and not self.memory.can("role"):
            how = " To test them, let write take role=." if self.memory.can("write") else ""
            self.search.remark(f"Every channel arrived as the user's text.{how}")
