"""Buy the replies that a store lacks: each once, on all workers, and within its cap on calls."""

import shlex
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fedpob._client.threads import run_all
from fedpob.store import Reply, Stopped, Store

_BATCH_LENGTH = 40_000  # characters in one batch, padded, which bounds a local model's memory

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
) -> list[Reply]:
    """The reply to each order. Only one thread at a time calls `arrived`."""
    purchase = _Purchase(orders, generate, store, arrived)
    missing = purchase.look_up()
    longest = max([1, *(order.length for order in orders)])
    size = max(1, min(batch, _BATCH_LENGTH // longest))
    batches = [missing[i : i + size] for i in range(0, len(missing), size)]
    run_all(purchase.attempt, batches, workers, purchase.halt)
    if purchase.failures:
        raise naming_rows(purchase.failures[0].error, purchase.suspects())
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
        """Buy a batch. If it fails while others succeed, go on, so as to name every bad row."""
        answered = len(self.replies)
        first = self.orders[self.numbers[batch[0]][0]]
        try:
            self.fetch(batch)
        except _Halted:
            return
        except (Unanswered, Rejected) as error:
            self.failures.append(_Unanswered(error, first.rows))
            if len(self.replies) == answered:
                self.halt.set()
            return
        except Exception as error:
            if len(first.rows) == len(batch) == 1:
                error.add_note(f"The input was that of {first.rows[0]}.")
            raise
        for request in batch:
            self.collect(request, stored=False)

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
        if self.halt.wait(wait):
            raise _Halted
        self.store.charge(calls)


def naming_rows(error: Unanswered | Rejected, places: list[str]) -> Exception:
    """The error, with the rows that got no reply and the way on without them.

    Only the user can leave a row out. If we did, an outage could change the result.
    """
    places = sorted(set(places) - {""}, key=lambda place: (len(place), place))
    if not places:
        return error
    flags = " ".join(f"--skip {shlex.quote(place)}" for place in places)
    advice = f"if the input is to blame, and not the endpoint or a setting, leave it out: {flags}"
    return type(error)(f"{error}; {advice}")
