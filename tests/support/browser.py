"""Headless Chromium, which records requests that leave the page's own origin."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright


@contextmanager
def chromium():
    path = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if not path:
        assert not os.environ.get("CI"), "CI must install Chromium"
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=path, args=["--disable-gpu", "--disable-quic"]
        )
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def visit(browser, server, path, width=1100):
    """A page that must raise no script error and ask nothing of another origin."""
    page = browser.new_page(viewport={"width": width, "height": 720})
    faults = []
    page.on("pageerror", faults.append)
    page.on("request", lambda r: r.url.startswith((server.url, "data:")) or faults.append(r.url))
    page.on("console", lambda m: "Content Security Policy" in m.text and faults.append(m.text))
    page.goto(server.url + path)
    yield page
    page.close()
    assert faults == []
