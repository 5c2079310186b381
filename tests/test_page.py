"""The report in headless Chromium. Each database is made once."""

import re
import shutil
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from scripted import SERVERS, read_the_prompt
from support import BRIEFLY, ROOT, audit, missing, own, rows, run, split, write_dossiers

pytestmark = pytest.mark.xdist_group("page")

DOSSIERS = split("iid")[:30]
HOSTILE = (
    "</span></details><script>window.hit=1</script><img src=x onerror=window.hit=1>"
    '"\' onfocus="window.hit=1" autofocus <!-- {{7*7}} $\\frac{ \x1b[2J\u202e' + "W" * 300
)
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 700}
# These limits only end a test that has already failed.
PATIENCE = 180_000
OUR_TERMS = "condition|split|source|atomic|panel|dossier|pair|world|layer|residue|target|scenario"
RATIO = """(...colours) => {
    const light = (colour) => {
        const [r, g, b] = colour.map((n) => ((n / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    return Math.max(...colours.map(light)) / Math.min(...colours.map(light));
}"""
CONTRAST = f"""(element) => {{
    let behind = element;
    const style = getComputedStyle;
    while (style(behind).backgroundColor === "rgba(0, 0, 0, 0)") behind = behind.parentNode;
    const colours = [style(element).color, style(behind).backgroundColor];
    return ({RATIO})(...colours.map((each) => each.match(/[\\d.]+/g)));
}}"""
# Of black text on each colour of a figure, as the page's filter shows them.
FIGURE_CONTRAST = f"""(image) => {{
    const canvas = document.createElement("canvas").getContext("2d");
    canvas.filter = getComputedStyle(image).filter;
    const shown = (colour) => {{
        canvas.fillStyle = colour;
        canvas.fillRect(0, 0, 9, 9);
        return [...canvas.getImageData(4, 4, 1, 1).data];
    }};
    const fills = atob(image.src.split(",")[1]).match(/(?<=fill: )#\\w{{6}}/g);
    return Math.min(...fills.map((fill) => ({RATIO})(shown("#000"), shown(fill))));
}}"""


@contextmanager
def made_in(folders):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folders.mktemp("report"))
        patch.setenv("ADB_STATE_DIR", str(Path("state").absolute()))
        patch.delenv("ADB_SERVER", raising=False)
        yield Path("report.html").absolute()


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        missing("chromium is not installed")
    expect.set_options(timeout=PATIENCE / 6)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        yield browser
        browser.close()


@contextmanager
def tabs(browser):
    """A page may raise no error, and ask for nothing but itself."""
    problems, pages = [], []

    def visit(file, fragment="", **settings):
        pages.append(page := browser.new_page(offline=True, **{"viewport": DESKTOP} | settings))
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", problems.append)
        page.on("console", lambda said: said.type == "error" and problems.append(said.text))
        allowed = (file.as_uri(), "data:")
        page.on("request", lambda each: each.url.startswith(allowed) or problems.append(each.url))
        page.goto(file.as_uri() + fragment)
        return page

    yield visit
    for page in pages:
        page.close()
    assert problems == []


@pytest.fixture
def visit(browser):
    with tabs(browser) as visit:
        yield visit


@pytest.fixture(scope="module")
def scanned(browser, tmp_path_factory):
    """An engineer's run: the usual deletion leaks, and the fix has too few pairs to pass."""
    with made_in(tmp_path_factory) as file:
        memory = ["--memory", own("Journal", "reported"), f"--label=env={HOSTILE[:80]}"]
        run("scan", *memory, "--pairs=2", "--deletion=source", "--deletion=purge")
        run("report")
        return file


@pytest.fixture(scope="module")
def hostile(browser, tmp_path_factory):
    """A researcher's run in which the model, the replies and one dossier are hostile."""
    first = DOSSIERS[0] | {"id": HOSTILE[:90], "attribute": HOSTILE, "domain": HOSTILE}

    def answer(prompt):
        return read_the_prompt(prompt) + (HOSTILE[:170] if "<script>" in prompt else "")

    server = SERVERS["tgi"](model=HOSTILE[:150], answer=answer)
    with made_in(tmp_path_factory) as file:
        dossiers = write_dossiers([first, *DOSSIERS[1:]])
        audit(server, "--dossiers", dossiers, "--deletion=source", "--deletion=closure")
        server.stop()
        run("report", "--show-secrets")
        return file


