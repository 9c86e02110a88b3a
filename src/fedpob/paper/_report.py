"""Write a study's tables and figures: report.md, paper.json, and a file for each."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fedpob import plots
from fedpob._base.writing import printable, write_csv, write_text
from fedpob._harness.export import Row, flat, markdown
from fedpob.paper._figures import figures
from fedpob.paper._store import FORMAT
from fedpob.paper._study import Study, StudyPlan
from fedpob.paper._tables import TABLES

_HOW_TO_READ = """×N means N agents.
Scores are means over agents, and the budget of rounds is per agent. "Equal total" stops N agents
after 1/N of the rounds; under score feedback it takes the best agent. Costs are totals for a run.
Regret is the gap to the best prompt in an agent's pool. ± is a standard error unless a heading
says otherwise; its unit is the task, or the run where there is one task."""


class Report(NamedTuple):
    path: Path  # of report.md
    summary: str  # its beginning, in Markdown
    results: dict[str, list[Row]]  # the rows of each table, as in paper.json


def write_report(study: Study, plan: StudyPlan, out: Path) -> Report:
    size = {
        "tables": len({table.name for table in plan.tables}),
        "tasks": len({table.task for table in plan.tables}),
        "seeds": plan.seeds,
        "rounds": plan.rounds,
    }
    settings = {name: str(value) for name, value in plan.settings.items()}
    sections = {"intro": _intro([*size.items(), *settings.items()], plan.quick)}

    results = {}
    for name, (title, table) in TABLES.items():
        path = out / f"{name}.csv"
        path.unlink(missing_ok=True)  # from a study of other methods
        rows = list(table(study))
        if rows:
            sections[name] = f"## {title}\n\n{markdown(rows)}"
            results[name] = [flat(row) for row in rows]
            write_csv(path, list(results[name][0]), [row.values() for row in results[name]])

    document = {"format": FORMAT, **size, "quick": plan.quick, "settings": settings}
    text = json.dumps({**document, "results": results}, allow_nan=False)
    write_text(out / "paper.json", text + "\n")
    report = [*sections.values(), *_draw_figures(study, out)]
    write_text(out / "report.md", "\n\n".join(report) + "\n")
    summary = [sections[name] for name in ("intro", "scores", "duels") if name in sections]
    return Report(out / "report.md", "\n\n".join(summary), results)


def _intro(facts: Sequence[tuple[str, object]], quick: bool) -> str:
    title = "# The paper's experiments"
    if quick:
        title += ", at trial size"
    about = printable(", ".join(f"{name}: {value}" for name, value in facts))
    return f"{title}\n\n{about.capitalize()}. {_HOW_TO_READ}"


def _draw_figures(study: Study, out: Path) -> list[str]:
    """Save each figure, and return the sections that show them."""
    sections = []
    for number, figure in figures(study).items():
        path = out / f"figure{number}.png"
        path.unlink(missing_ok=True)
        if figure.panels:
            plots.lines(figure.panels, path, figure.xlabel, figure.ylabel)
            image = f"![{figure.ylabel} against {figure.xlabel}]({path.name})"
            sections.append(f"## Figure {number}\n\n{image}")
    return sections
