"""The client of an OpenAI-compatible endpoint: its address and key, and the tries at a request."""

import logging
import os
import random
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import urlsplit

from fedpob._base.checks import check_integer, check_positive
from fedpob._base.writing import printable
from fedpob._client.buying import Rejected, Spend, Unanswered
from fedpob._client.responses import Failure, has_finish_reason, read_body, read_chat
from fedpob.store import Reply, Stopped

BACKOFF = 0.5  # seconds before the first retry, doubling each time
_MAX_BACKOFF = 30  # seconds
_RATE_LIMITED = 10  # times as long a backoff, so that five retries outlast a limit for each minute
_MAX_WAIT = 120  # seconds; a server that asks for more stops the run
_MAX_BODY = 32 * 2**20  # bytes of one response
_OPTIONAL = ("max_tokens", "temperature")  # fields that some models refuse
_log = logging.getLogger("fedpob")

Body = dict[str, Any]
Result = TypeVar("Result")


class Client:
    def __init__(
        self, base_url: str, api_key: str | None, workers: int, timeout: float, retries: int
    ) -> None:
        import requests

        self.address = _address(base_url)
        self._key = (key_for(self.address) if api_key is None else api_key).strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise ValueError("the API key holds a line break or a character that is not ASCII")
        self._timeout = min(check_positive("timeout", timeout), 86400)
        self._retries = check_integer("retries", retries, 0, 100)
        self._unsupported: set[str] = set()  # fields, learnt from the endpoint's errors
        self._gives_reasons = False  # has it ever said why a reply ended?
        self._lock = threading.Lock()
        self._answered = 0  # requests so far
        self._session = requests.Session()
        self._session.mount(self.address, requests.adapters.HTTPAdapter(pool_maxsize=workers))

    def chat(self, body: Body, spend: Spend, place: str) -> Reply:
        """The reply or the refusal. A field that the endpoint does not support is given up."""
        dropped = set(self._unsupported)
        while True:
            sent = _without(dropped, body)
            try:
                reply = self.post("chat/completions", sent, self._read_chat, spend, place)
            except Failure as failure:
                if failure.is_cut():
                    return Reply("", cut=True)
                if failure.is_refusal():
                    return Reply("", refusal=self.describe(failure))
                named = [field for field in _OPTIONAL if field in sent and failure.names(field)]
                if not named:
                    raise self._chat_error(failure, sent, place) from None
                dropped.add(named[0])
                continue
            self._learn(dropped, body["model"])
            return self._fit_to_store(reply)

    def _read_chat(self, document: Any) -> Reply:
        """Some servers never say why a reply ended. From any other, such a reply broke off."""
        reply = read_chat(document)
        if reply.refusal:
            return reply
        if has_finish_reason(document):
            self._gives_reasons = True
        elif self._gives_reasons:
            raise Failure(0, "the reply broke off, and gives no reason")
        return reply

    def _learn(self, dropped: set[str], model: str) -> None:
        """Only a reply proves that a field was to blame: an error may just quote the request."""
        with self._lock:
            if "temperature" in dropped - self._unsupported:
                _log.warning("%s refuses a temperature, so its scores are noisy", model)
            self._unsupported = self._unsupported | dropped

    def _fit_to_store(self, reply: Reply) -> Reply:
        if reply.refusal:
            return reply._replace(refusal=self._one_line(reply.refusal))
        if len(self._key) >= 16:  # a shorter one, such as "ollama", may well be a word
            return reply._replace(text=reply.text.replace(self._key, "[key]"))
        return reply

    def _chat_error(self, failure: Failure, sent: Body, place: str) -> RuntimeError:
        why = f"{self.address}: {self.describe(failure)}"
        messages = sent["messages"]
        if len(messages) > 1 and failure.is_about_system_role():
            return RuntimeError(f"{why} ({sent['model']} takes no system message: use --role user)")
        if failure.status < 400 or failure.status in (404, 405) or failure.is_about_account():
            return self.error(failure)
        if not place:
            why += f" (the request ends {messages[-1]['content'][-80:]!r})"
        return Rejected(why)

    def error(self, failure: Failure) -> RuntimeError:
        """The error for a failure that another try cannot mend."""
        why = f"{self.address}: {self.describe(failure)}"
        if failure.is_no_credit():
            return Stopped(f"no credit at {why}")
        if failure.is_bad_key() and not self._key:
            why += " (no key was sent: see --api-key-env)"
        if failure.status == 404:
            why += " (check the model's name, and that the base URL has its /v1)"
        return RuntimeError(why)

    def describe(self, failure: Failure) -> str:
        text = self._one_line(failure.message)
        return f"error {failure.status}: {text}" if failure.status else text

    def _one_line(self, text: str) -> str:
        """A server's words, fit to show and to store."""
        if self._key:
            text = text.replace(self._key, "[key]")
        return printable(" ".join(text.split())[:300]) or "no reason given"

    def post(
        self, path: str, body: Body, read: Callable[[Any], Result], spend: Spend, place: str = ""
    ) -> Result:
        """One request, tried again while its failures may pass. A lasting one is raised as is."""
        wait = 0.0
        failures = 0
        answered = self._answered
        while True:
            spend(1, wait)
            try:
                return self._attempt(path, body, read)
            except Failure as failure:
                if not failure.is_passing():
                    raise
                if path == "embeddings" and failure.is_too_long():  # some servers say it in a 500
                    raise
                if failure.is_rate_limit() and self._answered > answered:
                    failures = 0  # it is only waiting for its turn
                answered = self._answered
                failures += 1
                wait = self._wait_after(failure, failures, place)

    def _wait_after(self, failure: Failure, failures: int, place: str) -> float:
        """The seconds until the next try, if there is to be one."""
        why = f"{self.address}: {self.describe(failure)}"
        asked = failure.wait or 0
        if failures > self._retries:
            kind = Unanswered if failure.may_be_the_input() else Stopped
            raise kind(f"{why} (tried {failures} times)") from None
        if asked > _MAX_WAIT:
            raise Stopped(f"{why} (it asks to wait {asked:.0f} s)") from None
        backoff = min(BACKOFF * 2.0 ** (failures - 1), _MAX_BACKOFF)
        if failure.status == 429 and not asked:
            backoff = min(backoff * _RATE_LIMITED, 2 * _MAX_BACKOFF)
        wait = asked + backoff * random.uniform(0.5, 1)
        if place:
            why += f" (for {place})"
        _log.warning("%s; retry %d of %d in %.1f s", why, failures, self._retries, wait)
        return wait

    def _attempt(self, path: str, body: Body, read: Callable[[Any], Result]) -> Result:
        from urllib3.exceptions import HTTPError

        try:
            response, text = self._exchange(path, body)
        except (OSError, HTTPError) as error:
            raise _broken_connection(error) from None
        document = read_body(response.status_code, response.headers, text or response.reason)
        try:
            result = read(document)
        except (LookupError, TypeError, AttributeError):
            raise Failure(0, f"the body is blank, cut off or not this API's: {text}") from None
        self._answered += 1
        return result

    def _exchange(self, path: str, body: Body) -> tuple[Any, str]:
        """The response and its text, within the limits on time and size."""
        deadline = time.monotonic() + self._timeout
        data = bytearray()
        with self._session.post(
            f"{self.address}/{path}",
            json=body,
            auth=self._sign,
            timeout=self._timeout,
            allow_redirects=False,
            stream=True,
        ) as response:
            # The library's time-out restarts with every byte, and servers pad slow replies.
            while chunk := response.raw.read1(2**16, decode_content=True):
                data += chunk
                if len(data) > _MAX_BODY:
                    raise Rejected(f"{self.address}: a reply is over {_MAX_BODY >> 20} MB")
                if time.monotonic() > deadline:
                    raise TimeoutError(f"no complete reply in {self._timeout:g} s")
        return response, data.decode(errors="replace")

    def _sign(self, request: Any) -> Any:
        """Add the key. Given as `auth`, this also keeps ~/.netrc out of the request."""
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"
        return request


