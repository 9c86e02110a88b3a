"""Rows such as "Average", which people add under a table."""

import re

from fedpob.sheets._sheet import Sheet, notice
from fedpob.tasks._columns import key

_STATISTIC = re.compile(
    r"(grand|overall|column)?(total|average|avg|mean|median|max|maximum|min|minimum|overall"
    r"|std|stdev|stddev|sd|stderr|standarddeviation|standarderror|variance)"
    r"(score|accuracy|value)?s?"
)
_MAYBE = ("sum", "count", "best", "worst", "range", "n", "25", "50", "75")  # or a short prompt


def is_summary(label: str) -> bool:
    return bool(_STATISTIC.fullmatch(key(label)))


def drop_summaries(sheet: Sheet, column: int) -> None:
    """Drop the summaries at the end. One among the prompts may be a prompt, and gets a notice."""
    labels = [str(row.cells[column] or row.cells[0]) for row in sheet.rows]
    end = len(labels)
    while end and (is_summary(labels[end - 1]) or key(labels[end - 1]) in _MAYBE):
        end -= 1
    if not any(map(is_summary, labels[end:])):
        end = len(labels)
    for row, label in zip(sheet.rows[end:], labels[end:], strict=True):
        notice(f"{sheet.path}, {row.place}: passed over the summary row {label!r}")
    del sheet.rows[end:]
    for n, row in enumerate(sheet.rows):
        is_last_sum = n == len(labels) - 1 and key(labels[n]) in ("sum", "count", "best")
        if is_summary(labels[n]) or is_last_sum:
            notice(f"{sheet.path}, {row.place}: read {labels[n]!r} as a prompt; is it a summary?")
            break
