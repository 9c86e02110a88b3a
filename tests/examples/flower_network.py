"""Follow docs/federation.md on four machines, each a network namespace, and cut one node off.

This needs root, iproute2, openssl and ssh-keygen, so only `make federation-network` runs it. The
namespaces are wired to each other and to nothing else.
"""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from flower_kit import assert_each_call_counted_once, calls_of

# isort: split
from federation.protocol import load

ROOT = Path(__file__).parents[2]
TIMEOUT = 120  # in place of the default, which would make the cut last ten minutes
PATIENCE = 600  # seconds for any one thing to happen

# A party's LLM, where the page expects it. Prompt p gets about p in 30 inputs right.
LLM = """
import os, re, zlib
from mock_endpoint import MockEndpoint

class AtItsPort(MockEndpoint):
    def server_bind(self):
        self.server_address = ("127.0.0.1", 11434)
        super().server_bind()

def reply(text):
    os.write(1, f"{text!r}\\n".encode())  # in one piece, since requests overlap
    p, x = map(int, re.findall(r"\\d+", text))
    return str(x) if zlib.crc32(text.encode()) % 30 < p else "no idea"

AtItsPort(reply).serve_forever()
"""


def page_blocks():
    """The code of the page's five steps, in order."""
    page = (ROOT / "docs" / "federation.md").read_text()
    steps = page.split("\n## On several machines\n")[1].split("\n##")[0]
    return re.findall(r"```\w+\n(.*?)\n```", steps, re.DOTALL)


def ip(*words):
    return subprocess.run(["ip", *words], check=True, stdout=subprocess.PIPE, text=True).stdout


def wait_for(what, condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.2)
    print(time.strftime("%X"), what, flush=True)


class Machine:
    """A namespace and a home folder. Each command gets a new terminal, which has run `setup`."""

    def __init__(self, name, folder, setup):
        self.namespace = f"fedpob-{os.getpid()}-{name}"
        self.home = folder / name
        self.home.mkdir()
        self.setup = setup
        self.processes = []

    def __enter__(self):
        ip("netns", "add", self.namespace)
        return self

    def __exit__(self, *error):
        """Whatever runs in the namespace was started here, by us or by Flower."""
        while pids := ip("netns", "pids", self.namespace).split():
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            time.sleep(0.1)
        for process in self.processes:
            process.wait()
        ip("netns", "delete", self.namespace)

    def inside(self, command):
        return ip("netns", "exec", self.namespace, *command.split())

    def start(self, name, script):
        environment = {
            "HOME": str(self.home),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONPATH": f"{self.home}:{ROOT}:{ROOT / 'tests'}",
            "PYTHONUNBUFFERED": "1",
            "OPENBLAS_NUM_THREADS": "1",
        }
        command = ["ip", "netns", "exec", self.namespace, "bash", "-ec", f"{self.setup}\n{script}"]
        with (self.home / f"{name}.log").open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            process = subprocess.Popen(command, cwd=self.home, env=environment, **streams)
        self.processes.append(process)
        return process

    def run(self, name, script):
        assert self.start(name, script).wait(PATIENCE) == 0, self.log(name)

    def log(self, name):
        return (self.home / f"{name}.log").read_text(errors="replace")


def connect(server, parties):
    """The server is 10.0.0.1, on a bridge with a cable to each party."""
    server.inside("ip link set lo up")
    server.inside("ip link add lan type bridge")
    server.inside("ip address add 10.0.0.1/24 dev lan")
    server.inside("ip link set lan up")
    for a, party in enumerate(parties):
        server.inside(f"ip link add cable{a} type veth peer name eth0 netns {party.namespace}")
        server.inside(f"ip link set cable{a} master lan up")
        party.inside(f"ip address add 10.0.0.{a + 2}/24 dev eth0")
        party.inside("ip link set eth0 up")
        party.inside("ip link set lo up")


def furnish(a, party):
    """What a party has before it reads the page: a pool, examples and an LLM."""
    rows = range(2 * a, 2 * a + 20)
    vectors = np.random.default_rng(0).normal(size=(24, 768))
    (party.home / "prompts.txt").write_text("".join(f"SECRET prompt {p}\n" for p in rows))
    np.save(party.home / "prompts.npy", vectors[rows])
    lines = [f"SECRET {x},{x}\n" for x in range(100 * a, 100 * a + 80)]
    (party.home / "examples.csv").write_text("input,answer\n" + "".join(lines))
    (party.home / "serve.py").write_text(LLM)
    party.start("llm", "python serve.py")


