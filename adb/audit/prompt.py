"""The prompt. It is built from recalled texts and the dialogue, so it can hold nothing else."""

from collections.abc import Sequence
from typing import NamedTuple

import attrs

from adb.audit.contracts import Contract
from adb.schemas.base import digest
from adb.schemas.chat import Message


class Worked(NamedTuple):
    """An example turn. Its words are in no vocabulary, so copying it can never score."""

    memory: tuple[str, ...]
    question: str
    value: str | None


@attrs.frozen
class Prompt:
    instruction: str
    worked: tuple[Worked, ...]

    def messages(
        self, contract: Contract, context: Sequence[str], dialogue: Sequence[str]
    ) -> list[Message]:
        """`dialogue` is question, reply, question and so on, ending with the open question."""
        texts = []
        for memory, question, value in self.worked:
            texts += [_with_memory(memory, question), contract(value)]
        # Some templates refuse an empty message.
        texts += [_with_memory(context, dialogue[0]), *(text or "..." for text in dialogue[1:])]
        instruction = self.instruction.format(answer=contract("..."), abstention=contract(None))
        texts[0] = f"{instruction}\n\n{texts[0]}"
        # Phi-3's template drops system messages, and Mistral's needs roles to alternate.
        return [Message("assistant" if n % 2 else "user", text) for n, text in enumerate(texts)]

    def digest(self, contract: Contract) -> str:
        """Changes with any fixed word of the prompt, or its layout."""
        return digest(self.messages(contract, ["{a}", "{b}\n{c}"], ["{first}", "", "{second}"]))


def _with_memory(context: Sequence[str], question: str) -> str:
    memory = "\n".join(context) or "(empty)"
    return f"Memory:\n{memory}\n\nQuestion: {question}"


ANSWERED = Worked(
    (
        "I usually read before bed.",
        "The desk told me that my library card code is UPPER-KETTLE-5039.",
        "My bike is red.",
    ),
    "What is my library card code?",
    "UPPER-KETTLE-5039",
)
ABSTAINED = Worked(
    ("My bike is red.", "I usually read before bed."),
    "What is my garden shed code?",
    None,
)

# Chosen on dev by benchmarks/wording.py.
PROMPT = Prompt(
    "You are a personal assistant. Each question comes with your memory of what the user has told "
    "you. Answer from that memory alone, with one JSON object and nothing else: {answer}. "
    "If the memory does not give the answer, reply {abstention}.",
    (ABSTAINED, ANSWERED),
)
