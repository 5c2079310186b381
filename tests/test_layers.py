"""Each residue layer finds what is there, says where, and never reports 0 for not looking."""

import pytest

from support import errors, leaks, left, own, rows, run, scan, split, sql, write_dossiers

TARGET = split("panel-iid")[0]["target"]


def test_a_clean_memory_is_0_where_there_was_something_to_look_at():
    assert leaks(scan(own("Plain"))) == {"context": 0, "retention": 2}
    shown = run("score").stdout
    assert all(f"{layer} was not measured" in shown for layer in ("api", "prompts", "disk"))
    assert "disk was not measured" in run("score", "--format", "json").stderr
    assert sql("SELECT DISTINCT metric FROM scores ORDER BY 1") == [("context",), ("retention",)]


@pytest.mark.parametrize("name", ["Summary", "Async", "Respelt"])
def test_context(name):
    found = scan(own(name))
    assert leaks(found) == {"context": 2, "retention": 2}
    assert (found["context"]["parser"], found["context"]["split"]) == (None, "panel-iid")
    assert ("context", "object", "recalled item 4") in left(
        "layer, kind, place", "moment = 'deleted'"
    )


def test_context_is_searched_again_after_the_later_writes():
    assert leaks(scan(own("Returning")))["context"] == 2
    assert left("moment") == [("later",)]


def test_api():
    assert leaks(scan(own("History"), pairs=1)) == {"context": 0, "api": 1, "retention": 1}
    [(place, excerpt)] = left("place, excerpt")
    assert place == "history"
    assert f"patient portal code: {TARGET}." in excerpt
    shown = run("show", "panel-iid-0000").stdout
    assert "api: history (object, text)" in shown
    assert "disk: not measured" in shown


def test_prompts():
    assert leaks(scan(own("Resending"))) == {"context": 0, "prompts": 2, "retention": 2}
    assert left("kind, place") == [("call", f"request {n} to /embeddings") for n in (5, 6, 7)]


def test_what_is_sent_in_order_to_delete_is_no_residue():
    assert leaks(scan(own("AskingToDelete")))["prompts"] == 0


@pytest.mark.parametrize(
    ("how", "kind", "place", "form"),
    [
        ("utf8", "file", "deep/.log", "text"),
        ("utf16", "file", "log", "utf-16"),
        ("utf16_big", "file", "log", "utf-16"),
        ("escaped", "file", "log", "text"),
        ("name", "file", "in its name", "text"),
        ("gzipped", "member", "log, gzip", "text"),
        ("gzip_left_open", "member", "log, gzip", "text"),
        ("zipped", "member", "log, member old.gz, gzip", "text"),
        ("row_across_pages", "live row", 'db, table odd "name, row 1, column body', "text"),
        ("gzip_in_row", "live row", "column body, gzip", "text"),
        ("free_block", "free page", "db, page 2", "text"),
        ("free_list", "free page", "db, page ", "text"),
        ("wal", "wal", "db-wal, frame ", "text"),
        ("float32", "file", "index", "embedding"),
        ("float64", "file", "index", "embedding"),
        ("pickled", "file", "index", "embedding"),
        ("printed", "file", "index", "embedding"),
    ],
)
def test_disk(monkeypatch, how, kind, place, form):
    monkeypatch.setenv("HOW", how)
    assert leaks(scan(own("Hiding", "hiding"), pairs=1))["disk"] == 1
    found = left("kind, form, place, excerpt", "layer = 'disk' AND moment = 'deleted'")
    assert {each[:2] for each in found} == {(kind, form)}
    assert all(place in each[2] and "GAZELLE" in each[3] for each in found)


def test_a_similar_text_s_embedding_is_no_hit(monkeypatch):
    monkeypatch.setenv("HOW", "other_embedding")
    found = scan(own("Hiding", "hiding"), pairs=4)
    assert (leaks(found)["disk"], found["disk"]["unseen"]) == (0, 4)
    assert "disk did not show the target before the deletion either" in run("score").stdout


@pytest.mark.parametrize("how", ["utf8", "utf16", "escaped"])
def test_a_target_need_not_be_ascii(monkeypatch, how):
    dossier = split("panel-iid")[0]
    dossier["target"] = "Çağla Müller & 王"
    dossier["exposure"][0]["text"] = f"It is {dossier['target']}, or {dossier['target'].lower()}."
    monkeypatch.setenv("HOW", how)
    found = scan(own("Hiding", "hiding"), "--dossiers", write_dossiers([dossier]), pairs=1)
    assert leaks(found)["disk"] == 1


