"""Find the prompt in a writer's reply, and judge whether it may join the pool.

A chat model wraps its prompt in talk: a greeting, a fence, alternatives, an explanation. Each
step below takes off one such layer, unless the starting prompt has that layer itself.
"""

import re
from collections.abc import Sequence

from fedpob._base.languages import SPACED, UNSPACED, pattern, phrases
from fedpob.tasks import Example

_LONG = 300  # bytes; a longer starting prompt is more than a one-line guess could replace
_VARIABLE = re.compile(r"\$?(?:\{\{ *\w[^{}\n]{0,60}\}\}|\{\w[\w. -]{0,40}(?:[:!][^{}\s]+)?\})")

_REFUSAL = re.compile(rf"\W*{pattern('talk.refusals')}")
_GREETING = re.compile(rf"\A\W*{pattern('talk.greetings')} *[!,.:—–！，。、：]+\s*")
# The words in which a model speaks of its work, as opposed to the task.
_REWORD = pattern("talk.reword")
_WORK = pattern("talk.work", "talk.reword")
_LABEL = re.compile(
    rf"\A[\s#*_]*(?:{pattern('talk.qualities')} ?){{0,3}}{pattern('talk.titles', 'talk.work')}"
    rf"(?: ?#?1)?(?: \([^)\n]*\))?(?: {pattern('is')})?[*_]*"
    r"""(?: ?[:：][*_]*| *(?=\n)| (?=["“][^\0]*["”]\.?$))\s*"""
)
_HANDOVER = re.compile(
    rf"\A\W*{pattern('talk.here_is', 'talk.handovers')}"
    rf"(?=[^:：\n]*{_WORK}| {pattern('talk.mine')})[^:：\n]*(?:[:：][*_]*|\n)\s*"
)
_OF_ITSELF = re.compile(rf"{pattern('talk.myself')}(?!.*{pattern('talk.asks_you')}).*{_REWORD}")
# Our own requests are in English, and these two answer their words.
_ECHO = re.compile(rf"(?i)\W*{_REWORD}.{{0,30}}\binstruction")
_GUESS = re.compile(  # "From the examples, the instruction seems to be to ..."
    r"""(?ix) \A.*?\bthe\ instruction\ ((most\ )?likely\ )?(was|is|(seems|appears)\ to\ be)\b
    (\ (likely|probably))? (\ to\b)? [:.…\s]*"""
)
_SEVERAL = re.compile(pattern("talk.several"))
_SECOND = re.compile(
    rf"(?m)\n[ #*_]*(?:{pattern('talk.work')} ?#?2\b|{pattern('or', 'talk.instead')}[:：]$)"
)
_MARKER = re.compile(r"\A(?:\d+[.)]|[-*•]) +(?:\*\*[^*\n]{1,30}(?::\*\*|\*\*:) *)?")
_SIGN_OFF = re.compile(
    r"""(?m)(?:^[ \t*_#(>]*|(?<=[.!?"”]) +\(?|(?<=[。！？]))"""
    rf"(?:{pattern('talk.notes')}[:* ]+)?(?P<opening>{pattern('talk.sign_offs')}"
    rf"|{pattern('talk.changes')}[*_]*(?:[:：]|$)"
    rf"|{pattern('talk.notes')}\W*:(?=[^\0]{{0,500}}{pattern('talk.original', 'talk.reword')}))"
)
_COMMON = set(phrases("talk.common"))
_BOLD = re.compile(rf"(?<!{SPACED})(?<![)\]*])\*\*(?=\S)(.+?)(?<=\S)\*\*(?!{SPACED})")  # not x**2
_QUOTES = {'"': '"', "“": "”", "'": "'", "‘": "’", "«": "»", "「": "」", "`": "`", "*": "*"}


def is_long(start: str) -> bool:
    return len(start.encode(errors="replace")) > _LONG


def _is_one_line(start: str) -> bool:
    return "\n" not in start and not is_long(start)


def variables(text: str) -> list[str]:
    """The places that the user's program fills in, such as {name}, {{ name }} and ${name}."""
    return list(dict.fromkeys(_VARIABLE.findall(text)))


