"""Run a federation on this machine, and compare it with the same run in one process.

Starts a Flower SuperLink and one SuperNode for each agent on 127.0.0.1, with TLS and node
authentication. Each node gets only its own part of a recorded table. Exits 1 if the runs differ.
"""

import argparse
import contextlib
import datetime
import importlib.util
import ipaddress
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from federation.protocol import METHODS, Packet, Terms, build, load, make_terms
from scipy.special import expit
from threadpoolctl import threadpool_limits

import fedpob
from fedpob import experiments, methods, tasks

APP = Path(__file__).resolve().parent
TABLE = Path(fedpob.__file__).parent / "data" / "tables" / "opposites.csv"
HOST = "127.0.0.1"
ENVIRONMENT = {
    "FLWR_TELEMETRY_ENABLED": "0",  # these three features call outside hosts
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONUNBUFFERED": "1",
    "no_proxy": HOST,
}


class Federation:
    """Flower's processes, with their keys and logs in `folder`. `stop` ends them all."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.port = folder, _free_port()
        self.processes: list[subprocess.Popen[bytes]] = []

    def start(self, name: str, *command: object) -> "subprocess.Popen[bytes]":
        """Flower starts its helpers by name, so this Python's programs go first on the PATH."""
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
        env = {**os.environ, **ENVIRONMENT, "PATH": path, "FLWR_HOME": f"{self.folder}/{name}"}
        with (self.folder / f"{name}.log").open("ab") as log:
            process = subprocess.Popen(
                [str(word) for word in command],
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
        log = (self.folder / f"{name}.log").read_text(errors="replace")
        return RuntimeError(f"{what}; {name}.log ends:\n" + "\n".join(log.splitlines()[-10:]))

    def start_link(self) -> None:
        _write_keys(self.folder / "link", certificate=True)
        (self.folder / "cli").mkdir()
        link = {"address": f"{HOST}:{self.port}", "root-certificates": f"{self.folder}/link.crt"}
        (self.folder / "cli/config.toml").write_text("[superlink.local]\n" + _toml(link))
        process = self.start(
            *("link", "flower-superlink", "--host", HOST, "--port", self.port),
            *("--ssl-ca-certfile", "link.crt", "--ssl-certfile", "link.crt"),
            *("--ssl-keyfile", "link.key", "--enable-supernode-auth", "--isolation", "process"),
        )
        deadline = time.monotonic() + 120
        while process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError), socket.create_connection((HOST, self.port), 1):
                break
            time.sleep(0.2)
        else:
            raise self.failure("link", "the SuperLink did not start")
        # Left to itself, the SuperLink would start this helper out of the reach of `stop`.
        where = ("--runtime-api-address", link["address"], "--root-certificates", "link.crt")
        self.start("link", "flower-superexec", *where, "--parent-pid", process.pid)

    def add_node(self, name: str, config: Mapping[str, Any], register: bool = True) -> None:
        _write_keys(self.folder / name)
        (self.folder / f"{name}.toml").write_text(_toml(config))
        command = ("flwr", "supernode", "register", f"{name}.pub", "local")
        if register and self.start("cli", *command).wait():
            raise self.failure("cli", f"{name} could not be registered")

    def start_node(self, name: str) -> "subprocess.Popen[bytes]":
        return self.start(
            *(name, "flower-supernode", "--superlink", f"{HOST}:{self.port}"),
            *("--root-certificates", "link.crt", "--auth-supernode-private-key", f"{name}.key"),
            *("--host", HOST, "--port", _free_port(), "--node-config", f"{name}.toml"),
        )

    def run(self, config: Mapping[str, Any]) -> Packet:
        """Submit the app, show its progress, and return the server's record."""
        record = self.folder / "server.npz"
        record.unlink(missing_ok=True)
        (self.folder / "run.toml").write_text(_toml({**config, "out": str(record)}))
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
                os.killpg(process.pid, signal.SIGKILL)
        for process in self.processes:
            process.wait()


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


def _toml(values: Mapping[str, Any]) -> str:
    return "".join(f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in values.items())


def _write_keys(stem: Path, certificate: bool = False) -> None:
    """A P-384 key pair in OpenSSH's format, or a key and a self-signed certificate for TLS."""
    from cryptography import x509  # comes with Flower
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives import serialization as s
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP384R1())
    form = s.PrivateFormat.PKCS8 if certificate else s.PrivateFormat.OpenSSH
    stem.with_suffix(".key").touch(0o600)
    stem.with_suffix(".key").write_bytes(key.private_bytes(s.Encoding.PEM, form, s.NoEncryption()))
    if not certificate:
        public = key.public_key().public_bytes(s.Encoding.OpenSSH, s.PublicFormat.OpenSSH)
        stem.with_suffix(".pub").write_bytes(public)
        return
    name, now = x509.Name.from_rfc4514_string("CN=fedpob"), datetime.datetime.now(datetime.UTC)
    day, serial = datetime.timedelta(days=1), x509.random_serial_number()
    draft = x509.CertificateBuilder(name, name, key.public_key(), serial, now - day, now + day)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(HOST))])
    signed = draft.add_extension(address, critical=False).sign(key, hashes.SHA384())
    stem.with_suffix(".crt").write_bytes(signed.public_bytes(s.Encoding.PEM))


