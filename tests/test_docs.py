import re

import pytest

from tests.support import ROOT, run_examples

PAGES = [
    ROOT / "README.md",
    *(p for f in ("docs", "models", "data") for p in ROOT.glob(f"{f}/*.md")),
]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_within_the_project_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_numbers_of_the_walk_through_are_real():
    names = run_examples("one-tensor.md")
    codes = names["quantizer"](names["x"]) / names["quantizer"].grid.scale
    assert [round(float(step)) for step in codes[0]] == [-103, -27, 0, 55, 90, 152]


def test_the_new_op_of_the_architecture_page_exports_exactly():
    assert run_examples("architecture.md")["file"].equal_codes > 100


def test_the_readmes_python_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples("../README.md")
    assert (tmp_path / "model.tflite").exists()
