"""Start and stop Flower's processes."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from federation.protocol import Packet, load

APP = Path(__file__).resolve().parents[1]
HOST = "127.0.0.1"
ENVIRONMENT = {
    "FLWR_TELEMETRY_ENABLED": "0",  # these three features call outside hosts
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONUNBUFFERED": "1",
    "PYTHONUTF8": "1",
    "no_proxy": HOST,
}


class Federation:
    """Flower's processes, with their keys and logs in `folder`. `stop` ends them all."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.port = _free_port()
        self.processes: list[subprocess.Popen[bytes]] = []

    def start(self, name: str, program: str, *command: object) -> subprocess.Popen[bytes]:
        """Flower starts its helpers by name, so this Python's programs go first on the PATH."""
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
        env = {**os.environ, **ENVIRONMENT, "PATH": path, "FLWR_HOME": f"{self.folder}/{name}"}
        program = shutil.which(program, path=path) or program  # Windows ignores the PATH in `env`
        with (self.folder / f"{name}.log").open("ab") as log:
            process = subprocess.Popen(
                [program, *map(str, command)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE if "--stream" in command else log,
                stderr=log,
                cwd=self.folder,
                env=env,
                process_group=0,
            )
        self.processes.append(process)
        return process

    def failure(self, name: str, what: str) -> RuntimeError:
        log = (self.folder / f"{name}.log").read_text("utf-8", errors="replace")
        return RuntimeError(f"{what}; {name}.log ends:\n" + "\n".join(log.splitlines()[-10:]))

    def start_link(self) -> None:
        from loopback.keys import write_certificate  # here, so that --help needs no Flower

        write_certificate(self.folder / "link", HOST)
        (self.folder / "cli").mkdir()
        link = {"address": f"{HOST}:{self.port}", "root-certificates": f"{self.folder}/link.crt"}
        (self.folder / "cli/config.toml").write_text("[superlink.local]\n" + _toml(link), "utf-8")
        process = self.start(
            *("link", "flower-superlink", "--host", HOST, "--port", self.port),
            *("--ssl-ca-certfile", "link.crt", "--ssl-certfile", "link.crt"),
            *("--ssl-keyfile", "link.key", "--enable-supernode-auth", "--isolation", "process"),
        )
        self._wait_for_port(process)
        # Left to itself, the SuperLink would start this helper out of the reach of `stop`.
        where = ("--runtime-api-address", link["address"], "--root-certificates", "link.crt")
        self.start("link", "flower-superexec", *where, "--parent-pid", process.pid)

    def _wait_for_port(self, link: subprocess.Popen[bytes]) -> None:
        deadline = time.monotonic() + 120
        while link.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError), socket.create_connection((HOST, self.port), 1):
                return
            time.sleep(0.2)
        raise self.failure("link", "the SuperLink did not start")

    def add_node(self, name: str, config: Mapping[str, Any], register: bool = True) -> None:
        from loopback.keys import write_node_keys

        write_node_keys(self.folder / name)
        (self.folder / f"{name}.toml").write_text(_toml(config), "utf-8")
        command = ("flwr", "supernode", "register", f"{name}.pub", "local")
        if register and self.start("cli", *command).wait():
            raise self.failure("cli", f"{name} could not be registered")

    def start_node(self, name: str) -> subprocess.Popen[bytes]:
        return self.start(
            *(name, "flower-supernode", "--superlink", f"{HOST}:{self.port}"),
            *("--root-certificates", "link.crt", "--auth-supernode-private-key", f"{name}.key"),
            *("--host", HOST, "--port", _free_port(), "--node-config", f"{name}.toml"),
        )

    def run(self, config: Mapping[str, Any]) -> Packet:
        """Submit the app, show its progress, and return the server's record."""
        record = self.folder / "server.npz"
        record.unlink(missing_ok=True)
        (self.folder / "run.toml").write_text(_toml({**config, "out": str(record)}), "utf-8")
        process = self.start("cli", "flwr", "run", APP, "local", "-c", "run.toml", "--stream")
        assert process.stdout
        with process.stdout, (self.folder / "cli.log").open("ab", buffering=0) as log:
            for line in process.stdout:
                log.write(line)
                if line.startswith(b"fedpob: "):
                    print(line.decode().removeprefix("fedpob: "), end="", file=sys.stderr)
        if not record.exists():  # `flwr run` exits 0 even if the run fails
            raise self.failure("cli", "the run failed")
        return load(record)

    def stop(self) -> None:
        """Kill each process with its helpers. They hold nothing that is not already on disk."""
        for process in self.processes:
            if process.returncode is None:  # not yet reaped, so the id is still ours
                _kill_with_helpers(process.pid)
        for process in self.processes:
            process.wait()


def _kill_with_helpers(pid: int) -> None:
    if sys.platform == "win32":  # it has no groups of processes to signal
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True)
    else:
        os.killpg(pid, signal.SIGKILL)


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


def _toml(values: Mapping[str, Any]) -> str:
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in values.items()]
    return "".join(lines)
