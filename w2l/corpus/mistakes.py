"""Which words were heard wrongly."""

from collections import Counter
from collections.abc import Iterable
from itertools import zip_longest

import jiwer

MISSING = "*"


def aligned(reference: str, hypothesis: str) -> list[tuple[str, str]]:
    """Pairs of the word said and the word heard, with MISSING where there is only one."""
    said, heard = reference.split(), hypothesis.split()
    return [
        pair
        for chunk in jiwer.process_words(reference, hypothesis).alignments[0]
        for pair in zip_longest(
            said[chunk.ref_start_idx : chunk.ref_end_idx],
            heard[chunk.hyp_start_idx : chunk.hyp_end_idx],
            fillvalue=MISSING,
        )
    ]


def count_errors(pairs: Iterable[tuple[str, str]]) -> int:
    return sum(said != heard for said, heard in pairs)


def confusions(alignments: Iterable[list[tuple[str, str]]]) -> Counter[tuple[str, str]]:
    return Counter(pair for pairs in alignments for pair in pairs if pair[0] != pair[1])
