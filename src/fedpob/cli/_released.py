"""The flags of version 0.1.0. An abbreviation that meant one of them still does."""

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
_BY_COMMAND = {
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


def released_flags(command: str) -> list[str]:
    return ["--help", *_BY_COMMAND.get(command, "").split()]
