"""Commands and wake words on real voices: orders in noise, near misses, false alarms, and time."""

import dataclasses
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import pyplot

from benchmarks.voices import DEV_WAKE_WORDS, TEST_WAKE_WORDS, Clip, Voices, voice_arguments
from w2l.cli.tables import print_table
from w2l.corpus.reading import read_splits
from w2l.runtime import Recognizer, read_audio
from w2l.runtime.decoding.greedy import Heard

LISTS = {
    "20 commands": (
        "turn on the lights, turn off the lights, open the door, close the door, volume up, "
        "volume down, play some music, stop the music, next song, set a timer, cancel the timer, "
        "what time is it, call my phone, lock the front door, open the window, close the window, "
        "start the fan, make it warmer, make it cooler, take a picture"
    ),
    "10 short phrases": "lights on, lights off, stop, go back, next, louder, wake up, call home, "
    "open it, play",
    "20 short words": "yes, no, up, down, left, right, on, off, stop, go, zero, one, two, three, "
    "four, five, six, seven, eight, nine",
}
OPPOSITES = [("lights on", "lights off"), ("open the door", "close the door")]
DECIBELS = (6, 9, 12, 15, 18, 21, 24)
# In kitchen noise, from src/plot.py of speech-to-intent-benchmark.
PUBLISHED = {
    "Picovoice Rhino": (96, 97, 98, 99, 99, 99, 99),
    "Microsoft LUIS": (86, 89, 90, 91, 92, 93, 93),
    "IBM Watson": (72, 84, 89, 93, 95, 95, 96),
    "Amazon Lex": (80, 84, 85, 87, 87, 87, 88),
    "Google Dialogflow": (70, 78, 78, 80, 81, 82, 83),
}


def heard(recognizer: Recognizer, clip: Clip) -> list[Heard]:
    listener = recognizer.decoder()
    listener.feed(*clip)
    listener.end_segment()
    return [each for each in listener.ended if each.understood]


def an_hour(recognizer: Recognizer, clips: Sequence[Clip]) -> str:
    look_ahead = recognizer.metadata.look_ahead // recognizer.metadata.stride
    hours = sum(len(clip.logits) - look_ahead for clip in clips) * 0.03 / 3600
    count = sum(len(heard(recognizer, clip)) for clip in clips)
    return f"{count / hours:.2f} ({count} in {hours:.1f} h)"


def orders(voices: Voices, coffee: Recognizer) -> list[float]:
    """Returns the benchmark's own score at each level of kitchen noise."""
    rows, scores = [], []
    kitchen = [("kitchen", level) for level in ((6, 12, 18) if voices.dev else DECIBELS)]
    for noise, level in [("", 0), ("babble", 12), *kitchen]:
        found = [[each.slots for each in heard(coffee, c)] for c in voices.coffee(noise, level)]
        pairs = list(zip(found, voices.labels.values(), strict=True))
        exact = np.mean([slots == [label] for slots, label in pairs])
        loose = np.mean([any(label.items() <= s.items() for s in each) for each, label in pairs])
        scores += [100 * float(loose)] * (noise == "kitchen")
        rows.append([f"{noise} {level} dB" if noise else "clean", f"{exact:.1%}", f"{loose:.1%}"])
    rows.append(["kitchen, mean", "", f"{np.mean(scores):.1f}%"])
    print_table([f"{len(voices.labels)} orders", "exact", "the benchmark's score"], rows)
    return scores


def near_misses(voices: Voices, coffee: Recognizer) -> None:
    """Each order alone is listed: as it was said, and with each other drink."""
    listening = Recognizer("english")
    right: list[bool] = []
    wrong: list[bool] = []
    for clip, label in zip(voices.coffee(), voices.labels.values(), strict=True):
        for order in (each for each in heard(coffee, clip) if each.slots == label):
            text, drink = " ".join(word.word for word in order), label["coffeeDrink"]
            others = [each for each in voices.slot_values["coffeeDrink"] if each != drink]
            for listed in [drink, *others]:
                listening.set_phrases([text.replace(drink, listed)])
                (right if listed == drink else wrong).append(bool(heard(listening, clip)))
    print(
        f"\nOne order listed: {np.mean(right):.1%} of {len(right)} right ones are accepted, ",
        end="",
    )
    print(f"and {np.mean(wrong):.1%} of {len(wrong)} with another drink.\n")