def share_out(table: tasks.Table, terms: Terms, folder: Path) -> list[dict[str, Any]]:
    """Write each agent's own table, split as `fedpob replay` does. Returns the node configs."""
    assert table.embeddings is not None
    configs = []
    pools = experiments.split_pools(len(table.prompts), terms["agents"], terms["seed"])
    for a, pool in enumerate(pools):
        (home := folder / f"party{a}").mkdir()
        rows = [(table.prompts[row], float(table.scores[row])) for row in pool]
        tasks.write_csv(home / "table.csv", ["prompt", "score"], rows)
        np.save(home / "table.npy", table.embeddings[pool])
        configs.append({"agent": a, "out": str(home), "table": str(home / "table.csv")})
    return configs


def compare(terms: Terms, configs: list[dict[str, Any]], record: Packet) -> bool:
    """Run `fedpob.run` on the nodes' tables, print how the two runs compare, and say if equal."""
    tables = [tasks.read_tables(config["table"])[0] for config in configs]
    arms = [np.asarray(table.embeddings) for table in tables]
    method, seed = METHODS[terms["method"]], terms["seed"]
    setup = methods.Setup(
        arms, terms["dimension"], seed, terms["rounds"], [t.prompts for t in tables]
    )
    agents, server, _ = method.build(setup, **method.settings(terms))
    coins = [np.random.default_rng([seed, 5, a]) for a in range(len(tables))]
    totals: dict[str, Any] = {}

    def feedback(t: int, a: int, query: Any) -> float:
        s = tables[a].scores[np.array(query)]
        return int(coins[a].random() < expit(s[0] - s[1])) if s.ndim else float(s)

    def aggregate(uploads: Any) -> Any:
        assert server
        totals.update((message := server.aggregate(uploads))._asdict())
        return message

    with threadpool_limits(1):  # as on the nodes, so that sums round alike
        rounds = fedpob.run(agents, SimpleNamespace(aggregate=aggregate), feedback, setup.rounds)
    checks, best = [], []
    for a, config in enumerate(configs):
        files = list(Path(config["out"]).glob("run-*.json"))
        result = json.loads(files[0].read_text() if files else '{"picks": null}')
        want = np.array([r.queries[a] for r in rounds]).tolist()
        checks.append((f"picks of agent {a}", result["picks"], want))
        best += [(a, result["best"])] if files else []
    syncs = [t for t, r in enumerate(rounds, 1) if r.exchanges]
    checks.append(("sync rounds", record.header["sync_rounds"], syncs))
    lines = [(name, got == want, f"{got}", f", not {want}") for name, got, want in checks]
    for name, total in totals.items():
        got = record.arrays.get(name, np.zeros(0))
        gap = np.abs(got - total).max(initial=0) if got.shape == total.shape else np.inf
        lines.append((f"final {name}", gap <= 1e-9, f"largest difference {gap:.2g}", ""))
    print(f"{terms['method']} on Flower, against the same run in one process:")
    for name, same, found, wanted in lines:
        print(f"  {name:<18}{'equal  ' + found if same else 'DIFFER ' + found + wanted}")
    for a, entry in best:
        score = "" if entry["score"] is None else f" (score {entry['score']:.3g})"
        print(f"Best prompt of agent {a}{score}: {tasks.printable(entry['prompt'])}")
    return all(line[1] for line in lines)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", choices=METHODS, default="fedpob", help="default: fedpob")
    parser.add_argument("--settings", default="", help="the method's, such as 'threshold=1, nu=1'")
    parser.add_argument("--agents", type=int, default=3, help="SuperNodes (default: 3)")
    parser.add_argument("--rounds", type=int, default=12, help="default: 12")
    parser.add_argument("--table", type=Path, default=TABLE, help="default: a bundled task")
    parser.add_argument("--out", type=Path, help="a new folder in which to keep logs and results")
    args = parser.parse_args(argv)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        with contextlib.ExitStack() as stack:
            if not importlib.util.find_spec("flwr"):
                raise ValueError('this needs Flower: pip install ".[flower]"')
            table = experiments.load_tables([args.table])[0]
            config = tomllib.loads((APP / "pyproject.toml").read_text())["tool"]["flwr"]["app"]
            given = {key: vars(args)[key] for key in ("method", "settings", "agents", "rounds")}
            given |= {"dimension": np.asarray(table.embeddings).shape[1], "timeout": 300}
            terms = make_terms(config["config"] | given)
            build(terms)  # refuses a bad setting before anything starts
            if args.out and args.out.exists():
                raise ValueError(f"{args.out} exists; --out needs a new folder")
            if args.out:
                args.out.mkdir(0o700, parents=True)
            folder = Path(args.out or stack.enter_context(tempfile.TemporaryDirectory())).resolve()
            configs, federation = share_out(table, terms, folder), Federation(folder)
            stack.callback(federation.stop)
            print(f"{table.name}: starting a SuperLink and {args.agents} node(s)", file=sys.stderr)
            federation.start_link()
            for a, node_config in enumerate(configs):
                federation.add_node(f"node{a}", node_config)
                federation.start_node(f"node{a}")
            record = federation.run(given)
            federation.stop()
            same = compare(terms, configs, record)
            seconds, megabytes = np.median(record.header["seconds"]), record.header["bytes"] / 1e6
            print(f"Cost: {seconds:.1f} s a round (median), {megabytes:.1f} MB of arrays in all")
            return 0 if same else 1
    except KeyboardInterrupt:
        print("interrupted; every process is stopped", file=sys.stderr)
        return 130
    except (ValueError, OSError, RuntimeError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1 if isinstance(error, RuntimeError) else 2


if __name__ == "__main__":
    raise SystemExit(main())
