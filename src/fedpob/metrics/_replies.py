"""Find the answer in a chat model's reply. Every metric starts here."""

import re
from typing import NamedTuple

# Reasoning models write these unasked.
_THINKING_STARTS = re.compile(
    r"<(?:\w+:)?think>|\[THINK\]|◁think▷|<\|begin_of_thought\|>|<\|channel\|>analysis", re.I
)
_THINKING_ENDS = re.compile(
    r"</(?:\w+:)?think>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>|<\|channel\|>final<\|message\|>",
    re.I,
)
# A prompt may ask for these by name, so they open a block only at the start of a line.
_NOTES = re.compile(
    r"^ *<(thinking|thoughts?|reasoning|scratchpad)>.*?(</\1>|\Z)", re.I | re.M | re.S
)

_ANSWER_TAG = r"(?:final[_ -]?)?answer|output|result|solution"
_TAG_OPENS = re.compile(rf"<(?:{_ANSWER_TAG})>|\[ANSWER\]|<\|begin_of_(?:box|solution)\|>", re.I)
_TAG_CLOSES = re.compile(rf"</(?:{_ANSWER_TAG})>|\[/ANSWER\]|<\|end_of_(?:box|solution)\|>", re.I)
_FENCE = re.compile(r"(```|~~~)(?:[\w+-]* *\n)?(.*?)(?:\1|\Z)", re.S)
_LEAD_IN = re.compile(
    r"\A(?:(?:sure|certainly|of course)(?:!|,(?= here))\s+)?"
    r"(?:here(?: is| are|['’]s)\b[^:\n]{0,80}:\s+)?",
    re.I,
)

_BOX = re.compile(r"\\(?:boxed|fbox) ?\{")
_LATEX_STYLE = re.compile(r"\\(?:text|textbf|mathrm|mathbf) ?\{([^{}]*)\}")

_ANSWER_WORDS = (
    "answer|antwort|réponse|respuesta|resposta|risposta|antwoord|svar|odpowiedź|odpověď|cevap"
    "|yanıt|jawaban|jibu|đáp án|ответ|відповідь|απάντηση|الإجابة|الجواب"
    "|उत्तर|উত্তর|คำตอบ|정답|답변|답"
)
_ANSWER_IS = (
    r"(?:the|my) (?:final |correct |right |best )?answer is"
    r"|the (?:correct|right|best) (?:option|choice) is"
    r"|die (?:richtige )?antwort (?:ist|lautet)|la (?:bonne )?réponse (?:correcte )?est"
    r"|la respuesta (?:correcta )?es|a resposta (?:correta )?é|la risposta (?:corretta )?è"
)
_LABEL = re.compile(
    rf"(?:\b(?:{_ANSWER_WORDS})(?: finale?| correcta| correcte)?[ *]{{0,4}}[:：]"
    rf"|\b(?:{_ANSWER_IS})\b"
    r"|(?:答案|答え|回答|正解)(?:[是为為は]|\**[:：])|정답은"
    r"|^[ *#]{0,8}(?:output|label|(?:correct )?choice|correct option)[ *]{0,4}:"
    r"|^[ *#]{1,8}(?:final )?answer[ *]{0,4}$"  # a heading
    r"|^####(?= *\S+\Z| *-?[\d,.]*\d$))"  # as GSM8K ends
    r"[\s:：*]*",
    re.I | re.M,
)
_NEXT_QUESTION = re.compile(r"\n *(?:input|question|q) *:", re.I)


class Answer(NamedTuple):
    text: str
    marked: bool  # a tag, a box or a label says that the answer starts here


def strip_thinking(text: str) -> str:
    """A reply without its thinking. The opening tag may be absent; an open block is no answer."""
    text = _THINKING_ENDS.split(text)[-1]
    text = _THINKING_STARTS.split(text, maxsplit=1)[0]
    text = _NOTES.sub("", text)
    if "<thinking>" not in text:
        text = text.rpartition("</thinking>")[2]
    return text.strip()


def find_answer(reply: str) -> Answer:
    """What is inside a reply's last answer tag, or its last box, or after its last label."""
    text, tagged = unwrap(reply)
    if boxed := last_box(text):
        return Answer(boxed, True)
    labels = list(_LABEL.finditer(own_turn(text)))
    labels = [label for label in labels if label.end() < len(text)]
    if labels:
        return Answer(_unfenced(text[labels[-1].end() :]), True)
    return Answer(text, tagged)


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
        if contents and between in (",", "and", "or"):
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
