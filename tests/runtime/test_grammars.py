"""From phrases and intents to the graph of letters."""

import itertools
import re

import hassil
import numpy as np
import pytest
import yaml

from tests.support import assert_one_error_line
from w2l.errors import InputError
from w2l.runtime.alphabet import ENGLISH, Alphabet
from w2l.runtime.commands.intents import read_intents
from w2l.runtime.commands.phrases import read_phrases, read_wake_word

LETTERS = Alphabet(ENGLISH)
HOME = """
language: en
intents:
  Set:
    data:
      - sentences: ["<set> ([the] {name};to {level}[%| percent])"]
        slots: {domain: light, quick: true}
        requires_context: {domain: light}
      - sentences: ["{state:power} {colour} light[s]", "what['s| is] {1..3:n} up"]
        lists: {colour: {values: [red, "(sky|navy) blue", {in: pink, out: 7}]}}
lists:
  name:
    values:
      - {in: "desk lamp", out: desk, context: {domain: light}}
      - {in: "fan", out: fan, context: {domain: fan}}
  level: {range: {from: 0, to: 120, step: 15, multiplier: 0.5}}
  state: {values: ["on", "off"]}
expansion_rules: {set: "(set|change)"}
"""
DOUBLING = ", ".join(f'r{n + 1}: "<r{n}> <r{n}>"' for n in range(30))
NESTED = ", ".join(f"&a{n + 1} [*a{n}, *a{n}]" for n in range(30))


def meanings(grammar):
    return {text: grammar.meaning(text) for text in grammar.graph.texts(ENGLISH)}


def from_yaml(tmp_path, text):
    (tmp_path / "i.yaml").write_text(text)
    return meanings(read_intents(tmp_path / "i.yaml", LETTERS))


def with_sentences(*sentences, rest=""):
    lines = "".join(f"\n        - {sentence}" for sentence in sentences)
    return f"intents:\n  Go:\n    data:\n      - sentences:{lines}\n{rest}"


def test_every_sentence_means_what_hassil_says(tmp_path):
    intents, found = hassil.Intents.from_dict(yaml.safe_load(HOME)), from_yaml(tmp_path, HOME)
    assert len(found) > 150 and not any("fan" in text for text in found)
    for text, (intent, slots) in found.items():
        if "a hundred" not in text and "hundred and" not in text:  # which hassil does not take
            theirs = hassil.recognize(text, intents)
            assert theirs, text
            assert (theirs.intent.name, {k: v.value for k, v in theirs.entities.items()}) == (
                intent,
                slots,
            )
    slots = found["set to a hundred and five desk lamp"][1]
    assert slots["level"] == 52.5 and type(found["what's two up"][1]["n"]) is int


def test_yaml_words_that_look_like_other_things_stay_words(tmp_path):
    lists = "lists: {x: {values: [on, no, 20, {in: yes, out: off}, {in: noon, out: 12:00}]}}"
    found = from_yaml(tmp_path, with_sentences("go {x}", rest=lists))
    assert [slots["x"] for _, slots in map(found.get, sorted(found))] == [
        *("no", "12:00", "on", 20, "off")
    ]


