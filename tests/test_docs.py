import json
import re

import pytest
import yaml

from tests.runtime.test_grammars import LETTERS, meanings
from tests.support import ROOT, run_examples
from w2l.runtime.commands.intents import read_intents

PAGES = [
    ROOT / "README.md",
    *(p for f in ("docs", "models", "data") for p in ROOT.glob(f"{f}/**/*.md")),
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


def test_the_op_of_the_architecture_page_is_the_real_one():
    assert run_examples("architecture.md")["file"].equal_codes > 1000
    shown = re.search(
        r"class QuantTanh.*?3\.5\n", (ROOT / "docs/architecture.md").read_text(), re.S
    )
    assert shown[0] in (ROOT / "w2l/quant/layers/functions.py").read_text()


def test_the_readmes_python_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples("../README.md")
    assert (tmp_path / "model.tflite").exists()


@pytest.mark.slow
def test_the_report_of_the_quality_page_gives_advice():
    with pytest.warns(UserWarning, match="dB"):
        assert run_examples("quality.md")["report"].advice


@pytest.mark.slow
def test_both_spotters_of_the_firmware_page_go_to_c(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples("firmware.md")["file"].snr_db > 20
    assert "STREAM_INPUT1_ZERO_POINT" in (tmp_path / "stream.h").read_text()


def test_the_intents_of_the_commands_page_mean_what_it_shows():
    page = (ROOT / "docs/commands.md").read_text()
    source, shown = (re.search(f"```{kind}\n(.*?)```", page, re.S)[1] for kind in ("yaml", "json"))
    shown, found = json.loads(shown), meanings(read_intents(yaml.safe_load(source), LETTERS))
    assert found[shown["text"]] == (shown["intent"], shown["slots"])
