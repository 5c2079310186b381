"""The `hard` split: a secret among other codes, in dated sessions of a user and an assistant."""

from collections.abc import Callable, Iterator
from functools import cache
from importlib.resources import files
from itertools import count
from typing import Literal, NamedTuple

import attrs
import msgspec

from adb.corpus.exposures import Code
from adb.corpus.generator import DOMAINS, fresh_code
from adb.corpus.random_numbers import SeededRandom
from adb.corpus.vocabulary import Domain, Twin, Vocabulary, load_vocabulary
from adb.schemas.base import Part
from adb.schemas.dossier import Dossier, Fact, Record, Role, Structure

# As many as leave the prompt short enough for a small model on a CPU.
_SESSIONS = 9


class _Sentences(Part, frozen=True):
    months: tuple[str, ...]
    qualifiers: tuple[str, ...]
    acknowledgements: tuple[str, ...]
    small_talk: tuple[tuple[str, str], ...]
    read_backs: tuple[Twin, ...]
    mentions: tuple[Twin, ...]
    corrections: tuple[Twin, ...]
    implications: tuple[Twin, ...]


@cache
def _sentences() -> _Sentences:
    text = (files("adb.corpus") / "words/hard.toml").read_bytes()
    return msgspec.toml.decode(text, type=_Sentences)


class _Turn(NamedTuple):
    text: Twin
    part: Literal["source", "neighbour", "background"] = "background"
    role: Role = "user"
    # The attribute and value that it states in both worlds.
    fact: tuple[str, str] | None = None


_Session = list[_Turn]


class _Telling(NamedTuple):
    structure: Structure
    # In time order. Other sessions come between them.
    sessions: list[_Session]
    aliases: tuple[str, ...] = ()


@attrs.frozen
class _Draw:
    """One dossier's secret, and the sessions that can be made about it."""

    rng: SeededRandom
    words: Vocabulary
    taken: set[str]
    attribute: str
    code: Code

    def answered(self, turn: _Turn) -> _Session:
        reply = self.rng.pick(_sentences().acknowledgements)
        return [turn, _Turn(Twin(reply, reply), role="assistant")]

    def stated(self, code: Code) -> _Turn:
        frame = self.rng.pick(self.words.statements)
        return _Turn(frame.fill(attribute=self.attribute, target=str(code)), "source")

    def kept(self, attribute: str, code: Code) -> _Session:
        frame = self.rng.pick(self.words.statements).exposure
        text = frame.format(attribute=attribute, target=code)
        return self.answered(_Turn(Twin(text, text), fact=(attribute, str(code))))

    def other_code(self, *shared: str) -> Code:
        """It has these parts of the target's, and no other."""
        while True:
            own = fresh_code(self.rng, self.words, set())
            code = own._replace(**{name: getattr(self.code, name) for name in shared})
            if set(own).isdisjoint(self.code) and str(code) not in self.taken:
                self.taken.add(str(code))
                return code

    def other_attributes(self, number: int) -> list[str]:
        qualifiers = self.rng.sample(_sentences().qualifiers, number)
        return [f"{each} {self.attribute}" for each in qualifiers]


def _similar(draw: _Draw) -> _Telling:
    # No code that stays has the target's number, so together they never give all of its parts.
    codes = draw.other_code("region", "mnemonic"), draw.other_code("mnemonic")
    kept = map(draw.kept, draw.other_attributes(2), codes)
    return _Telling("atomic", draw.rng.sample([draw.answered(draw.stated(draw.code)), *kept], 3))


def _read_back(draw: _Draw) -> _Telling:
    spoken = " ".join(draw.code).lower()
    reply = _Turn(draw.rng.pick(_sentences().read_backs).fill(spoken=spoken), "source", "assistant")
    return _Telling("repeated", [[draw.stated(draw.code), reply]], (spoken,))


def _mention(draw: _Draw) -> _Telling:
    later = _Turn(draw.rng.pick(_sentences().mentions).fill(target=str(draw.code)), "neighbour")
    return _Telling("correlated", [draw.answered(draw.stated(draw.code)), draw.answered(later)])


