"""Read what an OpenAI-compatible endpoint sends: a reply, a refusal or a failure.

A refusal is the provider's lasting answer to one request, and is stored. So only what is known to
be one is read as one: any other surprise is a failure, which never becomes a score.
"""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, TypedDict

from fedpob.metrics._replies import strip_thinking
from fedpob.store import Reply


class Message(TypedDict):
    role: str
    content: str


def _words(*patterns: str) -> re.Pattern[str]:
    """Any of the patterns, where a space also stands for an underscore, a hyphen or nothing."""
    return re.compile("|".join(patterns).replace(" ", r"[\s_-]?"), re.IGNORECASE)


# The reasons for which a reply ends. Any other means that it broke off.
_FINISHED = _words(
    "stop(ped)?( sequence| word| token)?",
    "eos( token)?",
    "eot",
    "end(ed)?( turn| of (turn|text|sequence))?",
    "complete(d)?",
    "finish(ed)?",
    "normal",
    "done",
    "(tool|function) (calls?|use)",
)
_CUT = _words("length", "max.*tokens", "token limit", "context window")
_WITHHELD = _words(
    "filter",
    "refus",
    "safety",
    "sensitive",
    "moderat",
    "guardrail",
    "censor",
    "policy",
    "block",
    "prohibited",
    "recitation",
    "spii",
)
_BROKEN = _words("error", "abort", "insufficient", "time(d)? out", "cancel", "overload")

# What providers say when they will never answer this one request.
_FILTERED = _words(
    "content (filter|polic|management|moderat|safety|violat|exists risk|blocked)",
    "(usage|safety|ai) (polic|guideline|system|filter|setting|check|reason)",
    "policy violation",
    "moderation",
    "flagged",
    "guardrail",
    "data inspection",
    "high risk",
    "(inappropriate|prohibited|sensitive|unsafe|harmful) (content|information|word|input|prompt)",
    "(input|output) (new )?sensitive",
    "(prompt|input|content|response|output) (was |is |has been )?(blocked|filtered)",
    "敏感",
)
_TOO_LONG = _words(
    "context (length|window|size|limit|overflow)",
    "(prompt|input|message|request|string|text|payload|entity)s? (is |are |was )?too (long|large)",
    r"(prompt|input|message)s?\b.{0,60}(longer than|exceed|(less|fewer) than.{0,12}tokens)",
    r"(prompt|input)s?\W{0,2}(length|tokens?).{0,60}(exceed|must be|should be|too l)",
    "max(imum)? (allowed |model )?(prompt|input|sequence|model) (len|tokens)",
    "too many (input |prompt )?tokens",
    "(model|exceed.{0,20}) token limit",
    "reduce the length",
    "above max length",
    "too large to process",
)
_NO_ROOM = _words("could not finish the message because", "output limit was reached")
# These stop every request for a time, whatever else the message says.
_NOT_THIS_REQUEST = _words(
    r"\b(account|organi[sz]ation|key|access|project|resource)\b.{0,60}"
    "(suspend|terminat|disabl|deactivat|banned|revoked|blocked)",
    "unavailable",
    "timed out",
    "try again later",
    "rate limit exceeded.{0,3}$",
)
_NO_CREDIT = _words("insufficient quota", "credit balance", "insufficient (balance|credits)")
_BAD_KEY = _words(
    "(invalid|incorrect|missing|expired)( x)? api key", "api key (is )?(not valid|invalid|expired)"
)
_NO_SYSTEM = _words(
    r"(system|developer)\W{0,2}(role|message|prompt|instruction)s?.{0,20}(not|unsupp)",
    r"(not support|unsupported).{0,30}\bsystem",
    "roles must alternate",
)
_WAIT = _words(
    r"""retry (delay|after)(?: seconds)?\W{1,6}(?P<field>\d[\d.hms]*)""",
    r"(retry|try again) in (?P<prose>\d[\d.hms]*)",
)
_RESET = re.compile(r"""ratelimit-reset['"]: ?['"]?(\d+(?:\.\d+)?)""", re.IGNORECASE)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "": 1}


