"""Read Parquet, which Hugging Face exports, into the records that a JSON list would give."""

import io
import json
import math
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from fedpob import sheets
from fedpob.sheets._sheet import Number, Record, check_limit, notice, reading

_BATCH = 64  # rows; a small file can unpack to any size, so the limit is checked as it does


def read_parquet(path: Path, data: bytes) -> list[Record]:
    try:
        from pyarrow.parquet import ParquetFile
    except ImportError:
        raise ValueError(f'{path} is Parquet, which needs pip install ".[parquet]"') from None
    with reading(path, "Parquet file"):
        file = ParquetFile(io.BytesIO(data))
        records = _records(path, file)
    if not records:
        raise ValueError(f"{path} has no rows")
    _notice_class_names(path, file.schema_arrow.metadata)
    return records


def _records(path: Path, file: Any) -> list[Record]:
    rows = file.metadata.num_rows
    check_limit(path, rows, sheets.MAX_ROWS, "rows")
    check_limit(path, rows * len(file.schema_arrow), sheets.MAX_CELLS, "cells")
    names = file.schema_arrow.names
    if len(set(names)) < len(names):
        raise ValueError("two columns have one name")
    records = []
    size = 0
    for batch in file.iter_batches(_BATCH):
        size += batch.nbytes
        check_limit(path, size, sheets.MAX_BYTES, "bytes unpacked")
        for cells in zip(*map(_cells, batch.columns), strict=True):
            records.append(dict(zip(names, cells, strict=True)))
    return records


def _cells(column: Any) -> list[Any]:
    cells = []
    for value in column.to_pylist():
        if value is not None and column.type == "float32":
            value = float(str(np.float32(value)))  # 0.1, and not 0.10000000149011612
        try:
            cells.append(_as_in_json(value))
        except UnicodeDecodeError:  # it matters only if the column is used
            cells.append(ValueError("the cell holds bytes that are not text, such as an image"))
    return cells


def _as_in_json(value: Any) -> Any:
    match value:
        case None | bool() | str():
            return value
        case float() if math.isnan(value):
            return None
        case int() | float() | Decimal():
            return Number(value)
        case bytes():
            return value.decode()
        case dict():
            return {str(name): _as_in_json(item) for name, item in value.items()}
        case [tuple(), *_]:  # the pairs of a map
            return _as_in_json(dict(value))
        case list():
            return [_as_in_json(item) for item in value]
    return str(value).removesuffix(" 00:00:00")  # a date or a time


def _notice_class_names(path: Path, metadata: Any) -> None:
    """Hugging Face saves a class as a number, and its name apart, where no model sees it."""
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        for column, feature in json.loads(metadata[b"huggingface"])["info"]["features"].items():
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
                classes = dict(enumerate(feature["names"]))
                notice(f"{path}: read {column!r} as numbers, which stand for {classes!r:.200}")
