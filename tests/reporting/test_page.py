"""The report in a browser."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

import studyc
from tests.support import HOSTILE, page_file

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@contextmanager
def opened(browser, folder):
    """With every chart drawn. Afterwards nothing may have been logged, asked for or popped up."""
    with browser.new_context(offline=True) as context:
        page, url, faults = context.new_page(), page_file(folder).as_uri(), []
        page.set_default_timeout(60_000)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda fault: faults.append(str(fault)))
        page.on("request", lambda request: request.url == url or faults.append(request.url))
        page.goto(url)
        page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
        page.wait_for_selector(".chart:not(:has(.role-mark path))", state="detached")
        yield page
        assert faults == []


def wait_for_cell(page, folder, condition):
    [(cell,)] = studyc.sql(folder, f"SELECT cell FROM verdicts WHERE {condition}").rows
    page.wait_for_selector(f'#explorer[data-cell="{cell}"]')
    return cell


def test_choosing_a_cell_shows_its_evidence(browser, built_run):
    with opened(browser, built_run) as page:
        tile = page.locator('#map [aria-label*="layer: 1"][aria-label*="concept: v"]').last
        tile.click()
        cell = wait_for_cell(page, built_run, "concept = 'v' AND layer = 1 AND setting = 'raw'")
        expect(page.locator("#evidence h3")).to_contain_text("v at layer 1")
        expect(page.locator('[data-part="verdicts"] table')).to_contain_text("inactive")
        for part in ("spectrum", "removal", "shapes", "effects"):
            expect(page.locator(f'[data-part="{part}"] svg')).to_be_visible()
        expect(page.locator('[data-part="removal"] .role-mark.mark-symbol path')).to_have_count(20)

        gap = "SELECT evidence_gap FROM verdicts WHERE cell = $cell"
        [(nats,)] = studyc.sql(built_run, gap, cell=cell).rows
        expect(page.locator('[data-part="shapes"] svg')).to_contain_text(f"{nats:,.1f}")
        for query in page.locator("#explorer section:not([hidden]) pre").all_text_contents():
            assert studyc.sql(built_run, query).rows


def test_a_narrow_window_scrolls_to_the_evidence(browser, planted_run):
    with opened(browser, planted_run) as page:
        page.set_viewport_size({"width": 600, "height": 200})
        page.locator('#map [aria-label*="concept: p"]').last.click()
        expect(page.locator("#evidence h3")).to_be_in_viewport()


def test_filters_move_the_map_and_a_declined_cell_says_why(browser, planted_run):
    with opened(browser, planted_run) as page:
        page.wait_for_selector("#explorer[data-cell]")
        expect(page.get_by_label("Model", exact=False).first).to_be_hidden()
        for name, value in {"setting": "norm", "concept": "rare", "layer": "7"}.items():
            page.select_option(f'[name="{name}"]', value)
        wait_for_cell(page, planted_run, "concept = 'rare' AND layer = 7 AND setting = 'norm'")
        expect(page.locator('[data-part="reasons"]')).to_contain_text("fewer than two values")
        expect(page.locator('[data-part="spectrum"]')).to_be_hidden()
        page.select_option('[name="rule"]', "strict")
        expect(page.locator("#map pre")).to_contain_text("setting = 'norm' AND rule = 'strict'")


def test_users_text_stays_text(browser, hostile_run):
    with opened(browser, hostile_run) as page:
        page.wait_for_selector("#explorer[data-cell]")
        expect(page.locator("#evidence h3")).to_contain_text(f"{HOSTILE} at layer 3")
        expect(page.locator("#map svg")).to_contain_text(HOSTILE)
        expect(page.locator("img")).to_have_count(0)
        assert studyc.sql(hostile_run, page.locator("#map pre").text_content()).rows


def test_the_charts_of_trained_probes_draw(browser, games_run):
    with opened(browser, games_run) as page:
        assert page.locator(".chart svg").count() > 10
