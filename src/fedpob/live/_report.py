"""A team's result as text for a person."""

from collections.abc import Mapping, Sequence
from typing import Any

from fedpob._base.cells import Partners
from fedpob._base.writing import printable
from fedpob.live._excerpts import excerpt
from fedpob.live._intervals import Interval
from fedpob.live._records import ClassMean, Compared, Comparison, Result, Standing, Tested
from fedpob.live._refusals import RefusedRow
from fedpob.live._result import SHOWN, Found, tied
from fedpob.live._unread import DOUBT, Unread

_MOST_CLASSES = 12
_MOST_REFUSALS = 10
_SURE = 0.9  # the chance from which the report says what the partners are like


def report(result: Result, metric: str, search: Sequence[str]) -> str:
    """`search` is the lines that say what the method did."""
    repeats = _repeats(result["splits"]["test"], result["test_inputs"])
    sections = [
        _best_prompt(result),
        _scores(result, metric) + repeats + _verdict(result),
        _unread_lines(result["unread"]),
        _finalists(result) if _raced(result) else _runners_up(result),
        _partner_lines(result["likeness"]),
        _classes(result),
        _refusal_lines(result["refusals"]),
        [*search, _coverage(result)],
    ]
    return _joined(sections)


def search_lines(run: Mapping[str, Any], found: Found) -> list[str]:
    """What a record says of the search."""
    line = f"Search: {run['method']}, {run['agents']} agent(s)"
    if found.finalists:
        line += f", {found.calls:,} calls on these examples"
    else:
        line += f", {run['rounds']} rounds, {run['evaluations']} evaluations"
    if "duels" not in run:
        return [line]
    return [line, "Duels: {verdicts} judged, {skips} skipped, {ties} tied".format(**run["duels"])]


def comparison(found: Comparison, metric: str) -> str:
    """What `fedpob score` found."""
    results = found["prompts"]
    prompts = [result["prompt"] for result in results]
    names = []
    heading = f"{metric} ({found['examples']:,}), 95% interval"
    rows = [["", heading, "unread", "gain over prompt 1" if len(results) > 1 else ""]]
    for i, result in enumerate(results, 1):
        neighbours = prompts[max(i - SHOWN, 0) : i + SHOWN]
        names.append(f"Prompt {i}: {excerpt(result['prompt'], 88, prompts[0], *neighbours)}")
        score = _interval_text(result["score"])
        gain = _gain_text(result["gain"], "no clear difference") if result["gain"] else ""
        rows.append([f"prompt {i}", score, f"{result['unread']:,}", gain])
    if not found["unread"]["replies"]:
        rows = [[name, score, gain] for name, score, _, gain in rows]
    sections = [
        names,
        _table(rows) + _repeats(found["examples"], found["inputs"]),
        _unread_lines(found["unread"]),
        _compared_classes(results),
        _refusal_lines(found["refusals"]),
    ]
    return _joined(sections)


def _repeats(rows: int, inputs: int) -> list[str]:
    if inputs == rows:
        return []
    return [f"These {rows:,} rows hold {inputs:,} different input(s), which widens the intervals."]


def _unread_lines(unread: Unread) -> list[str]:
    if not unread["replies"]:
        return []
    lines = ["Unread, and scored as wrong: {replies:,} of {of:,} replies".format(**unread)]
    if unread["decisive"]:
        lines.append(f"Warning: {DOUBT}.")
    return lines


def _compared_classes(results: Sequence[Compared]) -> list[str]:
    """For the first few prompts, and the classes on which the first does worst."""
    first = results[0]["classes"]
    if not first:
        return []
    shown = results[:SHOWN]
    labels = list(first)
    rows = [["By class (examples)", *(f"prompt {i + 1}" for i in range(len(shown)))]]
    if len(labels) > _MOST_CLASSES:
        rows[0][0] = f"Worst {_MOST_CLASSES} of {len(labels)} classes"
        labels.sort(key=lambda label: _worst_first(first[label]))
    for label in labels[:_MOST_CLASSES]:
        means = [result["classes"][label] for result in shown]
        rows.append([f"  {excerpt(label, 30)}", *map(_mean_text, means)])
    return _table(rows)


