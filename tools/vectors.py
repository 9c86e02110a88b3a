"""Write data/vectors/: the reference's side of some small cases. Usage: python tools/vectors.py

Each vector lists the mistakes of tests/helpers/planted.py that were seen to fail it. People test
against their copies, so a vector that exists is never written again.
"""

import importlib
import json
import sys
from functools import partial
from pathlib import Path

import fedpob
from fedpob.adapter import REFERENCE, Adapter
from fedpob.adapter._protocol import READINGS, Json
from fedpob.conformance._lockstep.verify import verify

ROOT = Path(__file__).parent.parent
VECTORS = [  # a case, and the solver of Alg. 3, line 6
    ("fedpob-agent/tie", "exact"),
    ("fedpob-agent/single", "exact"),
    ("fedpob-agent/pair", "exact"),
    ("fedpob-server/always", "exact"),
    ("fedpob-loop/pair", "exact"),
    ("pref-agent/pair", "exact"),
    ("pref-agent/single", "gd"),
    ("pref-server/pair", "exact"),
    ("fedone-agent/single", "exact"),
    ("fedone-server/crowd", "exact"),
    ("fedone-server/few", "exact"),
    ("fedpob-server/twins", "exact"),
]


def record(case: str, solver: str) -> Json:
    parts = REFERENCE | {"pref-agent": partial(fedpob.PrefAgent, solver=solver)}  # type: ignore[arg-type]
    steps = []

    class Recorder(Adapter):
        def ask(self, request: Json) -> Json:
            reply = super().ask(request)
            if request["op"] != "hello":
                steps.append({"request": request, "reply": reply})
            return reply

    report = verify(partial(Recorder, parts, {"solver": solver}), cases=[case])
    assert report["result"] == "pass"
    return {
        "format": 1,
        "protocol": 1,
        "part": case.split("/")[0],
        "readings": {key: report["readings"][key] for key in READINGS[case.split("-")[0]]},
        "tolerance": 1e-6,
        "steps": json.loads(json.dumps(steps), parse_float=lambda x: round(float(x), 8) + 0.0),
    }


def catches(vector: Json, solver: str) -> list[Json]:
    planted = importlib.import_module("planted")
    bugs = [bug for bug in planted.BUGS if (bug.part, bug.solver) == (vector["part"], solver)]
    caught = [bug for bug in bugs if not planted.follows(vector, planted.parts(bug))]
    return [{"mistake": bug.name, "line": bug.line} for bug in caught]


def text(vector: Json) -> str:
    """JSON with a line for each field, and for each item of a list."""
    fields = []
    for key, value in vector.items():
        shown = json.dumps(value)
        if isinstance(value, list):
            shown = "[\n  " + ",\n  ".join(map(json.dumps, value)) + "\n ]"
        fields.append(f' "{key}": {shown}')
    return "{\n" + ",\n".join(fields) + "\n}\n"


def main() -> None:
    sys.path.insert(0, str(ROOT / "tests" / "helpers"))
    for case, solver in VECTORS:
        name = case.replace("/", "-")
        if solver != "exact":
            name += f"-{solver}"
        path = ROOT / "data" / "vectors" / f"{name}.json"
        if path.exists():
            continue
        vector = record(case, solver)
        vector["catches"] = catches(vector, solver)
        vector["steps"] = vector.pop("steps")  # the long list comes last
        path.write_text(text(vector), encoding="utf-8")
        print(f"{path.name}: catches {len(vector['catches'])}")


if __name__ == "__main__":
    main()
