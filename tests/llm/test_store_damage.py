"""A store that cannot be used says why, and the advice works."""

import sqlite3
from pathlib import Path

import live_kit
import pytest
from live_kit import command, result, saved

from fedpob import cli
from fedpob.llm import Endpoint, Function, ask, embed
from fedpob.store import Stopped, Store

isolated = live_kit.isolated
mock = live_kit.mock

PATH = Path("fedpob-out/replies.sqlite")
PAGE = 4096  # bytes

DAMAGE = {
    "cut in half": lambda data: data[: len(data) // PAGE // 2 * PAGE],
    "cut by a few bytes": lambda data: data[:-10],
    "cut to its header": lambda data: data[:100],
    "header overwritten": lambda data: bytes(100) + data[100:],
    "format garbled": lambda data: data[:60] + b"\x7f" + data[61:],
    "signature garbled": lambda data: data.replace(b"FPOB", b"FPOX", 1),
    "pages overwritten": lambda data: data[:PAGE].ljust(len(data), b"\xff"),
    "table garbled": lambda data: data.replace(b"CREATE TABLE", b"CREATE \xff\xfe\xfd\xfc\xfb"),
    "requests garbled": lambda data: data.replace(b"Instruction", b"Destruction"),
    "replies garbled": lambda data: data.replace(b"answer", b"answ\xff\xfe"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_store_is_to_be_moved_aside_and_is_not_said_to_resume(mock, capsys, damage):
    argv = command(mock, "--rounds 2")
    assert cli.main(argv) == 0
    clean = result(saved())
    calls = len(mock.requests)
    damaged = DAMAGE[damage](PATH.read_bytes())
    PATH.write_bytes(damaged)
    capsys.readouterr()

    assert cli.main(argv) in (1, 2)
    (message,) = capsys.readouterr().err.splitlines()
    assert PATH.name in message and "move it aside" in message and "resumes" not in message
    assert PATH.read_bytes() == damaged and len(mock.requests) == calls

    PATH.rename("aside")
    assert cli.main(argv) == 0
    assert result(saved()) == clean


def test_a_garbled_embedding_is_called_damage(mock):
    model = Endpoint("e", mock.url)
    with Store(PATH) as store:
        embed(["a"], model, store)
    PATH.write_bytes(PATH.read_bytes().replace(b", 0.", b"\0\0\0\0"))
    with Store(PATH) as store, pytest.raises(RuntimeError, match="damaged.*move it aside"):
        embed(["a"], model, store)


def test_a_locked_store_is_not_called_damaged(monkeypatch):
    monkeypatch.setattr("fedpob.store._database.PATIENCE", 0.01)
    model = Function(str.upper, "f")
    with Store(PATH) as store:
        other = sqlite3.connect(PATH)
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(Stopped, match="holds it locked"):
            ask(model, ["a"], store)
        with pytest.raises(ValueError, match="holds it locked"):
            Store(PATH)
        other.close()
        assert ask(model, ["a"], store) == ["A"]


def test_a_full_disk_is_not_called_damage():
    with Store(PATH) as store, pytest.raises(Stopped, match="disk is full"):
        store._db.execute("PRAGMA max_page_count = 4")
        ask(Function(str.upper, "f"), ["a" * 10 * PAGE], store)


def test_a_folder_is_no_store():
    with pytest.raises(ValueError, match="is a folder"):
        Store(".")


def test_a_store_that_loses_what_is_written_is_called_damaged():
    with Store(PATH) as store, pytest.raises(RuntimeError, match="damaged.*move it aside"):
        store._db.execute(
            "CREATE TRIGGER lose AFTER INSERT ON replies BEGIN DELETE FROM replies; END"
        )
        ask(Function(str.upper, "f"), ["a"], store)
