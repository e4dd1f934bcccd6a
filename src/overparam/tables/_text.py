"""CSV, TSV and whitespace-separated text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from overparam._options import option
from overparam.tables._cells import Cells
from overparam.tables._format import FileFormat, require_table
from overparam.tables._layout import (
    COMMENT,
    HEAD_ROWS,
    CellsBuilder,
    Record,
    find_layout,
    sampled_cells,
)
from overparam.tables._numbers import MISSING, could_be_number, find_notation, is_missing

# In order of preference, since Windows-1252 decodes almost any bytes, and so does UTF-16.
_ENCODINGS = ["ascii", "utf_8", "utf_32", "utf_16", "cp1252", "utf_16_le", "utf_16_be"]
# Names and numbers look far messier than prose (0.2), but not like zero bytes (4).
_MOST_MESS = 2.0

_SEPARATORS = "\t;,| "  # in order of preference
_SNIFFED_LINES = 10
_SNIFFED_CELLS = 12
_HEAD_BYTES = 2**16  # of the top rows; those of a wide table are slow to split
_LEAST_HEAD_ROWS = 10
_LAST_COMMENTS = 10  # of those at the top of a file, so many may be its header

# pandas reads a block at a time, which bounds its memory. It pays for each column of each block,
# so a wide table gets larger blocks.
_BLOCK_BYTES = 2**22
_BLOCK_BYTES_PER_COLUMN = 2**13
_PANDAS_BYTES_PER_CELL = 48  # its text, its place in that text, and two copies of its number
_MISSING = sorted({*MISSING, *map(str.upper, MISSING), "NaN"})
# Before 3.1, pandas drops digits unless it is told not to.
_EVERY_DIGIT: dict[str, Any] = (
    {"float_precision": "round_trip"} if pd.__version__.startswith("3.0.") else {}
)


def as_utf8(data: bytes, encoding: str | None) -> bytes:
    """Return a file's text in UTF-8, with a line feed after each line."""
    from charset_normalizer import from_bytes

    if encoding is None:
        readings = from_bytes(
            data, threshold=_MOST_MESS, cp_isolation=_ENCODINGS, preemptive_behaviour=False
        )
        text = str(min(readings, key=lambda found: _ENCODINGS.index(found.encoding), default="\0"))
    else:
        try:
            text = data.decode(encoding)
        except UnicodeError:
            raise ValueError(
                f"The text is not all {encoding}; give its encoding with {option('encoding')}, "
                "or leave that out."
            ) from None
    # DOS programs end a file with Ctrl-Z.
    data = text.removeprefix("\ufeff").rstrip("\x1a").encode(errors="replace")
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    zero = data.find(0)
    if zero >= 0 and (row := data.count(b"\n", 0, zero) + 1) > 1:
        raise ValueError(f"Row {row} has a zero byte; save the file again.")
    if zero >= 0 or (b"\n" not in data and not data.isascii()):
        raise ValueError(
            "This is not text in UTF-8, UTF-16 or Windows-1252; give the file the extension of "
            f"its format, give {option('encoding')} if it is other text, or save it as CSV."
        )
    if not data:
        raise ValueError("The file is empty; give a file with rows of numbers.")
    return data if data.endswith(b"\n") else data + b"\n"


def read_text(
    text: bytes, file_format: FileFormat, asked: Sequence[str] = (), labels: Sequence[str] = ()
) -> Cells:
    """Return the table in the result of `as_utf8`; columns in ``labels`` keep their spelling."""
    if file_format.last_row is not None:
        text = text[: _offset(text, file_format.last_row + 1)]
    start = file_format.first_row or (file_format.header_row or 0) + 1
    # Lines that are surely above the header are never split: prose may leave a quote open.
    if file_format.header_row is None:
        n_above = max(
            min(_count_comments(text), start if file_format.first_row else len(text))
            - _LAST_COMMENTS,
            0,
        )
    else:
        n_above = (file_format.header_row or start) - 1
    top = _top_lines(text, max(start - 1, n_above))
    separator = file_format.delimiter or _find_separator(top[max(start - 1, n_above) :])
    head = list(_records(top[n_above:], n_above + 1, separator))
    above = [number for number, line in enumerate(top[:n_above], 1) if line.strip()]
    layout = find_layout(head, file_format, asked, above)
    if file_format.delimiter is None:
        _refuse_split_decimals(top[layout.first_row - 1 :], separator, layout.header)
    notation = find_notation(sampled_cells(head, layout), file_format.decimal, separator)

    position, number = _offset(text, layout.first_row), layout.first_row
    builder = CellsBuilder(layout, notation, text.count(b"\n", position), labels)
    size = max(_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN * layout.width)
    while position < len(text):
        end = text.find(b"\n", position + size) + 1 or len(text)
        if not (n_lines := _add_block(builder, text[position:end], number, separator)):
            builder.add_rows(_records(_lines(text, position), number, separator))
            break
        position, number = end, number + n_lines
    cells = builder.finish(file_format)
    cells.separator = separator if notation.decimal == "," else None
    return cells


def _lines(text: bytes, position: int = 0) -> Iterator[str]:
    """Yield the lines from a byte on, without their line feeds."""
    file = io.BytesIO(text)
    file.seek(position)
    return (line[:-1].decode() for line in file)


def _offset(text: bytes, row: int) -> int:
    """Return the byte at which a row starts."""
    return sum(map(len, islice(io.BytesIO(text), min(row - 1, len(text)))))


def _count_comments(text: bytes) -> int:
    """Return the number of the last line in the run of comments at the top."""
    last = 0
    for number, line in enumerate(_lines(text), 1):
        if COMMENT.match(line):
            last = number
        elif line.strip():
            break
    return last


def _top_lines(text: bytes, n_skipped: int) -> list[str]:
    """Return lines that reach well past the skipped ones without costing much to split."""
    lines = _lines(text)
    top, size = list(islice(lines, min(n_skipped, len(text)))), 0
    for line in islice(lines, HEAD_ROWS):
        top.append(line)
        if (size := size + len(line)) > _HEAD_BYTES:
            break
    return top + list(islice(lines, _LEAST_HEAD_ROWS))


