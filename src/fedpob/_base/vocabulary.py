"""FedOne's vocabulary, by its authors' recipe. Users know it as `fedone.vocabulary`."""

import math
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from fedpob._base.checks import check_integer, check_texts

Phrase = tuple[str, ...]  # words that follow each other


def vocabulary(prompts: Sequence[str], size: int = 200, *, rare: int = 5) -> list[str]:
    """Up to `size` words and bound word pairs of a pool, commonest first, by the authors' recipe.

    Whatever occurs at most `rare` times is dropped, so a small pool needs a lower value.
    """
    size = check_integer("size", size, 1)
    rare = check_integer("rare", rare, 0)
    lines = [prompt.split() for prompt in check_texts("the prompts", prompts)]

    words: Counter[Phrase] = Counter((word,) for line in lines for word in line)
    pairs: Counter[Phrase] = Counter(pair for line in lines for pair in pairwise(line))
    bound = _bound_pairs(words, pairs, rare)
    segments = Counter(segment for line in lines if line for segment in _segments(line, bound))
    kept = [segment for segment, count in segments.items() if count > rare and len(segment) <= 2]

    # A segment ranks by how often it occurs anywhere, also inside a longer one.
    anywhere = words + pairs
    kept.sort(key=lambda segment: -anywhere[segment])
    texts = [" ".join(segment).rstrip(string.punctuation + " ") for segment in kept]
    tokens = [text for text in dict.fromkeys(texts) if text]
    if not tokens:
        raise ValueError(f"no segment of one or two words occurs over {rare} times in the pool")
    return tokens[:size]


def _bound_pairs(words: Counter[Phrase], pairs: Counter[Phrase], rare: int) -> set[Phrase]:
    """The frequent pairs whose pointwise mutual information is at least 1."""
    total = pairs.total()
    bound: set[Phrase] = set()
    for pair, count in pairs.items():
        first, second = pair
        lift = total * count / (words[(first,)] * words[(second,)])
        if count > rare and lift > math.e:
            bound.add(pair)
    return bound


def _segments(line: list[str], bound: set[Phrase]) -> Iterator[Phrase]:
    """The line, cut between every two words that are not bound."""
    cuts = [i for i, pair in enumerate(pairwise(line), 1) if pair not in bound]
    for start, end in pairwise([0, *cuts, len(line)]):
        yield tuple(line[start:end])