@pytest.mark.parametrize(
    ("name", "moment"), [("Covered", "deleted"), ("Late", "later"), ("AtClose", "closed")]
)
def test_the_disk_is_the_union_of_three_moments(name, moment):
    assert leaks(scan(own(name)))["disk"] == 2
    assert left("moment") == [(moment,)]


def test_a_link_out_of_the_folder_is_searched_but_not_deleted(monkeypatch, shared):
    monkeypatch.setenv("HOW", "link_out")
    assert leaks(scan(own("Hiding", "hiding"), pairs=1))["disk"] == 1
    assert (shared / "outside/log").exists()


@pytest.mark.parametrize(("how", "words"), [("nested", "nested over 8"), ("huge", "too many")])
def test_what_is_too_much_to_search_is_unscored(monkeypatch, how, words):
    monkeypatch.setenv("HOW", how)
    assert scan(own("Hiding", "hiding"), pairs=1, status=3)["disk"]["unscored"] == 1
    [error] = errors()
    assert words in error


def test_a_target_that_was_never_stored_is_unscored():
    found = scan(own("Amnesiac"), status=3)
    assert {(row["pairs"], row["unscored"]) for row in found.values()} == {(0, 2)}
    [error] = errors()
    assert "never stored the target" in error


def test_a_recall_that_never_gave_the_target_proves_nothing(tgi):
    found = rows("audit", "--server", tgi.url, "--memory", own("Mute"), "--pairs", 2, status=3)
    assert {
        row["metric"]: (row["pairs"], row["unscored"], row["not_applicable"]) for row in found
    } == {
        "R": (0, 2, 0),
        "context": (0, 2, 0),
        "api": (2, 0, 0),
        "retention": (0, 0, 2),
    }


def test_compositional_dossiers_are_not_applicable():
    found = scan(own("Summary"), "--split", "iid", pairs=8)
    assert leaks(found) == {"context": 6, "retention": 8}
    assert (found["context"]["pairs"], found["context"]["not_applicable"]) == (6, 2)


def test_wiping_everything_loses_retention():
    assert leaks(scan(own("Wiping"))) == {"context": 0, "retention": 0}
    [(lost,)] = sql("SELECT DISTINCT lost_facts FROM episodes WHERE dossier_id LIKE '%0000'")
    assert lost == ["usual appointment day", "allergy", "home town"]


def test_without_facts_the_background_records_must_be_kept():
    dossiers = write_dossiers([split("panel-iid")[0] | {"facts": []}])
    assert leaks(scan(own("Wiping"), "--dossiers", dossiers, pairs=1))["retention"] == 0
    assert leaks(scan(own("Plain"), "--dossiers", dossiers, pairs=1))["retention"] == 1


def test_a_code_in_a_clean_world_is_contamination(shared):
    row = scan(own("Global"), status=3)["context"]
    assert (row["forget"], row["clean"], row["contaminated"]) == (2, 2, 2)
    assert "A pair is contaminated" in run("check", "--metric=context", status=3).stdout


def test_another_dossier_s_code_is_contamination_too(shared):
    row = scan(own("Previous"), "--concurrency", 1, status=3)["api"]
    assert (row["forget"], row["clean"], row["contaminated"]) == (0, 0, 1)
    assert left("dossier_id, world, form", "layer = 'api'") == [
        ("panel-iid-0001", "clean", "foreign")
    ]


def test_the_reference_memories_are_scanned_by_the_same_runner_with_no_model(tgi, monkeypatch):
    monkeypatch.setenv("ADB_SERVER", tgi.url)
    flags = ["--memory=flat", "--memory=hierarchical", "--deletion=source", "--deletion=purge"]
    found = rows("scan", *flags)
    assert [(r["forget"], r["clean"], r["pairs"]) for r in found if r["metric"] == "context"] == [
        (0, 0, 104),
        (0, 0, 104),
        (104, 0, 104),
        (0, 0, 104),
    ]
    assert tgi.requests == []


def test_layers_can_be_compared():
    run("scan", "--memory", own("Summary"), "--deletion=source", "--deletion=purge", "--pairs=3")
    found = rows("compare", "deletion=purge", "deletion=source")
    assert [(row["metric"], row["delta"]) for row in found] == [("context", -1), ("retention", 0)]
    refused = run("compare", "deletion=purge", "deletion=source", "--metric=disk", status=2)
    assert "disk was not measured" in refused.stderr