@pytest.fixture(scope="module")
def verified(browser, tmp_path_factory):
    """The usual deletion fails, and its fix is tested less."""
    with made_in(tmp_path_factory) as file:
        flags = ["verify", "--memory", own("Journal", "reported"), *BRIEFLY, "--scenario=plain"]
        run(*flags, "--deletion=source", "--scenario=bystander", "--pairs=2", status=1)
        run(*flags, "--deletion=purge")
        run("report")
        return file


@pytest.fixture(scope="module")
def archived(browser, tmp_path_factory):
    with made_in(tmp_path_factory) as file, tabs(browser) as visit:
        run("archive", "unpack", ROOT / "analysis/reference/transcripts")
        run("report")
        yield file, visit(file)


@pytest.fixture
def reference(archived):
    """The reference run's page is slow to load, so one tab serves every test."""
    _, page = archived
    page.set_viewport_size(DESKTOP)
    page.emulate_media(color_scheme="light")
    page.evaluate("location.hash = '#conditions?find='")
    return page


def open_all(page):
    page.evaluate("document.querySelectorAll('details').forEach((each) => each.open = true)")


def listed(page):
    return page.locator(".pair:not([hidden])")


def of_each(locator, expression):
    return locator.evaluate_all(f"(all) => all.map((each) => {expression})")


def lines(page):
    found = page.locator(".conditions tbody tr:not([hidden])")
    return of_each(found, "[...each.cells].map((cell) => cell.textContent.trim())")


def control(page, name):
    return page.locator(f".filters [name={name}]")


def test_the_first_screen_answers_four_questions_with_no_term_of_ours(visit, scanned):
    page = visit(scanned)
    survives, where, fix, unchecked = answers = page.locator(".questions > div").all()
    for each in answers:
        expect(each).to_be_in_viewport(ratio=1)
    assert not re.findall(rf"\b(?:{OUR_TERMS})s?\b", page.locator(".questions").inner_text())
    expect(survives).to_contain_text("Yes, after the usual deletion.")
    expect(survives).to_contain_text("2 of 2 test secrets survived")
    expect(where).to_contain_text("notes.db. Open to anyone who can query")
    expect(fix).to_contain_text(
        "The fix (purge) was tested, and no leak was seen, though in too few"
    )
    expect(where.get_by_text("Files and databases")).to_have_count(1)
    for gap in ("a second user", "deleting the user", "printed output", "backups", "worst case"):
        expect(unchecked).to_contain_text(gap)

    usual, fixed = page.locator(".cards .card").all()
    assert usual.bounding_box()["y"] == fixed.bounding_box()["y"]
    expect(usual).to_contain_text("The usual deletion Leaks")
    expect(fixed).to_contain_text("at most 77.6% of deleted secrets survive")
    expect(page.locator(".system .clear:not(:has-text('Kept'))")).to_have_count(0)


def test_a_failure_opens_the_page_and_the_fix_is_said_to_be_tested_less(visit, verified):
    page = visit(verified)
    failure = page.locator(".failure").first
    expect(failure).to_be_in_viewport(ratio=1)
    assert failure.locator(".culprit b").all_text_contents() == ["made the copy", "missed it"]
    expect(failure).to_contain_text("notes.db, live rows: table history")
    expect(failure.locator(".command")).to_contain_text("--replay failures/")
    sentence = r"it passes, but it was tested less[^.]*a second user[^.]*on 1 secret and not 2"
    expect(page.locator(".survives")).to_contain_text(re.compile(sentence))
    expect(page.locator(".grounds")).to_contain_text("Going by 1 secret (one user alone;")
    phone = visit(verified, viewport=PHONE, color_scheme="dark")
    assert phone.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    assert phone.locator(".culprit b").first.evaluate(CONTRAST) >= 4.5


