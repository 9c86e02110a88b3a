"""The docs stay true: their programs run, their links lead somewhere, the index is complete."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [
    ROOT / "README.md",
    *(p for f in ("docs", "data", "examples") for p in (ROOT / f).rglob("*.md")),
]
CITATION = r"(?:Alg\. \d, line|FedOne, step) \d+"


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.S | re.M)


@pytest.mark.parametrize("page", ["README.md", "docs/walkthrough.md"])
def test_python_blocks_run_and_print_what_the_page_says(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    scope, compared, previous = {}, 0, None
    with np.printoptions():
        for language, text in blocks(page):
            if language == "python":
                capsys.readouterr()
                exec(text, scope)
            elif language == "text" and previous == "python":
                assert capsys.readouterr().out == text
                compared += 1
            previous = language
    assert compared


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def functions(path):
    """The source of each function and method, by its dotted name."""
    text = path.read_text("utf-8")
    for node in ast.parse(text).body:
        inner = isinstance(node, ast.ClassDef)
        for f in node.body if inner else [node]:
            if isinstance(f, ast.FunctionDef):
                name = f"{node.name}.{f.name}" if inner else f.name
                yield name, "\n".join(text.splitlines()[f.lineno - 1 : f.end_lineno])


def test_the_index_matches_the_code_and_the_tests():
    paths = [(m, ROOT / f"{m}.py") for m in ("fedpob", "fedone", "experiments")]
    paths += [("live", path) for path in (ROOT / "src/fedpob/live").glob("*.py")]
    source = {f"{m}.{n}": s for m, path in paths for n, s in functions(path)}
    tests = {name for path in (ROOT / "tests").glob("test_*.py") for name, _ in functions(path)}
    index = (ROOT / "docs/spec.md").read_text("utf-8").split("## Index")[1]
    listed = set()
    for place, names, checks in re.findall(r"^\| (.*?) \| (`.*?) \| (`.*?) \|$", index, re.M):
        assert set(re.findall(r"`(.*?)`", checks)) <= tests, place
        for name in re.findall(r"`(.*?)`", names):
            assert name in source
            if re.fullmatch(CITATION, place):
                listed.add((place, name))
    cited = {(place, name) for name, s in source.items() for place in re.findall(CITATION, s)}
    assert listed == cited
    lines = {f"Alg. {a}, line {i + 1}" for a, n in enumerate((12, 5, 9, 4), 1) for i in range(n)}
    assert lines <= {place for place, _ in cited}
    assert all(f"| Eq. {n} |" in index for n in range(1, 10))