def _joined(sections: Sequence[Sequence[str]]) -> str:
    return printable("\n\n".join("\n".join(lines) for lines in sections if lines)) + "\n"


def _raced(result: Result) -> bool:
    return any("low" in standing for standing in result["standings"])


def _start_won(result: Result) -> bool:
    start = result["start"]
    return start is not None and start["prompt"] == result["winner"]["prompt"]


def _best_prompt(result: Result) -> list[str]:
    return ["Best prompt:", *(f"  {line}" for line in result["winner"]["prompt"].split("\n"))]


def _scores(result: Result, metric: str) -> list[str]:
    winner = result["winner"]
    if winner["validation"] is None and winner["test"] is None:
        return []
    sizes = result["splits"]
    width = max(17, len(metric) + 2)

    def row(name: str, validation: str, test: str) -> str:
        return f"{name:{width}}{validation:19}{test}".rstrip()

    def entry_row(name: str, entry: Tested) -> str:
        seen = "" if entry["validation"] is None else f"{entry['validation']:.3f}"
        return row(name, seen, _interval_text(entry["test"]) if entry["test"] else "")

    seen = "race's estimate" if _raced(result) else f"validation ({sizes['validation']})"
    unseen = f"test ({sizes['test']}), 95% interval" if sizes["test"] else ""
    lines = [row(metric, seen, unseen), entry_row("best prompt", winner)]
    if result["rejected"]:
        lines.append(entry_row("search's choice", result["rejected"]))
    elif result["start"] and not _start_won(result):
        lines.append(entry_row("starting prompt", result["start"]))
    else:
        return lines
    if result["gain"]:
        lines.append(row("gain", "", _gain_text(result["gain"], "no clear gain")))
    return lines


def _verdict(result: Result) -> list[str]:
    standings = result["standings"]
    if result["rejected"]:
        choice = excerpt(result["rejected"]["prompt"], 80, result["winner"]["prompt"])
        return [
            f"The search chose: {choice}",
            "On the test that is clearly worse, so your starting prompt is the best: keep that.",
        ]
    if standings and not any(standing["validation"] for standing in standings):
        return ["No prompt scored above 0, so the search could not choose: read scored.csv."]
    if _start_won(result):
        return ["The search found nothing better than your starting prompt: keep that."]
    if result["winner"]["validation"] is None and result["winner"]["test"] is None:
        return []
    claim = "estimate may be" if _raced(result) else "validation score is"
    advice = "trust the test score"
    if not result["splits"]["test"]:
        advice = "there is no test split to check it"
    return [f"The best prompt's {claim} optimistic: {advice}."]


def _runners_up(result: Result) -> list[str]:
    if len(result["standings"]) < 2:
        return []
    winner, *others = result["standings"]
    heading = "Runners-up, by validation score"
    if result["ties"]:
        heading += f" ({result['ties']} tied with the best prompt)"
    lines = [f"{heading}:"]
    for other in others:
        mark = "tie" if tied(other, winner) else ""
        lines.append(f"  {other['validation']:.3f}  {mark:3}  {_name(other, result, 84)}")
    return lines


def _finalists(result: Result) -> list[str]:
    standings = result["standings"]
    chances = len(standings) > 1 and all(s.get("chance") is not None for s in standings)
    heading = "  estimate, 95% interval    calls"
    if chances:
        heading += "  chance best"
    lines = [f"Finalists, with {result['splits']['validation']:,} examples to race on:", heading]
    for standing in standings:
        line = "  {validation:.3f}  ({low:.3f} to {high:.3f})  {calls:6,}".format(**standing)
        if chances:
            line += f"  {standing['chance']:11.0%}"
        lines.append(f"{line}  {_name(standing, result, 98 - len(line))}")
    return lines


