"""Writing a table that is safe to open in a spreadsheet."""

import re
from os import PathLike
from pathlib import Path

import pandas as pd

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"[+-]\d*\.?\d+([eE][+-]?\d+)?")


def write_csv(frame: pd.DataFrame, path: str | PathLike[str]) -> None:
    """Write ``frame`` as CSV, without its index and with every digit of its numbers.

    Text that a spreadsheet would run as a formula gets a leading apostrophe. Text outside ASCII
    brings a byte-order mark, without which Excel garbles it.
    """
    safe = frame.rename(columns=_as_text)
    for position, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            safe.isetitem(position, frame.iloc[:, position].astype(object).map(_as_text))
    # Python quotes a lone carriage return only if the line ending has one.
    text = safe.to_csv(index=False, lineterminator="\r\n")
    Path(path).write_text(text, encoding="utf-8" if text.isascii() else "utf-8-sig", newline="")


def _as_text(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell
