"""The static vectors agree with the reference, and do what their README says."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import planted
import pytest
import variants

import fedpob
from fedpob.adapter import REFERENCE

FOLDER = Path(__file__).parents[2] / "data" / "vectors"
VECTORS = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}
each = pytest.mark.parametrize("vector", VECTORS.values(), ids=VECTORS)


def reference(vector):
    solver = vector["readings"].get("solver", "exact")
    return REFERENCE | {"pref-agent": partial(fedpob.PrefAgent, solver=solver)}


@each
def test_the_reference_follows(vector):
    assert (vector["format"], vector["protocol"]) == (1, 1)
    assert planted.follows(vector, reference(vector))


@each
def test_an_independent_implementation_follows_with_wide_margins(vector):
    margins = [np.inf]

    def pick(values):
        second, best = np.sort(values)[-2:]
        margins.append(best - second)
        return np.argmax(values)

    class Agent(variants.Agent):
        def wants_sync(self):
            if vector is not VECTORS["fedpob-agent-tie"]:
                margins.append(abs(self.trigger_value - self.D))
            return super().wants_sync()

    made = variants.everything({"pick": pick}, {})
    made["fedpob-agent"] = partial(Agent, pick=pick)
    made["fedpob-loop"] = (made["fedpob-agent"], *made["fedpob-loop"][1:])
    fit = variants.thirty_steps if vector["readings"].get("solver") == "gd" else variants.minpack
    made["pref-agent"] = partial(made["pref-agent"], fit=fit)
    assert planted.follows(vector, made)
    assert min(margins) >= 1e-3
    assert len(margins) > 1 or vector["part"].endswith("server")


@each
def test_each_catches_the_mistakes_it_names(vector):
    bugs = {bug.name: bug for bug in planted.BUGS}
    assert vector["catches"]
    for entry in vector["catches"]:
        bug = bugs[entry["mistake"]]
        assert entry["line"] == bug.line or "_last not updated" in bug.name  # see the README
        assert not planted.follows(vector, planted.parts(bug)), bug.name


def test_together_they_catch_all_that_small_cases_can():
    caught = {entry["mistake"] for vector in VECTORS.values() for entry in vector["catches"]}
    missed = {bug.name for bug in planted.BUGS if not bug.case} - caught
    assert missed == {"V_last starts at I", "theta0 ignored"}  # planted after they were published
    for bug in planted.BUGS:
        if bug.name in missed:
            vectors = [v for v in VECTORS.values() if v["part"] == bug.part]
            assert not all(planted.follows(vector, planted.parts(bug)) for vector in vectors)
