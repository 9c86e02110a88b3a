"""Turn docs/walkthrough.md into a Jupyter notebook, and run it: `make notebook`.

The notebook computes what the page only quotes, so printed results are dropped, and each picture
becomes a cell that draws it. The notebook and the pictures go to fedpob-out/.
"""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

import jupytext
from nbclient import NotebookClient
from traitlets.config import Config

ROOT = Path(__file__).resolve().parent.parent
OUT = ROOT / "fedpob-out"
CALLS = {"ellipses": "ellipses(beliefs, truth)", "admm": "admm(history, fits, pooled)"}


def as_notebook_text(page: str) -> str:
    page = re.sub(r"^```text\n.*?^```\n\n", "", page, flags=re.S | re.M)
    page = page.replace("```sh\n", "```\n")  # a shell command stays text
    page = re.sub(r"!\[.*\]\(figures/(\w+)\.png\)", lambda image: picture_cell(image[1]), page)
    return re.sub(r"\]\((?!https?:)", "](../docs/", page)


def picture_cell(name: str) -> str:
    """A cell that draws the picture, with its code to read and change."""
    source = (ROOT / "tools" / "walkthrough_figures.py").read_text(encoding="utf-8")
    imports, *functions = source.split("\n\n\n")
    imports = imports.partition("\n\n")[2]  # without the file's docstring
    (function,) = [text for text in functions if text.startswith(f"def {name}(")]
    show = f'{CALLS[name]}.savefig("{name}.png", dpi=100)\nImage("{name}.png")'
    code = f"from IPython.display import Image\n{imports}\n\n\n{function.strip()}\n\n\n{show}"
    return f"```python\n{code}\n```"


def main() -> None:
    page = (ROOT / "docs" / "walkthrough.md").read_text(encoding="utf-8")
    notebook = jupytext.reads(as_notebook_text(page), fmt="md")
    notebook.metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}

    OUT.mkdir(exist_ok=True)
    with TemporaryDirectory() as folder:  # the kernel listens on files, and opens no port
        config = Config({"KernelManager": {"transport": "ipc", "ip": f"{folder}/kernel"}})
        NotebookClient(notebook, timeout=120, config=config).execute(cwd=OUT)
    jupytext.write(notebook, OUT / "walkthrough.ipynb")
    print(f"Saved {OUT / 'walkthrough.ipynb'}")


if __name__ == "__main__":
    main()
