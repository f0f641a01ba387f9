"""`w2l bench`."""

import json
from argparse import Namespace
from dataclasses import asdict

from w2l.assets import asset
from w2l.cli.loading import load_recognizer
from w2l.runtime import read_audio
from w2l.runtime.model.file import plain_content
from w2l.runtime.model.network import tried
from w2l.runtime.timing import CallTiming, Timing, time_calls, time_stages


def run(options: Namespace) -> int:
    timing: Timing | CallTiming
    if not options.audio and (content := plain_content(options.model)):
        timing = time_calls(tried(content, options.model, options.threads), options.threads)
    else:
        recognizer = load_recognizer(options)
        paths = options.audio or sorted(asset("data/test").glob("*.opus"))[::4]
        timing = time_stages(recognizer, [read_audio(path) for path in paths], options.threads)
    if options.json:
        print(json.dumps(asdict(timing)))
        return 0
    print(f"CPU:       {timing.cpu}, {timing.threads} thread(s)")
    print(f"Delegated: {timing.delegated_ops} of {timing.ops} ops run in XNNPACK")
    if isinstance(timing, CallTiming):
        shapes = " and ".join(map(str, timing.input_shapes))
        print(f"One call:  {timing.call_ms:.4g} ms, on noise of shape {shapes}")
        return 0
    print(f"Audio:     {timing.audio_seconds:.1f} s in {len(paths)} clip(s)")
    print("Milliseconds for each second of audio:")
    stages = {
        "front end": timing.front_end_ms,
        "network": timing.network_ms,
        "decoder": timing.decoder_ms,
        "audio to text": timing.whole_ms,
        "the same in 320 ms chunks": timing.streaming_ms,
    }
    for name, milliseconds in stages.items():
        print(f"  {name:26}{milliseconds:8.3f}")
    print(f"That is {1000 / timing.whole_ms:,.0f} times faster than real time.")
    return 0
