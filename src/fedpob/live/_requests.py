"""Put a prompt and an input together into one request."""

import re

from fedpob.llm import Question

TEMPLATE = "Instruction: {prompt}\n\nInput: {input}\n Output:"  # the paper's, space and all
ROLES = ("user", "system")

_SLOT = re.compile(r"\{(prompt|input)\}")
# {name}, {{ name }} or ${name}; but not JSON, nor the argument of \boxed{x} or the index of a_{i}
_VARIABLE = re.compile(r"(\\[A-Za-z]+|[_^}])?(\$?\{\{? ?[^\W\d][\w.]* ?\}?\})")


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


def unfilled(prompt: str, template: str) -> list[str]:
    """The variables that go out as they stand."""
    text = f"{prompt} {_SLOT.sub(' ', template)}"
    return list(dict.fromkeys(name for markup, name in _VARIABLE.findall(text) if not markup))
