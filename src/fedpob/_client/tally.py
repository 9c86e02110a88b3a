"""Watch a model's replies for signs that the run is wasting its calls."""

import logging
import re

from fedpob.store import Reply

_FEW_CUT = 5  # cut replies that pass without a notice
_MANY_EMPTY = 10  # empty replies that stop a run, if they are the majority
_SAMPLE = 50  # replies that it takes to judge in the middle of a batch
_SMALLEST_WINDOW = 32  # tokens; a server that reports fewer is counting something else
_USUAL_WINDOWS = [2**n for n in range(11, 21)]
# No tokenizer takes much more than this for one token: two characters of Chinese, Japanese or
# Korean, three digits, or a word of up to twelve letters.
_LONGEST_TOKEN = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]{1,2}|\d{1,3}|[^\W\d_]{1,12}")
_log = logging.getLogger("fedpob")


class Tally:
    """Counts distinct requests, and gives each of its notices once."""

    def __init__(self, name: str, remote: bool) -> None:
        self.name = name
        self.remote = remote
        self.met: set[int] = set()
        self.empty: set[int] = set()
        self.cut: set[int] = set()
        self.most_read = 0  # tokens of one request
        self.said: set[str] = set()

    def add(self, request: str, reply: Reply, place: str) -> None:
        """A request's latest reply counts, since an empty one may have been bought again."""
        is_empty = not reply.text and not reply.refusal
        self.met.add(hash(request))
        for requests, belongs in ((self.empty, is_empty), (self.cut, reply.cut)):
            if belongs:
                requests.add(hash(request))
            else:
                requests.discard(hash(request))
        if reply.refusal and not place:  # the scorer lists the refusals of rows
            self.say("%s refused a request: %s", self.name, reply.refusal)
        if is_empty and self.remote and not reply.cut:
            advice = "if an outage caused that, --retry-empty buys them again"
            self.say("some replies of %s are empty; %s", self.name, advice)

    def check_window(self, sent: str, reply: Reply, place: str) -> None:
        """Ollama drops the start of a request that is too long, and only its count shows that."""
        read = reply.input_tokens or 0
        if not self.remote or read < _SMALLEST_WINDOW:
            return
        self.most_read = max(self.most_read, read)
        fills_window = read in _USUAL_WINDOWS and read == self.most_read
        if fills_window or read < 0.9 * _fewest_tokens(sent):
            self.say(
                "%s read only %d tokens of a request of %d characters%s, so the server probably "
                "cut off its start, with the prompt; give the server a longer context (Ollama: "
                "OLLAMA_CONTEXT_LENGTH), and then use a new --out or --store, which has none of "
                "these replies",
                *(self.name, read, len(sent), f" ({place})" if place else ""),
            )

    def check(self, max_tokens: int | None, early: bool = False, excused: bool = False) -> None:
        """Stop if empty replies persist and are not excused, and say if many are cut."""
        n = len(self.met)
        if early and n < _SAMPLE:
            return
        empty = len(self.empty)
        cut = len(self.cut)
        advice = f"if {self.name} reasons before it answers, raise --max-tokens above {max_tokens}"
        unexpected = self.remote or cut >= empty  # a small local model may have nothing to say
        if empty >= _MANY_EMPTY and empty > n / 2 and unexpected and not excused:
            if cut < empty:
                advice += "; if an outage caused them, --retry-empty buys them again"
            counts = f"{empty} of {n} replies are empty and {cut} were cut short"
            raise RuntimeError(f"{counts}: {advice}")
        if cut >= _FEW_CUT and cut >= n / 10:
            message = "%d of the first %d replies were cut short, and may lack their answer: %s"
            self.say(message, cut, n, advice)

    def say(self, message: str, *values: object) -> None:
        if message not in self.said:
            self.said.add(message)
            _log.warning(message, *values)


def _fewest_tokens(text: str) -> int:
    return min(len(_LONGEST_TOKEN.findall(text)), len(text) // 4)
