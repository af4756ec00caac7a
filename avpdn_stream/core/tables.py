"""Tables. In a CSV file, text stays text when a spreadsheet opens it."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from avpdn_stream.core.files import printable

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def as_text(text: str) -> str:
    text = printable(text)
    return f"'{text}" if text.lstrip(" '").startswith(_STARTS_A_FORMULA) else text


def from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and as_text(cell) != cell else cell


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Lays the rows out in columns for a terminal."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # Excel needs the BOM.
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows([as_text(c) if isinstance(c, str) else c for c in row] for row in rows)