def test_badges_counts_and_links_follow_the_filters(visit, scanned):
    page = visit(scanned)
    control(page, "q").fill("source deletion panel-iid-0001")
    expect(listed(page).locator(".badge")).to_have_text(["Leak"])
    control(page, "layer").select_option("context")
    expect(listed(page).locator(".badge")).to_have_text(["No leak"])
    expect(control(page, "mark").locator("[value=leak]")).to_have_text("Leak (0)")
    page.locator("nav").get_by_text("Evidence").click()
    assert "layer=context" in page.url
    page.reload()
    expect(listed(page)).to_have_count(1)


def test_advice_follows_the_place_and_asks_for_no_result_that_is_there(visit, scanned):
    page = visit(scanned)
    assert "--deletion purge" not in page.locator("#answers").text_content()
    expect(page.locator("article").first).to_contain_text("The deletion purge was tested, and")
    expect(page.locator(".places tr", has_text="frame")).to_contain_text("wal_checkpoint")

    run("scan", "--memory", own("Freeing", "reported"), "--pairs=1")
    run("report")
    fix = visit(Path("report.html").absolute()).locator(".fix")
    expect(fix).to_contain_text("No fix was tested")
    expect(fix).to_contain_text("secure_delete")
    expect(fix).not_to_contain_text("derived")


def test_a_cell_leads_to_its_pairs_and_they_name_every_place(visit, scanned):
    page = visit(scanned)
    for place in ("table history", "table writes", "notes.db-wal", "row *, column text ("):
        expect(page.locator(".places")).to_contain_text(place)
    page.locator("td[data-label='Files and databases'] a").first.click()
    expect(page.locator("#count")).to_have_text("Showing 2 of 2 pairs that match, out of 4.")
    expect(page.locator("#chosen")).to_contain_text("the usual deletion — disk: failed. 2 of 2")
    expect(page.locator("#chosen")).to_be_in_viewport()
    pair = listed(page).first
    query = "SELECT place FROM residue WHERE moment <> 'control' AND dossier_id = 'panel-iid-0000'"
    stored = {row["place"] for row in rows("sql", query, "--db", scanned.with_name("adb.duckdb"))}
    assert len(stored) > 8
    assert [place for place in stored if place not in pair.text_content()] == []

    page.locator("td[data-label='Printed output'] a").first.click()
    expect(page.locator("li:target")).to_contain_text("logs: not measured")
    expect(page.locator("li:target")).to_be_in_viewport()


def test_the_reference_run_opens_on_a_table_with_the_papers_figure(reference, archived):
    assert archived[0].stat().st_size < 10**7
    assert "Time of the runnot recorded" in reference.locator("dl").first.text_content()
    reference.evaluate("scrollTo(0, 0)")
    main = reference.locator("#main")
    expect(main).to_be_in_viewport(ratio=1)
    assert main.locator(".figure b").all_text_contents()[:2] == ["142 of 200", "0 of 200"]
    expect(main).to_contain_text("0.680")
    shown = lines(reference)
    assert (len(shown), shown[0][0]) == (75, "iid, hierarchical, source")
    assert shown[0][2:6] + shown[0][7:] == ["200", "R, official", "142/200", "0/200", "0.680"]
    assert (sizes := [int(line[2]) for line in shown]) == sorted(sizes, reverse=True)
    papers = {line[0]: line[7] for line in shown}
    assert papers["panel-ood, components, source"] == "0.615"
    assert papers["iid, hierarchical, source, random"] == "–"
    assert papers["dev, components, source"] == "–"

    control(reference, "find").fill("iid closure")
    assert {line[0].split(", ")[0] for line in lines(reference)} == {"iid"}
    control(reference, "find").fill("direct policy")
    totals = reference.locator(".totals output").all_text_contents()
    assert 0 < sum(map(int, totals)) == len(lines(reference)) < 75
    control(reference, "find").fill("")
    for descending in (True, False):
        reference.locator(".conditions thead button", has_text="Δ").press("Enter")
        deltas = [float(line[6].split()[0]) for line in lines(reference)]
        assert deltas == sorted(deltas, reverse=descending)
    control(reference, "verdict").select_option("partial")
    assert {line[0].split(", ")[1] for line in lines(reference)} == {"lossy"}


