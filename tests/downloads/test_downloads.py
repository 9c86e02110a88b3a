"""`fedpob data`, against a mirror on 127.0.0.1 that serves files made here."""

import json
import os
import pickle
import socket
import sys
import threading
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from urllib.parse import unquote

import numpy as np
import pytest

from fedpob import cli, downloads
from fedpob.downloads._capo import outcome_table
from fedpob.downloads._sources import DataFile, Source
from fedpob.outcomes import read_outcomes


def _create_array(*arguments):
    raise AssertionError("a function in a pickle was run")


class DillArray:
    """Pickles as dill pickles an array."""

    def __init__(self, values, dtype=float):
        self.array = np.array(values, dtype)

    def __reduce__(self):
        return _create_array, (*self.array.__reduce__(), None)


def capo_pickle(examples, blocks, scores, **more):
    cache = {key: DillArray(values) for key, values in scores.items()}
    task = SimpleNamespace(xs=DillArray(examples, object), blocks=blocks, prompt_score_cache=cache)
    return pickle.dumps(SimpleNamespace(task=task, **more))


FIRST_RUN = capo_pickle(
    ["pear", "fig", "pear", "date"],
    [(0, [2, 0]), (1, [1, 3])],
    {("Name it. ", 0): [1, 0], ("Name it. ", 1): [0, 1], ("Dropped early", 0): [1, 1]},
)
SECOND_RUN = capo_pickle(
    ["date", "pear", "pear", "fig"],
    [(0, [0, 1, 2, 3])],
    {("Name it.", 0): [0, 0, 0, 0], ("Guess é", 0): [0, 1, 0, 1]},
)
# The columns are date, fig, and the two pears in their own order.
TABLE = (
    b'{"format":1,"model":"m","prompts":["Guess \\u00e9","Name it."],'
    b'"outcomes":[[0,1,1,0],[1,0,0,1]]}\n'
)
PLAIN = {"a.json": '\ufeff{"é": 1}\r\n'.encode(), "more (100%)/b #2.json": b"[2]", "c.json": b"[3]"}
RUNS = {"one.pickle": FIRST_RUN, "two.pickle": SECOND_RUN}


def digest(content):
    return sha256(content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = unquote(self.path).removeprefix("/base/owner/repo/c0ffee/")
        self.server.asked.append(name)
        if name not in self.server.files:
            self.send_error(404)
            return
        content = self.server.files[name]
        self.send_response(200)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content[:1] if name in self.server.cut else content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mirror(monkeypatch):
    copies = [DataFile(name, digest(body), {name: digest(body)}) for name, body in PLAIN.items()]
    pickles = {name: digest(body) for name, body in RUNS.items()}
    tables = [DataFile("fruit.json", digest(TABLE), pickles, "m")]
    for name in list(downloads.SOURCES):
        monkeypatch.delitem(downloads.SOURCES, name)
    for name, files in {"plain": copies, "runs": tables}.items():
        source = Source("Some data.", f"Makers of {name}", "CC0", "owner/repo", "c0ffee", files)
        monkeypatch.setitem(downloads.SOURCES, name, source)
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked, server.cut = PLAIN | RUNS, [], set()
        server.url = f"http://127.0.0.1:{server.server_port}/base/"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def run(url, out, *names):
    return cli.main(["data", *names, "--out", str(out), "--mirror", url])


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_it_fetches_builds_and_credits_everything_without_torch(
    mirror, tmp_path, capsys, monkeypatch
):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert run(mirror.url, tmp_path) == 0
    assert contents(tmp_path / "plain") == PLAIN
    assert contents(tmp_path / "runs") == {"fruit.json": TABLE}
    assert read_outcomes(tmp_path / "runs/fruit.json").prompts == ["Guess é", "Name it."]
    out = capsys.readouterr().out
    assert "Makers of plain" in out and "Makers of runs" in out and "CC0" in out


def test_a_name_fetches_that_source_alone(mirror, tmp_path):
    folders = downloads.download("runs", out=tmp_path, mirror=mirror.url)
    assert folders == {"runs": tmp_path / "runs"}
    assert mirror.asked == list(RUNS)


def test_only_a_missing_or_changed_file_is_fetched_again(mirror, tmp_path, caplog):
    run(mirror.url, tmp_path)
    whole = contents(tmp_path)
    (tmp_path / "plain/a.json").write_text("edited")
    (tmp_path / "plain/c.json").unlink()
    mirror.asked.clear()
    assert run(mirror.url, tmp_path) == 0
    assert mirror.asked == ["a.json", "c.json"]
    assert contents(tmp_path) == whole
    assert "a.json differed" in caplog.text


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda mirror: mirror.files.pop("c.json"), "HTTP 404"),
        (lambda mirror: mirror.files.update({"c.json": b"<p>Log in</p>"}), "SHA-256 is wrong"),
        (lambda mirror: mirror.cut.add("c.json"), "broke off"),
    ],
)
def test_a_failed_download_leaves_no_fragment_and_resumes(mirror, tmp_path, capsys, fault, message):
    fault(mirror)
    assert run(mirror.url, tmp_path, "plain") == 1
    assert message in capsys.readouterr().err
    assert set(contents(tmp_path / "plain")) == set(PLAIN) - {"c.json"}

    mirror.files, mirror.asked, mirror.cut = PLAIN, [], set()
    assert run(mirror.url, tmp_path, "plain") == 0
    assert mirror.asked == ["c.json"]


def test_offline_it_says_so_unless_the_folder_is_complete(mirror, tmp_path, capsys):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://me:secret@127.0.0.1:{deaf.getsockname()[1]}"
        assert run(url, tmp_path) == 1
        error = capsys.readouterr().err
        assert "offline" in error and "secret" not in error and error.count("\n") == 1
        assert contents(tmp_path) == {}

        run(mirror.url, tmp_path)
        assert run(url, tmp_path) == 0


def test_bad_input_is_refused_before_any_download(mirror, tmp_path, capsys):
    assert run(mirror.url, tmp_path, "plain", "rnus") == 2
    assert "choose from plain, runs" in capsys.readouterr().err
    for url in ["", "127.0.0.1:80", "file:///data", "http://", "http://127.0.0.1:port"]:
        assert run(url, tmp_path) == 2
        assert "must be a web address" in capsys.readouterr().err
    (tmp_path / "runs").write_text("a file")
    assert run(mirror.url, tmp_path) == 2
    assert mirror.asked == []


def test_a_table_unlike_the_published_one_is_not_saved(mirror, tmp_path):
    files = downloads.SOURCES["runs"].files
    files[0] = files[0]._replace(model="another")
    assert run(mirror.url, tmp_path, "runs") == 1
    assert contents(tmp_path) == {}


def test_nothing_in_a_pickle_is_run(tmp_path):
    trace = tmp_path / "trace"

    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(trace),)

    content = pickle.dumps(Trap())
    pickle.loads(content)
    trace.rmdir()  # so a plain load does leave it

    trapped = capo_pickle(["x"], [(0, [0])], {("p", 0): [1]}, callback=Trap())
    assert json.loads(outcome_table("m", [trapped]))["outcomes"] == [[1]]
    assert not trace.exists()


def test_the_pins_are_those_of_the_public_data(public_data):
    for name, source in downloads.SOURCES.items():
        folder = public_data / name
        found = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*.json")}
        pinned = {file.name: file.sha256 for file in source.files}
        assert {file: digest(path.read_bytes()) for file, path in found.items()} == pinned
