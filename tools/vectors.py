"""Write data/vectors/: the reference's side of some small cases. Usage: python tools/vectors.py

Each vector lists the mistakes of tests/planted.py that were seen to fail it.
"""

import importlib
import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

import fedpob
from fedpob.adapter import _REFERENCE, _Adapter
from fedpob.conformance import _READINGS, _verify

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
]


def record(case: str, solver: str) -> dict[str, Any]:
    parts = _REFERENCE | {"pref-agent": partial(fedpob.PrefAgent, solver=solver)}  # type: ignore[arg-type]
    adapter, steps = _Adapter(parts, {"solver": solver}), []

    def ask(request: dict[str, Any]) -> dict[str, Any]:
        reply = adapter.ask(request)
        steps.append({"request": request, "reply": reply})
        return reply

    report = _verify(ask, 0, [case], str)
    assert report["result"] == "pass"
    return {
        "format": 1,
        "protocol": 1,
        "part": case.split("/")[0],
        "readings": {key: report["readings"][key] for key in _READINGS[case.split("-")[0]]},
        "tolerance": 1e-6,
        "steps": json.loads(json.dumps(steps[1:]), parse_float=lambda x: round(float(x), 8) + 0.0),
    }


def main() -> None:
    sys.path.insert(0, str(ROOT / "tests"))
    planted = importlib.import_module("planted")
    for case, solver in VECTORS:
        vector = record(case, solver)
        bugs = [bug for bug in planted.BUGS if (bug.part, bug.solver) == (vector["part"], solver)]
        caught = [bug for bug in bugs if not planted.follows(vector, planted.parts(bug))]
        lists = {"catches": [{"mistake": bug.name, "line": bug.line} for bug in caught]}
        lists["steps"] = vector.pop("steps")
        fields = [f' "{key}": {json.dumps(value)}' for key, value in vector.items()]
        for key, items in lists.items():  # one item a line
            fields.append(f' "{key}": [\n  ' + ",\n  ".join(map(json.dumps, items)) + "\n ]")
        name = case.replace("/", "-") + ("" if solver == "exact" else f"-{solver}")
        path = ROOT / "data" / "vectors" / f"{name}.json"
        path.write_text("{\n" + ",\n".join(fields) + "\n}\n", encoding="utf-8")
        print(f"{path.name}: catches {len(caught)} of {len(bugs)}")


if __name__ == "__main__":
    main()
