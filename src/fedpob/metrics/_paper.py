"""The normalisation of the paper's lineage (APE, INSTINCT), faults included."""

import re
import string

from fedpob.metrics._words import sentences


def bare(text: str) -> str:
    return text.lower().replace("-", " ").translate(str.maketrans("", "", string.punctuation))


def normalised(text: str) -> str:
    """The first line, up to its first full stop."""
    for filler in (" and ", "Sentence 1:", "Sentence 2:"):
        text = text.replace(filler, " ")
    return bare(text.strip().split("\n")[0].split(".")[0])


def conclusion(reply: str) -> str:
    return bare("".join(sentences(reply)[-1:]))


def contains(reply: str, answer: str) -> bool:
    return bool(re.search(rf"\b{re.escape(normalised(answer))}\b", normalised(reply)))
