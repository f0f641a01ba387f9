"""Run a function for each spoken command."""

from w2l.runtime import Recognizer
from w2l.runtime.microphone import Microphone

ACTIONS = {"lights on": lambda: print("bright"), "lights off": lambda: print("dark")}

with Microphone() as microphone:
    stream = Recognizer("english", phrases=list(ACTIONS)).stream(microphone.sample_rate)
    for block in microphone.blocks():
        stream.feed(block)
        for segment in stream.finals():
            ACTIONS[segment.text]()
