import re
import subprocess
import sys

import pytest

from tests.support import ENVIRONMENT, ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
WITH_EXAMPLES = [page for page in PAGES if re.search("^```(python|bash)", page.read_text(), re.M)]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_the_examples_run(page):
    done = subprocess.run(
        [sys.executable, "-m", "tests.run_page", page], env=ENVIRONMENT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall("^#+ (.*)", prose, re.M)}


def test_the_links_lead_somewhere():
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {path}#{anchor}"
