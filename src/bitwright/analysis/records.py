"""Results as flat rows, for data frames and CSV."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

from bitwright.tables import printable

Record = dict[str, Any]


def flattened(values: Mapping[str, Any], prefix: str = "") -> Record:
    """Nested keys are joined by dots. Lists of measurements and of records are left to JSON."""
    record: Record = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            record |= flattened(value, f"{prefix}{key}.")
        elif not isinstance(value, list | tuple):
            record[prefix + key] = value
        elif all(isinstance(item, int | str) for item in value):
            record[prefix + key] = (" x " if key == "shape" else "; ").join(map(str, value))
    return record


def csv_text(records: Sequence[Record]) -> str:
    columns = list(dict.fromkeys(key for record in records for key in record))
    stream = io.StringIO()
    # All text is quoted, since some spreadsheets also split cells at semicolons.
    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(map(_inert, columns))
    writer.writerows([_inert(record.get(key)) for key in columns] for record in records)
    return stream.getvalue()


def _inert(cell: Any) -> Any:
    """An apostrophe keeps a spreadsheet from taking text for a formula."""
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
