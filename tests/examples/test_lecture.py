"""The lecture as students get it. `make notebook` runs it in Jupyter, with its pictures."""

import re
import runpy

import numpy as np
import pytest
from teacher import ROOT, TEACHING, blocks, section

LECTURE = (ROOT / "docs" / "lecture.md").read_text(encoding="utf-8")
CELLS = runpy.run_path(str(ROOT / "tools" / "notebook.py"))["cells"](LECTURE)
TO_FILL = r"def my_.*\n    return None  # your turn\n"


def test_each_turn_can_be_filled_in_after_the_whole_notebook_has_run(capsys):
    """Students run all cells and then go back, so a later cell must not spoil an earlier check."""
    code = blocks(LECTURE)
    turns = [block for block in code if re.search(TO_FILL, block)]
    scope = {}
    with np.printoptions():
        exec("\n".join(code), scope)
    assert capsys.readouterr().out.count("not done yet") == len(turns) == 7

    exec(blocks(section("Answers to the lecture"))[0], scope)
    for turn in turns:
        exec(re.sub(TO_FILL, "", turn), scope)
    assert capsys.readouterr().out == "right\n" * 7

    for turn in turns:
        exec(turn.replace("return None", "return 0"), scope)
    assert capsys.readouterr().out.count("not right") == 7


def test_the_notebook_has_all_the_code_and_every_picture_but_no_link_to_a_file():
    code = [cell["source"] for cell in CELLS if cell["cell_type"] == "code"]
    assert all(block.strip() in code for block in blocks(LECTURE))

    drawn = {cell["metadata"].get("picture") for cell in CELLS} - {None}
    saved = {path.name for path in (ROOT / "docs" / "figures").glob("lecture-*")}
    assert {f"lecture-{name}.png" for name in drawn} == saved

    text = "\n".join(cell["source"] for cell in CELLS if cell["cell_type"] == "markdown")
    assert not re.search(r"\]\((?!https:)|```text|<!--", text)


def test_each_proof_links_to_tests_that_exist():
    after_proofs = LECTURE.split("∎")[1:]
    assert len(after_proofs) == LECTURE.count("**Theorem") == 5
    for text in after_proofs:
        links = re.findall(r"\[`(test_\w+)`\]\((.*?)\)", text.split("\n#")[0])
        assert links
        for test, path in links:
            assert f"def {test}(" in (ROOT / "docs" / path).read_text(encoding="utf-8")


def test_the_claims_link_back_to_each_proof():
    claims = (ROOT / "docs" / "claims.md").read_text(encoding="utf-8")
    headings = re.findall(r"^### (.*)", LECTURE, re.M)
    assert len(headings) == 5
    for heading in headings:
        assert f"(lecture.md#{heading.lower().replace(' ', '-')})" in claims


def test_the_links_to_the_explorer_name_its_presets():
    script = (ROOT / "examples/javascript/explorer/address.js").read_text(encoding="utf-8")
    presets = re.findall(r'^  "?([\w-]+)"?: \{$', script, re.M)
    linked = re.findall(r"#preset=([\w-]+)", LECTURE + TEACHING)
    assert linked and set(linked) <= set(presets)


@pytest.mark.parametrize("answers", ["teaching.md", "test_exercises.py", "teacher.py"])
def test_no_page_links_to_the_answers(answers):
    """A page may name the file in backticks, as the README does."""
    pages = [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]
    for kind in ("md", "html", "js", "py"):
        pages += (ROOT / "examples").rglob(f"*.{kind}")
    for page in pages:
        outside_code = re.sub(r"`[\w/.]+`", "", page.read_text(encoding="utf-8"))
        assert answers not in outside_code, page