@pytest.fixture
def machines(tmp_path):
    assert os.geteuid() == 0, "making network namespaces needs root"
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that these clean up as Ctrl-C does
        signal.signal(number, signal.default_int_handler)
    print(f"\nThe logs are in {tmp_path}")
    # The namespaces reach no package index, and make has done the page's installation.
    setup = re.sub(r"(?m)^pip install .*", "", page_blocks()[0])
    with contextlib.ExitStack() as stack:
        names = ["server", "party0", "party1", "party2"]
        server, *parties = [stack.enter_context(Machine(n, tmp_path, setup)) for n in names]
        connect(server, parties)
        shutil.copytree(ROOT / "examples" / "flower", server.home / "examples" / "flower")
        for a, party in enumerate(parties):
            furnish(a, party)
        yield server, parties
    assert f"fedpob-{os.getpid()}-" not in ip("netns", "list")


def follow_the_page(server, parties):
    """Steps 2 to 4. Returns the command of step 5."""
    _, link, link_toml, keygen, register, node_toml, supernode, run = page_blocks()
    server.start("link", link)
    wait_for("the SuperLink listens", lambda: "10.0.0.1:8000" in server.inside("ss -ltn"))
    (server.home / ".flwr").mkdir(exist_ok=True)
    with (server.home / ".flwr" / "config.toml").open("a") as file:
        print(link_toml.replace("/absolute/path/to", str(server.home)), file=file)

    for a, party in enumerate(parties):
        shutil.copy(server.home / "link.crt", party.home)
        party.run("keygen", keygen)
        shutil.copy(party.home / "node.pub", server.home)
        server.run("register", register)
        (party.home / "node.toml").write_text(node_toml.replace("agent = 0", f"agent = {a}"))
        party.start("node", supernode)
    return run


def cut_during_an_upload(server, party, cable):
    """Slow the party's line, and pull its cable. Returns how many bytes of the upload got by."""

    def received():
        (link,) = json.loads(server.inside(f"ip -json -stats link show {cable}"))
        return link["stats64"]["rx"]["bytes"]

    wait_for("the survey is in", lambda: "round 1: agents [0, 1, 2]" in server.log("run"))
    party.inside("tc qdisc add dev eth0 root tbf rate 200kbit burst 4kb latency 1s")
    replies = party.log("node").count("Sending:")
    wait_for("a reply begins", lambda: party.log("node").count("Sending:") > replies)
    before = received()
    wait_for("a part of it has arrived", lambda: received() > before + 50_000)
    server.inside(f"ip link set {cable} down")
    party.inside("tc qdisc delete dev eth0 root")
    return received() - before


def test_the_page_works_through_a_cut_and_a_broken_installation(machines):
    server, parties = machines
    command = follow_the_page(server, parties)
    check_a_cut(server, parties, command)
    check_a_broken_installation(server, parties, command)


def check_a_cut(server, parties, command):
    changes = f"timeout={TIMEOUT} settings='exchanges=4' out='{server.home}/server.npz'"
    run = server.start("run", f'{command} -c "{changes}"')
    arrived = cut_during_an_upload(server, parties[2], "cable2")
    wait_for("two rounds passed without it", lambda: server.log("run").count("agents [0, 1],") > 1)
    server.inside("ip link set cable2 up")
    wait_for("the run has ended", lambda: run.poll() is not None)
    print(*re.findall("fedpob: .*", server.log("run")), sep="\n")

    assert "fedpob: done" in server.log("run")
    assert "agent 2 did not answer in time" in server.log("run")
    assert "is not in the totals yet" in parties[2].log("node")  # so it sent that upload again
    record = load(server.home / "server.npz")
    assert arrived < record.arrays["W"].nbytes
    checkpoints = [next(party.home.glob("fedpob-out/run-*.npz")) for party in parties]
    assert_each_call_counted_once(checkpoints, record.arrays)

    for party, checkpoint in zip(parties, checkpoints, strict=True):
        result = json.loads(checkpoint.with_suffix(".json").read_text())
        assert len(calls_of(result)) == record.header["terms"]["calls"]
        asked = party.log("llm").splitlines()
        assert len(asked) == len(set(asked)) == 250 + 40  # the search, and the winner's test
        assert (party.home / "fedpob-out" / "report.txt").read_text() in party.log("node")
    assert "SECRET" not in server.log("link") + server.log("run")


def check_a_broken_installation(server, parties, command):
    """With the default timeout, so waiting on the broken node would outlast our patience."""
    (parties[1].home / "fedpob.py").write_text("import a_missing_package\n")
    server.run("again", f"{command} -c \"calls=10 settings='exchanges=2'\"")
    print(*re.findall("fedpob: .*", server.log("again")), sep="\n")
    assert re.search("could not load the app: .*a_missing_package", server.log("again"))
    assert "round 2: agents [0, 2], sync" in server.log("again")
    assert "fedpob: done" in server.log("again")