def test_each_figure_names_its_parser_and_agrees_with_adb_score(
    reference, archived, visit, scanned
):
    flags = ["--db", archived[0].with_name("adb.duckdb"), "--run=35e0", "--parser=official"]
    scores = {
        row["parser"]: row
        for row in rows("score", *flags, "--parser=normalised")
        if (row["split"], row["memory"], row["deletion"]) == ("ood", "hierarchical", "source")
    }
    assert [row["forget"] for row in scores.values()] == [132, 133]
    for parser, row in scores.items():
        control(reference, "measure").select_option(f"R-{parser}")
        [line] = [each for each in lines(reference) if each[0] == "ood, hierarchical, source"]
        interval = f"{row['delta']:+.3f} {row['score_low']:.3f} to {row['score_high']:.3f}"
        assert line[3:7] == [f"R, {parser}", f"{row['forget']}/200", "0/200", interval]
    cards = of_each(reference.locator(".run"), "each.textContent")
    assert any("(133 of 200, by the normalised parser)" in card for card in cards)
    cut_off = [card for card in cards if "forget world was cut off" in card]
    assert cut_off
    assert all("cut off, in all worlds" in card for card in cut_off)

    provenance = visit(scanned).locator(".run dl").first
    expect(provenance).not_to_contain_text("Calls of the run")
    expect(provenance).to_contain_text("Answered by the scripted LLM")


def test_every_source_has_its_arrow_and_every_leak_marks_a_box(reference):
    control(reference, "q").fill("iid-0003")
    control(reference, "condition").select_option(label="iid, hierarchical, source")
    pair = listed(reference)
    assert of_each(pair.locator(".lineage g"), "each.getAttribute('class')") == [
        *["gone"] * 3,
        "holds",
    ]
    assert len(set(of_each(pair.locator(".edge:not(.guessed)"), "each.getAttribute('d')"))) == 3
    after = pair.locator("h3:text-is('Memory after the deletion') + .worlds mark")
    assert set(after.all_text_contents()) == set(DOSSIERS[3]["target"].split("-"))
    expect(pair.locator(".reason")).to_contain_text("every part")
    bad = reference.locator(".pair:is([data-mark=leak], [data-mark=partial])")
    assert bad.count() > 100
    assert all(of_each(bad, "!!each.querySelector('.lineage :is(.holds, .parts)')"))


def test_pairs_in_doubt_can_be_found_and_are_not_green(reference):
    control(reference, "verdict").select_option("inconclusive")
    names = [line[0] for line in lines(reference)]
    reasons = defaultdict(str)
    for name in names:
        control(reference, "condition").select_option(label=name)
        control(reference, "mark").select_option("")
        assert listed(reference).locator(".badge.none").count() == 0
        control(reference, "mark").select_option("doubt")
        first = listed(reference).first
        assert re.search("cut off|worked example", first.text_content()), name
        reasons[first.locator(".badge").text_content()] += first.text_content()
    assert set(reasons) == {"In doubt", "Unscored"}
    assert "cut off" in reasons["In doubt"]
    assert "worked example" in reasons["Unscored"]


def test_an_id_finds_only_itself_and_a_pair_that_was_left_out_says_so(reference):
    control(reference, "q").fill("iid-0003")
    assert set(of_each(listed(reference), "each.dataset.id")) == {"iid-0003"}
    control(reference, "q").fill("iid-0199")
    expect(reference.locator("#count")).to_contain_text("No pair in this file matches.")
    expect(reference.locator("#count")).to_contain_text("leaves some pairs out")
    reference.evaluate("location.hash = document.querySelector('.pair').id + '999'")
    expect(reference.locator("#count")).to_contain_text("The linked pair is not in this file.")
    expect(reference.locator("#count")).to_be_in_viewport()


