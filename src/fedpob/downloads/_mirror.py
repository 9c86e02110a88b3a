"""One checked download, and a plain sentence for each way in which it fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote, urlsplit

import pooch
import requests

GITHUB = "https://raw.githubusercontent.com"


def check_mirror(mirror: str) -> str:
    try:
        requests.Request("GET", mirror).prepare()
        address = urlsplit(mirror)
        usable = address.scheme in ("http", "https") and not (address.query or address.fragment)
    except ValueError:
        usable = False
    if not usable:
        raise ValueError(f"the mirror must be a web address such as {GITHUB}")
    return mirror.rstrip("/")


def fetch(mirror: str, path: str, sha256: str) -> bytes:
    """The bytes at this path of the mirror, if they have this SHA-256."""
    host = urlsplit(mirror).netloc.rpartition("@")[2]  # never show a password
    url = f"{mirror}/{quote(path)}"
    try:
        # Outside the user's folder, so that even a killed run leaves no fragment there.
        with TemporaryDirectory() as scratch, _quiet_pooch():
            saved = pooch.retrieve(url, f"sha256:{sha256}", fname="download", path=scratch)
            return Path(saved).read_bytes()
    except requests.HTTPError as error:
        assert error.response is not None
        problem = f"{host} answered with HTTP {error.response.status_code} for {path}"
    except (requests.ConnectionError, requests.Timeout):
        problem = f"cannot reach {host}: you seem to be offline, or it is down or blocked"
    except requests.RequestException:
        problem = f"the download of {path} from {host} broke off"
    except ValueError:
        problem = f"{host} sent something other than {path}: its SHA-256 is wrong"
    raise RuntimeError(f"{problem}. The files so far are kept; run it again to fetch the rest")


@contextmanager
def _quiet_pooch() -> Iterator[None]:
    """Pooch would log each address, over the progress bar."""
    log = pooch.get_logger()
    level = log.level
    log.setLevel("WARNING")
    try:
        yield
    finally:
        log.setLevel(level)
