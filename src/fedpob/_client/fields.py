"""The fields that a user adds to each chat request."""

import json
from collections.abc import Mapping
from typing import Any

_OURS = {
    "model": "--model names the model",
    "messages": "fedpob builds the messages from the prompt and --template",
    "max_tokens": "--max-tokens sets it",
    "max_completion_tokens": "--max-tokens sets it",
}
_ONE_WHOLE_REPLY = {"stream": False, "n": 1}
# How OpenAI, llama.cpp and vLLM are told what shape a reply must have.
_FORMATS = ("response_format", "stop", "grammar", "json_schema", "structured_outputs", "guided_")


def checked(fields: object) -> dict[str, Any]:
    """A copy of the fields, as they will be sent."""
    if not isinstance(fields, Mapping):
        raise ValueError('--request-json must be a JSON object, such as {"seed": 1}')
    try:
        sent: dict[str, Any] = json.loads(json.dumps(dict(fields), allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"--request-json cannot be sent as JSON: {error}") from None
    for name, value in sent.items():
        if name in _OURS:
            raise ValueError(f"--request-json cannot set {name!r}: {_OURS[name]}")
        if value != _ONE_WHOLE_REPLY.get(name, value):
            raise ValueError(f"--request-json cannot change {name!r}: fedpob reads one whole reply")
    return sent


def without_format(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if not name.startswith(_FORMATS)}