@pytest.mark.parametrize(
    "sentence, rest, cause",
    [
        ("play {song}", "lists: {song: {wildcard: true}}", r":6: Go: \{song\} is a wildcard"),
        ("go to the café", "", ":6: Go: .*no 'é'.*café"),
        ("go {far}", "", r":6: Go: there is no list \{far\}"),
        ("go <on>", "expansion_rules: {on: on <on>}", "<on> holds itself"),
        ("go (on", "", ":6: Go: the brackets"),
        ("go {n}", "lists: {n: {range: {from: 0, to: 999999999999}}}", "over 20,000 numbers"),
        ("go {n}", "lists: {n: {range: {from: 9, to: 1}}}", "the lower first"),
        ("[please] go", "", ":6: bad YAML"),
        ("go", "  Go: {}", ":7: .*Go comes twice"),
        ("go", "lists: !!python/object/apply:os.getcwd []", "bad YAML"),
        ("go {10..1:n}", "", ":6: Go: .*the lower end first"),
        ("go {1..5,0:n}", "", ":6: Go: .*a step above 0"),
        ("go {1..5:n}th", "", ":6: Go: letters follow"),
        ("go [-]{1..5:n}", "", ":6: Go: the - before"),
        ("go", "language: 5", ":7: `language` must be text"),
        ("go", "leave_out_unusable: no", ":7: `leave_out_unusable` must be true or false"),
        ("go", "        slot: {a: 1}", ":7: .*no `slot`.*did you mean slots"),
        ("go", "    Stay: {data: [{sentences: [stay]}]}", ":7: the intent Go has no `Stay`"),
        ("go", "Stay: {data: [{sentences: [stay]}]}", ":7: the file has no `Stay`"),
        ("go", "lists: {n: {range: {from: 1, to: 9, steps: 2}}}", ":7: .*did you mean step"),
        ("go", "          - stay", ":7: this line runs on"),
        ("go", "  Stay: {data: [{sentences: [go]}]}", ":7: Stay: Go has the sentence 'go' too"),
        ("go <r30>", f"expansion_rules: {{r0: a, {DOUBLING}}}", "over 400 letters"),
        ("go", f"x: [&a0 a, {NESTED}]\n? *a30\n: 1", "its aliases"),
    ],
)
def test_what_cannot_be_taken_is_named_with_its_place(tmp_path, sentence, rest, cause):
    with pytest.raises(InputError, match=cause):
        from_yaml(tmp_path, with_sentences("stop", sentence, rest=rest))


def test_unusable_sentences_can_be_left_out_with_a_warning_each(tmp_path, cli):
    text = with_sentences("stop", "go {far}", "olé")
    with pytest.raises(InputError, match="1 more .* `leave_out_unusable: true`"):
        from_yaml(tmp_path, text)
    assert list(from_yaml(tmp_path, text + "leave_out_unusable: true")) == ["stop"]
    err = cli("grammar", "an4", tmp_path / "g", "--intents", tmp_path / "i.yaml")[2]
    assert re.findall(r"warning: .*:(\d): Go", err) == ["6", "7"]


def test_the_graph_grows_with_the_text_and_not_with_the_sentences():
    assert len(read_phrases([" ".join(["(red|green|blue)"] * 60)], LETTERS).graph.arcs) < 800


def test_a_graph_spells_just_what_its_patterns_allow():
    rng = np.random.default_rng(0)

    def pattern(depth):
        if not depth:
            return (text := str(rng.choice(["a", "b", "ab ", " b", " "]))), {text}
        (left, ours), (right, theirs) = pattern(depth - 1), pattern(depth - 1)
        joined = {a + b for a, b in itertools.product(ours, theirs)}
        choices = [(f"({left}|{right})", ours | theirs), (left + right, joined)]
        return [*choices, (f"[{left}]{right}", joined | theirs)][rng.integers(3)]

    for _ in range(50):
        lines, texts = zip(pattern(3), pattern(2), ("a", {"a"}), strict=True)
        expected = {" ".join(text.split()) for each in texts for text in each} - {""}
        assert set(meanings(read_phrases(lines, LETTERS))) == expected


@pytest.mark.parametrize(
    "line, cause",
    [("a (b|c", "never closed"), ("a]", "no opening"), ("add 2.5", "no '2'"), ("a" * 999, "400")]
    + [("1. yes", "own number"), ("turn on/off", "no choice"), ("go to {room}", "no lists")],
)
def test_a_bad_phrase_names_its_line(line, cause):
    with pytest.raises(InputError, match=f"phrases:2: .*{cause}"):
        read_phrases(["stop", line], LETTERS)


@pytest.mark.parametrize(
    "content",
    [
        '["lights on", "set it to twenty", "[unk]"]',
        '[\n  "lights on",\n  "set it to twenty"\n]\n',
        "lights on # kitchen\nset it to 20\n",
        "Lights, on!\nset it to twenty,\n",
    ],
)
def test_a_list_as_people_write_it_gives_its_phrases(tmp_path, content):
    (tmp_path / "p").write_text(content)
    assert set(meanings(read_phrases(tmp_path / "p", LETTERS))) == {"lights on", "set it to twenty"}


