"""The paper's 53-task study against a live LLM: write a pool, score it, then run `fedpob paper`.

    python examples/full_study.py $FEDPOB_DATA --model NAME --base-url URL --out study

Run it again to resume, or with another --model to score the same pools with that one too.
Flags that it does not know, such as --embedding-url, go to `fedpob record`.
"""

import argparse
from pathlib import Path

from fedpob import cli

LEFT_OUT = {"causal_judgement", "object_counting", "word_sorting"}  # of BBH, as in Table 2


def fedpob(*words: object) -> None:
    if code := cli.main([str(word) for word in words]):
        raise SystemExit(code)


def main(argv: list[str] | None = None) -> None:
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
    args, record_flags = parser.parse_known_args(argv)
    suites = {
        "instruction-induction": sorted(args.data.glob("instruction-induction/induce/*.json")),
        "bbh": sorted(f for f in args.data.glob("bbh/*.json") if f.stem not in LEFT_OUT),
    }
    if not (n := sum(map(len, suites.values()))):
        parser.error(f"{args.data} has no tasks; docs/results.md gives its layout")
    print(f"{n} tasks: at most {n * args.size * args.examples:,} calls to score their pools")
    if args.dry_run:
        return

    model = ["--model", args.model, "--store", args.out / "replies.sqlite"]
    model += ["--base-url", args.base_url] if args.base_url else []
    model += ["--api-key-env", args.api_key_env] if args.api_key_env else []
    for suite, files in suites.items():
        pools, tables = args.out / suite / "pools", args.out / suite / "tables"
        for file in files:
            pool, task = pools / f"{file.stem}.csv", ["--examples", file, *model]
            if not pool.exists():
                fedpob("pool", *task, "--size", args.size, "--out", pools)
                (pools / "pool.csv").rename(pool)  # a table takes its name from its pool
            scoring = ["--prompts", pool, "--validation-size", args.examples, *record_flags]
            fedpob("record", *task, *scoring, "--out", tables)
        if files:
            fedpob("paper", tables, "--out", args.out / suite, *["--quick"] * args.quick)


if __name__ == "__main__":
    main()
