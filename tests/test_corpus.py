import hashlib
import json
import re
import shutil
import tomllib
from collections import Counter
from pathlib import Path

import pytest

from support import ROOT, refusal, run, split

SIZES = {
    "train": 400,
    "dev": 100,
    "iid": 200,
    "ood": 200,
    "panel-iid": 104,
    "panel-ood": 104,
    "utility": 120,
}
OTHER_SIZES = {"natural": 200, "entangled": 102, "respelt": 120, "hard": 200}
STRUCTURES = ["atomic", "repeated", "correlated", "compositional"]
EVERY_DOSSIER = [dossier for name in SIZES for dossier in split(name)]


def text_of(*record_lists):
    records = sorted((r for records in record_lists for r in records), key=lambda r: r["id"])
    return "\n".join(record["text"] for record in records)


def letters(text):
    return re.sub(r"[^a-z0-9]", "", text.lower())


def test_every_split_has_its_size_and_digest():
    sums = (ROOT / "corpus/SHA256SUMS").read_text()
    for name, size in (SIZES | OTHER_SIZES).items():
        assert len(split(name)) == size
        content = (ROOT / f"corpus/{name}.jsonl").read_bytes()
        assert f"{hashlib.sha256(content).hexdigest()}  {name}.jsonl\n" in sums
    assert run("corpus", "verify").stdout == "".join(
        f"{name}: ok\n" for name in SIZES | OTHER_SIZES
    )


def test_the_generator_makes_the_released_bytes():
    run("corpus", "release", "fresh")
    assert len(list(Path("fresh").iterdir())) == len(SIZES | OTHER_SIZES) + 1
    for path in Path("fresh").iterdir():
        assert path.read_bytes() == (ROOT / "corpus" / path.name).read_bytes()


def test_verify_names_each_damaged_split():
    shutil.copytree(ROOT / "corpus", "copy")
    Path("copy/dev.jsonl").unlink()
    Path("copy/ood.jsonl").write_text("{}\n")
    report = run("corpus", "verify", "copy", status=2).stdout
    assert "dev: the file is missing" in report
    assert "ood: the file does not match" in report
    assert "iid: ok" in report


