"""How firmly a reply picks a run of option letters, judged by the words around it."""

import re
from enum import IntEnum
from itertools import takewhile

from fedpob.metrics._phrases import (
    TURNS,
    Pause,
    Phrase,
    before,
    denied_after,
    in_thought,
    is_denied,
    onward,
)
from fedpob.metrics._runs import ANSWER, SMALL, Run

_VERDICTS = ("right", "better", "wrong")
_REACH = 4  # phrases from a negation to the verdict that it turns round


class Rank(IntEnum):
    REJECTED = -1  # "(A) is wrong."
    NONE = 0  # "vitamin A"
    NAMED = 1  # "Option A melts."
    OPENING = 2  # "A. Paris", where the reply starts
    PRAISED = 3  # "A is correct."
    CONCLUDED = 4  # "So it is A.", "A is best."
    ALONE = 5  # "A", on a line of its own
    CHOSEN = 6  # "I choose A."
    ANSWERED = 7  # "The answer is A."


def rank(run: Run, next_run: Run | None) -> Rank:
    if _is_only_supposed(run) or is_compared(run):
        return Rank.NONE
    if is_denied(run.said, run.start, run.end):
        return Rank.REJECTED
    lead = _lead(run)
    earlier = list(before(run.said, run.start, Pause.SENTENCE))
    if in_thought(takewhile(lambda phrase: not _is_letter(phrase), earlier), "so"):
        lead.add("so")

    if "wrong" in lead:  # but "so the wrong one is C" answers a question that asks for it
        return Rank.CHOSEN if {"so", "is"} <= lead else Rank.REJECTED
    if "is" in lead and ("answer" in lead or ("option" in lead and lead & {"right", "better"})):
        return Rank.ANSWERED
    said_of_it = lead | {verdict(run, next_run)}
    is_subject = run.following.has("is") and not run.following.pause  # "to pick B is wrong"
    if "choose" in lead and not ("wrong" in said_of_it and is_subject):
        return Rank.CHOSEN
    if "wrong" in said_of_it:
        return Rank.REJECTED
    if "better" in said_of_it:
        return Rank.CONCLUDED
    if "right" in said_of_it:
        opens_with_so = bool(earlier) and earlier[-1].has("so")
        return Rank.CONCLUDED if opens_with_so else Rank.PRAISED
    return _rank_by_place(run, lead)


def _rank_by_place(run: Run, lead: set[str]) -> Rank:
    """The rank of letters that no word praises or rejects."""
    if run.fills(Pause.LINE) and ":" not in run.following.gap:
        return Rank.ALONE
    stands_out = run.ends_clause or run.is_item
    is_named = run.is_marked or "option" in lead or run.following.has("option")
    if stands_out and "maybe" not in lead:
        if "so" in lead and (is_named or "is" in lead or run.previous.has("so")):
            return Rank.CONCLUDED
        if "is" in lead and run.previous.has("is", *SMALL) and is_last(run):
            return Rank.CONCLUDED
    if stands_out and run.start == 0:
        return Rank.OPENING
    if is_named or run.start == 0 or run.fills(Pause.CLAUSE) or ("is" in lead and stands_out):
        return Rank.NAMED
    return Rank.NONE


def is_last(run: Run) -> bool:
    """Whether a run is in the reply's last sentence."""
    rest = list(onward(run.said, run.end + 1, Pause.SENTENCE))
    is_open = run.is_item or run.following.pause < Pause.SENTENCE
    return not run.following.text or (is_open and run.end + len(rest) + 2 == len(run.said))


def is_compared(run: Run) -> bool:
    """As B is in "A is better than reply B"."""
    lead = (p for p in before(run.said, run.start) if p.has("than") or not p.has("answer", *SMALL))
    nearest = next(lead, None)
    return (nearest is not None and nearest.has("than")) or run.following.has("than_after")


def _is_only_supposed(run: Run) -> bool:
    """As in "if it is A", "is it A?" and "I cannot tell whether it is A"."""
    rest = list(onward(run.said, run.end))
    return (
        in_thought(before(run.said, run.start), "if")
        or in_thought(before(run.said, run.start, Pause.SENTENCE), "unsure")
        or "?" in run.said[run.end + len(rest)].gap
    )


# ---- What comes before a run -------------------------------------------------------------------


