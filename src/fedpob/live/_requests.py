"""Put a prompt and an input together into one request."""

import logging
import re
from collections.abc import Sequence

from fedpob.live._candidates import variables
from fedpob.llm import Question

TEMPLATE = "Instruction: {prompt}\n\nInput: {input}\n Output:"  # the paper's, space and all
ROLES = ("user", "system")

_SLOT = re.compile(r"\{(prompt|input)\}")
_LATEX = re.compile(r"\\[A-Za-z]{2,}(\{[^{}]*\})+|[_^]\{\w\}")  # \boxed{x}, \frac{a}{b} or a_{i}
_log = logging.getLogger("fedpob")


def checked_template(template: str, role: str) -> str:
    """The template of the user's message. Under the system role, the default is the bare input."""
    if role not in ROLES:
        raise ValueError(f"the role must be user or system, not {role!r:.60}")
    if role == "user":
        if "{prompt}" not in template or "{input}" not in template:
            raise ValueError("the template must contain {prompt} and {input}")
        return template
    if template == TEMPLATE:
        return "{input}"
    if "{prompt}" in template or "{input}" not in template:
        raise ValueError(
            "under --role system the prompt is the system message and the template is the user's,"
            " so it must contain {input} and not {prompt}"
        )
    return template


def question(template: str, role: str, prompt: str, x: str) -> Question:
    """One pass over the template, so that braces in a prompt or an input stay text."""
    values = {"prompt": prompt, "input": x}
    text = _SLOT.sub(lambda slot: values[slot[1]], template)
    return Question(text, prompt if role == "system" else None)


def notice_unfilled(prompts: Sequence[str], template: str) -> bool:
    """Name the variables that go out as they stand. True if there are any."""
    text = "\n".join([*prompts, _SLOT.sub(" ", template)])
    names = variables(_LATEX.sub(" ", text))
    if names:
        _log.warning(
            "%s will go out unfilled: nothing in a prompt is replaced, and in --template only"
            " {prompt} and {input} are; to send an example's columns, use --input-template",
            ", ".join(names[:5]),
        )
    return bool(names)
