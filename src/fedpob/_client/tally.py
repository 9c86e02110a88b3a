"""Watch a model's replies for signs that the run is wasting its calls."""

import logging

from fedpob.store import Reply

_FEW_CUT = 5  # cut replies that pass without a notice
_MANY_EMPTY = 10  # empty replies that stop a run, if they are the majority
_SAMPLE = 50  # replies that it takes to judge in the middle of a batch
_log = logging.getLogger("fedpob")


class Tally:
    """Counts distinct requests, and gives each of its notices once."""

    def __init__(self, name: str, remote: bool) -> None:
        self.name = name
        self.remote = remote
        self.met: set[int] = set()
        self.empty = 0
        self.cut = 0
        self.said: set[str] = set()

    def add(self, request: str, reply: Reply, place: str) -> None:
        if hash(request) in self.met:
            return
        self.met.add(hash(request))
        if reply.refusal:
            if not place:  # the scorer lists the refusals of rows
                self.say("%s refused a request: %s", self.name, reply.refusal)
            return
        if reply.cut:
            self.cut += 1
        if not reply.text:
            self.empty += 1
            if self.remote and not reply.cut:
                advice = "if an outage caused that, --retry-empty buys them again"
                self.say("some replies of %s are empty; %s", self.name, advice)

    def check(self, max_tokens: int | None, early: bool = False) -> None:
        """Stop if empty replies persist, and say if many are cut."""
        n = len(self.met)
        if early and n < _SAMPLE:
            return
        advice = f"if {self.name} reasons before it answers, raise --max-tokens above {max_tokens}"
        # A small local model may just have nothing to say.
        unexpected = self.remote or self.cut >= self.empty
        if self.empty >= _MANY_EMPTY and self.empty > n / 2 and unexpected:
            counts = f"{self.empty} of {n} replies are empty and {self.cut} were cut short"
            if self.cut < self.empty:
                advice += "; if an outage caused them, --retry-empty buys them again"
            raise RuntimeError(f"{counts}: {advice}")
        if self.cut >= _FEW_CUT and self.cut >= n / 10:
            message = "%d of the first %d replies were cut short, and may lack their answer: %s"
            self.say(message, self.cut, n, advice)

    def say(self, message: str, *values: object) -> None:
        if message not in self.said:
            self.said.add(message)
            _log.warning(message, *values)
