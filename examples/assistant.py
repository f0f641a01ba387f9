"""From wake word to intent to action. Say "hey computer, turn on the kitchen lights".

python examples/assistant.py [RECORDING]
"""

import sys
import threading
from pathlib import Path

from w2l.runtime import Recognizer
from w2l.runtime.audio.reading import AudioFile
from w2l.runtime.microphone import Microphone


def switch(state: bool, room: str = "whole house") -> None:
    print(f"The {room} is {'bright' if state else 'dark'}.", flush=True)


def timer(minutes: int) -> None:
    print(f"Ringing in {minutes} minutes.", flush=True)
    ringing = threading.Timer(60 * minutes, print, ["Time is up."])
    ringing.daemon = True
    ringing.start()


def act() -> None:
    for segment in stream.finals(not_understood=True):
        if segment.intent == "Switch":
            switch(**segment.slots)
        elif segment.intent == "Timer":
            timer(**segment.slots)
        else:
            print("Sorry, I did not understand that.", flush=True)


intents = Path(__file__).with_name("home.yaml")
recognizer = Recognizer("english", intents=intents, wake="hey computer")
with AudioFile(sys.argv[1]) if sys.argv[1:] else Microphone() as audio:
    stream = recognizer.stream(audio.sample_rate)
    for block in audio.blocks():
        stream.feed(block)
        act()
stream.flush()
act()
