"""Examples that are saved as conversations."""

from typing import Any, NamedTuple

from fedpob.sheets._sheet import Row, Sheet, notice
from fedpob.tasks._cells import parsed

CHATS = ("messages", "conversations", "conversation", "contents")

_SPEAKERS = {
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", "ai", "bot"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
}


class _Turn(NamedTuple):
    speaker: str  # "user", "assistant", "system" or "other"
    content: Any


def split_chats(sheet: Sheet, inputs: list[int], answers: list[int]) -> int | None:
    """Leave the last user turn in each conversation's cell, or under an answer the assistant's.

    Returns a new column of the assistant's replies to those user turns, if there are any.
    """
    replies: list[str | None] = []
    shortened = []
    for row in sheet.rows:
        reply = None
        for i in answers:
            if turns := _turns(row.cells[i]):
                row.cells[i] = _text(sheet, row, turns[-1])
        for i in inputs:
            if turns := _turns(row.cells[i]):
                asked, answered = _last_exchange(sheet, row, turns)
                row.cells[i] = _text(sheet, row, asked)
                reply = answered and _text(sheet, row, answered)
                if len(turns) > (2 if answered else 1):
                    shortened.append(row)
        replies.append(reply)
    if shortened:
        notice(
            f"{sheet.path}: left out the system or earlier turns of {len(shortened):,} of "
            f"{len(sheet.rows):,} conversations, first on {shortened[0].place}; a system "
            "message can be given as --start with --role system"
        )
    if not any(replies):
        return None
    sheet.columns.append("assistant")
    for row, reply in zip(sheet.rows, replies, strict=True):
        row.cells.append(reply)
    return len(sheet.columns) - 1


def _turns(cell: Any) -> list[_Turn]:
    """The turns of a conversation, or none if the cell is something else."""
    messages = parsed(cell)
    if not isinstance(messages, list):
        return []
    turns = []
    for message in messages:
        if not isinstance(message, dict):
            return []
        speaker = message.get("role", message.get("from"))
        fields = [name for name in ("content", "value", "parts", "tool_calls") if name in message]
        if not isinstance(speaker, str) or not fields:
            return []
        content = None if fields[0] == "tool_calls" else message[fields[0]]
        turns.append(_Turn(_SPEAKERS.get(speaker.lower(), "other"), content))
    if all(turn.speaker == "other" for turn in turns):  # {"role": "chef", "value": 3} is data
        return []
    return turns


def _last_exchange(sheet: Sheet, row: Row, turns: list[_Turn]) -> tuple[_Turn, _Turn | None]:
    """The last user turn, and the assistant's last turn if it comes after that."""
    speakers = [turn.speaker for turn in turns]
    asker = "user" if "user" in speakers else "system"  # some files ask in the system turn
    if asker not in speakers:
        raise sheet.error(row, "the conversation has no user turn")
    asked = [turn for turn in turns if turn.speaker == asker][-1]
    return asked, turns[-1] if speakers[-1] == "assistant" else None


def _text(sheet: Sheet, row: Row, turn: _Turn) -> str:
    parts = turn.content if isinstance(turn.content, list) else [turn.content]
    texts = []
    for part in parts:
        if isinstance(part, dict) and "text" not in part:
            raise sheet.error(row, f"a turn has a part that is not text: {part!r:.60}")
        texts.append(sheet.text(row, part["text"] if isinstance(part, dict) else part))
    return "\n".join(texts)
