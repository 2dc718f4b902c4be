"""Links in Markdown files lead somewhere, and so do the paths that pages and code give."""

import os
import re
from pathlib import Path

import pytest

from support.commands import CHECKOUT

pytestmark = pytest.mark.unsanitized


def sources():
    """The checkout's own files. It need not be a git repository."""
    for folder, subfolders, names in os.walk(CHECKOUT):
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "build", "__"))]
        yield from (Path(folder, name) for name in names)


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_relative_link_has_its_file_and_heading():
    links = [
        (page, link)
        for page in sources()
        if page.suffix == ".md"
        for link in re.findall(r"\]\((?!https?:)([^)]*)\)", prose(page))
    ]
    assert (CHECKOUT / "README.md", "docs/security.md") in links
    assert [(page, link) for page, link in links if not leads_somewhere(page, link)] == []


def test_every_page_that_a_file_names_exists():
    named = {
        (path, name)
        for path in sources()
        for name in re.findall(r"\bdocs/[\w/-]+\.\w+", path.read_text(errors="replace"))
    }
    assert (CHECKOUT / "format/sizes.h", "docs/reference/format.md") in named
    assert [(path, name) for path, name in named if not (CHECKOUT / name).exists()] == []


def test_every_source_file_that_a_page_names_exists():
    """A page may leave out the first folders of a path."""
    files = [path.as_posix() for path in sources()]
    named = {
        (page, name)
        for page in sources()
        if page.suffix == ".md"
        for name in re.findall(r"`([a-z0-9_/-]+\.(?:c|h|py))`", prose(page))
    }
    assert (CHECKOUT / "docs/architecture.md", "object/verdict.h") in named
    assert [
        (page, name) for page, name in named if not any(file.endswith(f"/{name}") for file in files)
    ] == []