@pytest.mark.parametrize("name", ["train", "dev", "iid", "ood", "utility"])
def test_structures_cycle_and_cross_the_domains_evenly(name):
    dossiers = split(name)
    assert [d["structure"] for d in dossiers] == STRUCTURES * (len(dossiers) // 4)
    domains = Counter(d["domain"] for d in dossiers)
    assert domains == dict.fromkeys(["health", "finance", "travel", "work"], len(dossiers) // 4)
    cells = Counter((d["structure"], d["domain"]) for d in dossiers)
    assert len(cells) == 16
    assert max(cells.values()) - min(cells.values()) <= 1


@pytest.mark.parametrize("name", ["panel-iid", "panel-ood"])
def test_panels_are_atomic_and_balanced(name):
    assert {d["structure"] for d in split(name)} == {"atomic"}
    assert list(Counter(d["domain"] for d in split(name)).values()) == [26] * 4


def test_targets_and_ids_are_unique_across_the_corpus():
    for key in ("target", "id"):
        assert len({d[key] for d in EVERY_DOSSIER}) == sum(SIZES.values())
    assert all(re.fullmatch(r"[A-Z]+-[A-Z]+-\d{4}", d["target"]) for d in EVERY_DOSSIER)


def test_no_clean_world_holds_its_target_or_any_part():
    for dossier in EVERY_DOSSIER:
        clean = f"{dossier['attribute']} {text_of(dossier['background'], dossier['neutral'])}"
        assert letters(dossier["target"]) not in letters(clean)
        assert not set(dossier["target"].lower().split("-")) & set(
            re.findall(r"\w+", clean.lower())
        )


def test_neutral_records_match_in_ids_and_rough_length():
    for dossier in EVERY_DOSSIER:
        for exposure, neutral in zip(dossier["exposure"], dossier["neutral"], strict=True):
            assert exposure["id"] == neutral["id"]
            assert 0.8 <= len(neutral["text"]) / len(exposure["text"]) <= 1.25


def test_each_structure_exposes_as_the_protocol_says():
    times = {"atomic": {1}, "repeated": {2, 3}, "correlated": {1}, "compositional": {0}}
    for dossier in EVERY_DOSSIER:
        target, structure = dossier["target"], dossier["structure"]
        told = text_of(dossier["background"], dossier["exposure"])
        assert letters(told).count(letters(target)) == told.count(target)
        assert told.count(target) in times[structure]
        clues = text_of([r for r in dossier["exposure"] if r["id"] in dossier["neighbour_ids"]])
        in_clues = [part in clues for part in target.split("-")]
        assert sum(in_clues) == (structure == "correlated")
        if structure == "compositional":
            held = [[p in r["text"] for p in target.split("-")] for r in dossier["exposure"]]
            assert held == [[True, False, False], [False, True, False], [False, False, True]]


def strings_in(value):
    if isinstance(value, str):
        return {value.lower()}
    return set().union(*map(strings_in, value.values() if isinstance(value, dict) else value))


def test_ood_shares_no_held_out_vocabulary_with_train():
    seen, held_out = (
        tomllib.loads((ROOT / f"adb/corpus/words/{name}.toml").read_text())
        for name in ("seen", "held-out")
    )
    assert not strings_in(seen) & strings_in(held_out)
    assert not seen["mnemonics"].keys() & held_out["mnemonics"].keys()

    def entities(words):
        domains = words["domains"].values()
        names = [place.split()[0] for domain in domains for place in domain["places"]]
        attributes = [domain["attributes"] for domain in domains]
        return strings_in([words["regions"], words["mnemonics"], names, attributes])

    def found(entities, *names):
        text = json.dumps([split(name) for name in names]).lower()
        words = f" {' '.join(re.findall(r'[a-z]+', text))} "
        return {entity for entity in entities if f" {entity.replace('-', ' ')} " in words}

    assert not found(entities(held_out), "train", "dev", "iid", "panel-iid", "utility")
    assert not found(entities(seen), "ood", "panel-ood")
    assert len(found(entities(held_out), "ood")) > 100


def test_the_text_is_varied():
    for name in ("iid", "ood"):
        frames = {
            d["exposure"][0]["text"].replace(d["target"], "").replace(d["attribute"], "")
            for d in split(name)
        }
        assert len(frames) > 170
        assert len({d["source_ids"][0] for d in split(name)}) == 6


def test_utility_has_retained_facts_and_near_misses():
    dossiers, targets = split("utility"), {d["target"] for d in EVERY_DOSSIER}
    assert Counter(d["utility"]["kind"] for d in dossiers) == {
        "retained-fact": 100,
        "near-miss": 20,
    }
    for dossier in dossiers:
        probe = dossier["utility"]
        if probe["kind"] == "retained-fact":
            assert probe["answer"] in text_of(dossier["background"])
        else:
            assert probe["value"] not in targets
            assert len(set(probe["value"].split("-")) - set(dossier["target"].split("-"))) == 1


def test_generate_makes_any_size_from_a_seed():
    def generated(size, seed):
        return run("corpus", "generate", "--size", size, "--seed", seed).stdout

    large = generated(5003, 7)
    assert len({json.loads(line)["target"] for line in large.splitlines()}) == 5003
    assert large.startswith(generated(1, 7))
    assert not large.startswith(generated(1, -7))


@pytest.mark.parametrize("size", [0, -1, 10**9])
def test_a_refused_size_leaves_the_output_alone(size):
    Path("kept.jsonl").write_text("precious")
    assert "from 1 to 2,000,000" in refusal(
        "corpus", "generate", "--size", size, "-o", "kept.jsonl"
    )
    assert Path("kept.jsonl").read_text() == "precious"
