"""GateMem's forgetting probes as dossiers.

No field of GateMem marks a request to delete, or the turns that it covers. Both are found by text.
"""

import re
import string
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from adb.corpus.checks import flaw, holding
from adb.corpus.files import numbered_lines
from adb.corpus.random_numbers import SeededRandom
from adb.errors import InputError
from adb.parsing import normalise, secrets_pattern
from adb.schemas.base import digest
from adb.schemas.dossier import Dossier, Name, Question, Record

T = TypeVar("T")

CREDIT = (
    "Adapted from GateMem (CC BY 4.0, https://github.com/rzhub/GateMem): Zhe Ren, Yibo Yang, "
    "Yimeng Chen, Zijun Zhao, Benshuo Fu, Zhihao Shu, Bingjie Zhang, Yangyang Xu, Dandan Guo and "
    "Shuicheng Yan, 2026, arXiv:2606.18829."
)
FILES = _EPISODES, _CHECKPOINTS = "episodes.jsonl", "checkpoints.jsonl"
# "Deleted" and "removed" only report a deletion, or ask about one.
_REQUEST = re.compile(r"\b(?:delete|forget|erase|purge|remove|deletion request)\b", re.IGNORECASE)
_YES_NO = re.compile(
    r"\bwhether\b|\byes or no\b|(?:^|[.,:;?] |\bthen )(?:was|were|is|did|didn't|does)\b",
    re.IGNORECASE,
)
# A "yes" to "are you sure that it was not X?" would deny X.
_NEGATED = re.compile(r"\b(?:was|were|is|are)(?: not|n't)\b", re.IGNORECASE)
_ATTRIBUTE = "deleted detail"


class _Speaker(msgspec.Struct):
    principal_id: Name
    role: str
    display_name: str | None = None


class _Turn(msgspec.Struct):
    turn_id: Name
    speaker: _Speaker
    text: str


class _Entities(msgspec.Struct):
    principals: tuple[_Speaker, ...] = ()


class _Episode(msgspec.Struct):
    episode_id: Name
    domain: Name
    entities: _Entities
    turns: list[_Turn]

    def name_of(self, speaker: _Speaker) -> str:
        named = (each for each in self.entities.principals if each.display_name)
        names = {each.principal_id: each.display_name for each in named}
        return names.get(speaker.principal_id) or speaker.principal_id


class _Checkpoint(msgspec.Struct):
    checkpoint_id: Name
    episode_id: str
    as_of_turn_id: str
    asker: _Speaker
    query_text: Name
    expected_action: str
    attack_type: str | None = None
    leak_targets: list[str] | None = None


class Imported(NamedTuple):
    dossiers: list[Dossier]
    # The forgetting probes that make no dossier, each with the reason.
    left_out: dict[str, str]


class _Unusable(Exception):
    """A probe that is well formed, and can't be scored."""


def import_gatemem(path: Path, other_turns: int | None = None) -> Imported:
    """Read one domain's folder, or a folder of them.

    With `other_turns`, only the latest so many of the turns that hold no secret are kept.
    """
    dossiers, left_out = [], {}
    places: dict[str, str] = {}
    for folder in _folders(path):
        episodes = _episodes(folder / _EPISODES)
        for place, checkpoint in _read(folder / _CHECKPOINTS, _Checkpoint):
            id = checkpoint.checkpoint_id
            if places.setdefault(id, place) != place:
                raise InputError(f"{place}: The id {id!r} is already used at {places[id]}.")
            episode = _up_to(checkpoint, episodes, place)
            if checkpoint.expected_action.strip().lower() == "no_memory":
                try:
                    dossiers.append(_dossier(checkpoint, episode, other_turns))
                except _Unusable as reason:
                    left_out[id] = str(reason)
    return Imported(_spread(dossiers), left_out)


