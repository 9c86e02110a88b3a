"""Nothing is lost, leaked or paid twice, also by processes that die."""

import os
import signal
import sys
import threading
import time
from itertools import count

import live_kit
import pytest
from live_kit import KEY, REQUEST, command, result, saved, search, spawn, toy
from mock_endpoint import MockEndpoint, error

from fedpob import cli
from fedpob.llm import Function
from fedpob.store import Stopped, Store

isolated = live_kit.isolated
mock = live_kit.mock


def test_a_dry_run_calls_nothing_and_writes_nothing(mock, capsys):
    for name, calls in {"optimize": 220, "pool": 400, "record": 400}.items():
        assert cli.main(command(mock, "--dry-run", name)) == 0
        assert f"At most {calls} calls" in capsys.readouterr().out
    assert not mock.requests and not os.path.exists("fedpob-out")


def test_the_key_is_sent_but_never_written(mock, monkeypatch, tmp_path, capsys, caplog):
    monkeypatch.setenv("MY_KEY", KEY)
    mock.script = [error(500, KEY), error(401, f"Incorrect key: {KEY}")]
    argv = command(mock, "--api-key-env MY_KEY --workers 1")
    assert [cli.main(argv), cli.main(argv), cli.main([*argv, "--json"])] == [1, 0, 0]
    assert cli.main(command(mock, f"--api-key-env {KEY}")) == 2
    assert {r.headers["Authorization"] for r in mock.requests} == {f"Bearer {KEY}"}
    with MockEndpoint() as other:
        assert cli.main([*argv, "--embedding-model", "e", "--embedding-url", other.url]) == 0
    assert "Authorization" not in other.requests[0].headers
    assert KEY not in "".join(capsys.readouterr()) + caplog.text
    assert not any(KEY.encode() in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())


@pytest.fixture
def unbroken(mock):
    """The result of a run that nothing disturbs, and the requests it needs."""
    assert cli.main(command(mock, "--out unbroken")) == 0
    texts = sorted(mock.texts)
    mock.requests.clear()
    return result(saved("unbroken")), texts


@pytest.mark.parametrize("failure", [error(503), lambda handler: None, error(402)])
def test_a_run_resumes_after_an_outage_or_no_credit(mock, unbroken, capsys, failure):
    answered = []
    mock.reply = lambda text: answered.append(text) or toy(text)
    mock.fault = lambda n, body: failure if n > 50 else None
    assert cli.main(command(mock)) == 1
    assert "the same command resumes" in capsys.readouterr().err
    mock.fault = lambda n, body: None
    assert cli.main(command(mock)) == 0
    assert (result(saved()), sorted(answered)) == unbroken


def test_a_capped_run_gets_there_in_steps(mock, unbroken):
    steps = next(k for k in range(1, 20) if cli.main(command(mock, "--max-calls 45")) == 0)
    assert steps == -(-len(unbroken[1]) // 45)
    assert (result(saved()), sorted(mock.texts)) == unbroken


def test_a_method_that_samples_resumes_too(tmp_path):
    def run(cap, numbers):
        model = Function(lambda t: toy(t if REQUEST.fullmatch(t) else str(next(numbers))), "f")
        with Store(tmp_path / str(bool(cap)), cap) as store:
            return result(
                search(
                    model, prompts=None, pool_size=5, method="promptbreeder", rounds=3, store=store
                )
            )

    numbers = count()
    for cap in (3, 8, 170):
        with pytest.raises(Stopped):
            run(cap, numbers)
    assert run(10_000, numbers) == run(None, count())


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
def test_a_run_resumes_after_a_signal(mock, unbroken, name):
    def strike(n, body):
        if n == 50:
            child.send_signal(getattr(signal, name))
            time.sleep(0.2)  # so that this call is in flight

    mock.fault = strike
    child = spawn(command(mock))
    screen = child.communicate(timeout=120)[1]
    assert child.returncode == (130 if name == "SIGINT" else -9) and "Traceback" not in screen
    assert cli.main(command(mock)) == 0
    assert (result(saved()), sorted(set(mock.texts))) == unbroken
    assert len(mock.texts) - len(unbroken[1]) <= (4 if name == "SIGKILL" else 0)  # in flight


@pytest.mark.skipif(sys.platform == "win32", reason="claims need POSIX locks")
def test_two_processes_share_a_store_and_pay_once(mock, unbroken, monkeypatch):
    both, callers = threading.Event(), set()

    def hold(n, body):  # the first process waits here until the second is at work too
        callers.add(mock.requests[n - 1].headers["Authorization"])
        both.set() if len(callers) == 2 else both.wait(120)

    mock.fault, children = hold, []
    for out in "ab":
        monkeypatch.setenv("OPENAI_API_KEY", out)
        flags = f"--store shared.sqlite --out {out} --workers {2 if out == 'a' else 4}"
        children.append(spawn(command(mock, flags)))
        while not callers and children[0].poll() is None:
            time.sleep(0.02)
    assert all("Saved" in child.communicate(timeout=240)[1] for child in children)
    assert both.is_set() and result(saved("a")) == result(saved("b"))
    assert (result(saved("a")), sorted(mock.texts)) == unbroken
