"""The docs agree with the code."""

import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def test_the_python_reference_is_that_of_the_docstrings():
    script = runpy.run_path(str(ROOT / "docs" / "make_api.py"))
    assert script["PAGE"].read_text("utf-8") == script["render"](), "Run docs/make_api.py."


def test_links_and_named_source_files_exist():
    sources = [p for top in ROOT.glob("[a-z]*/") for p in top.rglob("*.py")]
    for page in PAGES:
        text = page.read_text("utf-8")
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            assert (path := page.parent / target if target else page).exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
        for name in re.findall(r"`(\w+/[\w/]+\.py)`", text) * (page.name != "CHANGELOG.md"):
            assert any(path.as_posix().endswith(f"/{name}") for path in sources), (page, name)
