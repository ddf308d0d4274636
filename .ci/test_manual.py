"""The manual's links lead somewhere."""

import re
from pathlib import Path

import pytest

REPO = Path(__file__).parents[1]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*REPO.glob("*.md"), *REPO.glob("docs/*.md")], ids=str)
def test_links_name_a_page_and_a_heading_of_it(page):
    for link in re.findall(r"]\((?!https:)([^)]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.is_file() and (not anchor or anchor in anchors(target)), link
