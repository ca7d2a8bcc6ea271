import re

import pytest
from support.pages import PAGES, ROOT, prose_of, text_of

_LINK = re.compile(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)")


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each link's target from the root, and its anchor."""
    for path, anchor in _LINK.findall(prose_of(page)):
        target = (ROOT / page).parent / path if path else ROOT / page
        yield target.resolve().relative_to(ROOT.resolve()).as_posix(), anchor


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert (ROOT / target).exists(), target
        assert not anchor or anchor in anchors(target), f"{target}#{anchor}"


def test_the_navigation_lists_every_page():
    navigation = text_of("mkdocs.yml").partition("\nnav:")[2]
    listed = {f"docs/{page}" for page in re.findall(r"[\w/-]+\.md", navigation)}
    assert listed == set(PAGES) - {"README.md"}
