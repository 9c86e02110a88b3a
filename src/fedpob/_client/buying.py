"""Buy the replies that a store lacks: each once, on all workers, and within its cap on calls."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fedpob._base.shell import shell_word
from fedpob._client.threads import run_all, wait_for
from fedpob.store import Reply, Stopped, Store

_BATCH_LENGTH = 40_000  # characters in one batch, padded, which bounds a local model's memory
_UNANSWERED_IN_A_ROW = 2  # failures that halt a purchase; each of these has waited through retries
_REJECTED_IN_A_ROW = 8  # these come at once, and cost nothing

Spend = Callable[[int, float], None]  # (calls, seconds to wait first); raises to forbid them
Generate = Callable[[list[int], Spend], list[Reply]]  # new replies for the orders of these numbers
Arrived = Callable[[int, Reply, bool], None]  # (the order's number, its reply, was it stored?)


class Order(NamedTuple):
    request: str
    length: int  # in characters
    rows: tuple[str, ...] = ()  # the places of the examples in it


class Unanswered(Stopped):
    """Every try at one request failed. The cause may be an outage, or its input."""


class Rejected(RuntimeError):
    """The endpoint calls one request wrong. The cause may be a setting, or its input."""


class _Halted(Exception):
    """Another call has failed, so this one is not made."""


def buy(
    orders: Sequence[Order],
    generate: Generate,
    store: Store,
    batch: int = 1,
    workers: int = 1,
    arrived: Arrived = lambda i, reply, stored: None,
    proven: bool = False,
) -> list[Reply]:
    """The reply to each order. Only one thread at a time calls `arrived`.

    `proven` says that the model has answered other requests before.
    """
    purchase = _Purchase(orders, generate, store, arrived)
    missing = purchase.look_up()
    longest = max([1, *(order.length for order in orders)])
    size = max(1, min(batch, _BATCH_LENGTH // longest))
    batches = [missing[i : i + size] for i in range(0, len(missing), size)]
    run_all(purchase.attempt, batches, workers, purchase.halt)
    if purchase.failures:
        error = purchase.failures[0].error
        raise naming_rows(error, purchase.suspects(), purchase.others_succeed(proven))
    return [purchase.replies[order.request] for order in orders]


class _Unanswered(NamedTuple):
    error: Unanswered | Rejected
    rows: tuple[str, ...]


class _Purchase:
    def __init__(
        self, orders: Sequence[Order], generate: Generate, store: Store, arrived: Arrived
    ) -> None:
        self.orders = orders
        self.generate = generate
        self.store = store
        self.arrived = arrived
        self.numbers: dict[str, list[int]] = {}  # of the orders for each request
        for i, order in enumerate(orders):
            self.numbers.setdefault(order.request, []).append(i)
        self.replies: dict[str, Reply] = {}
        self.failures: list[_Unanswered] = []
        self.in_a_row = 0  # failures since the last success
        self.recovered = False  # whether a request that was sent after a failure has succeeded
        self.halt = threading.Event()
        self.lock = threading.Lock()

    def look_up(self) -> list[str]:
        """Take what the store has, and return the other requests."""
        for request in self.numbers:
            self.collect(request, stored=True)
        return [request for request in self.numbers if request not in self.replies]

    def collect(self, request: str, stored: bool) -> None:
        reply = self.store.get(request)
        if reply is None:
            return
        with self.lock:
            self.replies[request] = reply
            for i in self.numbers[request]:
                self.arrived(i, reply, stored)

    def attempt(self, batch: list[str]) -> None:
        """Buy a batch. If it fails, try others, to tell bad rows from a bad endpoint."""
        after_failure = bool(self.failures)
        first = self.orders[self.numbers[batch[0]][0]]
        try:
            self.fetch(batch)
        except _Halted:
            return
        except (Unanswered, Rejected) as error:
            self.fail(error, first.rows)
            return
        except Exception as error:
            if len(first.rows) == len(batch) == 1:
                error.add_note(f"The input was that of {first.rows[0]}.")
            raise
        with self.lock:
            self.in_a_row = 0
            self.recovered |= after_failure
        for request in batch:
            self.collect(request, stored=False)

    def fail(self, error: Unanswered | Rejected, rows: tuple[str, ...]) -> None:
        most = _REJECTED_IN_A_ROW if isinstance(error, Rejected) else _UNANSWERED_IN_A_ROW
        with self.lock:
            self.failures.append(_Unanswered(error, rows))
            self.in_a_row += 1
            if self.in_a_row >= most or not rows:
                self.halt.set()

    def others_succeed(self, proven: bool) -> bool:
        """Whether the endpoint works for the rows that did not fail.

        Earlier replies alone do not show that, for credit may have run out since.
        """
        if not proven and not self.replies:
            return False
        if set.intersection(*(set(failure.rows) for failure in self.failures)):
            return True  # one row explains every failure
        if self.recovered and not self.halt.is_set():
            return True
        all_were_tried = len(self.replies) + len(self.failures) == len(self.numbers)
        return all_were_tried and len(self.replies) > len(self.failures)

    def suspects(self) -> list[str]:
        """The rows of each failed request; of several, those that no answered request holds."""
        answered = [order for order in self.orders if order.request in self.replies]
        cleared = {row for order in answered for row in order.rows}
        rows: list[str] = []
        for failure in self.failures:
            uncleared = [row for row in failure.rows if row not in cleared]
            rows += uncleared or failure.rows
        return rows

    def fetch(self, batch: list[str]) -> None:
        with self.store.claim(batch):
            batch = [r for r in batch if self.store.get(r) is None]  # another process may have it
            if batch:
                new = self.generate([self.numbers[r][0] for r in batch], self.spend)
                self.store.put(dict(zip(batch, new, strict=True)))

    def spend(self, calls: int, wait: float) -> None:
        if wait_for(self.halt, wait):
            raise _Halted
        self.store.charge(calls)


def naming_rows(
    error: Unanswered | Rejected, places: list[str], may_skip: bool = True
) -> Exception:
    """The error, with the rows that got no reply and, if they may be to blame, the way on.

    Only the user can leave a row out. If we did, an outage could change the result.
    """
    places = sorted(set(places) - {""}, key=lambda place: (len(place), place))
    if not places:
        return error
    if not may_skip:
        advice = f"this is for {places[0]}, and nothing shows that other rows would fare better"
        if isinstance(error, Rejected):
            advice += "; if the endpoint wants another field, --request-json adds it"
        return type(error)(f"{error}; {advice}")
    flags = " ".join(f"--skip {shell_word(place)}" for place in places)
    advice = f"if the input is to blame, and not the endpoint or a setting, leave it out: {flags}"
    return type(error)(f"{error}; {advice}")
