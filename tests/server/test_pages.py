"""The playground and the API viewer, in a real browser."""

import json
import shlex

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, visit

expect.set_options(timeout=60_000)


@pytest.fixture
def browser():
    with chromium() as browser:
        yield browser


def test_scoring_by_keyboard_alone(browser, tree):
    with visit(browser, tree, "/") as page:
        for _ in range(6):
            page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.locator("#bars li").first).to_contain_text('Paris99.78%" Paris" -0.756')
        expect(page.locator("#top code")).to_have_count(8)
        expect(page.locator("#cost")).to_contain_text("engine")


def test_a_chat_on_a_phone_shows_markup_as_text(browser, tree):
    markup = "<img src=x onerror=\"throw 'ran'\">$(id)" + "x" * 90
    with visit(browser, tree, "/", width=340) as page:
        page.get_by_label("Chat").check()
        page.get_by_label("User message").fill(markup)
        page.get_by_label("Candidates").fill(f"{markup}\n{markup}")
        page.keyboard.press("Control+Enter")
        expect(page.locator("#warnings")).to_contain_text("scored once")
        expect(page.locator("#bars .name span").first).to_have_text(markup)
        assert page.locator("img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 340
        _, url, _, body = shlex.split(page.locator("#curl").text_content())
        assert url == f"{tree.url}/v1/score"
        assert json.loads(body)["messages"] == [{"role": "user", "content": markup}]


def test_the_page_asks_for_a_key_and_keeps_it_out_of_sight(browser, portable):
    with visit(browser, portable, "/") as page:
        page.get_by_role("button").click()
        expect(page.get_by_label("API key")).to_be_focused()
        page.keyboard.type(portable.api_key + "\n")
        expect(page.locator("#curl")).to_contain_text("$SCORER_API_KEY")
        assert portable.api_key not in page.locator("body").inner_text()


def test_the_api_viewer_works_offline(browser, tree):
    with visit(browser, tree, "/docs") as page:
        page.locator('[data-path="/v1/score/batch"]').click()
        expect(page.get_by_text("Request body")).to_be_visible()
        assert page.locator(".errors-wrapper").count() == 0
