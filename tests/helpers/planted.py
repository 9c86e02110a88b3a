"""Mistakes that people make, each planted by one edit of the correct source in variants.py."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import variants

from fedpob.adapter import Adapter
from fedpob.conformance._lockstep.cases import PLAIN, case_names
from fedpob.conformance._lockstep.verify import verify

SOURCE = Path(__file__).with_name("variants.py").read_text(encoding="utf-8")


class Bug(NamedTuple):
    name: str
    part: str
    line: str
    old: str
    new: str
    solver: str = "exact"
    case: str = ""  # the case that was made for it, if the plain ones are not enough


def group(part, line, *edits):
    return [Bug(name, part, line, *edit) for name, *edit in edits]


def odd(case, part, line, name, old, new):
    return Bug(name, part, line, old, new, case=case)


# fmt: off
BUGS = [
    *group("fedpob-agent", "Alg. 1, line 3",
        ("ridge fixed at I", "self.V = self.lam * self.eye", "self.V = self.eye"),
        ("local data left out of V", "self.W_sync + self.W_new\n", "self.W_sync\n")),
    *group("fedpob-agent", "Alg. 1, line 4",
        ("local data left out of b", "self.b_sync + self.b_new)", "self.b_sync)")),
    *group("fedpob-agent", "Alg. 1, line 5",
        ("bonus with V for its inverse", "self.u @ inverse *", "self.u @ self.V *"),
        ("bonus without the root", "np.sqrt(variance)", "variance"),
        ("nu inside the root", "self.nu * np.sqrt(variance)", "np.sqrt(self.nu * variance)"),
        ("arms renormalised", "self.D, self.pick = arms.astype(dtype)",
            "self.D, self.pick = arms / np.linalg.norm(arms, axis=1)[:, None]"),
        ("played prompts excluded", "return self.pick(self.ucb)",
            "seen = np.isin(range(len(self.u)), self.played); "
            "return self.pick(self.ucb if seen.all() else self.ucb - 1e9 * seen)")),
    *group("fedpob-agent", "Alg. 1, line 7",
        ("b_new overwritten", "self.b_new + self.u[p] * s", "self.u[p] * s")),
    *group("fedpob-agent", "Alg. 1, line 8",
        ("no time factor", "(t - self.t_last) * gain", "gain"),
        ("logarithm to base 2", "* gain", "* gain / np.log(2)"),
        (">= for >", "trigger_value > self.D", "trigger_value >= self.D"),
    ),
    *group("fedpob-agent", "Alg. 1, line 11",
        ("ridge uploaded", "message = self.W_new,", "message = self.W_new + self.lam * self.eye,"),
        ("buffers not reset", "0 * self.W_new, 0 * self.b_new", "self.W_new, self.b_new")),
    *group("fedpob-agent", "Alg. 1, line 12",
        ("V_last not updated", "self.lam * self.eye + self.W_sync, t", "self.V_last, t"),
        ("t_last not updated", "self.W_sync, t\n", "self.W_sync, 0\n"),
        ("broadcast added to W_sync", "self.W_sync, self.b_sync = (x.astype(self.u.dtype) for x in "
            "message)", "self.W_sync, self.b_sync = self.W_sync + message[0], message[1]")),
    *group("fedpob-loop", "Alg. 2, line 1", ("all agents must ask", "if any(", "if all(")),
    *group("fedpob-loop", "Alg. 2, line 3",
        ("only the asker uploads", "for agent in agents])",
            "for agent in agents if agent.wants_sync()])")),
    *group("fedpob-loop", "Alg. 1, line 10",
        ("sync in mid-round", "    if any(agent.wants_sync() for agent in agents):\n",
            "        if not agent.wants_sync(): continue\n")),
    *group("fedpob-server", "Alg. 2, line 4",
        ("server averages", "self.dtype).sum(", "self.dtype).mean("),
        ("server overwrites", "self.W + W, self.b + b", "W, b")),
    *group("pref-agent", "Alg. 3, line 3",
        ("local theta picks the first prompt", "pick(self.u @ self.theta)",
            "pick(self.u @ self.local)")),
    *group("pref-agent", "Alg. 3, line 4",
        ("pseudo-inverse", "inv(self.lam * self.eye + self.W_sync)", "pinv(self.W_sync)"),
        ("bonus on u, not the difference", "z @ metric * z", "self.u @ metric * self.u"),
        ("local theta picks the second prompt", "z @ self.theta", "z @ self.local"),
        ("beta constant", "1 + t * self.N", "1 + self.N"),
        ("beta without N", "1 + t * self.N", "1 + t")),
    *group("pref-agent", "Alg. 3, line 6",
        ("label flipped", "type(omega)", "type(1 - omega)"),
        ("mean loss", "- self.y)", "- self.y) / max(1, len(self.y))"),
        ("newest duel only", "np.vstack([self.X, x]), np.append(self.y,",
            "x[None], np.append([],"),
        ("proximal term at the local model", "(theta - self.theta)", "(theta - self.local)"),
        ("proximal term without the half", "+ self.lam * (theta", "+ 2 * self.lam * (theta"),
        ("proximal term with the wrong sign", "+ self.lam * (theta", "- self.lam * (theta", "gd"),
        ("dual term with the wrong sign", "(theta) - self.dual", "(theta) + self.dual")),
    *group("pref-agent", "Alg. 3, line 7",
        ("lambda missing from the dual step", "self.lam * (self.local", "(self.local"),
        ("dual recomputed as a gradient", "self.dual - self.lam * (self.local - self.theta)",
            "self.loss_gradient(self.local)", "gd")),
    *group("pref-agent", "Alg. 3, line 8",
        ("W_new accumulates", "self.outer = np", "self.outer = self.outer + np")),
    *group("pref-server", "Alg. 4, line 2",
        ("times lambda for divided by", "(axis=0) / self.lam", "(axis=0) * self.lam"),
        ("plain mean of the models", " - duals.mean(axis=0) / self.lam", ""),
        ("duals summed", "duals.mean(", "duals.sum("),
        ("last round's duals", "duals.mean(", "self.old.mean(")),
    *group("pref-server", "Alg. 4, line 3",
        ("W_sync overwritten", "self.W + W.sum", "W.sum")),
    *group("fedone-agent", "FedOne, step 2",
        ("Gumbel sign flipped", "self.alpha + g)", "self.alpha - g)"),
        ("noise shared between samples", "self.alpha + g)", "self.alpha + G[0])")),
    *group("fedone-agent", "FedOne, step 3", ("divides by I", "(self.I - 1)", "self.I")),
    *group("fedone-agent", "FedOne, step 4",
        ("gradient ascent", "- self.eta * self.g", "+ self.eta * self.g")),
    *group("fedone-server", "FedOne, step 5", ("logits summed", "np.mean([", "np.sum([")),
    *group("fedpob-agent", "Alg. 1, line 1",
        ("V_last starts at I", "= lam * self.eye, 0, []", "= self.eye, 0, []")),
    *group("pref-agent", "Alg. 3, line 1",
        ("theta0 ignored", "theta0.astype(dtype)", "0 * theta0.astype(dtype)")),
    odd("tall", "fedpob-agent", "Alg. 1, line 8", "raw determinant",
        "np.linalg.slogdet(self.V)[1] - np.linalg.slogdet(self.V_last)[1]",
        "np.log(np.linalg.det(self.V) / np.linalg.det(self.V_last))"),
    odd("zeros", "fedpob-agent", "Alg. 1, line 7", "a score of 0 is skipped",
        "self.u[p], self.u[p])", "self.u[p], self.u[p]) * bool(s)"),
    odd("signed", "fedpob-agent", "Alg. 1, line 7", "scores clipped",
        "self.u[p] * s", "self.u[p] * min(max(s, 0), 1)"),
    odd("costs", "fedpob-agent", "Alg. 1, line 5", "the best so far starts at -1",
        "return self.pick(self.ucb)", "return self.pick(np.maximum(self.ucb, -1))"),
    odd("greedy", "fedpob-agent", "Alg. 1, line 5", "nu = 0 means the default",
        "self.nu * np", "(self.nu or 0.3) * np"),
    odd("close", "fedpob-agent", "Alg. 1, line 5", "bounds rounded",
        "return self.pick(self.ucb)", "return self.pick(self.ucb.round(5))"),
    odd("thousand", "fedpob-agent", "Alg. 1, line 5", "only 1,000 prompts are seen",
        "return self.pick(self.ucb)", "return self.pick(self.ucb[:1000])"),
    odd("faint", "fedpob-agent", "Alg. 1, line 3", "a floor under lambda",
        "self.V = self.lam *", "self.V = max(self.lam, 1e-6) *"),
    odd("brink", "fedpob-agent", "Alg. 1, line 8", "a margin on D",
        "value > self.D", "value > self.D + 1e-4"),
    odd("quiet", "fedpob-agent", "Alg. 1, line 8", "time factor capped",
        "(t - self.t_last) * gain", "min(t - self.t_last, 50) * gain"),
    odd("twins", "fedpob-server", "Alg. 2, line 4", "identical uploads merged",
        "zip(*uploads, strict=True))\n        self.W, self.b",
        "zip(*{str(m): m for m in uploads}.values()))\n        self.W, self.b"),
    odd("many", "fedpob-server", "Alg. 2, line 4", "only 32 uploads are read",
        "self.dtype).sum(", "self.dtype)[:32].sum("),
    odd("logits", "pref-agent", "Alg. 3, line 6", "the sigmoid overflows",
        "(1 + np.tanh(z / 2)) / 2", "np.exp(z) / (1 + np.exp(z))"),
    odd("logits", "pref-agent", "Alg. 3, line 6", "logits clipped",
        "np.tanh(z / 2)", "np.tanh(np.clip(z, -8, 8) / 2)"),
    odd("kappa", "pref-agent", "Alg. 3, line 4", "kappa taken for a count",
        "t * self.N /", "t * max(1, round(self.N)) /"),
    odd("marathon", "pref-agent", "Alg. 3, line 6", "only the last 100 duels",
        "np.vstack([self.X, x]), np.append(self.y, x.dtype.type(omega))",
        "np.vstack([self.X, x])[-100:], np.append(self.y, omega)[-100:]"),
    odd("logits", "fedone-agent", "FedOne, step 3", "softmax overflows",
        "np.exp(self.alpha - self.alpha.max(axis=1, keepdims=True))", "np.exp(self.alpha)"),
    odd("signed", "fedone-agent", "FedOne, step 3", "losses clipped",
        "self.g = 0 * P", "self.g, losses = 0 * P, losses.clip(0, 1)"),
    odd("few", "fedone-server", "FedOne, step 5", "idle clients count with their old upload",
        "return (np.mean([m[0] for m in uploads], axis=0),)",
        "self.old = uploads + getattr(self, 'old', [])[len(uploads):]; "
        "return (np.mean([m[0] for m in self.old], axis=0),)"),
]
# fmt: on


def parts(bug):
    """Every part, from the source with this one edit."""
    assert SOURCE.count(bug.old) == 1, f"{bug.name}: the edit must fit exactly one place"
    module = {}
    exec(SOURCE.replace(bug.old, bug.new), module)
    made = module["everything"]({}, {})
    if bug.solver == "gd":  # an exact solver hides this bug, or has no answer
        made["pref-agent"] = partial(module["PrefAgent"], fit=module["thirty_steps"])
        made["pref-loop"] = (made["pref-agent"], *made["pref-loop"][1:])
    return made


def declared(bug):
    """A loop's own lines can be told apart once its agent and server have passed."""
    return ["fedpob-agent", "fedpob-server", bug.part] if "loop" in bug.part else [bug.part]