def _lead(run: Run) -> set[str]:
    """The roles of the words that lead up to a run. "is" means that they point straight at it."""
    said = run.said
    i = run.start
    roles: set[str] = set()
    while i and not said[i].pause and not _has_colon(said[i]):
        if said[i - 1].has("is", "choose") or not said[i - 1].has("answer", "so", *SMALL):
            break
        i -= 1
        roles |= {"option"} if said[i].has("answer") else said[i].roles & {"option", "maybe"}
    if i == 0:
        return roles

    link = said[i - 1]
    is_heading = said[i].pause == Pause.LINE and link.has(*ANSWER)
    is_verb = link.has("is", "answer_is", "choose") and said[i].pause != Pause.SENTENCE
    if is_verb or is_heading or _has_colon(said[i]):
        return roles | {"is"} | _subject([link, *before(said, i - 1)])
    return roles if said[i].pause else roles | (link.roles & {*_VERDICTS})


def _is_letter(phrase: Phrase) -> bool:
    return phrase.text.isupper() and not phrase.roles and len(phrase.text) == 1


def _has_colon(phrase: Phrase) -> bool:
    return bool(re.search("[:】—]", phrase.gap))


def _subject(backwards: list[Phrase]) -> set[str]:
    """What a clause such as "the best option is" speaks of."""
    clause = list(takewhile(lambda p: not p.has(*TURNS) and not _is_letter(p), backwards))
    clause = clause or backwards[:1]
    if any(phrase.has("others") for phrase in clause):
        return {"maybe"}
    roles = {role for phrase in clause for role in phrase.roles & {"option", "maybe"}}
    if any(phrase.has(*ANSWER) for phrase in clause):
        roles.add("answer")
    if clause[0].has("choose") or (clause[0].has("is") and clause[1:2] and clause[1].has("choose")):
        roles.add("choose")
    if "answer" in roles and any(map(_is_letter, backwards[len(clause) :][:1])):
        return roles  # in "A is wrong the answer is D", the verdict is on A
    for i, phrase in enumerate(clause):
        if phrase.has(*_VERDICTS):
            return roles | {_judgement(phrase, clause[i + 1 : i + 1 + _REACH])}
    return roles


# ---- What comes after it -----------------------------------------------------------------------


def verdict(run: Run, next_run: Run | None) -> str:
    """What the words after a run say of it: "right", "better", "wrong" or nothing."""
    found = ""
    clause: list[Phrase] = []
    tail = _tail(run, next_run)
    for i, phrase in enumerate(tail, run.end):
        if phrase.has("because", "others") or (found and phrase.pause >= Pause.SENTENCE):
            break
        if phrase.has("but"):
            found = ""
        if phrase.pause:
            clause = []
        if _is_verdict(run, i, clause):
            is_taken_back = denied_after(run.said, i + 1) and not phrase.has("wrong")
            found = "wrong" if is_taken_back else _judgement(phrase, clause[-_REACH:])
        clause.append(phrase)
    return found or ("wrong" if _is_not(tail) else "")


def _tail(run: Run, next_run: Run | None) -> list[Phrase]:
    """The rest of a run's line, up to the clause that speaks of the next run."""
    tail = list(onward(run.said, run.end, Pause.LINE))
    if next_run is None:
        return tail
    gap = next_run.start - run.end
    lead = len(list(before(run.said, next_run.start)))
    return tail[: gap - lead if lead < gap else gap]


def _is_verdict(run: Run, i: int, earlier: list[Phrase]) -> bool:
    """Whether the phrase at `i` judges the run, unlike the "right" of "the right to vote"."""
    word = run.said[i]
    is_direct = all(phrase.has("is", "not", *_VERDICTS, *SMALL) for phrase in earlier)
    follows_is = any(phrase.has("is") for phrase in earlier)
    if word.has("answer"):  # "B is the answer"
        is_judged = any(phrase.has(*_VERDICTS) for phrase in earlier)
        return is_direct and follows_is and not is_judged and len(earlier) == i - run.end
    if not word.has(*_VERDICTS):
        return False
    ends_clause = all(p.has("is", "not_after", "answer", *SMALL) for p in onward(run.said, i + 1))
    compares = word.has("than") or run.said[i + 1].has("than", "because")
    needs_no_verb = word.is_unspaced or (word.has("better") and word.text.islower())
    return ends_clause or compares or (is_direct and (follows_is or needs_no_verb))


def _is_not(tail: list[Phrase]) -> bool:
    """As in "(A) is not a fruit", though not in "(A) Not plausible"."""
    opening = [phrase for phrase in tail[:3] if not phrase.has("option")][:2]
    if not opening or opening[0].pause or not opening[0].has("is", "not"):
        return False
    return any(phrase.has("not") and not phrase.text.istitle() for phrase in opening)


def _judgement(word: Phrase, earlier: list[Phrase]) -> str:
    """What a verdict comes to after these words: "not right" is "wrong"."""
    is_negated = any(phrase.has("not") for phrase in earlier)
    if word.has("wrong"):
        return "" if is_negated else "wrong"
    if is_negated:
        return "wrong"
    return "right" if word.has("right") else "better"
