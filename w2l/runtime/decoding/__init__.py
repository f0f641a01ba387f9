"""From logits to words: greedily, by a beam search, or through a grammar."""

from w2l.runtime.decoding.greedy import (
    Decoder,
    GreedyDecoder,
    Letter,
    Spelling,
    greedy_text,
    log_softmax,
)

__all__ = ["Decoder", "GreedyDecoder", "Letter", "Spelling", "greedy_text", "log_softmax"]
