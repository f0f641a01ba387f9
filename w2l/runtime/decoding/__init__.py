"""From logits to words: greedily, by a beam search, or through a grammar."""
