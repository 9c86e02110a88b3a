"""The trial of FedOne."""

from typing import Any, ClassVar

import numpy as np

from fedpob import Array, fedone
from fedpob.adapter._protocol import Json
from fedpob.conformance._engine.lines import Line, lines_of
from fedpob.conformance._engine.tokens import adamw_error, gradient_terms
from fedpob.conformance._lockstep.replies import read_list
from fedpob.conformance._lockstep.trial import Trial

_ROUNDING = {"float64": 1e-14, "float32": 1e-6}  # of ĝ, for losses of size 1


class _GuidedClient(fedone.Agent):
    """Goes on from the candidate's tokens."""

    drawn: tuple[Array, Array, fedone.Tokens]
    rounding: Any = 0.0  # the most that each entry of ĝ may have had so far

    def draw(self, t: int) -> tuple[Array, Array, fedone.Tokens]:
        return self.drawn

    def chain_factor(self) -> Any:
        """From a gradient by the logits to one by α."""
        if self.law == "softmax":
            return 1.0
        alpha, _, _ = self.drawn
        return 1 / (self.tau * alpha)

    def adamw_error(self, rounding: float) -> Any:
        """AdamW divides by the size of ĝ, so where ĝ is 0 it magnifies rounding, and keeps it."""
        _, logits, tokens = self.drawn
        terms = gradient_terms(logits, tokens) * self.chain_factor()
        self.rounding = np.maximum(self.rounding, rounding * terms)
        return self.eta * adamw_error(self.rounding, self.moments)


class TokenTrial(Trial):
    LINES: ClassVar[dict[str, dict[str, Line]]] = {
        "start": {"all": (0, 1)},
        "select": lines_of("fedone", "choice"),
        "observe": lines_of("fedone", "g", "alpha"),
        "upload": lines_of("fedone", "alpha"),
        "download": {"alpha": (0, 1)},
        "aggregate": {"alpha": (0, 5)},
    }

    def play(self) -> None:
        self.n = self.case.d
        self.V = self.case.pools[0]
        self.relaxed = self.readings["law"] == "relaxed"
        self.server = fedone.Server(self.n, self.V)
        if self.role == "server":
            self.play_server()
            return

        self.start_clients()
        for _ in self.each_round():
            uploads = []
            for a in fedone.clients(self.N, self.K(), self.rng):
                self.select(a)
                uploads.append(self.learn(a))
            self.broadcast(self.jolted(self.server.aggregate(uploads).alpha))

    def K(self) -> int:
        return min(self.N, int(self.this_round(self.case.active)))

    def start_clients(self) -> None:
        settings: Json = {**self.case.settings, "length": self.n}
        if self.relaxed:
            settings["eta"] /= 200  # weights are much smaller than logits
        else:
            del settings["tau"]
        self.start(size=self.V, **settings)

        words = [str(j) for j in range(self.V)]
        self.clients = [
            _GuidedClient(words, lambda t, shape: self.noise, **settings, **self.readings)
            for _ in range(self.N)
        ]
        self.starts_with(alpha=self.clients[0].alpha)

    # Steps 1 to 4

    def select(self, a: int) -> None:
        client = self.clients[a]
        matrices = client.samples + 1 if self.relaxed else client.samples
        self.noise: Array = self.rng.gumbel(size=(matrices, self.n, self.V)).round(2)
        alpha, logits, tokens = fedone.Agent.draw(client, self.t)

        self.ask("select", a, noise=self.noise)
        prompts = read_list("a choice", self.need("choice"), client.samples)
        for r, prompt in enumerate(prompts):
            for i, token in enumerate(read_list("a prompt", prompt, self.n)):
                noise = self.noise[r, i]
                self.made("choice", alpha=alpha[i], logits=logits[i], noise=noise)
                tokens[r, i] = self.chooses("choice", logits[i] + noise, token, token=[r, i])
        client.drawn = alpha, logits, tokens

    def learn(self, a: int) -> fedone.Message:
        client = self.clients[a]
        alpha, logits, tokens = client.drawn
        losses = self.case.feedback(self.rng, client.samples)
        g = fedone.estimate(logits, tokens, losses) * client.chain_factor()
        client.observe(self.t, client.select(self.t), losses)

        self.ask("observe", a, choice=tokens, feedback=losses)
        self.shows("g", g, tokens=tokens, losses=losses, alpha=alpha)

        self.ask("upload", a)
        inputs = {"alpha": alpha, "g": g, "eta": client.eta}
        allowed: Any = self.allowed(client.alpha)
        if client.optimizer == "adamw":
            inputs |= client.moments._asdict()
            allowed += client.adamw_error(_ROUNDING[self.precision] * np.abs(losses).max())
        self.made("alpha", **inputs)
        self.compare("alpha", client.alpha, self.need("alpha"), allowed)
        return client.upload()

    def jolted(self, alpha: Array) -> Array:
        """Logits too large for exp, with the same softmax; or a weight below the floor."""
        jolt = self.this_round(self.case.jolts)
        if jolt and self.relaxed:
            return np.where(alpha == alpha.min(), -0.1, alpha)
        return alpha + float(jolt)

    def broadcast(self, alpha: Array) -> None:
        for a, client in enumerate(self.clients):
            client.download(self.t, fedone.Message(alpha))
            self.ask("download", a, alpha=alpha)
            self.shows("alpha", alpha, broadcast=alpha)

    # Step 5

    def play_server(self) -> None:
        self.start(length=self.n, size=self.V)
        for t in self.each_round():
            alphas = self.for_each_agent(self.draw_upload, self.K())
            if self.case.twins and t % 2:  # the mean of twins alone would hide a lost one
                alphas[-1] = self.draw_upload(0)
            message = self.server.aggregate([fedone.Message(alpha) for alpha in alphas])

            self.ask("aggregate", uploads=[{"alpha": alpha} for alpha in alphas])
            self.sends("alpha", message.alpha, uploads=alphas, clients=self.N)

    def draw_upload(self, a: int) -> Array:
        alpha = self.case.scale * self.rng.normal(size=(self.n, self.V)).round(2)
        if (self.t + a) % 4 == 3:  # from a client whose losses were all equal
            return np.zeros_like(alpha)
        return alpha
