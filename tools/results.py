"""The measured figures, stored as one CSV file per table in results/. The docs render their tables from these."""

import csv
import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from huwsod.core.files import get_cache_directory, write_file

RESULTS_DIRECTORY = Path(os.environ.get("HUWSOD_RESULTS") or Path(__file__).resolve().parents[1] / "results")


def _read_rows(path: Path) -> list[dict[str, Any]]:
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines())) if path.exists() else []


def store_row(table_name: str, row_name: str, values: Mapping[str, object], row_order: Sequence[str] = ()) -> None:
    """Insert or replace the row `row_name` of a table, and print it."""
    path = RESULTS_DIRECTORY / f"{table_name}.csv"
    cells = {column: f"{value:.1f}" if isinstance(value, float) else value for column, value in values.items()}
    new_row = {"Run": row_name} | cells
    with FileLock(get_cache_directory() / "results.lock"):  # several processes may write to one table
        rows_by_name = {row["Run"]: row for row in [*_read_rows(path), new_row]}
        writer = csv.DictWriter(buffer := io.StringIO(), list(new_row), extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows_by_name[name] for name in row_order or rows_by_name if name in rows_by_name)
        write_file(path, buffer.getvalue())
    print(", ".join(f"{column}: {value}" for column, value in new_row.items()), flush=True)
