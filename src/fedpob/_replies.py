"""Find the answer in a chat model's reply."""

import re

_THINKING_STARTS = re.compile(r"<think>|<thinking>|\[THINK\]")
_THINKING_ENDS = re.compile(r"</think>|</thinking>|\[/THINK\]")


def strip_thinking(text: str) -> str:
    """A reply without its thinking. The opening tag may be absent; an open block is no answer."""
    after = _THINKING_ENDS.split(text)[-1]
    return _THINKING_STARTS.split(after, maxsplit=1)[0].strip()
