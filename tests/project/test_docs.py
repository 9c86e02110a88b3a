"""Every Markdown page stays true: its links lead somewhere, and its Python runs.

A page's `python` blocks run in order, in a folder that holds a copy of data/ and examples/. A
`text` block that comes next is the exact output, and a block of `>>>` lines is a doctest. After
the comment `<!-- not run -->`, a block only has to parse and to import what exists in fedpob.
"""

import ast
import contextlib
import doctest
import io
import re
import shutil
from collections import Counter
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
FOLDERS = ["benchmarks", "data", "docs", "examples", "src", "tests", "tools"]
NOT_RUN = "<!-- not run -->"


def find_pages():
    pages = list(ROOT.glob("*.md"))
    for folder in FOLDERS:
        pages += (ROOT / folder).rglob("*.md")
    names = [page.relative_to(ROOT).as_posix() for page in pages]
    return sorted(name for name in names if "/." not in name and "node_modules" not in name)


def parse(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


# ---- Links -------------------------------------------------------------------------------------


def links(page):
    for block in parse(page):
        for token in [block, *(block.children or [])]:
            if token.type == "link_open":
                yield token.attrs["href"]
            elif token.type == "image":
                yield token.attrs["src"]
            elif token.type in ("html_block", "html_inline"):
                yield from re.findall(r'(?:href|src)="(.*?)"', token.content)


def anchors(page):
    """The headings' anchors, as GitHub makes them: a repeated one gets a number."""
    seen = Counter()
    for before, token in pairwise(parse(page)):
        if before.type == "heading_open":
            words = [part.content for part in token.children if part.type != "html_inline"]
            anchor = re.sub(r"[^\w -]", "", "".join(words).lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def leads_somewhere(link, page, root):
    url = urlsplit(link)
    if url.scheme:
        return True  # the tests use no network
    target = page
    if url.path:
        target = (page.parent / unquote(url.path)).resolve()
    if not target.exists() or not target.is_relative_to(root):
        return False
    if url.fragment and target.suffix == ".md":
        return unquote(url.fragment) in anchors(target)
    return True


def broken_links(page, root):
    return [link for link in links(page) if not leads_somewhere(link, page.resolve(), root)]


@pytest.mark.parametrize("page", find_pages())
def test_links_lead_somewhere(page):
    assert broken_links(ROOT / page, ROOT.resolve()) == []


def test_every_kind_of_broken_link_is_found(tmp_path):
    (tmp_path / "a b.md").write_text("# The `--calls` flag\n# Use\n# Use\n```sh\n# comment\n```\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Top\n"
        '[a](a%20b.md#the---calls-flag "title") [b](<a b.md#use-1>) [c](#top) `[d](code.md)`\n'
        '[e](a%20b.md#comment) [f](#use) ![g](g.png) <img src="h.png"> [i] [j](..)\n\n'
        "[i]: i.md\n"
    )
    broken = ["a%20b.md#comment", "#use", "g.png", "h.png", "i.md", ".."]
    assert broken_links(page, tmp_path.resolve()) == broken


# ---- Python blocks -----------------------------------------------------------------------------


def import_from_fedpob(code):
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            statement = ast.unparse(node)
            if statement.startswith(("import fedpob", "from fedpob")):
                exec(statement, {})


def run_block(code, scope, where):
    """What the block prints."""
    if code.startswith(">>>"):
        test = doctest.DocTestParser().get_doctest(code, scope, where, where, 0)
        result = doctest.DocTestRunner(verbose=False).run(test, clear_globs=False)
        assert result.failed == 0, where
        scope.update(test.globs)
        return ""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(compile(code, where, "exec"), scope)
    return output.getvalue()


def run_page(page):
    scope = {"__name__": "__main__"}
    printed = None  # by the last block, if that was Python that ran
    previous = ""
    for token in parse(page):
        if token.type == "fence":
            where = f"{page.name}, the block at line {token.map[0] + 1}"
            if token.info == "text" and printed:
                assert printed == token.content, where
            printed = None
            if token.info == "python" and previous == NOT_RUN:
                import_from_fedpob(token.content)
            elif token.info == "python":
                printed = run_block(token.content, scope, where)
        elif token.type == "heading_open":
            printed = None
        previous = token.content.strip()


def has_python(page):
    return any(token.info == "python" for token in parse(ROOT / page))


@pytest.mark.parametrize("page", [page for page in find_pages() if has_python(page)])
def test_python_blocks_run_and_print_what_the_page_says(
    page, tmp_path, monkeypatch, isolated_client
):
    for folder in ("data", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns(".*"))
    monkeypatch.chdir(tmp_path)
    with np.printoptions():
        run_page(ROOT / page)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("```python\nprint(1)\n```\nIt prints:\n```text\n2\n```", AssertionError),
        ("```python\n>>> 1 + 1\n3\n```", AssertionError),
        ("- In a list:\n  ```python\n  1 / 0\n  ```", ZeroDivisionError),
        (f"{NOT_RUN}\n```python\n1 / 0\nfrom fedpob import Nothing\n```", ImportError),
        (f"{NOT_RUN}\n```python\nprint(\n```", SyntaxError),
    ],
)
def test_every_kind_of_wrong_block_is_found(text, error, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(text)
    with pytest.raises(error):
        run_page(page)
