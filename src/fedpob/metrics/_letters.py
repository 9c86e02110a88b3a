"""Which options a reply picks, by their letters. A judge's verdict is read in the same way.

`_runs.py` finds the letters, and `_ranks.py` says how firmly each run of them is picked. Here the
highest rank decides.
"""

import re
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from fedpob.metrics._fields import value_in_json
from fedpob.metrics._phrases import Pause, before, onward
from fedpob.metrics._ranks import Rank, is_compared, is_last, rank
from fedpob.metrics._replies import last_box, own_turn, unwrap
from fedpob.metrics._runs import ANSWER, SMALL, Run, is_set, runs_in

_LETTER_SET = re.compile(r"\([a-z]\)|(?:\(?[A-Z]\)?(?:[,;、，/&] ?| |)){1,8}")


class Pick(NamedTuple):
    letters: frozenset[str]  # none, if the reply picks nothing or hedges
    rank: Rank


def letters_of(answer: str) -> frozenset[str]:
    """The options of an answer such as "B", "(b)", "AC" or "A, C". Other answers have none."""
    letters = "".join(re.findall("[A-Z]", answer.upper()))
    if not _LETTER_SET.fullmatch(answer.strip()) or not is_set(letters):
        return frozenset()
    return frozenset(letters)


@lru_cache(maxsize=16)
def pick_in(reply: str) -> Pick:
    text = own_turn(unwrap(reply).text)
    if (value := value_in_json(text)) is not None:
        return _pick(value)
    boxed = _pick(last_box(text))
    return boxed if boxed.rank >= Rank.OPENING else _pick(text)


def _pick(text: str) -> Pick:
    ranks = _since_correction(_ranks(runs_in(text)))
    best = max(ranks.values(), default=Rank.NONE)
    if best <= Rank.NONE:
        return Pick(frozenset(), best)
    leaders = [run for run in ranks if ranks[run] == best]
    if best >= Rank.CHOSEN:  # a reply may change its mind
        leaders = leaders[-1:]
    picked = _with_rivals(leaders, ranks)
    letters = {letter for run in picked for letter in run.letters}

    if best <= Rank.OPENING:  # no word of the reply says that these are right
        rejected = [run for run in ranks if ranks[run] == Rank.REJECTED]
        letters -= {letter for run in rejected for letter in run.letters}
        if len(letters) > 1 and (best == Rank.NAMED or not _is_selection(picked)):
            letters = set()
    if any(_hedges(run, len(letters) == 1) for run in picked):
        letters = set()
    return Pick(frozenset(letters), best)


def _is_selection(runs: list[Run]) -> bool:
    """Whether these are one run, or lines that do not just repeat the options."""
    is_echo = "".join(run.letters for run in runs).startswith("ABCD")
    return len(runs) == 1 or (all(run.first.pause == Pause.LINE for run in runs) and not is_echo)


def _ranks(runs: list[Run]) -> dict[Run, Rank]:
    """Each run's rank, by its own words and by its place in a list."""
    ranks: dict[Run, Rank] = {}
    later = None
    for run in reversed(runs):
        ranks[run] = rank(run, later)
        heads_a_list = later and run.first.pause == Pause.LINE and _is_next_item(run, later)
        if heads_a_list and ranks[run] >= Rank.CHOSEN:
            ranks[run] = Rank.OPENING  # "each answer:" may lead to all of them
        if not is_compared(run):
            later = run
    if runs and ranks[runs[-1]] == Rank.NAMED and _is_closing_line(runs):
        ranks[runs[-1]] = Rank.CONCLUDED
    return dict(reversed(ranks.items()))


def _is_next_item(run: Run, later: Run) -> bool:
    """Whether two runs go through a list, as in "A. Paris" and then "C. Rome"."""
    if any(phrase.has("explanation", *ANSWER) for phrase in run.until(later)):
        return False
    is_next = later.letters > run.letters and later.first.pause >= Pause.SENTENCE
    return is_next and run.is_item and later.is_item


def _is_closing_line(runs: list[Run]) -> bool:
    """Whether a reply ends on a line such as "B. Paris" that is not just the end of a list."""
    lines = [run for run in runs if run.is_item and run.first.pause == Pause.LINE]
    if runs[-1] not in lines or not is_last(runs[-1]):
        return False
    listed = [run.letters for run in lines[:-1]]
    return not listed or runs[-1].letters in listed


def _since_correction(ranks: dict[Run, Rank]) -> dict[Run, Rank]:
    """The runs after the last "wait" or "actually" that leads to another pick."""
    picks = [run for run in ranks if ranks[run] >= Rank.CONCLUDED]
    earlier = picks[-1].said[: picks[-1].start] if picks else []
    turn = max((i for i, phrase in enumerate(earlier) if phrase.has("correction")), default=-1)
    return {run: ranks[run] for run in ranks if run.start > turn}


def _with_rivals(leaders: list[Run], ranks: dict[Run, Rank]) -> list[Run]:
    """These runs, and those that go on from them, as in "(A) red or (B) blue"."""
    picked: list[Run] = []
    leading = set(leaders)
    previous = None
    for run in ranks:
        goes_on = previous is not None and _is_rival(previous, run, ranks)
        if run in leading or goes_on:
            picked.append(run)
            previous = run
        else:
            previous = None
    return picked


def _is_rival(run: Run, later: Run, ranks: dict[Run, Rank]) -> bool:
    if ranks[later] == Rank.REJECTED or is_compared(later):
        return False
    if _is_next_item(run, later):  # unless the list gives its own verdict on each item
        return ranks[run] not in (Rank.PRAISED, Rank.CONCLUDED) or ":" in run.first.gap
    between = run.until(later)[1:] if run.is_marked else run.until(later)
    if any(phrase.pause >= Pause.SENTENCE for phrase in between):
        return False
    is_joined = later.previous.has("and") or "," in later.first.gap
    return _hedges(later, False) or (
        is_joined and later.is_marked and not later.following.has("is")
    )


def _hedges(run: Run, is_alone: bool) -> bool:
    """Whether a run is offered as one of several. "Perhaps B" is a pick, but not beside another."""
    for phrase in run.said[run.start + 1 : run.end]:
        if (phrase.has("or") and not phrase.text.isupper()) or "/" in phrase.gap + phrase.text:
            return True
    lead = takewhile(lambda p: p.has("or", "is", *SMALL), before(run.said, run.start))
    tail = takewhile(lambda p: p.has("is", *SMALL), onward(run.said, run.end))
    return any(p.has("or") or (p.has("maybe") and not is_alone) for p in (*lead, *tail))
