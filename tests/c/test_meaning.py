"""hassil decides what a sentence means, and C, which has only the grammar's marks, agrees."""

import json
import subprocess

import hassil
import pytest
import yaml

from benchmarks.intents import meaning_in_c
from tests.c.test_c import needs
from tests.support import ROOT
from w2l.runtime.alphabet import ENGLISH, Alphabet
from w2l.runtime.commands.intents import read_intents

pytestmark = needs("cc")
HOME = """
language: en
skip_words: [please]
intents:
  ZByName:
    data:
      - sentences: ["turn the {name} (off|on|up|down)"]
  ByArea:
    data:
      - sentences: ["turn the {area} lamp off", "turn the {area} (lamp|light) {way}"]
  Open:
    data:
      - sentences: ["open [the] {name}", "open it"]
        requires_context: {kind: {value: blind, slot: true}}
        slots: {kind: none}
      - sentences: ["open [the] {name} (wide|now)"]
        requires_context: {kind: }
        excludes_context: {kind: blind}
  Move:
    data:
      - sentences: ["move [from] {area} [to] {area}", "move [at] {time}", "move {1..3:area}"]
        required_keywords: [to, at, two]
        slots: {area: nowhere, speed: 2}
lists:
  name:
    values:
      - bedroom lamp
      - bedroom
      - {in: shade, out: s1, context: {kind: blind}}
      - {in: "door [two]", out: d1, context: {kind: door}}
  area: {values: [bedroom, hall]}
  way: {values: ["off", "up", "away"]}
  n: {range: {from: 1, to: 2}}
  time: {values: ["{n} o'clock", noon]}
"""


def test_each_sentence_means_the_same_to_all_three(tmp_path):
    intents = hassil.Intents.from_dict(yaml.safe_load(HOME))
    grammar = read_intents(yaml.safe_load(HOME), Alphabet(ENGLISH))
    in_c = meaning_in_c(grammar.to_bytes(), ENGLISH, tmp_path)
    texts = [text for text in {*grammar.graph.texts(ENGLISH)} if text.count("please") < 2]
    refused = ["open it", "open bedroom", "open shade now", "move hall bedroom", "move one"]
    assert len(texts) > 150 and "move at two o'clock" in texts and not {*texts} & {*refused}
    for text in [*texts, *refused, "turn the hall lamp on"]:
        found = hassil.recognize_best(text, intents, best_slot_name="name")
        wanted = found and (found.intent.name, {k: x.value for k, x in found.entities.items()})
        assert grammar.meaning(text) == in_c(text) == wanted, text
    assert in_c("turn the bedroom lamp off") == ("ZByName", {"name": "bedroom lamp"})


def test_a_grammar_of_the_first_version_still_opens(tmp_path):
    content = (ROOT / "tests/releases/3746329/home.grammar").read_bytes()
    meaning = meaning_in_c(content, ENGLISH, tmp_path)
    assert meaning("kitchen lights off") == ("Switch", {"room": "kitchen", "state": False})


@pytest.mark.parametrize("name", ["w2l.c", "w2l_read.c"])
def test_no_name_of_a_grammar_clashes_with_the_header(name, cli, tmp_path):
    assert json.loads(cli("grammar", "an4", tmp_path / name, "--wake", "hey there", "--json")[1])
    subprocess.run(["cc", "-Werror", "-c", f"-I{ROOT}/c/include", name], cwd=tmp_path, check=True)