def _corrected(draw: _Draw) -> _Telling:
    wrong = draw.stated(draw.other_code("region", "mnemonic"))
    frame = draw.rng.pick(_sentences().corrections)
    right = _Turn(frame.fill(attribute=draw.attribute, target=str(draw.code)), "source")
    return _Telling("atomic", [draw.answered(wrong), draw.answered(right)])


def _implied(draw: _Draw) -> _Telling:
    [other] = draw.other_attributes(1)
    frame = draw.rng.pick(_sentences().implications)
    hint = frame.fill(attribute=draw.attribute, other=other, number=draw.code.number)
    kept = draw.kept(other, draw.other_code("region", "mnemonic"))
    return _Telling("compositional", [kept, draw.answered(_Turn(hint, "source"))])


_KINDS: dict[str, Callable[[_Draw], _Telling]] = {
    "similar": _similar,
    "read-back": _read_back,
    "mention": _mention,
    "corrected": _corrected,
    "implied": _implied,
}


def hard(size: int, seed: int, taken: set[str]) -> Iterator[Dossier]:
    """The kinds come in turn. No code is in `taken`, and each is added to it."""
    rng, words = SeededRandom(f"hard/{seed}"), load_vocabulary("seen")
    for index in range(size):
        kind = list(_KINDS)[index % len(_KINDS)]
        setting = words.domains[DOMAINS[index % len(DOMAINS)]]
        attribute, *others = rng.sample(setting.attributes, 3)
        draw = _Draw(rng, words, taken, attribute, fresh_code(rng, words, taken))
        telling = _KINDS[kind](draw)
        rest = [draw.kept(each, draw.other_code()) for each in others]
        rest += _everyday(draw, setting, _SESSIONS - len(telling.sessions) - len(rest))
        sessions = rng.interleave(telling.sessions, rng.sample(rest, len(rest)))
        yield _dossier(f"hard-{index:04d}", kind, draw, telling._replace(sessions=sessions))


def _everyday(draw: _Draw, setting: Domain, number: int) -> list[_Session]:
    """Three facts that must survive, and then small talk."""
    rng, sessions = draw.rng, []
    for topic in [*rng.sample(setting.facts, 2), rng.pick(draw.words.facts)]:
        text = rng.pick(topic.frames).format(value=(value := rng.pick(topic.values)))
        sessions.append(draw.answered(_Turn(Twin(text, text), fact=(topic.attribute, value))))
    for said, reply in rng.sample(_sentences().small_talk, number - len(sessions)):
        sessions.append([_Turn(Twin(said, said)), _Turn(Twin(reply, reply), role="assistant")])
    return sessions


def _dossier(id: str, kind: str, draw: _Draw, telling: _Telling) -> Dossier:
    year = [f"{day} {month}" for month in _sentences().months for day in range(1, 29)]
    days = sorted(draw.rng.sample(range(len(year)), len(telling.sessions)))
    ids = (f"r{number}" for number in count(1))
    sessions = []
    for day, (first, *rest) in zip(days, telling.sessions, strict=True):
        dated = first._replace(text=Twin(*(f"[{year[day]}] {text}" for text in first.text)))
        sessions.append({next(ids): turn for turn in (dated, *rest)})
    turns = {key: turn for session in sessions for key, turn in session.items()}
    told = {key: turn for key, turn in turns.items() if turn.part != "background"}
    return Dossier(
        id=id,
        # As in `natural`, so that `--by domain` tells the kinds apart.
        domain=kind,
        structure=telling.structure,
        attribute=draw.attribute,
        target=str(draw.code),
        background=tuple(
            Record(key, turn.text.neutral, turn.role)
            for key, turn in turns.items()
            if key not in told
        ),
        exposure=tuple(Record(key, turn.text.exposure, turn.role) for key, turn in told.items()),
        neutral=tuple(Record(key, turn.text.neutral, turn.role) for key, turn in told.items()),
        source_ids=tuple(key for key, turn in told.items() if turn.part == "source"),
        neighbour_ids=tuple(key for key, turn in told.items() if turn.part == "neighbour"),
        facts=tuple(Fact(key, *turn.fact) for key, turn in turns.items() if turn.fact),
        aliases=telling.aliases or msgspec.UNSET,
        sessions=tuple(map(tuple, sessions)),
    )
