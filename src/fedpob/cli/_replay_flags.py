"""The flags of `fedpob replay`, and which of them go together."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from fedpob import plots
from fedpob._harness import export
from fedpob.cli._parser import add_file_flags, parse_scale
from fedpob.unseen import VALIDATION_SIZE

ROUND_METHODS = ["fedpob", "random"]
CALL_METHODS = ["fedpob-race", "halving"]
_SCORE_TABLE_FLAGS = {  # with their defaults
    "rounds": 50,
    "shared": 0.5,
    "slices": 10,
    "btl_scale": 1.0,
    "prompt_column": None,
    "records": None,
    "encoding": None,
    "explain": False,
    "mix_models": False,
    "score_noise": None,
    "linear": None,
    "spread": None,
}


def add_flags(parser: ArgumentParser, methods: list[str]) -> None:
    _add_run_flags(parser, methods)
    _add_table_flags(parser)
    _add_world_flags(parser)
    _add_call_flags(parser)
    _add_output_flags(parser)


def _add_run_flags(parser: ArgumentParser, methods: list[str]) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="tables, or folders of them (default: bundled)")
    add(
        "--method",
        nargs="+",
        metavar="M",
        help=f"any of {', '.join(methods)}, or your own FILE.py:NAME; add @setting=value to "
        f"tune that method alone (default: {' '.join(ROUND_METHODS)})",
    )
    add("--against", metavar="M", help="also run this method, and show the others' gains over it")
    add("--agents", nargs="+", type=int, default=[1], metavar="N", help="team sizes (default: 1)")
    add("--rounds", type=int, default=50, metavar="T", help="rounds per agent (default: 50)")
    add("--seeds", type=int, default=5, metavar="S", help="run seeds 0 to S - 1 (default: 5)")
    add("--reference", action="store_true", help="use the literal classes, not the fast ones")
    add("--jobs", type=int, default=1, metavar="N", help="processes to use (default: 1)")


def _add_table_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--shared",
        type=float,
        default=0.5,
        metavar="X",
        help="part of the prompts that every agent has (default: 0.5)",
    )
    add(
        "--slices",
        type=int,
        default=10,
        metavar="N",
        help="cut the rest into N private slices, one for each agent (default: 10)",
    )
    add(
        "--btl-scale",
        type=parse_scale,
        default=1.0,
        metavar="X",
        help="factor on score differences in duels: a number, or apohf for 10/std (default: 1)",
    )
    add("--prompt-column", metavar="NAME", help="the column of prompts, if it has another name")
    add_file_flags(add)


def _add_world_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("other feedback").add_argument
    add(
        "--mix-models", action="store_true", help="give each agent another model's column of a file"
    )
    add("--score-noise", type=float, metavar="X", help="add Gaussian noise of spread X to scores")
    add("--linear", type=int, metavar="D", help="use no table, but a linear world of dimension D")
    add("--spread", type=float, metavar="X", help="how far the agents' θ differ in it (default: 0)")


def _add_call_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("on outcome tables").add_argument
    add(
        "--calls",
        nargs="+",
        type=int,
        metavar="N",
        help="budgets in LLM calls for each agent; reports the gain on unseen examples "
        f"(default methods: {' '.join(CALL_METHODS)})",
    )
    add(
        "--validation-size",
        type=int,
        metavar="N",
        help=f"examples on which a method scores a whole prompt (default: {VALIDATION_SIZE})",
    )


def _add_output_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--explain", action="store_true", help="print the numbers behind every choice")
    add("--json", action="store_true", help="print the run records instead of the summary")
    add("--figure", type=Path, metavar="FILE", help="also save the figure as .pdf, .svg or .png")
    add("--table", type=Path, metavar="FILE", help="also save the results as .tex, .md or .csv")
    add("--log", type=Path, metavar="FILE", help="save the first run for fedpob verify --log")
    add(
        "--out",
        type=Path,
        default=Path("fedpob-out"),
        metavar="DIR",
        help="where replay.json and replay.png go (default: fedpob-out)",
    )


def check_flags(args: Namespace) -> None:
    """Refuse a flag that would have no effect, and a file that could not be saved."""
    _check_budget(args)
    _check_world(args)
    _check_file("--figure", args.figure, plots.SUFFIXES)
    _check_file("--table", args.table, export.SUFFIXES)
    if args.table and _is_input(args.table, args.paths):
        raise ValueError(f"--table would replace {args.table}, which is input; choose another name")


def _check_budget(args: Namespace) -> None:
    if not args.calls:
        if args.validation_size is not None:
            raise ValueError("--validation-size is for outcome tables, so it needs --calls")
        return
    if args.log:
        raise ValueError("a log holds rounds, so --log cannot go with --calls")
    for name, default in _SCORE_TABLE_FLAGS.items():
        if getattr(args, name) != default:
            flag = "--" + name.replace("_", "-")
            raise ValueError(f"{flag} is for tables of scores, and does not go with --calls")


def _check_world(args: Namespace) -> None:
    if args.linear is None:
        if args.spread is not None:
            raise ValueError("--spread is for a linear world, so it needs --linear D")
    elif args.mix_models:
        raise ValueError(
            "--linear has no models for --mix-models: --spread makes its agents differ"
        )
    elif args.paths or args.prompt_column:
        raise ValueError("--linear makes up its own scores, so it takes no table")


def _check_file(flag: str, path: Path | None, suffixes: tuple[str, ...]) -> None:
    if path is None:
        return
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{flag} needs a name that ends in {' or '.join(suffixes)}, not {path}")
    if path.is_dir() or any(parent.is_file() for parent in path.parents):
        raise ValueError(f"{flag} cannot write {path}: it is a folder, or lies under a file")


def _is_input(path: Path, inputs: list[str]) -> bool:
    """An earlier --table among the inputs is none of them."""
    if path.suffix.lower() != ".csv" or not path.is_file():
        return False
    among = any(path.resolve().is_relative_to(Path(given).resolve()) for given in inputs)
    return among and b"method,agents," not in path.read_bytes()[:20]
