"""Where the bundled data is: beside fedpob.py in a checkout, and inside the package in a wheel."""

from pathlib import Path

import fedpob

DATA = Path(fedpob.__file__).parent / "data"
BUNDLED_TABLES = DATA / "tables"
BUNDLED_OUTCOMES = DATA / "outcomes"
