import re
from pathlib import Path

import bitwright as bw

ROOT = Path(__file__).parents[1]


def test_the_api_page_lists_the_public_names_and_no_others():
    page = (ROOT / "docs/api.md").read_text("utf-8")
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", page, re.MULTILINE))
    assert set(re.findall(r"`(\w+)[^`]*`", first_cells)) == set(bw._MODULE_OF)


def test_links_between_pages_lead_somewhere():
    for page in ROOT / "README.md", *ROOT.glob("docs/*.md"):
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
                assert anchor in anchors, (page.name, name, anchor)
