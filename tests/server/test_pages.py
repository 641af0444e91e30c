"""The playground and the API viewer, in a real browser."""

import json
import re
import shlex

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, visit

expect.set_options(timeout=60_000)


@pytest.fixture
def browser():
    with chromium() as browser:
        yield browser


@pytest.mark.sweep
def test_scoring_by_keyboard_alone(browser, tree):
    with visit(browser, tree, "/") as page:
        for _ in range(7):
            page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.locator("#bars li").first).to_contain_text('Paris99.78%" Paris" -0.756')
        expect(page.locator("#top code")).to_have_count(8)
        expect(page.locator("#cost")).to_contain_text("engine")


@pytest.mark.sweep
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


@pytest.mark.sweep
def test_the_page_asks_for_a_key_and_keeps_it_out_of_sight(browser, portable):
    with visit(browser, portable, "/", width=390) as page:
        page.get_by_role("button").click()
        expect(page.get_by_label("API key")).to_be_focused()
        expect(page.locator("#status")).to_contain_text("needs an API key")
        for wrong in ("nope", "ключ"):
            page.get_by_label("API key").fill(wrong)
            page.keyboard.press("Enter")
            expect(page.locator("#status.failed")).to_contain_text("does not accept this API key")
        expect(page.locator("#status")).to_be_in_viewport(ratio=1)
        page.get_by_label("API key").fill(f" {portable.api_key} ")
        page.keyboard.press("Enter")
        expect(page.locator("#curl")).to_contain_text("$SCORER_API_KEY")
        expect(page.locator("#curl")).to_contain_text("export SCORER_API_KEY=")
        assert portable.api_key not in page.locator("body").inner_text()


def submit(page, candidates, prompt=None):
    if prompt is not None:
        page.locator("[name=prompt]").fill(prompt)
    page.get_by_label("Candidates").fill(candidates)
    page.get_by_role("button", name="Score").click()


@pytest.mark.sweep
def test_an_answer_is_at_full_strength_only_while_the_form_asks_for_it(browser, tree):
    with visit(browser, tree, "/") as page:
        result, status = page.locator("#result"), page.locator("#status")
        submit(page, "cold\nhot", "Ice is")
        expect(status).to_contain_text("Choice: cold")
        expect(result).to_have_css("opacity", "1")
        page.get_by_label("Prompt").fill("Fire is")
        expect(result).to_have_css("opacity", "0.3")
        expect(status).to_contain_text("out of date")
        page.get_by_label("Prompt").fill("Ice is")
        expect(result).to_have_css("opacity", "1")

        held = []
        page.route("**/v1/score", lambda route: held.append(route))
        page.get_by_role("button").click()
        expect(result).to_have_css("opacity", "0.3")
        page.get_by_label("Prompt").fill("Lava is")
        held.pop().continue_()
        expect(status).to_contain_text("out of date")
        expect(result).to_have_css("opacity", "0.3")

        submit(page, " \n")
        expect(status).to_contain_text("no candidates")
        expect(result).to_be_hidden()


@pytest.mark.sweep
def test_slips_in_the_candidates_change_nothing_or_can_be_seen(browser, tree):
    with visit(browser, tree, "/", width=390) as page:
        names = page.locator("#bars .name span")
        submit(page, "Rome\t \n \nMilan\nRome\n\n", "The capital of Italy is")
        expect(names).to_have_text(["Rome", "Milan"])
        expect(page.locator("#status")).to_contain_text("Choice: Rome")
        expect(page.locator("#warnings")).to_contain_text('space at the end: "Rome\\t "')
        expect(page.locator("#bars li").last).to_be_in_viewport()
        submit(page, " Rome\nMilan\u200b", "The capital of Italy is\n")
        expect(names).to_have_text(['" Rome"', '"Milan\\u{200b}"'])
        expect(page.locator("#warnings")).to_contain_text("ends in a line break")


@pytest.mark.sweep
def test_every_failure_has_a_next_step_in_the_pages_own_terms(browser, tree):
    with visit(browser, tree, "/", width=390) as page:
        status = page.locator("#status")
        page.get_by_label("Chat").check()
        submit(page, "yes", "word " * 9000)
        expect(status).to_have_text(
            re.compile(r"^The chat has [^`]+ Shorten the text, or [^`]+\)\.$")
        )
        expect(status).to_be_in_viewport(ratio=1)
        full = {"error": {"message": "The service is full.", "code": "overloaded"}}
        for fault, step in (
            (lambda route: route.abort(), '"scorer serve" is running'),
            (lambda route: route.fulfill(status=502, body="<h1>Bad gateway"), "any proxy"),
            (lambda route: route.fulfill(status=429, json=full), "full. Wait a moment"),
        ):
            page.route("**/v1/score", fault)
            page.get_by_role("button", name="Score").click()
            expect(status).to_contain_text(step)


@pytest.mark.sweep
def test_figures_and_tokens_read_as_they_should(browser, tree):
    score = tree.score(prompt="Say", candidates=["שלום", "🦉"], top_logprobs=1)
    score["usage"]["computed_tokens"] = 1
    score["candidates"][0]["tokens"] = [{"id": 1, "token": "של", "logprob": -1.5}]
    score["candidates"][1]["tokens"][-1]["logprob"] = -0.00001
    with visit(browser, tree, "/") as page:
        page.route("**/v1/score", lambda route: route.fulfill(json=score))
        page.get_by_role("button").click()
        expect(page.locator("#cost")).to_contain_text("1 token computed")
        expect(page.locator("#bars code").last).to_have_text('"\\x89" 0.000')
        hebrew = page.locator("#bars code").first
        word, figure = (hebrew.locator(part).bounding_box() for part in ("bdi", "span"))
        assert word["x"] + word["width"] <= figure["x"]


@pytest.mark.sweep
def test_the_api_viewer_works_offline_and_sends_its_example(browser, tree):
    with visit(browser, tree, "/docs/") as page:
        page.locator('[data-path="/v1/score"]').click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        reply = page.locator(".live-responses-table > tbody")
        expect(reply).to_contain_text('"choice": "Paris"')
        assert page.locator(".errors-wrapper").count() == 0
        page.locator("textarea").fill("{}")
        expect(reply).to_have_css("opacity", "0.3")
        page.route("**/v1/score", lambda route: route.abort())
        page.get_by_role("button", name="Execute").click()
        expect(reply).to_contain_text('"scorer serve" is running')
        expect(reply).to_have_css("opacity", "1")


def test_every_example_request_is_answered(tree):
    paths = tree.http.get("/openapi.json").json()["paths"]
    examples = {
        path: methods["post"]["requestBody"]["content"]["application/json"]["example"]
        for path, methods in paths.items()
        if "post" in methods
    }
    replies = {path: tree.post(path, **example) for path, example in examples.items()}
    assert replies["/v1/score"]["choice"] == "Paris"
    assert not any("error" in item for item in replies["/v1/score/batch"]["data"])
    assert [list(entry) for entry in replies["/v1/score/states"]["data"]] == [["states"]]
    assert replies["/v1/chat/completions"]["choices"][0]["message"]["content"]