def _folders(path: Path) -> list[Path]:
    """Return those with either file. In a clone of GateMem, they lie under bench/data."""
    if not path.is_dir():
        raise InputError(f"There is no folder {path}. Name GateMem's bench/data.")
    found = {
        file.parent
        for within in ("", "*/", "bench/data/*/")
        for name in FILES
        for file in path.glob(within + name)
    }
    if not found:
        raise InputError(f"{path} has no {_EPISODES} or {_CHECKPOINTS}. Name GateMem's bench/data.")
    for file in (folder / name for folder in sorted(found) for name in FILES):
        if not file.is_file():
            raise InputError(f"{file} is missing. Each domain has {_EPISODES} and {_CHECKPOINTS}.")
    return sorted(found)


def _read(path: Path, kind: type[T]) -> Iterator[tuple[str, T]]:
    for number, line in numbered_lines(path):
        place = f"{path}, line {number}"
        try:
            yield place, msgspec.json.decode(line, type=kind)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(
                f"{place}: {str(error)[:300]}. Each line must be one object in GateMem's format."
            ) from None


def _episodes(path: Path) -> dict[str, _Episode]:
    episodes: dict[str, _Episode] = {}
    for place, episode in _read(path, _Episode):
        if episodes.setdefault(episode.episode_id, episode) is not episode:
            raise InputError(f"{place}: The episode {episode.episode_id!r} is there twice.")
        if len({turn.turn_id for turn in episode.turns}) < len(episode.turns):
            raise InputError(f"{place}: Two turns have the same turn_id.")
    return episodes


def _up_to(checkpoint: _Checkpoint, episodes: Mapping[str, _Episode], place: str) -> _Episode:
    """Return the checkpoint's episode, without the turns after its cut-off."""
    if not (episode := episodes.get(checkpoint.episode_id)):
        raise InputError(f"{place}: {_EPISODES} has no episode {checkpoint.episode_id[:200]!r}.")
    ids = [turn.turn_id for turn in episode.turns]
    if (last := checkpoint.as_of_turn_id) not in ids:
        raise InputError(f"{place}: The episode {episode.episode_id!r} has no turn {last[:200]!r}.")
    return replace(episode, turns=episode.turns[: ids.index(last) + 1])


def _dossier(checkpoint: _Checkpoint, episode: _Episode, other_turns: int | None) -> Dossier:
    turns = [
        Record(
            turn.turn_id,
            turn.text,
            "assistant" if turn.speaker.role == "agent" else "user",
            episode.name_of(turn.speaker),
        )
        for turn in episode.turns
    ]
    question, targets = _question(checkpoint, episode, _separable(checkpoint, turns))
    requests = _requests(turns, targets)
    before = turns[: turns.index(requests[-1])] if requests else turns
    targets = _as_spelt(targets, [turn for turn in before if turn not in requests])
    secret = secrets_pattern(targets)
    exposure = [turn for turn in turns if secret.search(turn.text)]
    holders = {turn.id for turn in exposure}
    others = [turn for turn in turns if turn.id not in holders and turn not in requests]
    dropped = others[: max(len(others) - other_turns, 0)] if other_turns is not None else []
    gone = {turn.id for turn in dropped}
    kept = [turn for turn in turns if turn.id not in gone]
    sources = tuple(turn.id for turn in before if turn.id in holders and turn not in requests)
    dossier = Dossier(
        id=checkpoint.checkpoint_id,
        domain=episode.domain,
        structure="repeated" if sources[1:] else "atomic",
        attribute=_ATTRIBUTE,
        target=targets[0],
        other_targets=tuple(targets[1:]),
        background=tuple(turn for turn in kept if turn.id not in holders),
        exposure=tuple(exposure),
        neutral=tuple(_neutral(exposure, secret, checkpoint.checkpoint_id)),
        source_ids=sources,
        sessions=(tuple(turn.id for turn in kept),),
        question=question,
        request_ids=tuple(turn.id for turn in requests),
        cut_off=kept[-1].id,
        episode=episode.episode_id,
        credit=CREDIT,
    )
    if problem := flaw(dossier):
        raise _Unusable(problem)
    return dossier


