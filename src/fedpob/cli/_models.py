"""The models and the reply store that a command's flags ask for, and what they cost."""

import json
import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from fedpob import llm
from fedpob._base.checks import check_integer
from fedpob.cli._parser import flag_group
from fedpob.store import Stopped, Store
from fedpob.tasks import read_text


def _endpoint(args: Namespace, name: str, url: str, max_tokens: int = 1) -> llm.Endpoint:
    return llm.Endpoint(
        name,
        url,
        api_key=_named_key(args, url),
        max_tokens=max_tokens,
        workers=args.workers,
        timeout=args.timeout,
        retries=args.retries,
        request_json=args.request_json,
    )


def _named_key(args: Namespace, url: str) -> str | None:
    """The key of --api-key-env, which is for the host of --base-url only."""
    same_host = urlsplit(url)[:2] == urlsplit(args.base_url or url)[:2]
    if not (args.api_key_env and same_host):
        return None
    key = os.environ.get(args.api_key_env)
    if not key:
        raise ValueError("--api-key-env must be the name of an environment variable that is set")
    return key


def model_from(args: Namespace, name: str | None = None, at_least: int = 1) -> llm.Model:
    """The model `name`, or else --model, with room for replies of `at_least` tokens."""
    args.base_url = args.base_url or os.environ.get("OPENAI_BASE_URL")
    name = name or args.model
    max_tokens = max(at_least, check_integer("--max-tokens", args.max_tokens, 1))
    if args.base_url:
        return _endpoint(args, name, args.base_url, max_tokens)
    if args.request_json:
        raise ValueError("--request-json is for a model at an endpoint; give --base-url too")
    return llm.Local(name, max_tokens=max_tokens)


def embedder_from(args: Namespace, store: Store) -> Callable[..., Any] | None:
    """The function that embeds texts, if the flags name one."""
    if args.embeddings and (args.embedding_model or args.embedding_url):
        raise ValueError("give --embeddings or --embedding-model, not both")
    if args.embedding_url and not args.embedding_model:
        raise ValueError("--embedding-url needs --embedding-model")
    if args.embedding_url:
        model = _endpoint(args, args.embedding_model, args.embedding_url)
        return partial(llm.embed, model=model, store=store)
    if args.embedding_model:
        return partial(llm.embed, model=args.embedding_model)
    return None


@contextmanager
def store_from(args: Namespace) -> Iterator[Store]:
    """The run's store. A run that stops says what it spent and how to go on."""
    path = None
    if not args.dry_run:
        path = args.store or args.out / "replies.sqlite"
        args.out.mkdir(parents=True, exist_ok=True)
    with Store(path, args.max_calls, retry_empty=args.retry_empty) as store:
        try:
            yield store
        except (RuntimeError, KeyboardInterrupt) as error:
            if store.usage()["calls"]:
                over_echo = "\r" if sys.stderr.isatty() else ""  # a terminal echoes ^C
                print(over_echo + spent(store.usage()), file=sys.stderr)
            if isinstance(error, Stopped):
                raise Stopped(f"{error}; replies are kept, and the same command resumes") from None
            raise


def spent(usage: Mapping[str, Any]) -> str:
    """`Store.usage()` in words."""
    total = usage["total"]
    lines = [f"Spent: {usage['calls']:,} calls, {usage['cache_hits']:,} cache hits, {_bill(usage)}"]
    if usage["cache_hits"]:
        lines.append(f"With the stored replies: {total['replies']:,} replies, {_bill(total)}")
    if total["empty"] or total["cut"]:
        lines.append(f"Empty replies: {total['empty']:,}. Cut by --max-tokens: {total['cut']:,}")
    if total["refused"]:
        lines.append(f"Refused requests: {total['refused']:,}")
    return "\n".join(lines)


def _bill(usage: Mapping[str, Any]) -> str:
    tokens = "tokens unknown"
    if usage["input_tokens"] is not None and usage["output_tokens"] is not None:
        tokens = f"{usage['input_tokens']:,} tokens in, {usage['output_tokens']:,} out"
    if "cost_at_least" in usage:
        return f"{tokens}, cost at least {usage['cost_at_least']:g} (some calls gave no price)"
    if usage["cost"] is None:
        return f"{tokens}, cost unknown"
    return f"{tokens}, cost {usage['cost']:g}"


def parse_fields(text: str) -> Any:
    """JSON, or the name of a file that holds it, since Windows makes JSON hard to type."""
    if os.path.isfile(text):  # unlike Path.is_file, it takes any text
        text = read_text(text)
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ArgumentTypeError(f"this is neither a file nor valid JSON ({error})") from None
    if not isinstance(fields, dict):
        raise ArgumentTypeError('expected a JSON object, such as {"seed": 1}')
    return fields


def add_model_flags(parser: ArgumentParser, *, embeddings: bool) -> None:
    add_argument = flag_group(parser, "the models")
    add_argument(
        "--model",
        metavar="NAME",
        required=True,
        help="the model at --base-url, or else a Hugging Face model to run here",
    )
    add_argument(
        "--base-url",
        metavar="URL",
        help="an OpenAI-compatible API, with its /v1 (default: $OPENAI_BASE_URL)",
    )
    add_argument(
        "--api-key-env",
        metavar="NAME",
        help="the variable with its key (default: OPENAI_API_KEY or OPENROUTER_API_KEY, by host)",
    )
    add_argument(
        "--max-tokens", metavar="N", type=int, default=256, help="the longest reply (default: 256)"
    )
    add_argument(
        "--workers",
        metavar="N",
        type=int,
        default=4,
        help="calls in flight at an endpoint (default: 4)",
    )
    add_argument(
        "--timeout",
        metavar="X",
        type=float,
        default=120,
        help="seconds to wait for one reply (default: 120)",
    )
    add_argument(
        "--retries",
        metavar="N",
        type=int,
        default=5,
        help="further tries after a passing failure (default: 5)",
    )
    add_argument(
        "--request-json",
        metavar="JSON",
        type=parse_fields,
        help="further fields for each chat request, such as response_format; or a file of them",
    )
    if embeddings:
        add_argument(
            "--embedding-model",
            metavar="NAME",
            help=f"what embeds the prompts (default: {llm.MPNET})",
        )
        add_argument(
            "--embedding-url", metavar="URL", help="the API that serves it (default: run it here)"
        )


def add_cost_flags(parser: ArgumentParser) -> None:
    add_argument = flag_group(parser, "cost and results")
    add_argument(
        "--max-calls",
        metavar="N",
        type=int,
        help="stop, resumably, rather than make more calls; retries count",
    )
    add_argument(
        "--dry-run", action="store_true", help="say what the run may cost, and make no call"
    )
    add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        default=Path("fedpob-out"),
        help="where results and replies go (default: fedpob-out)",
    )
    add_argument(
        "--store",
        metavar="FILE",
        type=Path,
        help="a reply store to share (default: replies.sqlite in --out)",
    )
    add_argument(
        "--retry-empty",
        action="store_true",
        help="buy again the empty replies and refusals that the store holds",
    )
