"""Turn docs/lecture.md into a Jupyter notebook for students, and run it: `make notebook`.

The notebook goes to fedpob-out/, and needs only the wheel that `make` puts beside it. It computes
what the page only quotes, draws its own pictures, and has no link into the checkout.

With --figures, the pictures that it drew also replace the page's own, in docs/figures/.
"""

import argparse
import ast
import base64
import io
import posixpath
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from PIL import Image

import fedpob

ROOT = Path(__file__).resolve().parent.parent
OUT = ROOT / "fedpob-out"
PAGE = ROOT / "docs" / "lecture.md"
FIGURES = (ROOT / "tools" / "lecture_figures.py").read_text(encoding="utf-8")
WHEEL = f"fedpob-{fedpob.__version__}-py3-none-any.whl"

HOW_TO_START = f"""\
**To start**, you need Python 3.11 or newer, and the file `{WHEEL}`, which your
teacher hands out with this notebook. Put both in one folder, and run the cells in order. The first
cell installs fedpob from that file, and the second holds the code for the pictures, which you need
not read. A name such as `docs/claims.md` is a file in fedpob's source folder."""

INSTALL = f"""\
import importlib.util

if importlib.util.find_spec("fedpob") is None:
    %pip install --quiet {WHEEL}"""

Cell = dict[str, Any]


def text_cell(text: str) -> Cell:
    return {"cell_type": "markdown", "metadata": {}, "source": without_links(text.strip())}


def code_cell(code: str, **metadata: Any) -> Cell:
    empty: Cell = {"execution_count": None, "outputs": []}
    return {"cell_type": "code", "metadata": metadata, "source": code.strip(), **empty}


def without_links(text: str) -> str:
    """A link into the checkout becomes its words and the file's name."""

    def spelled_out(link: re.Match[str]) -> str:
        words, target = link.groups()
        if target.startswith("#"):
            return words
        path = posixpath.normpath(f"docs/{target}")
        if not path.partition("#")[0].endswith(".html"):  # the explorer's address holds its state
            path = path.partition("#")[0]
        if words == f"`{path}`":
            return words
        return f"{words} (`{path}`)"

    return re.sub(r"\[([^\]]*)\]\((?!https?:)([^)]*)\)", spelled_out, text)


def picture_cell(name: str) -> Cell:
    """The call that draws a picture, from the variables that its parameters name."""
    functions = [node for node in ast.parse(FIGURES).body if isinstance(node, ast.FunctionDef)]
    (draw,) = [function for function in functions if function.name == f"draw_{name}"]
    variables = ", ".join(parameter.arg for parameter in draw.args.args)
    return code_cell(f"{draw.name}({variables})", picture=name)


def cells(page: str) -> list[Cell]:
    page = re.sub(r"^```text\n.*?^```\n", "", page, flags=re.S | re.M)
    setup = r"<!-- setup -->.*?<!-- /setup -->"
    code = r"^```python\n.*?^```$"
    picture = r"^!\[[^\n]*\)$"

    made = []
    for part in re.split(f"({setup}|{code}|{picture})", page, flags=re.S | re.M):
        if part.startswith("<!-- setup"):
            drawing = "# The code for the pictures.\n" + FIGURES.split('"""', 2)[2]
            folded = code_cell(drawing, jupyter={"source_hidden": True})
            made += [text_cell(HOW_TO_START), code_cell(INSTALL), folded]
        elif part.startswith("```python"):
            made.append(code_cell(part.removeprefix("```python").removesuffix("```")))
        elif part.startswith("!["):
            made.append(picture_cell(re.findall(r"lecture-(\w+)\.png", part)[0]))
        elif part.strip():
            made.append(text_cell(part))
    return [{"id": f"cell-{number}", **cell} for number, cell in enumerate(made)]


def run_and_save(made: list[Cell], path: Path) -> list[Cell]:
    """The cells with their outputs."""
    import nbformat  # the tests read the cells without the notebook extra
    from nbclient import NotebookClient
    from traitlets.config import Config

    metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    fields = {"nbformat": 4, "nbformat_minor": 5, "metadata": metadata, "cells": made}
    notebook = nbformat.from_dict(fields)  # type: ignore[no-untyped-call]
    with TemporaryDirectory() as folder:  # the kernel listens on files, and opens no port
        config = Config({"KernelManager": {"transport": "ipc", "ip": f"{folder}/kernel"}})
        client = NotebookClient(notebook, timeout=120, coalesce_streams=True, config=config)
        client.execute(cwd=folder)
    nbformat.write(notebook, path)  # type: ignore[no-untyped-call]
    return list(notebook.cells)


def save_picture(cell: Cell) -> None:
    (output,) = cell["outputs"]
    picture = Image.open(io.BytesIO(base64.b64decode(output["data"]["image/png"])))
    few_colours = picture.convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
    name = cell["metadata"]["picture"]
    few_colours.save(PAGE.parent / "figures" / f"lecture-{name}.png", optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figures", action="store_true", help="also redraw the page's pictures")
    redraw = parser.parse_args().figures

    OUT.mkdir(exist_ok=True)
    ran = run_and_save(cells(PAGE.read_text(encoding="utf-8")), OUT / "lecture.ipynb")
    print(f"Saved {OUT / 'lecture.ipynb'}. Hand it out together with {WHEEL}.")
    for cell in ran:
        if redraw and "picture" in cell["metadata"]:
            save_picture(cell)


if __name__ == "__main__":
    main()
