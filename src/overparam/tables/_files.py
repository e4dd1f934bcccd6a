"""Choosing the reader for a file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from overparam._memory import require_memory
from overparam.tables._cells import Cells
from overparam.tables._failures import SMALLER_FILE
from overparam.tables._format import FileFormat
from overparam.tables._text import read_text
from overparam.tables._transpose import transpose
from overparam.tables._variables import LOADERS, read_variables
from overparam.tables._workbook import WORKBOOKS, read_workbook

_WORKBOOK_EXPANSION = 8  # cells are zipped on disk, and Python objects in memory
_PICKLES = (".pkl", ".pickle", ".joblib", ".pt", ".pth")


def read_cells(
    path: Path, file_format: FileFormat, asked: Sequence[str], labels: Sequence[str] = ()
) -> Cells:
    """Return the file's table with a row for each sample.

    ``asked`` are the names that users gave, and ``labels`` those of columns that hold labels.
    """
    if not path.exists() or path.is_dir():
        problem = "is a folder" if path.exists() else "does not exist"
        error = IsADirectoryError if path.exists() else FileNotFoundError
        raise error(f"{path} {problem}; give the path of a data file.")
    suffix = path.suffix.lower()
    if suffix in _PICKLES:
        raise ValueError("Loading a pickle can run any code; save the data as CSV, npz or Parquet.")
    expansion = _WORKBOOK_EXPANSION if suffix in WORKBOOKS else 2
    require_memory(expansion * path.stat().st_size, f"Reading {path.name}", SMALLER_FILE)
    if suffix in LOADERS:
        return read_variables(path, file_format, asked)
    cells = (read_workbook if suffix in WORKBOOKS else read_text)(path, file_format, labels)
    return transpose(cells) if file_format.transpose else cells


def read_rows(path: str | PathLike[str]) -> list[tuple[str, ...]]:
    """Return every row of a small file as text, with a header as a row like any other."""
    path = Path(path)
    with naming_the_file(path):
        cells = read_cells(path, FileFormat(header_row=0), asked=())
    return list(zip(*map(cells.labels, range(len(cells.names))), strict=True))


@contextmanager
def naming_the_file(path: Path) -> Iterator[None]:
    """Put the file's name before the message of a ValueError."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None