def _partner_lines(partners: Partners | None) -> list[str]:
    if partners is None:
        return []
    verdict = "Your calls do not show yet whether the same prompts work for them."
    if partners["alike"] >= _SURE:
        verdict = "The same prompts seem to work for them, so their calls helped to choose yours."
    elif partners["alike"] <= 1 - _SURE and partners["opposite"] > partners["unrelated"]:
        verdict = "What works for you seems to fail for them: check both sides' labels and metric."
    elif partners["alike"] <= 1 - _SURE:
        verdict = "Other prompts seem to work for them, so the race did not follow them."
    chances = ", ".join(f"{kind} {chance:.0%}" for kind, chance in partners.items())
    return [f"Partners, by the chance of each case: {chances}", verdict]


def _name(standing: Standing, result: Result, width: int) -> str:
    prompt = standing["prompt"]
    if result["start"] and prompt == result["start"]["prompt"]:
        return "(your starting prompt)"
    return excerpt(prompt, width, *(other["prompt"] for other in result["standings"]))


def _classes(result: Result) -> list[str]:
    classes = result["classes"]
    if not classes:
        return []
    tested = result["splits"]["test"] > 0
    heading = ["By class (examples)", "validation"]
    if tested:
        heading.append("test")
    if tested and result["start"] and not _start_won(result):
        heading.append("starting prompt's test")
    if len(classes) > _MOST_CLASSES:
        heading[0] = f"Worst {_MOST_CLASSES} of {len(classes)} classes"
        classes = sorted(classes, key=lambda c: _worst_first(c["test" if tested else "validation"]))
    rows = [heading]
    for scores in classes[:_MOST_CLASSES]:
        means = [scores["validation"], scores["test"], scores["start_test"]]
        cells = [f"  {excerpt(scores['label'], 30)}", *map(_mean_text, means)]
        rows.append(cells[: len(heading)])
    return _table(rows)


def _worst_first(mean: ClassMean) -> float:
    return 2.0 if mean["score"] is None else mean["score"]


def _refusal_lines(refusals: Sequence[RefusedRow]) -> list[str]:
    if not refusals:
        return []
    requests = sum(refusal["requests"] for refusal in refusals)
    lines = [f"Refused, and scored as wrong: {requests:,} request(s) on {len(refusals):,} row(s)"]
    for refusal in refusals[:_MOST_REFUSALS]:
        reason = excerpt(refusal["reason"], 60)
        lines.append(f"  {refusal['place']}: {refusal['requests']:,} ({reason})")
    if len(refusals) > _MOST_REFUSALS:
        lines.append(f"  and {len(refusals) - _MOST_REFUSALS:,} more, which the record lists")
    return lines


def _coverage(result: Result) -> str:
    tried = result["coverage"]["tried"]
    pool = result["coverage"]["pool"]
    if not pool:
        return f"Tried: {tried:,} prompts that the method wrote"
    return f"Tried: {tried:,} of the pool's {pool:,} prompts ({tried / pool:.0%})"


def _interval_text(interval: Interval) -> str:
    return "{score:.3f}  ({low:.3f} to {high:.3f})".format(**interval)


def _gain_text(gain: Interval, unclear: str) -> str:
    """A paired difference, and what its interval shows."""
    verdict = unclear
    if gain["low"] > 0:
        verdict = "a clear gain"
    elif gain["high"] < 0:
        verdict = "a clear loss"
    return "{score:+.3f}  ({low:+.3f} to {high:+.3f})  ".format(**gain) + verdict


def _mean_text(mean: ClassMean | None) -> str:
    if mean is None or mean["score"] is None:
        return "none"
    return f"{mean['score']:.3f} ({mean['examples']})"


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
