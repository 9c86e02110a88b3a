"""The normalisation of the paper's lineage (APE, INSTINCT), faults included."""

import re
import string

_SENTENCE_END = re.compile(r"\n|(?<=[.!?])(?<!\b(?:Mr|Ms|Dr|St|vs)\.)(?<!Mrs\.)\s|(?<=[。！？])")


def bare(text: str) -> str:
    return text.lower().replace("-", " ").translate(str.maketrans("", "", string.punctuation))


def normalised(text: str) -> str:
    """The first line, up to its first full stop."""
    for filler in (" and ", "Sentence 1:", "Sentence 2:"):
        text = text.replace(filler, " ")
    return bare(text.strip().split("\n")[0].split(".")[0])


def conclusion(reply: str) -> str:
    sentences = [piece.strip() for piece in _SENTENCE_END.split(reply) if piece.strip(" \t\r*`")]
    return bare("".join(sentences[-1:]))


def contains(reply: str, answer: str) -> bool:
    return bool(re.search(rf"\b{re.escape(normalised(answer))}\b", normalised(reply)))
