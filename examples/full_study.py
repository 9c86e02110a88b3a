"""The paper's 53-task study against a live LLM: write a pool, score it, then run `fedpob paper`.

    python examples/full_study.py public --model NAME --base-url URL --out study

Run it again to resume, or with another --model to score the same pools with that one too.
Flags that it does not know, such as --embedding-url, go to `fedpob record`.
"""

import argparse
from pathlib import Path

from fedpob import cli

LEFT_OUT = {"causal_judgement", "object_counting", "word_sorting"}  # of BBH, as in Table 2


def fedpob(*words: object) -> None:
    """Run a command, and stop if it fails."""
    code = cli.main([str(word) for word in words])
    if code:
        raise SystemExit(code)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=str(__doc__).splitlines()[0], allow_abbrev=False)
    add = parser.add_argument
    add("data", type=Path, help="the folder with instruction-induction/ and bbh/")
    add("--model", required=True, help="the model that writes and answers the prompts")
    add("--base-url", help="its OpenAI-compatible API")
    add("--api-key-env", help="the variable that holds the API's key")
    add("--out", type=Path, required=True, help="the folder for pools, tables and results")
    add("--size", type=int, default=500, help="prompts for each task (default: 500)")
    add("--examples", type=int, default=50, help="examples that score a prompt (default: 50)")
    add("--quick", action="store_true", help="run `fedpob paper` at its trial size")
    add("--dry-run", action="store_true", help="count the tasks and calls, and make none")
    return parser


def run_suite(files: list[Path], out: Path, args: argparse.Namespace, more: list[str]) -> None:
    model = ["--model", args.model, "--store", args.out / "replies.sqlite"]
    if args.base_url:
        model += ["--base-url", args.base_url]
    if args.api_key_env:
        model += ["--api-key-env", args.api_key_env]

    for file in files:
        task = ["--examples", file, *model]
        pool = out / "pools" / f"{file.stem}.csv"  # a table takes its name from its pool
        if not pool.exists():
            fedpob("pool", *task, "--size", args.size, "--out", pool.parent)
            pool.with_name("pool.csv").rename(pool)
        scoring = ["--prompts", pool, "--validation-size", args.examples, *more]
        fedpob("record", *task, *scoring, "--out", out / "tables")

    quick = ["--quick"] if args.quick else []
    fedpob("paper", out / "tables", "--out", out, *quick)


def main(argv: list[str] | None = None) -> None:
    parser = make_parser()
    args, record_flags = parser.parse_known_args(argv)
    suites = {
        "instruction-induction": sorted(args.data.glob("instruction-induction/induce/*.json")),
        "bbh": sorted(file for file in args.data.glob("bbh/*.json") if file.stem not in LEFT_OUT),
    }
    tasks = sum(len(files) for files in suites.values())
    if tasks == 0:
        parser.error(f"{args.data} has no tasks; docs/results.md gives its layout")
    calls = tasks * args.size * args.examples
    print(f"{tasks} tasks: at most {calls:,} calls to score their pools")
    if args.dry_run:
        return

    for suite, files in suites.items():
        if files:
            run_suite(files, args.out / suite, args, record_flags)


if __name__ == "__main__":
    main()
