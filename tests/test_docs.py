import re
from pathlib import Path

import pytest

from tailrace import Settings
from tailrace.models.catalog import ALIASES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_names_every_page():
    assert [page.name for page in PAGES[1:] if page.name not in PAGES[0].read_text()] == []


def test_every_setting_and_alias_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    settings = [
        field.validation_alias.choices[0] if field.validation_alias else name.upper()
        for name, field in Settings.model_fields.items()
        if name != "graphs"
    ]

    assert [name for name in [*settings, *ALIASES] if name not in manual] == []
