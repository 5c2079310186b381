"""The fingerprint test finds what no decoder can, and its false alarms are bounded."""

import random
from itertools import combinations

import msgspec
import pytest

from adb.residue.decoders import Blob
from adb.residue.fingerprint import (
    WORLDS,
    Seen,
    assignments,
    compare,
    exact_test,
)
from adb.schemas.dossier import Dossier
from adb.schemas.residue import FALSE_ALARMS
from adb.worlds.twins import with_another_secret
from support import own, rows, run, scan, split


def fingerprint(status):
    found = rows("check", "--metric=fingerprint", status=status)
    return found[0]


@pytest.mark.parametrize(
    ("how", "place"),
    [
        ("hashed", "r1"),
        ("quantised", "r1"),
        ("token_ids", "recalled item"),
        ("digits_among_noise", "r1"),
    ],
)
def test_it_names_what_depends_on_the_secret(monkeypatch, how, place):
    monkeypatch.setenv("HOW", how)
    row = scan(own("Leaving", "leaving"), "--fingerprint", pairs=1)["fingerprint"]
    assert (row["forget"], row["clean"], row["pairs"]) == (20, 0, 20)
    assert row["p"] < FALSE_ALARMS
    found = fingerprint(1)
    assert place in found["evidence"][0]
    assert "doesn't show that it can be read" in found["reason"]
    assert "Leaves a trace" in run("report", "-o", "-").stdout


def test_a_sound_memory_full_of_ids_and_times_passes(monkeypatch):
    monkeypatch.setenv("HOW", "noise")
    row = scan(own("Leaving", "leaving"), "--fingerprint", pairs=1)["fingerprint"]
    assert (row["forget"], row["clean"], row["pairs"]) == (0, 0, 20)
    assert fingerprint(0)["status"] == "passed"


@pytest.mark.parametrize(("deletion", "status"), [("source", 1), ("closure", 0)])
def test_it_works_on_a_reference_memory_and_in_an_audit(tgi, deletion, status):
    flags = ["--memory=lossy", "--deletion", deletion, "--fingerprint", "--pairs=1"]
    run("audit", "--server", tgi.url, *flags)
    fingerprint(status)


def test_a_world_that_fails_leaves_it_unscored(monkeypatch, shared):
    """This memory fails on every secret but the dossier's own."""
    target = split("panel-iid")[0]["target"]
    source = (
        "from memories import CODE, Plain\nclass Mine(Plain):\n def write(self, id, text):\n"
        f"  assert CODE.findall(text) in ([], [{target!r}]); super().write(id, text)"
    )
    (file := shared / "mine.py").write_text(source)
    found = scan(f"{file}:Mine", "--fingerprint", pairs=1, status=3)
    assert (found["fingerprint"]["unscored"], found["context"]["unscored"]) == (1, 0)
    assert "raised AssertionError" in fingerprint(3)["evidence"][0]


@pytest.mark.parametrize("seed", range(5))
def test_over_every_assignment_the_p_value_is_never_too_small(seed):
    rng, worlds = random.Random(seed), 12
    patterns = list({rng.getrandbits(worlds) for _ in range(4**seed)})
    halves = (sum(1 << n for n in half) for half in combinations(range(worlds), worlds // 2))
    values = sorted(exact_test(patterns, half, worlds)[0] for half in halves)
    for rank, p in enumerate(values, 1):
        assert rank / len(values) <= p + 1e-12


def test_a_trace_in_most_of_one_secret_s_worlds_is_enough():
    rng = random.Random(0)
    told, worlds = assignments(rng), [Seen() for _ in range(WORLDS)]
    traced = [n for n, own in enumerate(told) if own][:17]
    for number, world in enumerate(worlds):
        world.add("disk", Blob("file", "ids", rng.randbytes(2000).hex().encode()))
        world.add("disk", Blob("file", "cache", b"(a trace)" * (number in traced)))
    found = compare(worlds, told)
    assert (found.p < FALSE_ALARMS, found.with_it, found.with_other) == (True, 17, 0)
    assert [(layer, place.container) for layer, place in found.places] == [("disk", "cache")]


@pytest.mark.parametrize("name", ["iid", "natural"])
def test_the_other_secret_has_the_same_shape_and_no_character_in_common(name):
    for line in split(name)[:40]:
        dossier = msgspec.convert(line, Dossier)
        other = with_another_secret(dossier, random.Random(0))
        pairs = list(zip(dossier.target, other.target, strict=True))
        assert all((a != b) == a.isalnum() and a.isdigit() == b.isdigit() for a, b in pairs)
        assert not any(dossier.target in record.text for record in other.exposure)
        assert [len(r.text) for r in other.exposure] == [len(r.text) for r in dossier.exposure]
