"""Whether a reply's conclusion picks an answer, judged by the answer's kind."""

import re
from functools import lru_cache
from string import ascii_uppercase

from fedpob.metrics._labels import affirms, hedges, opposites, verdicts
from fedpob.metrics._letters import letters_of, pick_in
from fedpob.metrics._numbers import is_number, number_in, same_number
from fedpob.metrics._phrases import key_of, refuses
from fedpob.metrics._replies import find_answer
from fedpob.metrics._words import other_brackets, plain, sentences, words


def conclusion(reply: str, length: int = 1) -> str:
    """The sentence after the last label, or else the reply's last sentence."""
    text, marked = find_answer(reply)
    text = re.sub(r"(?m)^(\**[A-Z])\. ", r"\1) ", plain(text))  # "B. Paris" is one sentence
    parts = sentences(text)
    return " ".join(parts[:length] if marked else parts[-length:])


def chooses(reply: str, answer: str) -> bool:
    answer = plain(answer).strip()
    wanted = words(answer)
    said = conclusion(reply, max(1, len(sentences(answer))))
    letters = letters_of(answer)
    if letters and (pick_in(reply).rank or len(letters) == 1):  # else "FACE" may be a word
        return pick_in(reply).letters == letters
    if not wanted or other_brackets(said, answer):
        return False
    if wanted in (words(said), words(find_answer(reply).text), words(reply)):
        return True
    if pair := opposites(answer):
        return verdicts_in(reply, pair) == {answer.casefold().strip(" .")}
    if refuses(said):
        return False
    if re.fullmatch(r"[][(){}<>\s]+", answer):
        return tuple(re.findall(r"[][(){}<>]", said)) == wanted
    if is_number(answer):
        return same_number(number_in(reply), number_in(answer))
    return affirms(said, answer) and not hedges(said, answer)


def is_readable(reply: str, answers: frozenset[str]) -> bool:
    """Whether a reply makes one choice of the kind that a task's `answers` are."""
    most_letters, pair, are_numbers = _kind_of(answers)
    if most_letters:
        return 0 < len(pick_in(reply).letters) <= most_letters
    if pair:
        return len(verdicts_in(reply, pair)) == 1
    if are_numbers:
        return bool(number_in(reply))
    said = conclusion(reply)
    return bool(said) and not refuses(said)


@lru_cache(maxsize=16)
def _kind_of(answers: frozenset[str]) -> tuple[int, frozenset[str], bool]:
    """How many letters a reply may pick, the opposites that it chooses from, or that it counts."""
    sizes = [len(letters_of(answer)) for answer in answers]
    most_letters = 0
    if 2 * sizes.count(0) < len(sizes):
        most_letters = 1 if max(sizes) == 1 else len(ascii_uppercase)
    pairs = set(map(opposites, answers))
    pair = pairs.pop() if len(pairs) == 1 else frozenset()
    return most_letters, pair, bool(answers) and all(map(is_number, answers))


def verdicts_in(reply: str, pair: frozenset[str]) -> set[str]:
    """Which of two opposites a reply ends on. If it ends on neither, the one that it opens with."""
    text, marked = find_answer(reply)
    first = "".join(sentences(plain(text))[:1])
    last = verdicts(conclusion(reply), pair)
    opening = key_of(first)
    if (
        marked
        or first.endswith("?")
        or not any(opening[: len(key_of(w))] == key_of(w) for w in pair)
    ):
        return last
    return last or verdicts(first, pair)