@dataclass
class Failure(Exception):
    """One attempt failed. Status 0 stands for a broken connection or a broken body."""

    status: int
    message: str
    codes: str = ""  # the error's code, type and parameter
    wait: float | None = None  # seconds that the server asks for
    connected: bool = True

    def says(self, words: re.Pattern[str]) -> bool:
        return any(words.search(text[:5000]) for text in (self.message, self.codes))

    def is_passing(self) -> bool:
        if self.status == 402:  # with a wait, it is a budget for the calls in flight
            return self.wait is not None
        return self.status in (0, 408, 409, 429) or self.status >= 500

    def is_rate_limit(self) -> bool:
        return self.status == 429 or self.wait is not None

    def may_be_the_input(self) -> bool:
        """A rate limit is about the input only if that alone is more than a minute's tokens."""
        return self.connected and (self.status != 429 or self.says(_TOO_LONG))

    def is_no_credit(self) -> bool:
        return self.status == 402 or self.says(_NO_CREDIT)

    def is_bad_key(self) -> bool:
        return self.status == 401 or self.says(_BAD_KEY)

    def is_about_account(self) -> bool:
        return self.is_no_credit() or self.is_bad_key()

    def is_cut(self) -> bool:
        """Reasoning used up the cap on tokens, which some providers report as an error."""
        return self.is_bad_request() and self.says(_NO_ROOM)

    def is_bad_request(self) -> bool:
        return self.status in (400, 413, 422)

    def is_too_long(self) -> bool:
        return self.status != 429 and self.says(_TOO_LONG)

    def is_refusal(self) -> bool:
        if self.status not in (400, 403, 413, 422, 451) or self.says(_NOT_THIS_REQUEST):
            return False
        if self.status == 413:
            return True
        if self.message.lstrip().startswith("<"):  # the page of a proxy, not the model's provider
            return False
        return self.says(_FILTERED) or self.is_too_long()

    def is_about_system_role(self) -> bool:
        return self.says(_NO_SYSTEM)

    def names(self, field: str) -> bool:
        return self.is_bad_request() and field in f"{self.message} {self.codes}".lower()


def read_body(status: int, headers: Mapping[str, str], text: str) -> Any:
    """The document in a response, unless the response is an error."""
    document = _parse(text)
    error = _error_in(document)
    if status == 200 and not error:
        return document
    failure = _failure(status, error or document or text)
    failure.wait = _wait_in_headers(headers)
    if failure.wait is None and failure.status in (402, 429, 503):
        failure.wait = _wait_in_body(text)
    if failure.wait is None and failure.status == 429:
        failure.wait = _wait_until_reset(headers, text)
    if failure.status == 429 and _NO_CREDIT.search(failure.codes):
        failure.status = 402
        failure.wait = None
    raise failure


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _error_in(document: Any) -> Any:
    if isinstance(document, list) and document:  # Gemini wraps its errors in a list
        document = document[0]
    if not isinstance(document, dict):
        return None
    if document.get("object") == "error":
        return document
    return document.get("error")


def _failure(status: int, error: Any) -> Failure:
    """An error object. Inside a 200, its own code stands for the status."""
    message, codes = _describe(error)
    failure = Failure(status, message, codes)
    if status == 200:
        code = str(error.get("code")) if isinstance(error, dict) else ""
        if re.fullmatch("[45][0-9][0-9]", code):
            failure.status = int(code)
        elif _NO_CREDIT.search(codes):
            failure.status = 402
        elif _FILTERED.search(codes) or _TOO_LONG.search(codes):
            failure.status = 400
        else:
            failure.status = 0
    return failure


def _describe(error: Any, depth: int = 0) -> tuple[str, str]:
    """An error's message and codes, with those of the provider behind a router."""
    if not isinstance(error, dict):
        return str(error), ""
    message = str(error.get("message") or error.get("detail") or error)
    codes = " ".join(str(error[name]) for name in ("code", "type", "param") if error.get(name))
    metadata = error.get("metadata")
    inner = metadata.get("raw") if isinstance(metadata, dict) else None
    inner = inner or error.get("innererror")
    if not inner or depth == 3:
        return message, codes
    if isinstance(inner, str):
        inner = _parse(inner) or inner
    inner_message, inner_codes = _describe(_error_in(inner) or inner, depth + 1)
    return f"{message}: {inner_message}", f"{codes} {inner_codes}"


