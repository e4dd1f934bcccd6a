"""Tables as CSV that is safe to open in a spreadsheet, and from which they come back exactly."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from overparam.store._files import atomic_path, make_folder

# Text that only looks escaped is escaped too, so that reading can tell the two apart.
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
_SIGNED_NUMBER = re.compile(r"[+-]\d*\.?\d+([eE][+-]?\d+)?")


def csv_text(frame: pd.DataFrame, line_ending: str = "\n") -> str:
    """Return ``frame`` as CSV, without its index and with every digit of its numbers.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    safe = frame.rename(columns=_escaped)
    for position, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            safe.isetitem(position, frame.iloc[:, position].astype(object).map(_escaped))
    # Python quotes a lone carriage return only if the line ending has one.
    text: str = safe.to_csv(index=False, lineterminator="\r\n")
    return text.replace("\r\n", line_ending)


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """Return `csv_text` for a file. Without a byte-order mark, Excel garbles all but ASCII."""
    text = csv_text(frame, "\r\n")
    return text.encode("utf-8" if text.isascii() else "utf-8-sig", errors="replace")


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    """Write one table atomically, and make its folder if need be."""
    make_folder(path.parent)
    with atomic_path(path) as temporary:
        temporary.write_bytes(csv_bytes(frame))


def layout_of(frame: pd.DataFrame) -> dict[str, Any]:
    """Return what `read_csv` needs to know about a table."""
    columns = {str(name): str(dtype) for name, dtype in frame.dtypes.items()}
    return {"rows": len(frame), "columns": columns}


def read_csv(path: Path, layout: dict[str, Any] | None) -> pd.DataFrame:
    """Return a table that `csv_bytes` made. Without its layout, the types are inferred."""
    try:
        if layout is None:
            inferred = pd.read_csv(path, keep_default_na=False, na_values=[""])
            layout = layout_of(inferred.rename(columns=_unescaped))
        converters = {_escaped(name): _converter(kind) for name, kind in layout["columns"].items()}
        table = pd.read_csv(path, usecols=list(converters), converters=converters, na_filter=False)
        if len(table) != layout["rows"]:
            raise ValueError(f"it has {len(table)} rows and had {layout['rows']}")
        return table.rename(columns=_unescaped).astype(layout["columns"])
    except (ValueError, TypeError, OverflowError, FileNotFoundError) as error:
        reason = "it is gone" if isinstance(error, FileNotFoundError) else str(error).strip()
        raise ValueError(
            f"{path} has changed since it was saved ({reason}); restore it, or delete it and "
            "repeat the run that saved it."
        ) from None


def read_header(path: Path) -> list[str]:
    """Return the column names in a file; none if it is absent or is no table."""
    with suppress(OSError, ValueError):
        return list(map(_unescaped, pd.read_csv(path, nrows=0, encoding_errors="replace")))
    return []


def _escaped(cell: Any) -> Any:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def _unescaped(cell: Any) -> Any:
    return cell[1:] if isinstance(cell, str) and cell and _escaped(cell[1:]) == cell else cell


def _converter(dtype: str) -> Callable[[str], object]:
    # Python's own parser returns every digit, and an empty cell of text stays "".
    if dtype.lower().startswith("float"):
        return lambda cell: float(cell or "nan")
    if dtype.startswith("Int"):
        return lambda cell: int(cell) if cell else None
    return (lambda cell: cell.lower() == "true") if dtype == "bool" else _unescaped
