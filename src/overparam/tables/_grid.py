"""Filling a table from the rows of a text file or a sheet."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from overparam._memory import require_memory
from overparam._typing import Array
from overparam.tables._body import Record, sampled_columns
from overparam.tables._cells import UNNAMED, Cells, Texts, loosely
from overparam.tables._description import abridge, count
from overparam.tables._failures import SMALLER_FILE
from overparam.tables._format import FileFormat
from overparam.tables._layout import Layout
from overparam.tables._numbers import Notation, is_missing

_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average|summe|gesamt):?", re.IGNORECASE)


def sampled_cells(head: list[Record], layout: Layout) -> list[tuple[int, str]]:
    """Return some cells of the data, each with its row number."""
    columns = sampled_columns(layout.width)
    rows = [row for row in head if row[0] >= layout.first_row][:60]
    return [(number, cells[at]) for number, cells in rows for at in columns if at < len(cells)]


class Grid:
    """The rows read so far."""

    def __init__(
        self, layout: Layout, notation: Notation, capacity: int, labels: Sequence[str]
    ) -> None:
        job = f"A table of {capacity:,} rows and {layout.width:,} columns"
        require_memory(10 * capacity * layout.width, job, SMALLER_FILE)
        self.layout, self.notation = layout, notation
        self.values = np.empty((capacity, layout.width))
        self.rows = np.empty(capacity, dtype=np.intp)
        self.texts: dict[int, Texts] = {}
        self.length = 0
        self.comments: list[int] = []
        self.blank_rows: list[int] = []
        self.has_index = layout.header is not None and bool(UNNAMED.fullmatch(layout.header[0]))
        # As labels, 1.1 and 1.10 differ, and so do long numbers that round to the same float.
        self.verbatim = {0} if self.has_index else set()
        if wanted := {loosely(part) for name in labels for part in (name, *name.split(","))}:
            names = enumerate(layout.header or ())
            self.verbatim |= {column for column, name in names if loosely(name) in wanted}

    def add_rows(self, rows: Iterable[tuple[int, Sequence[str | float]]]) -> None:
        """Add numbered rows of any cells, except the blank ones and comments."""
        for number, cells in rows:
            self._add_row(number, cells)

    def _add_row(self, number: int, cells: Sequence[str | float]) -> None:
        width = self.layout.width
        if all(isinstance(cell, str) and not cell.strip() for cell in cells):
            self.blank_rows.append(number)
            return
        if len(cells) < self.layout.least_width or any(str(c).strip() for c in cells[width:]):
            if not str(cells[0]).startswith(("#", "%")):
                raise ValueError(
                    f"Row {number} has {count(len(cells), 'field')} where the others have "
                    f"{self.layout.least_width}; correct it, or if the data ends above it, "
                    f"use --last-row {number - 1}."
                )
            self.comments.append(number)
            return
        cells = [*cells[:width], *[""] * (width - len(cells))]
        parse, row = self.notation.parse, self.length
        self.values[row] = [parse(cell) if isinstance(cell, str) else cell for cell in cells]
        for column in {*np.flatnonzero(np.isnan(self.values[row])).tolist(), *self.verbatim}:
            if isinstance(text := cells[column], str) and not is_missing(text):
                self._texts(column)[row] = text
        self.rows[row] = number
        self.length += 1

    def wordy_columns(self, cells: list[str]) -> set[int]:
        """Return the columns to keep as text, judging by one row."""
        cells = cells[: self.layout.width]
        values, gaps = self.notation.parse_all(cells)
        return self.verbatim | set(np.flatnonzero(np.isnan(values) & ~gaps).tolist())

    def add_block(
        self, numbers: NDArray[np.intp], values: Array, unparsed: dict[int, Texts]
    ) -> None:
        """Add the rows with these numbers, which are parsed already but for a few columns."""
        rows = slice(self.length, self.length + len(values))
        self.values[rows] = values
        for column, texts in unparsed.items():
            parsed, gaps = self.notation.parse_all(texts.tolist())
            texts[gaps if column in self.verbatim else gaps | ~np.isnan(parsed)] = None
            self.values[rows, column], self._texts(column)[rows] = parsed, texts
        self.rows[rows] = numbers
        self.length += len(values)

    def _texts(self, column: int) -> Texts:
        if column not in self.texts:
            self.texts[column] = np.empty(len(self.values), dtype=object)
        return self.texts[column]

    def finish(self, file_format: FileFormat) -> Cells:
        """Return the table, without blank margins and with its index set apart."""
        n, notes = self.length, self.layout.notes
        if self.comments:
            notes = [*notes, f"Skipped comments in rows {abridge(self.comments)}."]
        if self.notation.decimal == ",":
            notes = [*notes, "The decimal mark is a comma."]
        texts = {column: cells[:n] for column, cells in self.texts.items()}
        cells = Cells(self.values[:n], texts, self.layout.header, self.rows[:n], notes=notes)
        if n == 0:
            raise ValueError("There are no rows of data; check the file.")
        cells.blank_rows = sorted(self.blank_rows)
        if file_format.last_row is None and not file_format.transpose:
            _refuse_summary_row(cells)
        header = cells.header or [""] * self.layout.width
        kept = [column for column, name in enumerate(header) if name or not cells.is_empty(column)]
        if kept and cells.header is None:
            # Columns go by position here, so only the margins may come off.
            kept = list(range(kept[0], kept[-1] + 1))
        return cells.select(kept).without_unnamed_index()


def _refuse_summary_row(cells: Cells) -> None:
    for texts in cells.texts.values():
        label = (texts[-1] or "").strip()
        if _SUMMARY.fullmatch(label) and sum(texts == texts[-1]) == 1:
            last = cells.rows[-1]
            raise ValueError(
                f"Row {last} ({label!r}) looks like a summary of the others; leave it out with "
                f"--last-row {last - 1}, or keep it with --last-row {last}."
            )
