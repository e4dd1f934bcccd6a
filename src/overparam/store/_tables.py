"""Tables saved as CSV beside a JSON record, from which they come back exactly."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import pandas as pd

from overparam.store._csv import write_csv
from overparam.store._files import atomic_path, write_json


def write_tables(path: Path, record: dict[str, Any], tables: Mapping[str, pd.DataFrame]) -> None:
    """Write each table under its name, and ``record`` with their layouts to ``path``."""
    layouts = {
        name: {"rows": len(frame), "columns": frame.dtypes.astype(str).to_dict()}
        for name, frame in tables.items()
    }
    with ExitStack() as renames:
        for name, frame in tables.items():
            write_csv(frame, renames.enter_context(atomic_path(path.with_name(name))))
        # The record lands first, so that a table is never left without the proof that it is ours.
        write_json(path, record | {"tables": layouts}, indent=2)


def refuse_loss(
    folder: Path, stored: dict[str, Any], tables: Mapping[str, pd.DataFrame], remedy: str
) -> None:
    """Raise ValueError if ``tables`` lack rows or columns of the files of the ``stored`` record."""
    for name, saved in stored["tables"].items():
        coming = tables.get(name, pd.DataFrame())
        if saved["rows"] > len(coming):
            raise ValueError(f"{folder / name} has rows that would be lost; {remedy}.")
        if added := [key for key in _header(folder / name) if key not in coming.columns]:
            raise ValueError(
                f"{folder / name} has a column {added[0]!r} that would be lost; {remedy}."
            )


def check_version(path: Path, record: dict[str, Any], version: int) -> None:
    """Raise ValueError unless the record from ``path`` has the format version that we read."""
    if record.get("format_version") != version:
        raise ValueError(
            f"{path} has format version {record.get('format_version')} and this "
            f"overparam reads version {version}; upgrade overparam."
        )


def read_saved_table(path: Path, rows: int, columns: dict[str, str]) -> pd.DataFrame:
    """Return a table, given its layout from the record."""
    converters = {name: _converter(dtype) for name, dtype in columns.items()}
    try:
        table = pd.read_csv(path, usecols=list(columns), converters=converters, na_filter=False)
        if len(table) != rows:
            raise ValueError(f"it has {len(table)} rows and had {rows}")
        return table.astype(columns)
    except ValueError as error:
        raise ValueError(
            f"{path} has changed since it was saved ({error}); restore it, or run the sweep again."
        ) from None


def _header(path: Path) -> list[str]:
    with suppress(FileNotFoundError, pd.errors.EmptyDataError):
        return list(pd.read_csv(path, nrows=0, encoding_errors="replace"))
    return []


def _converter(dtype: str) -> Callable[[str], object]:
    # Python's own parser returns every digit, and an empty cell of text stays "".
    if dtype.startswith("float"):
        return lambda cell: float(cell or "nan")
    return (lambda cell: cell.lower() == "true") if dtype == "bool" else str
