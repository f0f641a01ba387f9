"""The search: what it accepts, when it decides, and what a wake word lets through."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from tests.runtime.test_decoders import ideal
from tests.support import DIGITS, DIGITS_TEXT, ROOT, SENTENCE
from w2l.runtime import Recognizer, read_audio

HOME = ROOT / "examples/home.yaml"
SECOND = "-" * 33


def heard(recognizer, logits, levels=None, size=10_000):
    """Each segment's text, which is empty for speech that was no command."""
    logits, listener = ideal(logits) if isinstance(logits, str) else logits, recognizer.decoder()
    for at in range(0, len(logits), size):
        listener.feed(logits[at : at + size], None if levels is None else levels[at : at + size])
    listener.end_segment()
    return [" ".join(word.word for word in words) for words in listener.ended]


def test_a_result_is_one_whole_phrase_or_nothing():
    recognizer = Recognizer("an4", phrases=["# a comment", "Turn (on|off) the [kitchen] lights!"])
    assert heard(recognizer, "turnof-f the lights") == ["turn off the lights"]
    assert heard(recognizer, "turn on the kitchen lights") == ["turn on the kitchen lights"]
    for other in ("turn on the", "turn on the radio", "they turn on the lights at night", "lights"):
        assert heard(recognizer, other) == [""]
    assert heard(recognizer, SECOND * 9) == []


def test_one_wrong_word_rejects_however_long_a_sentence():
    order = "can i have a large dark roast {} with a lot of brown sugar and some almond milk"
    recognizer = Recognizer("an4", phrases=[order.format("mocha")])
    assert heard(recognizer, order.format("mocha")) == [order.format("mocha")]
    assert heard(recognizer, order.format("water")) == [""]


@pytest.mark.parametrize("listed, other", [("lights on", "lights of-f"), ("unlock it", "lock it")])
def test_the_opposite_of_a_command_is_not_understood(listed, other):
    lenient = Recognizer("an4", phrases=[listed], strictness=0)
    assert heard(lenient, SECOND + other) == [""] and heard(lenient, listed) == [listed]


def test_strictness_decides_a_doubtful_command():
    doubtful = ideal("stop")
    doubtful[2] = 0.55 * ideal("e")[0] + 0.45 * ideal("o")[0]
    found = [heard(Recognizer("an4", phrases=["stop"], strictness=s), doubtful) for s in (0, 1)]
    assert found == [["stop"], [""]]


@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_it_waits_through_a_pause_while_a_sentence_is_unfinished(size):
    recognizer = Recognizer("english", phrases=["open the [front] gate [slowly]", "close it"])
    said = f"open the {SECOND}{'-' * 20}gate{'-' * 22}slowly{SECOND}close it{'-' * 15}close it"
    assert heard(recognizer, said, size=size) == ["open the gate slowly", "close it", "close it"]
    assert heard(recognizer, f"open the {SECOND * 3}gate", size=size) == ["", ""]


def test_a_finished_sentence_is_not_kept_waiting():
    listener = Recognizer("english", phrases=["close it", "move it [slowly]"]).decoder()
    listener.feed(ideal("close it" + "-" * 13))
    assert len(listener.ended) == 1


def test_a_softer_voice_fills_no_optional_slot():
    recognizer = Recognizer("english", phrases=["make me a large mocha [with milk]"])
    near, far = ideal("make me a large mocha-"), ideal("wo-h mel-") / 4
    logits = np.concatenate([near, far, ideal(SECOND)])
    levels = np.where(np.arange(len(logits)) < len(near), -20.0, -34.0)[:, None].repeat(2, 1)
    assert heard(recognizer, logits) == ["make me a large mocha with milk"]
    assert heard(recognizer, logits, levels) == ["make me a large mocha"]


def test_a_wake_word_is_heard_inside_speech_but_not_inside_a_word():
    recognizer = Recognizer("english", wake="alexand")
    assert heard(recognizer, "i said alexand to him and alexand came") == ["alexand"] * 2
    assert heard(recognizer, "i said alexander to him") == []


@pytest.mark.parametrize("size", [1, 10_000])
@pytest.mark.parametrize("kind", [{"phrases": ["lights on"]}, {"words": ["lights", "on"]}])
def test_only_what_follows_the_wake_word_counts(kind, size):
    recognizer, pause = Recognizer("english", wake="hey computer", **kind), SECOND * 2
    for said, count in [
        ("lights on", 0),
        ("so hey computer lights on", 1),
        (f"hey computer{pause}lights on{pause}lights on", 1),
        (f"hey computer{pause * 3}lights on", 0),
        (f"hey computer lights on{pause}hey computer lights on", 2),
    ]:
        assert heard(recognizer, said, size=size) == ["lights on"] * count, said


def test_new_phrases_apply_to_the_utterance_that_is_under_way():
    recognizer, samples = Recognizer("an4_stream"), np.pad(read_audio(DIGITS)[0], (0, 24000))
    stream = recognizer.stream(16000)
    stream.feed(samples[:16000])
    assert stream.partial().text
    recognizer.set_phrases(["fivetwo one"])
    assert stream.finish(samples[16000:]).text == "fivetwo one"


def test_json_has_the_intent_and_tells_other_speech_from_silence(cli, tmp_path):
    block = {"sentences": ["{0..9:first} two {0..9:last}"]}
    (tmp_path / "i.yaml").write_text(json.dumps({"intents": {"Dial": {"data": [block]}}}))
    soundfile.write(tmp_path / "silence.wav", np.zeros(32000), 16000)
    files = DIGITS, SENTENCE, tmp_path / "silence.wav"
    out = cli("transcribe", "english", *files, "--intents", tmp_path / "i.yaml", "--json")[1]
    command, other, silence = map(json.loads, out.splitlines())
    (segment,) = command["segments"]
    assert (segment["text"], segment["intent"]) == (DIGITS_TEXT, "Dial")
    assert segment["slots"] == {"first": 5, "last": 1}
    assert not other["segments"] and other["not_understood"][0]["intent"] is None
    assert not silence["segments"] and "not_understood" not in silence


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg's synthetic voices")
def test_the_example_goes_from_wake_word_to_action(tmp_path):
    said = ["turn off the lights", "hey computer, set a timer for twenty five minutes"]
    said += ["hey computer, what a lovely day", "hey computer, turn on the kitchen lights"]
    command = ["ffmpeg", "-v", "error", "-f", "lavfi", "-i"]
    voices = ([*command, f"flite=text='{text}':voice=rms", "-f", "f32le", "-"] for text in said)
    clips = [np.frombuffer(subprocess.check_output(voice), "f") for voice in voices]
    soundfile.write(tmp_path / "a.wav", np.hstack([np.pad(x, 24000) for x in clips]), 16000)
    out = subprocess.check_output(
        [sys.executable, ROOT / "examples/assistant.py", tmp_path / "a.wav"]
    )
    assert out.decode().splitlines() == [
        "Ringing in 25 minutes.",
        "Sorry, I did not understand that.",
        "The kitchen is bright.",
    ]