def enough(bug, names):
    """The small cases of these parts, and the one that was made for this mistake."""
    wanted = {*PLAIN, bug.case} - {"long", "paper"}
    return [f"{part}/{case}" for part in names for case in case_names(part) if case in wanted]


def report(bug, names, *, state=True, seed=0, cases=()):
    """The checker's report, when the candidate declares these parts."""
    made = parts(bug)
    start = partial(Adapter, {p: made[p] for p in names}, {"solver": bug.solver}, state=state)
    return verify(start, seed, cases)


class DisLinUCB(variants.Agent):
    """Public code's three mistakes, rebuilt from a description of them. `dislinucb` picks some.

    It keeps V⁻¹ and θ from its last play, and tests line 8 with the V after line 7.
    """

    def __init__(self, arms, lam, nu, D, mistakes):
        super().__init__(arms, lam, nu, D)
        self.mistakes = mistakes
        self.trigger_value = -np.inf
        self.refresh()

    def refresh(self):
        self.V = self.lam * self.eye + self.W_sync + self.W_new
        self.inverse = np.linalg.inv(self.V)
        self.theta = self.inverse @ (self.b_sync + self.b_new)

    def select(self, t):
        variance = np.sum(self.u @ self.inverse * self.u, axis=1)
        return np.argmax(self.u @ self.theta + self.nu * np.sqrt(variance))

    def observe(self, t, p, s):
        self.V = self.V + np.outer(self.u[p], self.u[p])
        super().observe(t, p, s)
        self.refresh()

    def wants_sync(self):
        if ">=" in self.mistakes:
            return self.trigger_value >= self.D
        return self.trigger_value > self.D

    def download(self, t, message):
        super().download(t, message)
        self.V = self.V_last
        if "stale" not in self.mistakes:
            self.refresh()