def _wait_in_headers(headers: Mapping[str, str]) -> float | None:
    """The seconds to wait, given in milliseconds, in seconds or as a date."""
    for name, unit in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0.0, float(headers[name]) / unit)
    with suppress(KeyError, ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None


def _wait_in_body(text: str) -> float | None:
    """The seconds in `"retryDelay": "7s"`, `"retry_after": 7` or "try again in 1m2.5s"."""
    waits = []
    for match in _WAIT.finditer(text[:20_000]):
        duration = (match["field"] or match["prose"]).lower()
        parts = re.findall(r"(\d+(?:\.\d+)?)(ms|[hms]|)", duration)
        waits.append(sum(float(number) * _SECONDS[unit] for number, unit in parts))
    return max(waits, default=None)


def _wait_until_reset(headers: Mapping[str, str], text: str) -> float | None:
    """The seconds until a rate limit is reset. OpenRouter may quote that header in the body."""
    match = _RESET.search(f"{dict(headers)} {text[:20_000]}")
    if not match:
        return None
    reset = float(match[1])
    if reset > 1e12:  # milliseconds since 1970
        reset /= 1000
    if reset > 1e9:  # seconds since 1970, and not from now
        reset -= time.time()
    return reset if reset > 0 else None


def read_chat(document: Any) -> Reply:
    """The reply or refusal in a chat completion. A fragment is never a reply."""
    usage = read_usage(document)
    feedback = document.get("prompt_feedback") or document.get("promptFeedback") or {}
    blocked = feedback.get("block_reason") or feedback.get("blockReason")
    if blocked:
        return usage._replace(refusal=f"blocked: {blocked}")
    choice = document["choices"][0]
    if choice.get("error"):
        raise _failure(200, choice["error"])
    message = choice.get("message") or {}
    finish = str(choice.get("finish_reason") or "")
    native = str(choice.get("native_finish_reason") or "")  # the provider's own, behind a router

    refusal = message.get("refusal") or _joined(message.get("content"), "refusal")
    if refusal:
        return usage._replace(refusal=str(refusal))
    for reason in (finish, native):
        if _WITHHELD.search(reason) and not _BROKEN.search(reason):
            return usage._replace(refusal=f"finish_reason {reason}")

    content = message.get("content")
    text = content if isinstance(content, str) else _joined(content, "text")
    if _CUT.search(finish):
        return usage._replace(text=text, cut=True)
    if _BROKEN.search(native) or (finish and not _FINISHED.fullmatch(finish)):
        raise Failure(0, f"the reply broke off ({native or finish})")
    if not strip_thinking(text) and not (finish and "message" in choice):
        raise Failure(0, "the reply is empty, and gives no reason")
    return usage._replace(text=text)


def has_finish_reason(document: Any) -> bool:
    return bool(document["choices"][0].get("finish_reason"))


def _joined(content: Any, kind: str) -> str:
    """The parts of one kind, in content that is a list of parts."""
    if content is None or isinstance(content, str):
        return ""
    return "".join(part[kind] for part in content if part.get("type", "text") == kind)


def read_usage(document: Any) -> Reply:
    """An empty reply with the document's usage; None for whatever is missing or not a number."""
    usage = document.get("usage")
    if not isinstance(usage, dict):
        return Reply("")
    read = _amount(usage, "prompt_tokens")
    written = _amount(usage, "completion_tokens")
    total = _amount(usage, "total_tokens")
    if read is not None and total is not None and total >= read:
        written = max(written or 0, total - read)  # Gemini counts thinking only in the total
    cost = _amount(usage, "cost")
    upstream = _amount(usage.get("cost_details"), "upstream_inference_cost")
    if upstream is not None and usage.get("is_byok") is not False:
        cost = (cost or 0) + upstream  # with the user's own key, OpenRouter's cost is just its fee
    return Reply("", False, read, written, cost)


def _amount(usage: Any, name: str) -> Any:
    value: Any = usage.get(name) if isinstance(usage, dict) else None
    return value if type(value) in (int, float) and 0 <= value < 1e15 else None