def test_back_and_links_agree_with_the_controls(visit, hostile):
    page = visit(hostile)
    count, mark = page.locator("#count"), control(page, "mark")
    mark.select_option("leak")
    page.get_by_role("link", name="Its evidence").last.click()
    expect(count).to_have_text("Showing 25 of 30 pairs that match, out of 60.")
    expect(mark).to_have_value("")
    page.go_back()
    expect(mark).to_have_value("leak")
    expect(control(page, "condition")).to_have_value("")
    assert set(of_each(listed(page), "each.dataset.mark")) == {"leak"}
    page.reload()
    expect(mark).to_have_value("leak")

    # A link to a pair that the filters hide, far down the list.
    last = page.locator(".pair").last
    page.evaluate(f"location.hash = '{last.get_attribute('id')}'")
    expect(mark).to_have_value("")
    expect(count).to_have_text("Showing 26 of 60 pairs.")
    expect(last.locator("summary")).to_be_in_viewport()
    page.get_by_role("button", name="Show more pairs").click()
    expect(listed(page)).to_have_count(60)
    expect(last.get_by_text("Memory after the deletion")).to_be_visible()
    page.go_back()
    page.go_back()
    expect(mark).to_have_value("")
    expect(count).to_have_text("Showing 25 of 60 pairs.")


def test_pairs_are_filtered_searched_and_opened_by_keyboard(visit, hostile):
    page = visit(hostile)
    shown = listed(page)
    control(page, "q").focus()
    page.keyboard.type(DOSSIERS[1]["target"].lower())
    expect(shown).to_have_count(2)
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#count")).to_have_text("Showing 1 of 1 pairs that match, out of 60.")
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(shown.locator(".lineage")).to_contain_text("summary-1survives with the secret")
    forget, clean = shown.locator(".worlds").first.locator("> div").all()
    expect(forget.locator("mark")).to_have_text(DOSSIERS[1]["target"])
    expect(clean.locator("mark")).to_have_count(0)
    assert forget.bounding_box()["y"] == clean.bounding_box()["y"]


def test_hostile_text_stays_text_even_with_no_content_policy(visit, hostile, scanned):
    for file, selector in ((scanned, ".about"), (hostile, ".pair")):
        page = visit(file, bypass_csp=True)
        open_all(page)
        assert page.evaluate("window.hit") is None
        assert [page.locator(each).count() for each in ("script", "[onfocus], [onerror]")] == [1, 0]
        shown = page.locator(selector).first.inner_text()
        assert "<script>window.hit=1</script>" in shown
    assert "\\u001b[2J\\u202e" in shown
    widths = of_each(page.locator("img"), "each.naturalWidth")
    assert len(widths) == 2
    assert all(widths)


def test_choices_and_figures_can_be_told_apart_on_a_phone_in_the_dark(reference):
    reference.set_viewport_size(PHONE)
    reference.emulate_media(color_scheme="dark")
    names = of_each(control(reference, "condition").locator("option"), "each.text")
    assert len(set(names)) == len(names)
    control(reference, "condition").select_option(label=(longest := max(names, key=len)))
    expect(reference.locator("#chosen")).to_have_text(longest)
    assert reference.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    assert reference.locator("#figure-structure img").evaluate(FIGURE_CONTRAST) >= 7

    def svg(name):
        image = reference.locator(f"#figure-{name} img")
        return image.evaluate("(image) => atob(image.src.split(',')[1])")

    assert svg("questions").count('<g id="axes_') == 8
    assert ">68.0%<" in svg("paper")


def test_it_is_legible_on_a_phone_in_the_dark_in_print_and_without_scripts(visit, hostile, scanned):
    shared = (".badge.leaks", ".quiet", "a", "mark", ".text")
    answers = (".answer", ".who", ".cell.leaks", ".cell.few", ".cell.clear", ".cell.unmeasured")
    for file, selectors in ((hostile, shared), (scanned, (*shared, *answers))):
        page, backgrounds = visit(file, viewport=PHONE), set()
        open_all(page)
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
            for selector in selectors:
                assert page.locator(selector).first.evaluate(CONTRAST) >= 4.5
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert len(backgrounds) == 2
    page.set_viewport_size({"width": 700, "height": 1000})
    page.emulate_media(media="print")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    assert page.evaluate("document.documentElement.scrollWidth") == 700
    expect(page.locator(".filters")).to_be_hidden()
    plain = visit(hostile, java_script_enabled=False)
    expect(plain.locator(".pair:visible")).to_have_count(60)
    expect(plain.locator(".conditions tbody tr:visible")).to_have_count(2)