def dislinucb(*mistakes):
    def play_round(t, agents, server, feedback):
        for a, agent in enumerate(agents):
            p = agent.select(t)
            agent.observe(t, p, feedback(t, a, p))
            if agent.wants_sync():
                message = server.aggregate([other.upload() for other in agents])
                for other in agents:
                    other.download(t, message)

    loop = play_round if "mid-round" in mistakes else variants.play_round
    return {"fedpob-loop": (partial(DisLinUCB, mistakes=mistakes), variants.Server, loop)}


def follows(vector, made):
    """Whether these parts give every reply of a static vector, as data/vectors/README.md says."""

    def agree(expected, got):
        if isinstance(expected, dict):
            return all(key in got and agree(value, got[key]) for key, value in expected.items())
        same_shape = np.shape(expected) == np.shape(got)
        return same_shape and np.allclose(expected, got, rtol=0, atol=vector["tolerance"])

    adapter = Adapter(made)
    for step in vector["steps"]:
        reply, expected = adapter.ask(step["request"]), dict(step["reply"])
        assert "error" not in reply, adapter.traceback
        state = {k: v for k, v in expected.pop("state", {}).items() if k in reply.get("state", {})}
        if not agree(expected, reply) or not agree(state, reply.get("state")):
            return False
    return True
