"""The time that a run spends on its data at its first start, and at its second."""

import argparse
import os
import tempfile
import time

from w2l.cli.hydra_commands import compose
from w2l.config import RunConfig
from w2l.corpus.splitting import choose_splits
from w2l.training.run import prepare_data


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", help="such as LibriSpeech's train-clean-5")
    config = compose(
        RunConfig, "train", ["data=custom", f"data.train={parser.parse_args().corpus}"]
    )
    seconds = []
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile() as scratch:
        os.environ["W2L_CACHE"] = cache
        for _ in range(2):
            start = time.perf_counter()
            dataset, info = prepare_data(config, choose_splits(config.data), None, scratch)
            seconds.append(time.perf_counter() - start)
    frames = sum(example.frames for example in dataset.train + dataset.dev)
    hours, (first, second) = frames * info.blueprint.front_end.frame_seconds / 3600, seconds
    print(f"{hours:.1f} hours: {first:.1f} s, then {second:.1f} s, which is 1/{first / second:.0f}")


if __name__ == "__main__":
    main()
