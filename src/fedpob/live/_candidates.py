"""Find the prompt in a writer's reply, and judge whether it may join the pool.

A chat model wraps its prompt in talk: a greeting, a fence, alternatives, an explanation. Each
step below takes off one such layer, unless the starting prompt has that layer itself.
"""

import re
from collections.abc import Sequence

from fedpob.tasks import Example

_LONG = 300  # bytes; a longer starting prompt is more than a one-line guess could replace
_VARIABLE = re.compile(r"\$?(?:\{\{ *\w[^{}\n]{0,60}\}\}|\{\w[\w. -]{0,40}(?:[:!][^{}\s]+)?\})")

_REFUSAL = re.compile(
    r"""(?ix) \W* (
        (i['’]m|i\ am)\ (\w+\ )?(sorry|afraid|unable|not\ (able|sure)) | (i\ )?apologi[sz]e\W+but
      | sorry\b | i\ apologi[sz]e | my\ apologies | unfortunately\b
      | as\ an?\ (ai|language\ model)\b
      | i\ (can['’]?t|cannot|can\ not|won['’]t|will\ not|must\ decline|do\ not|don['’]t)\b
      | it\ (seems|looks|appears)\ (like\ |that\ )?(you|there)
      | .*\b(could|can)\ you\ (please\ )?(clarify|provide\ (more|the\ (\w+\ )?instruction))
    )"""
)
_GREETING = re.compile(
    r"""(?ix) \A\W* (
        sure(\ thing)? | certainly | of\ course | absolutely | ok(ay)? | alright | no\ problem
      | great(\ \w+)? | got\ it | understood | here\ you\ (go|are)
      | ((i['’]d\ be|i['’]m)\ )?(happy|glad)\ to\ \w+[^.!:\n]* | i\ can\ (help|do\ that)[^.!:\n]*
    ) \ *[!,.:—–]+ \s*"""
)
# The words in which a model speaks of its work, as opposed to the task.
_REWORD = r"(?:\b(?:re-?writ|rephras|reword|revis|paraphras|restat)|other words|ways? to say)"
_WORK = rf"(?:\b(?:instruction|prompt|version|option|alternative|variant|wording)|{_REWORD})"
_LABEL = re.compile(
    r"""(?ix) \A[\s#*_]* ((the|a|your)\ )?
    ( (\w+(ed|er)\ | (new|rewritten|alternative|final|possible)\ )? (system\ )?
      (instruction|prompt|version|option|alternative|paraphrase|rewrite) (\ \#?1)?
    | re(written|phrased|worded|vised) | in\ other\ words | how\ about(\ this)? | assistant
    | one\ way\ to\ (say|put|phrase)\ \w+
    ) (\ \([^)\n]*\))? (\ (is|\w+\ be))? [*_]*
    ( :[*_]* | \ *(?=\n) | \ (?=["“][^\0]*["”]\.?$)
    ) \s*"""
)
_HANDOVER = re.compile(
    rf"""(?ix) \A\W*
    ( here(['’]s|\ is|\ are) | below\ (is|are) | i(['’]ve|\ have) | another\ way | you\ could )
    \b(?=[^:\n]*{_WORK}|\ (one|another|mine|my)\b) [^:\n]* (:[*_]*|\n) \s*"""
)
_OF_ITSELF = re.compile(rf"(?i)\b(i|let me|let['’]s)\b(?!.*\byou to\b).*{_REWORD}")
_ECHO = re.compile(rf"(?i)\W*{_REWORD}.{{0,30}}\binstruction")  # of our own request
_GUESS = re.compile(  # "From the examples, the instruction seems to be to ..."
    r"""(?ix) \A.*?\bthe\ instruction\ ((most\ )?likely\ )?(was|is|(seems|appears)\ to\ be)\b
    (\ (likely|probably))? (\ to\b)? [:.…\s]*"""
)
_SEVERAL = re.compile(r"(?i)\b(versions|options|alternatives|ways|variations|variants|rewrites)\b")
_SECOND = re.compile(r"(?im)\n[ #*_]*((option|version|alternative) #?2\b|(alternatively.*|or):$)")
_MARKER = re.compile(r"\A(?:\d+[.)]|[-*•]) +(?:\*\*[^*\n]{1,30}(?::\*\*|\*\*:) *)?")
_SIGN_OFF = re.compile(
    rf"""(?imx) (?: ^[ \t*_#(>]* | (?<=[.!?"”])\ +\(? ) (note[:* ]+)? (?P<opening>
        (please\ |just\ )?let\ me\ know | (i\ )?hope\ (this|that|it)\ (help|work|meet|is)
      | would\ you\ like\ (me|an?\w*\ (\w+\ )?{_WORK}) | (do\ you\ )?want\ me\ to
      | feel\ free\ to\ (adjust|modify|tweak|customi[sz]e|adapt|let\ me|ask\ (me|if))
      | if\ you(['’]d|\ would)?\ (like|want|need),?\ i\ can
      | (in\ )?this\ (\w+\ )?(version|rewrite|revision|wording|re?phrasing|paraphrase)
      | (this|the)\ (new|re(written|phrased|worded|vised))\ {_WORK}
      | this\ (\w+\ )?(keeps|maintains|preserves|retains|conveys)\ (\w+\ ){{1,3}}(meaning|intent)
      | i(['’]ve|\ have)?\ (also\ )?(kept|made|changed|preserved|maintained|left|tried)\b
      | i(['’]ve|\ have)?\ (also\ )?re(wr|phras|word|organi|structur)
      | ((key|main|summary\ of)\ )?(changes|improvements)(\ (i\ )?made)?[*_]*(:|$)
      | what\ (i\ )?changed
      | (is\ there\ )?anything\ else\ (i\ can|you['’]d)
      | this\ (\w+\ ){{1,5}}(clearer|shorter|simpler|more\ (concise|direct))
      | why\ this\ (works|is\ better)
      | (explanation|note)\W*:(?=[^\0]{{0,500}}\b(original|re(wr|phras|word)|wording))
    )"""
)
_COMMON = {
    "that",
    "this",
    "these",
    "with",
    "from",
    "your",
    "have",
    "will",
    "here",
    "there",
    "below",
}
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
        text = _GUESS.sub("", text.replace("**", ""))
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
        text = text.replace("**", "")
    text = _unquoted(text.strip(), start)
    return text[:1].upper() + text[1:]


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
    if not line.endswith((".", "!")):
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
    return {word for word in gist(text).split() if len(word) > 3} - _COMMON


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
