"""Read examples, prompt pools and score tables. docs/files.md describes the files.

Bad input raises a one-line ValueError. Whatever a reader had to assume goes to the "fedpob" log.
Read `_examples.py` first; `_pools.py` and `_tables.py` are the other two readers.
"""

from fedpob.sheets import printable, write_csv, write_text
from fedpob.sheets._text import read_text
from fedpob.tasks._embeddings import MAX_NUMBERS, read_embeddings
from fedpob.tasks._examples import Example, read_examples
from fedpob.tasks._pools import Pool, read_pool
from fedpob.tasks._published import default_metric
from fedpob.tasks._tables import Table, read_cells, read_tables

__all__ = [
    "MAX_NUMBERS",
    "Example",
    "Pool",
    "Table",
    "default_metric",
    "printable",
    "read_cells",
    "read_embeddings",
    "read_examples",
    "read_pool",
    "read_tables",
    "read_text",
    "write_csv",
    "write_text",
]
