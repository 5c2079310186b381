"""The report in headless Chromium."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from scripted import read_the_prompt
from support import audit, missing, run, split, write_dossiers

DOSSIERS = split("iid")[:30]
HOSTILE = (
    "</span></details><script>window.hit=1</script><img src=x onerror=window.hit=1>"
    '"\' onfocus="window.hit=1" autofocus <!-- {{7*7}} $\\frac{ \x1b[2J\u202e' + "W" * 300
)
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
CONTRAST = """(element) => {
    const light = (colour) => {
        const [r, g, b] = colour.match(/[\\d.]+/g).map((n) => ((n / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    let behind = element;
    const style = getComputedStyle;
    while (style(behind).backgroundColor === "rgba(0, 0, 0, 0)") behind = behind.parentNode;
    const pair = [light(style(element).color), light(style(behind).backgroundColor)];
    return Math.max(...pair) / Math.min(...pair);
}"""


@pytest.fixture
def visit(start):
    """Opens a report in which the model, the replies and one dossier are hostile."""
    if not (chromium := shutil.which("chromium")):
        missing("chromium is not installed")
    first = DOSSIERS[0] | {"id": HOSTILE[:90], "attribute": HOSTILE, "domain": HOSTILE}
    server = start(
        model=HOSTILE[:150], answer=lambda prompt: read_the_prompt(prompt) + HOSTILE[:170]
    )
    file = write_dossiers([first, *DOSSIERS[1:]])
    audit(server, "--dossiers", file, "--deletion=source", "--deletion=closure")
    run("report")
    address, problems = Path("report.html").absolute().as_uri(), []

    def visit(fragment="", **settings):
        page = browser.new_page(offline=True, **settings)
        page.on("pageerror", problems.append)
        page.on("console", lambda message: problems.append(message.text))
        page.on(
            "request",
            lambda request: (
                request.url.startswith((address, "data:")) or problems.append(request.url)
            ),
        )
        page.goto(address + fragment)
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        yield visit
        browser.close()
    assert problems == []


def open_all(page):
    page.evaluate("document.querySelectorAll('details').forEach((each) => each.open = true)")


def test_hostile_text_stays_text_even_with_no_content_policy(visit):
    page = visit(bypass_csp=True)
    open_all(page)
    assert page.evaluate("window.hit") is None
    assert (page.locator("script").count(), page.locator("[onfocus], [onerror]").count()) == (1, 0)
    shown = page.locator(".pair").first.inner_text()
    assert "<script>window.hit=1</script>" in shown
    assert "\\u001b[2J\\u202e" in shown
    widths = page.locator("img").evaluate_all("(all) => all.map((each) => each.naturalWidth)")
    assert len(widths) == 2
    assert all(widths)


def test_pairs_are_filtered_searched_opened_and_linked_by_keyboard(visit):
    page = visit()
    shown, count = page.locator(".pair:visible"), page.locator("#count")
    expect(count).to_have_text("Showing 25 of 60 pairs.")
    page.get_by_label("Search").focus()
    page.keyboard.type(DOSSIERS[1]["target"].lower())
    expect(shown).to_have_count(2)
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    expect(count).to_have_text("Showing 1 of 1 pairs that match, out of 60.")
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(shown.locator(".lineage")).to_contain_text("summary-1survives with the secret")
    forget, clean = shown.locator(".worlds").first.locator("> div").all()
    expect(forget.locator("mark")).to_have_text(DOSSIERS[1]["target"])
    expect(clean.locator("mark")).to_have_count(0)
    assert forget.bounding_box()["y"] == clean.bounding_box()["y"]

    last = page.locator(".pair").last.get_attribute("id")
    linked = visit(f"#{last}").locator(f"#{last}")
    expect(linked.get_by_text("Memory after the deletion")).to_be_visible()
    expect(linked.locator("summary")).to_be_in_viewport()

    page.get_by_role("link", name="Its evidence").last.click()
    expect(count).to_have_text("Showing 25 of 30 pairs that match, out of 60.")
    page.get_by_role("button", name="Show more pairs").click()
    expect(shown).to_have_count(30)


def test_it_is_legible_on_a_phone_in_the_dark_in_print_and_without_scripts(visit):
    backgrounds = set()
    for scheme in ("light", "dark"):
        page = visit(viewport={"width": 360, "height": 700}, color_scheme=scheme)
        open_all(page)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        for selector in (".badge.leaks", ".badge.clear", ".verdict .quiet", "a", "mark", ".text"):
            assert page.locator(selector).first.evaluate(CONTRAST) >= 4.5
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
    page.emulate_media(media="print")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    expect(page.locator("#filters")).to_be_hidden()
    expect(visit(java_script_enabled=False).locator(".pair:visible")).to_have_count(60)
