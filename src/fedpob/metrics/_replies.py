"""Find the answer in a chat model's reply. Every metric starts here."""

import re
from typing import NamedTuple

from fedpob._base.languages import pattern, phrases
from fedpob.metrics._fields import value_in_json

# Reasoning models write these unasked. A server may delete gpt-oss's markers and leave their words.
_THINKING_STARTS = re.compile(
    r"<(?:\w+:)?think>|\[THINK\]|◁think▷|<\|begin_of_thought\|>|<\|channel\|>analysis"
    r"|<\|channel>thought|(?-i:\A\s*analysis(?=[^\Wa-z_]\S*\s))",
    re.I,
)
_THINKING_ENDS = re.compile(
    r"</(?:\w+:)?think>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>|<\|channel\|>final<\|message\|>"
    r"|<channel\|>|(?-i:assistantfinal)",
    re.I,
)
_TURN_ENDS = re.compile(r"(?:<\|return\|>|<\|end\|>|<turn\|>)\s*\Z")
# A prompt may ask for these by name, so they open a block only at the start of a line.
_NOTES = re.compile(
    r"^ *<(thinking|thoughts?|reasoning|scratchpad)>.*?(</\1>|\Z)", re.I | re.M | re.S
)

_ANSWER_TAG = r"(?:final[_ -]?)?answer|output|result|solution"
_TAG_OPENS = re.compile(rf"<(?:{_ANSWER_TAG})>|\[ANSWER\]|<\|begin_of_(?:box|solution)\|>", re.I)
_TAG_CLOSES = re.compile(rf"</(?:{_ANSWER_TAG})>|\[/ANSWER\]|<\|end_of_(?:box|solution)\|>", re.I)
_FENCE = re.compile(r"(```|~~~)(?:[\w+-]* *\n)?(.*?)(?:\1|\Z)", re.S)
_HERE_IS = pattern("talk.here_is")
_LEAD_IN = re.compile(
    rf"\A(?:{pattern('lead_in')}(?:!\s+|！\s*|[,，] ?(?={_HERE_IS})))?"
    rf"(?:{_HERE_IS}[^:：\n]{{0,80}}(?::\s+|：\s*))?"
)

_BOX = re.compile(r"\\(?:boxed|fbox) ?\{")
_BOX_JOINTS = {",", *phrases("and"), *phrases("or")}
_LATEX_STYLE = re.compile(r"\\(?:text|textbf|mathrm|mathbf) ?\{([^{}]*)\}")

_LABEL = re.compile(
    rf"(?:{pattern('answer')}(?:[ *\"]{{0,4}}[:：]|】)"
    rf"|{pattern('answer_is')}"
    rf"|^[ *#]{{0,8}}{pattern('field')}[ *]{{0,4}}[:：]"
    rf"|^[ *#]{{1,8}}{pattern('answer')}[ *]{{0,4}}$"  # a heading
    r"|^####(?= *\S+\Z| *-?[\d,.]*\d$))"  # as GSM8K ends
    r"[\s:：*、]*",
    re.M,
)
_DOUBT = re.compile(rf"{pattern('disbelief', 'if', 'wrong')} ?\Z")
_NEXT_QUESTION = re.compile(rf"\n *{pattern('question')} *[:：]")

_LONGEST_VALUE = 80  # characters of a JSON field that holds an answer and no working


class Answer(NamedTuple):
    text: str
    marked: bool  # a tag, a box or a label says that the answer starts here


def strip_thinking(text: str) -> str:
    """A reply without its thinking. The opening tag may be absent; an open block is no answer."""
    text = _THINKING_ENDS.split(text)[-1]
    text = _THINKING_STARTS.split(text, maxsplit=1)[0]
    text = _NOTES.sub("", _TURN_ENDS.sub("", text))
    if "<thinking>" not in text:
        text = text.rpartition("</thinking>")[2]
    return text.strip()


def find_answer(reply: str) -> Answer:
    """What is in a reply's last answer tag, JSON or box, or else after its last label."""
    text, tagged = unwrap(reply)
    if (value := value_in_json(text)) is not None:
        return Answer(last_box(value) or value, "\n" not in value and len(value) <= _LONGEST_VALUE)
    if boxed := last_box(text):
        return Answer(boxed, True)
    labels = list(_LABEL.finditer(own_turn(text)))
    labels = [label for label in labels if label.end() < len(text) and not _is_doubted(label)]
    if labels:
        return Answer(_unfenced(text[labels[-1].end() :]), True)
    return Answer(text, tagged)


def _is_doubted(label: re.Match[str]) -> bool:
    """As in "I don't think the answer is 5", or "Wrong answer: 5"."""
    return bool(_DOUBT.search(label.string, max(0, label.start() - 30), label.start()))


def unwrap(reply: str) -> Answer:
    """A reply without its thinking, answer tags, lead-in and code fence."""
    text = strip_thinking(reply)
    *before, inside = _TAG_OPENS.split(text)
    tagged = bool(before and inside.strip())
    if tagged:
        text = _TAG_CLOSES.split(inside)[0].strip()
    text = _LEAD_IN.sub("", text, count=1)
    return Answer(_unfenced(text), tagged)


def own_turn(text: str) -> str:
    """A base model may go on to ask itself another question. This is the text before that."""
    return _NEXT_QUESTION.split(text, maxsplit=1)[0]


def fenced_blocks(text: str) -> list[str]:
    return [fence[2].strip() for fence in _FENCE.finditer(text)]


def last_box(text: str) -> str:
    r"""The content of the last \boxed{}. Boxes joined by a comma, "and" or "or" are one answer."""
    contents: list[str] = []
    end = 0
    while box := _BOX.search(text, end):
        between = text[end : box.start()].strip(" $\\()")
        if contents and between in _BOX_JOINTS:
            contents.append(between)
        else:
            contents = []
        end = _closing_brace(text, box.end())
        if end == len(text):  # the reply was cut off
            return ""
        contents.append(text[box.end() : end])
        end += 1
    return plain_latex(" ".join(contents)).strip()


def plain_latex(text: str) -> str:
    """LaTeX without the commands that only set fonts and spaces."""
    text = _LATEX_STYLE.sub(r"\1", text)
    text = re.sub(r"\\[,!;]|\\(?:left|right)\b|\\(?=[$% ])", "", text)
    return re.sub(r"\\[dt]frac", r"\\frac", text).replace("{,}", ",")


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for i in range(start, len(text)):
        if text[i] == "{":
            depth += 1
        elif text[i] == "}":
            depth -= 1
        if depth == 0:
            return i
    return len(text)


def _unfenced(text: str) -> str:
    """A fenced block, if it is all of the text or all that a line such as "Result:" announces."""
    fence = _FENCE.search(text)
    if fence is None:
        return text
    before = text[: fence.start()].strip()
    after = text[fence.end() :].strip()
    if not after and (not before or before.endswith(":") and "\n" not in before):
        return fence[2].strip()
    if not before:  # what follows may comment on the block, or conclude from it
        return f"{fence[2].strip()}\n{after}"
    return text
