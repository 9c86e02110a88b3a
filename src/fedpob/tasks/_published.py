"""The JSON layouts of published data sets and of other evaluation tools."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedpob.sheets._json import Layouts
from fedpob.sheets._nested import select
from fedpob.sheets._sheet import Record
from fedpob.sheets._text import read_bytes
from fedpob.tasks._answers import answer_columns
from fedpob.tasks._cells import AnyOf

_SQUAD = "data[].paragraphs[].qas[]"
_INDUCTION_METRICS = {
    "common_concept": "f1",
    "informal_to_formal": "f1",
    "orthography_starts_with": "exact-set",
    "taxonomy_animal": "exact-set",
    "synonyms": "containment",
}


def default_metric(path: str | Path) -> str:
    """The paper's metric for a published task file, known by layout and name; else "exact"."""
    path = Path(path)
    if path.suffix.lower() != ".json":
        return "exact"
    with suppress(ValueError, RecursionError):  # read_examples reports what is wrong
        match json.loads(read_bytes(path)):
            case {"canary": _, "examples": list()}:  # BIG-Bench Hard
                return "multi-choice"
            case {"examples": dict()}:  # Instruction Induction
                return _INDUCTION_METRICS.get(path.stem, "exact")
    return "exact"


def _document(doc: Any) -> Any:
    """Plain records for the data sets of the papers. Any other document passes through."""
    match doc:
        case {"prompts_set": dict(scores)}:  # APOHF's results
            model = str(doc.get("gpt", "score"))
            return [{"prompt": prompt, model: score} for prompt, score in scores.items()]
        case {"format": _, "prompts": list(prompts), "outcomes": list()}:  # a pool, with no means
            return [{"prompt": prompt} for prompt in prompts]
        case {"paraphrases": dict(rows)}:  # Multi-Prompt
            return [_document(row) for row in rows.values()]
        case {"template": prompt, "accs": dict(scores)}:
            return {"prompt": prompt, **scores}
        case {"examples": dict(rows)}:  # Instruction Induction
            return [_document(row) for row in rows.values()]
        case {"data": [{"paragraphs": [{"qas": list()}, *_]}, *_]}:  # SQuAD
            return [outer | item for item, outer in select(Path(), doc, _SQUAD)]
        case {"items": list(items), "all_common_concepts": answers}:
            return {"input": ", ".join(map(str, items)), **doc, "output": answers}
        case {"input": word, "other_rhymes": list(rhymes)}:  # the list has the word itself
            others = [rhyme for rhyme in rhymes if rhyme != word]
            return {**doc, "output": others or doc.get("output")}
        case {"input": text, "output": answer, "sentence": _, "letter": _}:
            return {"input": text, "output": answer}
        case {"possible_translations": answers}:
            return {**doc, "output": answers}
    return doc


def _example(record: Record) -> Record:
    """An example with its nested fields at the top, under the usual names."""
    match record:
        case {"vars": dict(fields), "assert": list(checks)}:  # promptfoo
            expected = {f"__expected{n}": _assertion(check) for n, check in enumerate(checks, 1)}
            return {**fields, **expected}
        case {"vars": dict(fields)}:
            return {**_without(record, "vars"), **fields}
        case {"item": dict(fields)} if len(record) == 1:  # OpenAI's evals
            return _example(fields)
        case {"inputs": dict(inputs), "outputs": dict(outputs)} if len(outputs) == 1:  # LangSmith
            (answer,) = outputs.values()
            return {**inputs, "answer": answer} if len(inputs) > 1 else _pair(inputs, answer)
        case {"question": {"stem": stem, "choices": choices}}:  # ARC, CommonsenseQA
            return {**record, "question": stem, "choices": choices}
        case {"target_scores": dict(scores), "target": target} if _is_among(target, scores):
            return {**record, "answers": AnyOf(_listed(target))}  # it needs no options
        case {"target_scores": dict(scores)}:  # BIG-bench, where any other target is an explanation
            return {**_without(record, "target_scores"), **_scored(scores)}
        case {"mc1_targets": {"choices": list(choices), "labels": list(marks)}}:  # TruthfulQA
            scores = dict(zip(map(str, choices), marks, strict=False))
            return {**_without(record, "mc1_targets"), **_scored(scores)}
        case {"mc1_targets": dict(scores)}:
            return {**_without(record, "mc1_targets"), **_scored(scores)}
        case {"answers": {"text": list(texts), "answer_start": _}}:  # SQuAD
            return {**record, "answers": texts}
        case {"answers": [{"text": _, **rest}, *_] as spans} if "answer_start" in rest or not rest:
            return {**record, "answers": [span["text"] for span in spans if _has_text(span)]}
        case {"answer": {"value": value, "aliases": list(aliases)}}:  # TriviaQA
            return {**_without(record, "answer"), "answers": [value, *aliases]}
    return record


def _without(record: Record, name: str) -> Record:
    return {field: value for field, value in record.items() if field != name}


def _pair(inputs: Record, answer: Any) -> Record:
    return {"input": next(iter(inputs.values()), None), "answer": answer}


def _has_text(span: Any) -> bool:
    return isinstance(span, dict) and "text" in span


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_among(target: Any, scores: Record) -> bool:
    options = {option.strip().casefold() for option in scores}
    return not options or any(str(text).strip().casefold() in options for text in _listed(target))


def _scored(scores: Record) -> Record:
    """Options, of which those that score 1 are right."""
    right = [option for option, score in scores.items() if score in ("1", "1.0", True)]
    return {"choices": list(scores), "answers": AnyOf(right)}


def _assertion(check: Any) -> str:
    """A promptfoo check as its CSV files write it."""
    if isinstance(check, dict):
        return f"{check.get('type')}:{check.get('value', '')}"
    return str(check)


PROMPT_LAYOUTS = Layouts(_document)
EXAMPLE_LAYOUTS = Layouts(_document, _example, lambda name: not answer_columns([name], None))