def opposites() -> None:
    """The synthetic voices of the demo corpus, with one of each pair listed."""
    clips = [each for split in read_splits("demo").values() for each in split.utterances]
    recognizer, rows = Recognizer("english"), []
    for listed, said in (pair for each in OPPOSITES for pair in (each, each[::-1])):
        recognizer.set_phrases([listed])
        rows.append([listed, said])
        for text in (listed, said):
            audio = [read_audio(x.audio, x.offset, x.duration) for x in clips if x.text == text]
            taken = sum(bool(recognizer.transcribe(*each).text) for each in audio)
            rows[-1].append(f"{taken} of {len(audio)}")
    print_table(["listed", "its opposite", "accepted", "the opposite accepted"], rows)


def false_commands(voices: Voices, coffee: Recognizer) -> None:
    lists = {name: Recognizer("english", phrases=text.split(", ")) for name, text in LISTS.items()}
    speech, noise = voices.other_speech(), voices.other_noise()
    rows = [
        [name, an_hour(recognizer, speech), an_hour(recognizer, noise)]
        for name, recognizer in ({"coffee": coffee} | lists).items()
    ]
    print_table(["false commands an hour", "in speech", "in noise"], rows)


def wake_words(voices: Voices) -> None:
    rows, others = [], (voices.other_speech(), voices.other_noise())
    for word in DEV_WAKE_WORDS if voices.dev else TEST_WAKE_WORDS:
        recognizer, row = Recognizer("english", wake=word), [word]
        for inside_speech in (False, True):
            clips = voices.wake(word, inside_speech)
            row.append(f"{np.mean([not heard(recognizer, c) for c in clips]):.1%} of {len(clips)}")
        rows.append([*row, *(an_hour(recognizer, other) for other in others)])
    print_table(
        ["wake word", "missed at 10 dB", "inside speech", "false an hour", "in noise"], rows
    )


def cpu_time(voices: Voices) -> None:
    """From samples to result, with the systems taking turns on each clip."""
    options: dict[str, dict[str, Any]] = {
        "greedy": {},
        "intents": {"intents": voices.intents},
        "wake word": {"wake": "hey jarvis"},
    }
    systems = {name: Recognizer("english", **each) for name, each in options.items()}
    seconds = dict.fromkeys(systems, 0.0)
    for path in voices.order_files[:150]:
        for name, recognizer in systems.items():
            start = time.process_time()
            recognizer.transcribe_file(path)
            seconds[name] += time.process_time() - start
    print("\nCPU time:", ", ".join(f"{k} {v / seconds['greedy']:.2f}" for k, v in seconds.items()))


def plot(scores: list[float], path: Path) -> None:
    figure, axes = pyplot.subplots(figsize=(6.4, 3.8), layout="constrained")
    axes.plot(DECIBELS, scores, "o-", color="black", linewidth=2.5, label="w2l, english")
    for name, published in PUBLISHED.items():
        axes.plot(DECIBELS, published, ".--", label=f"{name} (published)")
    axes.set(xlabel="speech above kitchen noise (dB)", ylabel="orders right (%)", xticks=DECIBELS)
    axes.legend(fontsize="small", loc="lower right")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = voice_arguments(__doc__)
    parser.add_argument("--no-wake-words", action="store_true")
    options = parser.parse_args()
    voices = Voices(*(getattr(options, field.name) for field in dataclasses.fields(Voices)))
    coffee = Recognizer("english", intents=voices.intents)
    scores = orders(voices, coffee)
    if options.plot:
        plot(scores, options.plot)
    near_misses(voices, coffee)
    opposites()
    cpu_time(voices)
    if not options.no_wake_words:
        wake_words(voices)
    print()
    false_commands(voices, coffee)


if __name__ == "__main__":
    main()
