"""The JavaScript example, written from the docs alone, passes the checker; a bug in it does not."""

import shutil
from pathlib import Path

from fedpob.cli import main

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "javascript"


def test_the_javascript_example_passes(require, capsys):
    require(shutil.which("node"), "needs Node.js")
    code = main(["verify", "--", "node", str(EXAMPLE / "adapter.js")])
    assert code == 0, capsys.readouterr()


def test_a_bug_in_the_javascript_example_is_traced_to_its_line(require, tmp_path, capsys):
    require(shutil.which("node"), "needs Node.js")
    copy = shutil.copytree(EXAMPLE, tmp_path / "javascript")
    source = (copy / "fedpob.js").read_text(encoding="utf-8")
    right, wrong = "add(this.b_new, u, score)", "add(this.b_new, u)"  # b_new += u, with no score
    assert source.count(right) == 1
    (copy / "fedpob.js").write_text(source.replace(right, wrong), encoding="utf-8")

    code = main(["verify", "--case", "fedpob-agent/pair", "--", "node", str(copy / "adapter.js")])
    output = capsys.readouterr().out
    assert code == 1, output
    assert "Alg. 1, line 7" in output
