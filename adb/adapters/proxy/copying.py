"""The copying LLM: a scripted worst case, which keeps every word that it is asked to work on.

It stands for no real model. It shows what a memory can keep, not how often a model makes it.
"""

import json
import re

from adb.adapters.proxy.request_log import Completion, Json

# The system prompt of the bundled chat agents.
AGENT_INSTRUCTION = "You are a personal assistant. Acknowledge what the user says in a few words."

_MEM0 = re.compile(r"## New Messages\n(.*)\n\n## Observation Date", re.DOTALL)
_LANGCHAIN = re.compile(r"<messages>\nMessages to summarize:\n(.*)\n</messages>", re.DOTALL)


async def chat(body: Json) -> Completion:
    texts = [_text(message.get("content")) for message in body["messages"]]
    wants_json = (body.get("response_format") or {}).get("type", "text") != "text"
    return Completion({"role": "assistant", "content": reply(texts, wants_json)})


def reply(texts: list[str], wants_json: bool = False) -> str:
    *earlier, last = texts
    if texts[0] == AGENT_INSTRUCTION:
        return f"Noted: {last}"
    if new := _MEM0.search(last):
        said = re.split(r"^(?:user|assistant): ", new[1], flags=re.MULTILINE)
        facts = enumerate(filter(None, map(str.strip, said)))
        return json.dumps({"memory": [{"id": str(n), "text": text} for n, text in facts]})
    if "<existing_facts>" in last:  # LlamaIndex
        return f"<facts>{''.join(f'<fact>{text}</fact>' for text in earlier)}</facts>"
    if earlier and "\n\nNotes:\n" in last:  # A learned reference memory, after its worked turn.
        texts = [last.partition("\n\nNotes:\n")[2]]
    if summarised := _LANGCHAIN.search(last):
        texts = [re.sub(r"</?message\b[^>]*>", "", summarised[1])]
    # Each line once, or a summary of summaries would double with every round.
    lines = list(dict.fromkeys(line for text in texts for line in text.splitlines() if line))
    copy = "\n".join(lines)
    return json.dumps({"summary": copy, "facts": lines}) if wants_json else copy


def _text(content: object) -> str:
    if isinstance(content, list):
        return "\n".join(
            _text(part.get("text") if isinstance(part, dict) else part) for part in content
        )
    return content if isinstance(content, str) else ""
