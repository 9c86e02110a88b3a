"""Advice for the failures that a newcomer to numerical code meets."""

import re

from fedpob.conformance._lockstep.findings import Finding

_SLOGDET = (
    "det V is 0 or infinite in floating point when d is large. Use log-determinants, as in "
    "np.linalg.slogdet(V)[1] in place of np.log(np.linalg.det(V))"
)
_OUT_OF_RANGE = "not finite|Overflow|overflow|ZeroDivision|divide by|domain error|invalid value"

# A pattern for the message, the lines at which it applies (any, if empty), and the advice.
_HINTS = [
    ("NotImplementedError", "", "this step is not written yet"),
    ("Slogdet|'tuple' and", "Alg. 1, line 8", "slogdet returns a sign and a logarithm: take [1]"),
    (_OUT_OF_RANGE, "Alg. 1, line 8", _SLOGDET),
    (
        _OUT_OF_RANGE,
        "Alg. 3, line 6",
        "exp overflows for large ⟨θ, x⟩. Use scipy.special.expit for σ, and np.logaddexp for "
        "log(1 + eᶻ). Whole Newton steps can diverge, so halve a step until it helps",
    ),
    (
        _OUT_OF_RANGE,
        "FedOne, step [234]",
        "exp overflows for large logits. Subtract each row's maximum first, or use "
        "scipy.special.softmax",
    ),
    (
        _OUT_OF_RANGE,
        "Alg. 1, line 5|Alg. 3, line 4",
        "the root is of uᵀV⁻¹u, one number for each prompt, and that is never negative. Look "
        "also for a division by a length, which may be 0",
    ),
    ("Singular matrix|not positive definite", "", "only the term λI makes V invertible"),
    (
        "broadcast|matmul|not aligned|mismatch in its core|dimension",
        "",
        "print the shapes. The pool is n × d with a row for each prompt, `*` multiplies entry "
        "by entry, `@` multiplies matrices, and uuᵀ is np.outer(u, u)",
    ),
    ("NameError|AttributeError", "", "check the spelling, and whether the name needs `self.`"),
]


def hint(failure: Finding, d: int) -> str | None:
    lines = " ".join(failure.get("lines", []))
    for message, line, advice in _HINTS:
        if re.search(message, failure["message"]) and re.search(line, lines):
            return advice
    if failure.get("field") in ("sync", "trigger_value") and d > 100:
        return _SLOGDET
    if failure.get("field") == "sync" and failure.get("case") == "tie":
        return "both sides of line 8 are exactly 0 here: is the test `>=`, or is V another one?"
    if failure.get("field") == "played":
        return "a sync waits until every agent has played the round"
    return None
