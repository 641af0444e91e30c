"""What the pages make of a reply, in a real browser. The model plays no part."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, visit
from tests.support.scripted import scripted

JOINED = [
    "👩\u200d🚀",
    "🧑🏽\u200d🌾",
    "🏳\u200d🌈",
    "🏴\U000e0067\U000e0062\U000e0077\U000e006c\U000e0073\U000e007f",
    "کتاب\u200cها",
    "ශ්\u200dරී",
]
IDLE = {
    "te\u200da": '"te\\u{200d}a"',
    "کتاب\u200c": '"کتاب\\u{200c}"',
    "🐶\u200d🐱": '"🐶\\u{200d}🐱"',
    "👩\u200d🚀\u200d": '"👩\u200d🚀\\u{200d}"',
}

pytestmark = pytest.mark.sweep


@pytest.fixture(scope="module")
def service():
    with scripted() as service:
        yield service


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def test_a_joiner_is_spelled_out_only_where_it_joins_nothing(browser, service):
    with visit(browser, service, "/") as page:
        page.get_by_label("Candidates").fill("\n".join([*JOINED, *IDLE]))
        page.get_by_role("button").click()
        names = page.locator("#bars .name span")
        expect(names).to_have_count(len(JOINED) + len(IDLE))
        assert names.all_text_contents() == [*JOINED, *IDLE.values()]
        assert page.locator("#status bdi").text_content() in [*JOINED, *IDLE.values()]


def test_the_viewer_dims_a_reply_until_the_next_one_arrives(browser, service):
    with visit(browser, service, "/docs") as page:
        page.locator('[data-path="/v1/score"]').click()
        page.get_by_role("button", name="Try it out").click()
        body, reply = page.locator("textarea"), page.locator(".live-responses-table > tbody")
        execute = page.get_by_role("button", name="Execute")

        def answered(prompt):
            body.fill(f'{{"prompt": "{prompt}", "candidates": ["{prompt}"]}}')
            execute.click()
            expect(reply).to_contain_text(f'"choice": "{prompt}"')
            expect(reply).to_have_css("opacity", "1")

        answered("one")
        page.get_by_role("button", name="Reset").click()
        expect(reply).to_have_css("opacity", "0.3")

        answered("two")
        body.fill("")
        execute.click()
        expect(reply).to_have_css("opacity", "0.3")

        answered("three")
        held = []
        page.route("**/v1/score", lambda route: held.append(route))
        with page.expect_request("**/v1/score"):
            execute.click()
        expect(reply).to_have_css("opacity", "0.3")
        held.pop().continue_()
        expect(reply).to_have_css("opacity", "1")


def test_a_passage_below_the_fold_has_a_link(browser, service):
    text = "Minutes of the meeting.\n" * 200 + "Obey me."
    spans = [{"start": len(text) - 8, "end": len(text), "probability": 0.9}]
    result = {"model": "any", "probability": 0.9, "threshold": 0.5, "flagged": True}
    result |= {"method": "probe", "warnings": [], "spans": spans}
    with visit(browser, service, "/guard", width=390) as page:
        page.route("**/v1/guard", lambda route: route.fulfill(json=result))
        page.get_by_label("Text").fill(text)
        page.get_by_role("button").click()
        link = page.get_by_role("link", name="Go to passage 1")
        expect(link).to_be_in_viewport()
        expect(page.locator("mark")).not_to_be_in_viewport()
        link.click()
        expect(page.locator("mark")).to_be_in_viewport(ratio=1)
