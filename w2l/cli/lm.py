"""`w2l lm`."""

import gzip
import json
from argparse import Namespace
from pathlib import Path

from w2l.corpus.ngrams import build
from w2l.corpus.reading import sentences_in
from w2l.errors import InputError
from w2l.files import write_atomically
from w2l.runtime.decoding.arpa import arpa_text

DIGITS = 2  # of each log10; more would only make the file larger


def run(options: Namespace) -> int:
    source, target = Path(options.text), Path(options.out)
    if not target.name.lower().endswith((".arpa", ".arpa.gz", ".lm", ".lm.gz")) or (
        target.exists() and source.exists() and target.samefile(source)
    ):
        raise InputError(
            f"{target}: the model goes to a new file; name it NAME.arpa or NAME.arpa.gz"
        )
    model = build(sentences_in(source), options.order, options.max_words, options.max_ngrams)
    digits = DIGITS if sum(model.counts) > 100_000 else 5
    content = "".join(arpa_text(model.counts, model.entries(), digits)).encode()
    if target.suffix.lower() == ".gz":
        content = gzip.compress(content, mtime=0)
    write_atomically(target, content)
    if options.json:
        print(
            json.dumps({"words": model.text_words, "ngrams": model.counts, "bytes": len(content)})
        )
    else:
        counts = ", ".join(f"{count:,} {n}-grams" for n, count in enumerate(model.counts, 1))
        print(f"Wrote {target}: {len(content):,} bytes; {counts}, from {model.text_words:,} words.")
    return 0
