"""A long text on one line, in a way that tells it from the texts beside it."""

from os.path import commonprefix

_GAP = "..."
_CONTEXT = 8  # the most characters shown before a difference
_PIECE = 12  # the fewest characters in a piece


def excerpt(text: str, width: int, *others: str) -> str:
    """Up to `width` characters: a piece from each place where it parts from one of the others."""
    line = _one_line(text)
    if len(line) <= width:
        return line
    room = width - len(_GAP)
    most = max(room // (_PIECE + len(_GAP)), 1)
    starts = _starts(line, set(map(_one_line, others)))[-most:]
    share = room // len(starts) - len(_GAP)

    shown = ""
    end = 0  # of what is shown so far
    for start in starts:
        start = min(start, len(line) - share)
        if start > end:
            shown += _GAP
        shown += line[max(start, end) : start + share]
        end = start + share
    rest = line[end:]
    if len(shown + rest) <= width:
        return shown + rest
    return (shown + rest)[:room] + _GAP


def _starts(line: str, others: set[str]) -> list[int]:
    """Where the pieces start: just before each difference, and with a word if possible."""
    forks = sorted(len(commonprefix([line, other])) for other in others - {line})
    starts: list[int] = []
    for fork in forks:
        if starts and fork < starts[-1] + _PIECE:
            continue
        start = max(fork - _CONTEXT, 0)
        if start > 0 and " " in line[start:fork]:
            start = line.index(" ", start) + 1
        starts.append(start)
    return starts or [0]


def _one_line(text: str) -> str:
    return " ".join(text.split())
