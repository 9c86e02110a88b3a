"""Find the runs of option letters in a text, such as "B", "(A) or (C)" and "A、C"."""

import re
from dataclasses import dataclass

from fedpob._base.languages import LANGUAGES, phrases
from fedpob.metrics._phrases import TURNS, Pause, Phrase, Text, before, onward, read
from fedpob.metrics._replies import plain_latex

SMALL = ("option", "fillers", "endings", "maybe")  # roles that change nothing beside a letter
ANSWER = ("answer", "answer_is", "field")
_LOOKALIKES: dict[str, str] = {
    k: v for each in LANGUAGES for k, v in each.get("lookalikes", {}).items()
}
_ONE_LETTER_WORDS = phrases("one_letter_words")
_BOLD_LETTER = re.compile(r"\*\*([A-Z])(?:\*\*|[.):])")
_LIST_GAP = re.compile(r"\)?[,;、&/] ?\(?| |\) ?\(")


@dataclass(frozen=True, eq=False)
class Run:
    said: Text
    start: int
    end: int
    letters: str

    @property
    def previous(self) -> Phrase:
        return self.said[self.start - 1]

    @property
    def first(self) -> Phrase:
        return self.said[self.start]

    @property
    def following(self) -> Phrase:
        return self.said[self.end]

    @property
    def is_marked(self) -> bool:
        """Whether it is written as options are: "(B)", "B)" or, where a clause starts, "B."."""
        mark = self.following.gap[:1]
        starts = bool(self.first.pause) or self.previous.has("and", "or", "is", "answer_is")
        return mark == ")" or (mark in (".", ":") and starts)

    @property
    def is_item(self) -> bool:
        """Whether its option's text follows, as in "B. Paris"."""
        has_text = self.following.pause < Pause.LINE and not self.following.has("is")
        return has_text and (self.is_marked or self.following.gap == " - ")

    @property
    def ends_clause(self) -> bool:
        rest = [phrase for phrase in onward(self.said, self.end) if not phrase.has("is", *SMALL)]
        return not rest or rest[0].has("because")

    def fills(self, stretch: Pause) -> bool:
        """Whether its clause, or its line, has nothing else to say."""
        others = [*before(self.said, self.start, stretch), *onward(self.said, self.end, stretch)]
        return all(phrase.has("is", "answer", *SMALL) for phrase in others)

    def until(self, later: "Run") -> Text:
        """The phrases after this run, up to and with the first letter of a later one."""
        return self.said[self.end : later.start + 1]


def is_set(letters: str) -> bool:
    """Of several capitals, only different ones up to H are options: USA is a word."""
    return len(letters) == 1 or (len(set(letters)) == len(letters) and max(letters) <= "H")


def runs_in(text: str) -> list[Run]:
    said = read(_BOLD_LETTER.sub(r"(\1)", plain_latex(text)).replace("*", ""))
    found = {i: letters for i in range(len(said)) if (letters := _letters_at(said, i))}
    capitals = {i: letters for i, letters in found.items() if letters.isupper() and letters != "I"}
    if capitals:  # then (a) and (b) number something else
        found = {i: letters for i, letters in found.items() if letters.isupper()}
    said = [p._replace(roles=frozenset()) if i in found else p for i, p in enumerate(said)]
    runs: list[Run] = []
    for i, letters in found.items():
        run = Run(said, i, i + 1, letters.upper())
        if runs and _continues(runs[-1], run):
            earlier = runs.pop()
            run = Run(
                said, earlier.start, run.end, "".join(sorted({*earlier.letters, *run.letters}))
            )
        runs.append(run)
    return runs


def _letters_at(said: Text, i: int) -> str:
    """The options that one phrase could stand for."""
    text = _LOOKALIKES.get(said[i].text, said[i].text)
    if not re.fullmatch("[A-Z]+|[a-z]", text) or not is_set(text):
        return ""
    previous, phrase, following = said[i - 1], said[i], said[i + 1]
    if phrase.gap == "(" and re.fullmatch("[A-Za-z]", previous.text):  # f(x) and P(A)
        return ""
    if text.islower():
        is_announced = i == 0 or previous.has("option", *ANSWER)
        return text if following.gap[:1] == ")" or (is_announced and following.pause) else ""
    if phrase.has("one_letter_words") and following.gap == " ":  # as in "A cat"
        is_capitalised = not phrase.pause and phrase.text not in _ONE_LETTER_WORDS
        goes_on = following.has("is", "and", "or", "not", "option", "because", "wrong")
        is_listed = re.fullmatch("[A-H<]", following.text) or following.is_unspaced
        return text if is_capitalised or goes_on or is_listed else ""
    return text


def _continues(run: Run, letter: Run) -> bool:
    *between, last = run.until(letter)
    if letter.letters in run.letters or any(phrase.has("is") for phrase in between):
        return False
    if any(phrase.pause >= Pause.SENTENCE for phrase in (*between, last)):
        return False
    joints = [phrase for phrase in between if not phrase.has(*SMALL)]
    if not all(joint.has("and", "or") or joint.text == "/" for joint in joints):
        return False
    is_joined = any(phrase.has("and", "or") or phrase.text == "/" for phrase in between)
    gaps = "".join(phrase.gap for phrase in (*between, last)).strip() or " "
    if not is_joined and not _LIST_GAP.fullmatch(gaps):
        return False
    if "," in gaps or ";" in gaps:  # in "the answer is B, A is too slow", a new clause starts
        return _ends_in_a_list(letter) or not _is_announced(run)
    return True


def _ends_in_a_list(letter: Run) -> bool:
    for phrase in onward(letter.said, letter.end, Pause.SENTENCE):
        if phrase.has(*TURNS) or phrase.text == "<":
            break
        if not re.fullmatch("[A-H]", phrase.text) and not phrase.has("and", "or", *SMALL):
            return False
    return True


def _is_announced(run: Run) -> bool:
    lead = [run.previous, *before(run.said, run.start)]
    return any(phrase.has("is", "choose", "wrong", "right", *ANSWER) for phrase in lead[:3])
