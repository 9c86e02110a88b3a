"""Files as people save them, read into named columns of text.

This package knows formats (CSV, JSON, xlsx, Parquet), and `tasks` knows what the columns mean.
Read `_formats.py` first.
"""

from fedpob._base.writing import printable, write_csv, write_text

__all__ = ["MAX_BYTES", "MAX_CELLS", "MAX_ROWS", "printable", "write_csv", "write_text"]

MAX_BYTES = 50_000_000  # of a file, and of a workbook or Parquet once unpacked
MAX_ROWS = 200_000
MAX_CELLS = 5_000_000