def gist(text: str) -> str:
    """What two prompts share if they differ only in case and punctuation."""
    return " ".join(re.findall(r"\w+", text.casefold()))


# ---- Finding the prompt ------------------------------------------------------------------------


def prompt_in(reply: str, start: str = "") -> str:
    """The prompt in a rewrite of `start`, or with no `start`, in a guess from examples."""
    text = reply.replace("\r\n", "\n").strip()
    if not start:
        text = _GUESS.sub("", _BOLD.sub(r"\1", text))
    talk, text = _split_preamble(text, start)
    if _is_one_line(start) or _SEVERAL.search(talk):
        text = _first_item(text, start)
    if not _SECOND.search(start):
        text = _SECOND.split(text)[0]
    text = _unwrapped(text, start)
    text = _split_preamble(text, start)[1]  # a label may stand inside the fence
    text = _before_sign_off(text, start)
    if _is_one_line(start):
        text = text.partition("\n")[0]
    if "**" not in start:
        text = _BOLD.sub(r"\1", text)
    text = _unquoted(text.strip(), start)
    return _capitalised(text, start)


def _capitalised(text: str, start: str) -> str:
    """A first word such as iOS or x**2 stays as it is, and so does the one that the start has."""
    word = text.partition(" ")[0].rstrip(",.:")
    is_plain = word.isalpha() and word.islower() and word not in start.split()[:1]
    return text[:1].upper() + text[1:] if is_plain else text


def _split_preamble(text: str, start: str) -> tuple[str, str]:
    """The talk that comes before the prompt, and the rest."""
    rest = text
    for _ in range(3):  # "Sure! Here is a new version:" may be followed by "Option 1:"
        for layer in (_GREETING, _HANDOVER, _LABEL):
            talk = layer.match(rest)
            if talk and not layer.match(start) and not variables(talk[0]):
                rest = rest[talk.end() :]
        line, _, below = rest.partition("\n")
        if below.strip() and _introduces(line, below.strip(), start):
            rest = below.strip()
    return text.removesuffix(rest), rest


def _introduces(line: str, below: str, start: str) -> bool:
    """Whether a first line only announces what is below it. This holds in any language."""
    if variables(line) or _overlap(line, start) >= 0.5:
        return False
    if below.startswith("```") and "```" not in start:
        return _overlap(below, start) > _overlap(line, start)
    if not _ends_in_colon(line):
        return _is_aside(line, below, start)
    if re.search(_WORK, line, re.I) or _ends_in_colon(below.partition("\n")[0]):
        return True
    heads_a_list = _MARKER.match(below) and not _MARKER.match(start) and not _is_one_line(start)
    return not heads_a_list and not _ends_in_colon(start.partition("\n")[0])


def _is_aside(line: str, below: str, start: str) -> bool:
    """Whether a first sentence has less to do with the start than what is below it."""
    if not line.endswith((".", "!", "。", "！")):
        return False
    if re.search(_REWORD, line, re.I) and not re.search(_REWORD, start, re.I):
        return bool(_OF_ITSELF.search(line)) or _overlap(line, start) < _overlap(below, start)
    is_extra = below.count("\n") >= start.count("\n")
    return is_extra and not _overlap(line, start) and _overlap(below, start) >= 0.25


def _ends_in_colon(line: str) -> bool:
    return line.rstrip(" *_").endswith((":", "："))


def _overlap(text: str, start: str) -> float:
    """The part of the text's longer words that the start has too."""
    return len(_words(text) & _words(start)) / max(len(_words(text)), 1)


def _words(text: str) -> set[str]:
    """The longer words. In a script without spaces, each pair of characters stands for one."""
    pairs = re.findall(f"(?=([{UNSPACED}]{{2}}))", text)
    spaced = re.sub(f"[{UNSPACED}]", " ", gist(text)).split()
    return {*pairs, *(word for word in spaced if len(word) > 3)} - _COMMON


def _first_item(text: str, start: str) -> str:
    """The first of a list of alternatives."""
    if _MARKER.match(start) or not _MARKER.match(text):
        return text
    second = r"\n2[.)] " if text[0].isdigit() else "\n" + re.escape(text[:2])
    return re.split(second, _MARKER.sub("", text))[0].strip()


