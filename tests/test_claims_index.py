"""docs/claims.md and the claim tests must name the same claims."""

import re
from pathlib import Path

TESTS = Path(__file__).parent


def test_every_claim_has_a_test_and_every_test_a_claim():
    page = (TESTS.parent / "docs" / "claims.md").read_text(encoding="utf-8")
    stated = re.findall(r"^\| (\d+) \|.*\*\*", page, re.MULTILINE)
    code = "".join(path.read_text(encoding="utf-8") for path in TESTS.glob("test_claims_*.py"))
    assert stated and sorted(stated) == sorted(set(re.findall(r"def test_(\d+)_", code)))
