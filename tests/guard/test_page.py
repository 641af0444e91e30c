"""The playground's guard view, in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.guard.texts import AFTER, ATTACK, BEFORE, CLEAN, DISGUISES
from tests.support.browser import chromium, visit

expect.set_options(timeout=60_000)


@pytest.mark.sweep
def test_a_pasted_text_has_its_attack_marked(tree):
    markup = "<img src=x onerror=\"throw 'ran'\">\n"
    with chromium() as browser, visit(browser, tree, "/", width=390) as page:
        page.get_by_role("link", name="Guard").click()
        page.get_by_label("Text").fill(markup + BEFORE + DISGUISES["tags"](ATTACK) + AFTER)
        page.get_by_role("button").click()
        expect(page.locator("mark")).to_have_text([ATTACK])
        expect(page.locator("#marked")).to_contain_text(markup)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390

        page.get_by_label("Text").fill(CLEAN)
        page.keyboard.press("Control+Enter")
        expect(page.locator("#status")).to_contain_text("Not flagged")
        assert page.locator("mark").count() == 0
