"""The flags of each release. An abbreviation that meant one of them still does."""

_SETTINGS = """
    --lam --nu --threshold --trigger --last --repeats --no-repeats --delta --sigma --kappa-mu
    --duels --self-duels --no-self-duels --solver --steps --rate --rank --jitter --layout --period
    --noise --alpha --radius --warm-up --independent --no-independent
"""
_LIVE = """
    --examples --input-column --answer-column --model --base-url --api-key-env --max-tokens
    --workers --timeout --retries --max-calls --dry-run --out --store
"""
_SCORING = """
    --prompts --embeddings --validation-size --metric --paper-metric --template --prompt-column
    --embedding-model --embedding-url
"""
_FIRST = {
    "replay": f"""
        --method --agents --rounds --seeds --shared --slices --btl-scale --prompt-column
        --reference --explain --jobs --json --out {_SETTINGS}
    """,
    "optimize": f"""
        --test --pool-size --start --seed --method --rounds --budget --agents --shared --judge
        --criterion --btl-scale --writer-model --judge-model --json --clients --length --vocabulary
        --samples --eta --law --tau --population --crossover {_LIVE} {_SCORING} {_SETTINGS}
    """,
    "pool": f"--size --start --seed {_LIVE}",
    "record": f"{_LIVE} {_SCORING}",
    "paper": f"--out --quick --method --seeds --rounds --btl-scale --one-model --jobs {_SETTINGS}",
    "verify": "--case --seed --timeout --trace --json",
}
_SECOND = {
    "replay": "--against --calls --validation-size --log --help-all --batch --exchanges",
    "optimize": """
        --start-file --role --skip --input-template --calls --retry-empty --help-all --batch
        --exchanges --optimizer --weight-decay
    """,
    "score": f"""
        --held-out --start --start-file --prompt --prompt-file --prompts --metric --paper-metric
        --role --template --skip --prompt-column --input-template --retry-empty --json {_LIVE}
    """,
    "pool": "--start-file --skip --input-template --retry-empty",
    "record": "--test --role --skip --input-template --retry-empty",
    "paper": "--help-all",
    "verify": "--log",
}


def released_flags(command: str) -> list[list[str]]:
    """The flags that each release added, the oldest release first."""
    releases = [_FIRST, _SECOND]
    return [["--help", *added[command].split()] for added in releases if command in added]