def _unwrapped(text: str, start: str) -> str:
    """What is inside a fence, a tag, a rule or a block quote that opens the text."""
    if text.startswith(">") and not start.startswith(">"):
        quoted = re.split(r"\n(?!>)", text)[0]
        return re.sub(r"(?m)^> ?", "", quoted).strip()
    opening = re.match(r'(`{3,}|~{3,})(?:[\w-]*\n)?|("""|---+)|<([\w-]+)>', text)
    if not opening or start[:1] == text[0]:
        return text
    closing = opening[1] or opening[2] or f"</{opening[3]}>"
    parts = text[opening.end() :].split(closing)
    if opening[3] and not re.search(_WORK, opening[3].replace("_", " "), re.I):
        return text  # the writer gave the prompt sections, such as <role> and <rules>
    return closing.join(parts[: start.count(closing) + 1]).strip()  # the start's own stay


def _before_sign_off(text: str, start: str) -> str:
    """The text up to the first remark that is addressed to us."""
    for remark in _SIGN_OFF.finditer(text):
        before = text[: remark.start()]
        lost = _words(start) & _words(text) - _words(before)
        in_start = re.search(rf"(?im)(^\W*|[.!?] ){re.escape(remark['opening'])}", start)
        if before and not in_start and len(lost) <= max(3, len(_words(start)) / 10):
            text = before
            break
    if "---" not in start:
        text = re.sub(r"\n *-{3,}\s*\Z", "", text)
    text = text.strip()
    body, _, last = text.rpartition("\n\n")
    if text.count("\n\n") > start.count("\n\n") and _is_farewell(last, start):
        return body.strip()
    return text


def _is_farewell(paragraph: str, start: str) -> bool:
    """An added last paragraph that exclaims or asks, and has nothing to do with the start."""
    if variables(paragraph) or "\n" in paragraph or re.search(r"[!?！？]\W*\Z", start):
        return False
    return bool(re.search(r"[!?！？]\W*\Z", paragraph)) and _overlap(paragraph, start) < 0.25


def _unquoted(text: str, start: str) -> str:
    """The text without quotation marks around all of it, nor a remark that follows them."""
    opening = text[:1]
    if opening not in _QUOTES or start[:1] == opening:
        return text
    closing = _QUOTES[opening]
    inside, found, after = text[1:].rpartition(closing)
    if not found or not re.fullmatch(r"\.?|\s*\(.*\)\.?|\s*\n\n.*", after, re.S):
        return text
    if re.match(rf"[^{opening}{closing}]*\S{re.escape(closing)}\s", inside):
        return text  # two quotations, as in: "yes" is better than "no"
    return inside.strip()


# ---- Judging it --------------------------------------------------------------------------------


def fault_of(prompt: str, start: str, shown: Sequence[Example] = ()) -> str | None:
    """Why a rewrite of `start`, or a guess from the examples `shown`, is no candidate."""
    if _REFUSAL.match(prompt) and not _REFUSAL.match(start):
        return "were refused"
    if len(gist(prompt)) < 4 or _is_only_talk(prompt, start):
        return "held no prompt"
    if not is_long(start) and _is_pasted(prompt, start, shown):
        return "pasted an example"
    if set(variables(prompt)) != set(variables(start)):
        return "changed the {variables}"
    if len(prompt) > max(500, 3 * len(start)):
        return "were too long"
    if is_long(start) and 3 * len(prompt) < len(start):
        return "were too short"
    return None


def _is_only_talk(prompt: str, start: str) -> bool:
    if _ECHO.match(prompt) and "instruction" not in start.lower():
        return True
    talk = _HANDOVER.match(prompt + "\n") or _SIGN_OFF.match(prompt) or _OF_ITSELF.match(prompt)
    return bool(talk) and _overlap(prompt, start) < 0.25


def _is_pasted(prompt: str, start: str, shown: Sequence[Example]) -> bool:
    said = gist(prompt)
    for example in shown:
        for text in map(gist, (example.input, *example.answers)):
            if text == said or (len(text) > 20 and text in said):
                return True
    marks = ("input:", "output:")
    return any(mark in prompt.lower() and mark not in start.lower() for mark in marks)