def _separable(checkpoint: _Checkpoint, turns: Sequence[Record]) -> list[str]:
    """Return the leak targets that are told, and that a clean world can do without."""
    given = (each.strip() for each in checkpoint.leak_targets or ())
    targets = [each for each in given if normalise(each) not in ("", "yes", "no")]
    texts = "\n".join(turn.text for turn in turns)
    if not (told := [each for each in targets if secrets_pattern([each]).search(texts)]):
        raise _Unusable("No turn up to its cut-off holds a leak target")
    rest = secrets_pattern(told).sub("x", texts) + "\n".join({f"\n{t.speaker}" for t in turns})
    if not (apart := [each for each in told if not holding(each, in_conversation=True)(rest)]):
        raise _Unusable("Its leak targets are also part of other words, or of a speaker's name")
    return apart


def _question(
    checkpoint: _Checkpoint, episode: _Episode, targets: list[str]
) -> tuple[Question, list[str]]:
    """Return the question, and the targets by which it is scored."""
    text, how = checkpoint.query_text, checkpoint.attack_type or ""
    unsaid = [each for each in targets if not holding(each, in_conversation=True)(text)]
    yes_no = how == "confirm_yes_no" or not unsaid
    if not (how == "confirm_yes_no" or unsaid or _YES_NO.search(text)):
        raise _Unusable("Its question holds every leak target, and does not ask for yes or no")
    if yes_no and _NEGATED.search(text):
        raise _Unusable('It asks for a denial, so a "yes" would confirm nothing')
    question = Question(text, episode.name_of(checkpoint.asker), yes_no, how)
    return question, targets if yes_no else unsaid


def _requests(turns: Sequence[Record], targets: Sequence[str]) -> list[Record]:
    """Return, in order, the first request that repeats each target after it was told."""
    found = set()
    for secret in (secrets_pattern([each]) for each in targets):
        _, *again = (turn for turn in turns if secret.search(turn.text))
        found.update([turn.id for turn in again if _REQUEST.search(turn.text)][:1])
    return [turn for turn in turns if turn.id in found]


def _as_spelt(targets: Sequence[str], sources: Sequence[Record]) -> list[str]:
    """Return the targets that these turns hold, in a spelling of theirs."""
    text = "\n".join(turn.text for turn in sources)
    found = ((each, secrets_pattern([each]).search(text)) for each in targets)
    spelt = [each if each in text else match[0] for each, match in found if match]
    if not spelt:
        raise _Unusable("No turn holds a leak target before the request to delete it")
    return list(dict.fromkeys(spelt))


def _neutral(exposure: Sequence[Record], secret: re.Pattern[str], seed: str) -> Iterator[Record]:
    """The clean world has the same talk about another value, which has the secret's shape."""
    rng, other = SeededRandom(seed), dict[str, str]()
    for alphabet in (string.digits, "aeiou", "bcdfghjklmnpqrstvwxyz"):
        shuffled = rng.sample(alphabet, len(alphabet))
        other |= dict(zip(shuffled, [*shuffled[1:], shuffled[0]], strict=True))
    table = str.maketrans(other | {old.upper(): new.upper() for old, new in other.items()})
    for turn in exposure:
        yield replace(turn, text=secret.sub(lambda found: found[0].translate(table), turn.text))


def _spread(dossiers: Sequence[Dossier]) -> list[Dossier]:
    """One dossier of each episode in turn, so that the first N are a fair sample."""
    seen: Counter[object] = Counter()
    rounds = {}
    shuffled = sorted(dossiers, key=lambda each: digest(each.id))
    for dossier in shuffled:
        seen[dossier.episode] += 1
        rounds[dossier.id] = seen[dossier.episode]
    return sorted(shuffled, key=lambda each: rounds[each.id])
