"""`fedpob data`: fetch the public data behind the published figures."""

from argparse import Namespace
from pathlib import Path

from fedpob.cli._parser import Command
from fedpob.cli._terminal import one_line
from fedpob.downloads import SOURCES, download
from fedpob.downloads._mirror import GITHUB


def _data(args: Namespace) -> None:
    folders = download(args.names or None, out=args.out, mirror=args.mirror)
    for name, folder in folders.items():
        source = SOURCES[name]
        print(f"{one_line(folder)}: {len(source.files)} files")
        print(f"  {source.about}")
        print(f"  Credit:  {source.credit}")
        print(f"  Licence: {source.licence}")
        print(f"  Source:  github.com/{source.repository} at {source.commit[:10]}")


def add_command(command: Command) -> None:
    parser = command(
        "data",
        _data,
        "fetch the public data behind the published figures",
        """
        fedpob data --out public
        fedpob data capo multi-prompt --out public
        """,
    )
    parser.add_argument(
        "names",
        metavar="NAME",
        nargs="*",
        help=f"any of {', '.join(SOURCES)} (default: all, a download of 36 MB)",
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        required=True,
        help="the folder to fill; files that it already holds are not fetched again",
    )
    parser.add_argument(
        "--mirror",
        metavar="URL",
        default=GITHUB,
        help="a server with the same files, under /OWNER/REPO/COMMIT/PATH (default: %(default)s)",
    )
