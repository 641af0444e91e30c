"""The docs' links and the files that they name exist."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    *ROOT.glob("*.md"),
    *(page for folder in ("docs", "scorer", "tests") for page in (ROOT / folder).rglob("*.md")),
]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_and_module_exists(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)
    modules = [
        path.as_posix() for folder in ("scorer", "tests") for path in (ROOT / folder).rglob("*.py")
    ]
    for name in re.findall(r"`(?:\.\./)?([\w/]+\.py)`", text):
        assert any(module.endswith(f"/{name}") for module in modules), name