def _without(fields: set[str], body: Body) -> Body:
    sent = {name: value for name, value in body.items() if name not in fields}
    if "max_tokens" in fields:
        sent["max_completion_tokens"] = body["max_tokens"]
    return sent


def _broken_connection(error: BaseException) -> Failure:
    from urllib3.exceptions import MaxRetryError

    connected = True
    while error.__context__:  # the innermost is the one that says what happened
        if isinstance(error, MaxRetryError):  # how urllib3 reports a failure to connect
            connected = False
        error = error.__context__
    return Failure(0, str(error) or type(error).__name__, connected=connected)


def _address(base_url: str) -> str:
    """The checked base URL. No error repeats it, because it may hold a key."""
    url = urlsplit(base_url.strip())
    if "api-version=" in url.query.lower():
        raise ValueError(
            "for Azure, give the base URL https://RESOURCE.openai.azure.com/openai/v1, with no"
            " ?api-version=, and the deployment's name as the model"
        )
    if "@" in url.netloc or url.query or url.fragment:
        raise ValueError("the base URL is stored, so it may hold no password or query")
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError("the base URL must start with http:// or https:// and name a host")
    return url.geturl().rstrip("/").removesuffix("/chat/completions")


def key_for(base_url: str) -> str:
    """The key meant for this host, so that one provider's key never goes to another."""
    url = urlsplit(base_url)
    paired = urlsplit(os.environ.get("OPENAI_BASE_URL", "").strip())
    if url.hostname == "openrouter.ai" and os.environ.get("OPENROUTER_API_KEY"):
        return os.environ["OPENROUTER_API_KEY"]
    if paired.netloc:
        ours = (url.scheme, url.netloc) == (paired.scheme, paired.netloc)
    else:  # OpenAI itself, or a proxy on this machine
        ours = url.hostname in ("api.openai.com", "localhost", "127.0.0.1", "::1")
    return os.environ.get("OPENAI_API_KEY", "") if ours else ""