def _find_separator(lines: list[str]) -> str:
    """Return the separator that sets most numbers apart in the later lines, and most evenly."""
    lines = [line.strip(" ") for line in lines if line.strip(_SEPARATORS)]
    lines = [line for line in lines if not COMMENT.match(line)] or lines
    # A quoted cell is one cell, and a number if it looks like one.
    sample = [
        re.sub(r'"[^"]*"', lambda cell: "0" if could_be_number(cell[0][1:-1]) else "w", line)
        for line in lines[len(lines) // 2 :][-_SNIFFED_LINES:]
    ]
    scores: dict[str, tuple[float, float]] = {}
    for separator in _SEPARATORS:
        mark = None if separator == " " else separator
        widths = [line.count(mark) + 1 if mark else len(line.split()) for line in sample]
        if not sample or 2 * widths.count(1) > len(sample):
            continue
        cells = [cell.strip() for line in sample for cell in _first_cells(line, mark)]
        is_value = [could_be_number(cell) or is_missing(cell) for cell in cells]
        # Labels hold spaces too, so these must explain every cell, or be all that there is.
        if mark is None and not all(is_value) and any(share for share, _ in scores.values()):
            continue
        evenness = max(Counter(widths).values()) / len(sample)
        sizes = [len(cell) + 1 for cell in cells]
        scores[separator] = (evenness * np.dot(sizes, is_value) / sum(sizes), evenness)
    # With one column, any separator will do that no cell contains.
    return max(scores, key=scores.__getitem__, default="\t")


def _first_cells(line: str, separator: str | None) -> list[str]:
    return line.split(separator, _SNIFFED_CELLS)[:_SNIFFED_CELLS]


def _refuse_split_decimals(lines: list[str], separator: str, header: list[str] | None) -> None:
    """Stop if commas could just as well separate columns as mark decimals."""
    lines = [line for line in lines[:_SNIFFED_LINES] if line.strip()]
    if separator not in ", " or len({line.count(",") for line in lines}) != 1:
        return
    rows = [_first_cells(line, None) for line in lines]
    if "," not in lines[0] or not all(could_be_number(cell) for cells in rows for cell in cells):
        return
    one_name = header is not None and len(header) == 2 and not header[0]
    counted = [cells[0].split(",")[0] for cells in rows[:3]] in (["0", "1", "2"], ["1", "2", "3"])
    if all(len(cells) > 1 for cells in rows) or (one_name and not counted):
        raise ValueError(
            f"The commas in {' '.join(rows[0][:3])!r} may separate columns or mark decimals; use "
            f"{option('separator', ',')} for the first or {option('separator', 'space')} "
            "for the second."
        )


def _add_block(builder: CellsBuilder, block: bytes, first: int, separator: str) -> int:
    """Add whole lines through pandas and return their number, or 0 if it cannot tell their rows.

    That is so where a row is too long, or a quoted cell spans lines.
    """
    layout = builder.layout
    if not separator.isascii() or separator == builder.notation.decimal:
        return 0
    n_lines = block.count(b"\n")
    require_table(n_lines, layout.width, _PANDAS_BYTES_PER_CELL)
    try:
        frame = pd.read_csv(
            # A row of zeros sets the width, and keeps truth values from losing their spelling.
            io.BytesIO((separator.join("0" * layout.width) + "\n").encode() + block),
            header=None,
            sep=r"\s+" if separator == " " else separator,
            decimal=builder.notation.decimal,
            converters=dict.fromkeys(builder.verbatim, str),
            na_values=_MISSING,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
            **_EVERY_DIGIT,
        )
    except (pd.errors.ParserError, OverflowError):
        return 0
    if frame.shape != (1 + n_lines, layout.width):
        return 0
    unparsed = {}
    for column, dtype in enumerate(frame.dtypes.tolist()):
        if dtype.kind not in "fiu":
            unparsed[column] = frame[column].astype(str).to_numpy(object, na_value="")[1:].copy()
            frame[column] = np.nan
    values, numbers = frame.to_numpy(np.float64)[1:], np.arange(first, first + n_lines)

    # pandas pads blank lines, comments and short rows, so rows that end in a gap are looked at.
    last = layout.least_width - 1
    ends_in_gap = unparsed[last] == "" if last in unparsed else np.isnan(values[:, last])
    if ends_in_gap.any():
        rows, lines = np.flatnonzero(ends_in_gap).tolist(), block.decode().split("\n")
        records = _records((lines[row] for row in rows), first, separator)
        is_data = np.ones(n_lines, dtype=bool)
        is_data[rows] = [
            builder.is_data(first + row, cells)
            for row, (_, cells) in zip(rows, records, strict=True)
        ]
        values, numbers = values[is_data], numbers[is_data]
        unparsed = {column: texts[is_data] for column, texts in unparsed.items()}
    builder.add_block(numbers, values, unparsed)
    return n_lines


def _records(lines: Iterable[str], first: int, separator: str) -> Iterator[Record]:
    """Yield the cells of each row with the number of its first line."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True)
    number = first
    try:
        for cells in reader:
            if first + reader.line_num > number + 1:
                _refuse_swallowed_rows(cells, number, separator)
            yield number, cells
            number = first + reader.line_num
    except csv.Error as error:
        raise ValueError(
            f"Row {number} cannot be split into cells ({error}); close its quotation marks, "
            f"or give {option('separator')}"
        ) from None


def _refuse_swallowed_rows(cells: list[str], number: int, separator: str) -> None:
    """Stop if a quoted cell that spans lines holds data, as it does between two ditto marks."""
    for cell in cells:
        if "\n" in cell and cell.count(separator) >= len(cells) - 1:
            parts = [part for part in cell.replace("\n", separator).split(separator) if part]
            if 2 * sum(map(could_be_number, parts)) >= max(len(parts), 3):
                raise ValueError(
                    f"A quotation mark in row {number} opens a cell that takes in the next rows; "
                    "close or remove it."
                )