@pytest.mark.parametrize(
    "content, cause",
    [("lights on, lights off", "comma"), ("lights on\tLIGHT_ON", "tab"), ("['a', 'b']", "JSON")],
)
def test_an_ambiguous_list_names_the_cause(cli, tmp_path, content, cause):
    (tmp_path / "p").write_text(content)
    for flag in ("--phrases", "--words"):
        assert_one_error_line(cli("transcribe", "an4", "none.wav", flag, tmp_path / "p"), cause)


def test_a_short_wake_word_gets_a_warning(cli, tmp_path):
    assert "too short" in cli("grammar", "an4", tmp_path / "g", "--wake", "[hey] max")[2]
    assert not cli("grammar", "an4", tmp_path / "g", "--wake", "hey maxine")[2]
    with pytest.raises(InputError, match="nothing to listen for"):
        read_wake_word("?", LETTERS)


def test_flags_that_may_mean_two_phrases_are_refused(cli):
    for flags, cause in [
        (["--wake", "computer, jarvis"], "a comma"),
        (["--wake", "computer", "--wake", "jarvis"], "twice"),
        (["--phrases", "a.txt", "--phrases", "b.txt"], "twice"),
    ]:
        assert_one_error_line(cli("transcribe", "an4", "none.wav", *flags), cause)
    assert meanings(read_wake_word("Hey, Jarvis", LETTERS)).keys() == {"hey jarvis"}


def test_the_parts_of_a_word_join_as_they_are_said(tmp_path):
    rest = "lists: {x: {values: [1st floor, hall]}}\nskip_words: [could you, please]\n"
    found = from_yaml(tmp_path, with_sentences("allume l'{x}", rest=rest))
    assert found["could you please allume l'hall"] == ("Go", {"x": "hall"})
    assert found["allume l'first floor"] == ("Go", {"x": "1st floor"})


def test_a_value_that_cannot_be_spelt_goes_alone(tmp_path, caplog):
    rest = "lists: {x: {values: [Hall PM2.5 Sensor, Büro, Desk]}}\nleave_out_unusable: true"
    assert from_yaml(tmp_path, with_sentences("go {x}", rest=rest)) == {
        "go desk": ("Go", {"x": "Desk"})
    }
    assert "'Hall PM2.5 Sensor'" in caplog.text and "'Büro'" in caplog.text


def test_folders_of_home_assistant_are_read_whole(tmp_path):
    block = "data: [{sentences: ['<turn> {name}'], name_domains: default, response: x}]"
    files = {
        "intents.yaml": "On: {slot_combinations: {one: {name_domain_groups: {default: [fan]}}}}",
        "sentences/en/On/one.yaml": block,
        "sentences/en/On/two.yaml": "data: [{sentences: ['{n} {any}', all], inferred_domain: fan}]",
        "sentences/en/_common.yaml": "language: en",
        "lists/all.yaml": "lists: {any: {wildcard: true}}",
        "lists/en/n.yaml": "lists: {n: {values: [one]}}",
        "rules/en/verbs.yaml": "expansion_rules: {turn: run}",
        "custom_sentences/en/a.yml": "lists: {name: {values: [{in: a, context: {domain: fan}}]}}",
        "custom_sentences/en/more.yaml": "lists: {name: {values: [{in: b, context: {domain: x}}]}}",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for checkout in (tmp_path, tmp_path / "sentences/en"):
        found = meanings(read_intents([checkout, tmp_path / "custom_sentences"], LETTERS))
        assert found == {"run a": ("On", {"name": "a"}), "all": ("On", {"domain": "fan"})}


def test_c_is_refused_more_slots_than_it_holds(cli, tmp_path):
    for count in (0, 64, 65):
        slots = ", ".join(f"s{n}: 1" for n in range(count))
        text = with_sentences("go", rest=f"        slots: {f'{{{slots}}}' * bool(count)}")
        (tmp_path / "i.yaml").write_text(text)
        status, _, err = cli("grammar", "an4", tmp_path / "g", "--intents", tmp_path / "i.yaml")
        assert bool(status) == ("over 64 slots" in err) == (count == 65)


@pytest.mark.slow
def test_the_longest_range_is_taken():
    grammar = read_intents(
        {"intents": {"Go": {"data": [{"sentences": ["{1..20000:n}"]}]}}}, LETTERS
    )
    assert grammar.meaning("nineteen thousand two hundred and six") == ("Go", {"n": 19206})
