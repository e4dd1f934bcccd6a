"""Excel and OpenDocument workbooks."""

import io
from collections.abc import Sequence
from typing import Any

from overparam._options import option
from overparam.tables._cells import Cells, transpose
from overparam.tables._description import abridge
from overparam.tables._format import FileFormat, reading_as, require_table
from overparam.tables._layout import HEAD_ROWS, CellsBuilder, find_layout, sampled_cells
from overparam.tables._numbers import find_notation, number_label

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_BYTES_PER_CELL = 48  # a Python object in two lists


def read_workbook(
    data: bytes, file_format: FileFormat, asked: Sequence[str], labels: Sequence[str]
) -> Cells:
    """Return the table on the named sheet, or on the only sheet with a table of numbers."""
    from python_calamine import load_workbook

    sheets = {}
    with reading_as("a workbook"), load_workbook(io.BytesIO(data)) as book:
        for name in book.sheet_names:
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            require_table(sheet.total_height + 1, sheet.total_width + 1, _BYTES_PER_CELL)
            sheets[name] = sheet.to_python(skip_empty_area=False)
    name = _choose_sheet(sheets, file_format.sheet)
    rows = [[_plain(cell) for cell in row] for row in sheets[name][: file_format.last_row]]
    n_top = (file_format.first_row or file_format.header_row or 0) + HEAD_ROWS
    top = list(enumerate(rows[:n_top], 1))
    head = [
        (number, [cell if isinstance(cell, str) else number_label(cell) for cell in row])
        for number, row in top
    ]
    layout = find_layout(head, file_format, asked)
    # Only numbers that were stored as text say anything about the decimal mark.
    notation = find_notation(sampled_cells(top, layout), file_format.decimal)
    builder = CellsBuilder(layout, notation, len(rows), labels)
    builder.add_rows(enumerate(rows[layout.first_row - 1 :], layout.first_row))
    cells = builder.finish(file_format)
    if sum(map(bool, sheets.values())) > 1:
        cells.notes.append(f"Read the sheet {name!r} of: {abridge(sheets)}.")
    return transpose(cells) if file_format.transpose else cells


def _plain(cell: Any) -> str | float:
    """Keep numbers; dates and truth values are text, as they are in a CSV file."""
    return float(cell) if type(cell) in (float, int) else str(cell)


def _choose_sheet(sheets: dict[str, list[list[Any]]], asked: str | None) -> str:
    if not sheets:
        raise ValueError("The workbook has no sheet; save it again.")
    if asked is not None:
        for name in sheets:
            if name.strip().casefold() == str(asked).strip().casefold():
                return name
        raise ValueError(f"There is no sheet {asked!r}; use one of: {abridge(sheets, 20)}.")
    filled = [name for name, rows in sheets.items() if rows]
    tables = [name for name in filled if _has_numbers(sheets[name])] or filled
    if len(tables) > 1:
        raise ValueError(
            f"Several sheets hold data ({abridge(tables, 20)}); choose one, "
            f"as in {option('sheet', tables[0])}."
        )
    return next(iter(tables or sheets))


def _has_numbers(rows: list[list[Any]]) -> bool:
    return sum(any(type(cell) in (float, int) for cell in row) for row in rows[:HEAD_ROWS]) > 1
