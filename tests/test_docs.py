"""Every Python sample in the manual runs, the README's output is real, and links lead somewhere."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import likelab as lk

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_samples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "sample"}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), namespace)
    plt.close("all")
    if page.name == "README.md":
        assert capsys.readouterr().out.split() == "".join(blocks(page, "text")).split()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page_and_the_reference_every_name():
    readme, reference = PAGES[0].read_text(), (ROOT / "docs" / "reference.md").read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    assert [name for name in lk.__all__ if not re.search(rf"`(lk\.)?{name}\b", reference)] == []
