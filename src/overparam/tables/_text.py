"""CSV, TSV and whitespace-separated text."""

import csv
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain, compress, islice
from pathlib import Path

import numpy as np

from overparam.tables._blocks import BlockParser, Parsed
from overparam.tables._body import Record
from overparam.tables._cells import Cells
from overparam.tables._format import FileFormat
from overparam.tables._grid import Grid, sampled_cells
from overparam.tables._layout import HEAD_ROWS, find_layout
from overparam.tables._lines import Block, read_blocks
from overparam.tables._numbers import could_be_number, find_notation
from overparam.tables._separator import find_separator, refuse_split_decimals

_HEAD_CHARACTERS = 2**16
_MAX_THREADS = 4


def read_text(path: Path, file_format: FileFormat, labels: Sequence[str]) -> Cells:
    """Return the table in a text file; the columns named in ``labels`` keep their spelling."""
    blocks = [
        block.within(1, file_format.last_row) for block in read_blocks(path, file_format.encoding)
    ]
    start = file_format.first_row or (file_format.header_row or 0) + 1
    top = _top_lines(blocks, start)
    given = file_format.delimiter
    separator = given or find_separator(top[start - 1 :])
    head = list(_records(top, 1, separator))
    layout = find_layout(head, file_format)
    notation = find_notation(sampled_cells(head, layout), file_format.decimal, separator)
    if not given and separator == ",":
        refuse_split_decimals(top[layout.first_row - 1 :], layout.header)

    blocks = [part for block in blocks if (part := block.within(layout.first_row, None)).numbers]
    grid = Grid(layout, notation, sum(len(block.numbers) for block in blocks), labels)
    _fill(grid, blocks, separator)
    table = grid.finish(file_format)
    table.separator = separator if notation.decimal == "," else None
    return table


def _top_lines(blocks: list[Block], start: int) -> list[str]:
    """Return lines that reach well into the data without costing much to split."""
    lines = (line[:-1] for block in blocks for line in block.lines())
    top, size = list(islice(lines, start - 1)), 0
    for line in islice(lines, HEAD_ROWS):
        top.append(line)
        if (size := size + len(line)) > _HEAD_CHARACTERS:
            break
    return top + list(islice(lines, 10))


def _records(lines: Iterable[str], first: int, separator: str) -> Iterator[Record]:
    """Yield the cells of each row with the number of its first line."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    ended = (line if line.endswith("\n") else f"{line}\n" for line in lines)
    reader = csv.reader(ended, delimiter=separator, skipinitialspace=True)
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
            "or give --separator."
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


def _fill(grid: Grid, blocks: list[Block], separator: str) -> None:
    """Add the rows of data: in blocks where they are regular, and else one by one."""
    lines, first = chain.from_iterable(map(Block.lines, blocks)), grid.layout.first_row
    if not blocks or any(map(Block.has_open_quote, blocks)):
        # A quoted cell may span lines, and then lines cannot be taken in blocks.
        grid.add_rows(_records(lines, first, separator))
        return
    wordy = grid.wordy_columns(next(_records(lines, first, separator))[1])
    parser = BlockParser(separator, grid.notation.decimal, grid.layout.width, wordy)

    def parse(block: Block) -> Parsed | None:
        # This is the parser of the moment, which knows the words that earlier blocks held.
        return parser(block.data, len(block.numbers))

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as pool:
        results = pool.map(parse, blocks) if len(blocks) > 1 else map(parse, blocks)
        for block, parsed in zip(blocks, results, strict=True):
            if parsed is not None:
                grid.add_block(np.arange(block.numbers.start, block.numbers.stop), *parsed)
            else:
                _add_irregular(grid, block, parser)
                parser = replace(parser, wordy=wordy | set(grid.texts))


def _add_irregular(grid: Grid, block: Block, parser: BlockParser) -> None:
    """Add a block without its blank rows, or failing that row by row."""
    lines, blank = list(io.BytesIO(block.data)), f"{parser.separator} \n".encode()
    filled = np.array([bool(line.strip(blank)) for line in lines])
    if filled.any() and (parsed := parser(b"".join(compress(lines, filled)), int(filled.sum()))):
        grid.add_block(block.numbers.start + np.flatnonzero(filled), *parsed)
        grid.blank_rows += (block.numbers.start + np.flatnonzero(~filled)).tolist()
    else:
        grid.add_rows(_records(block.lines(), block.numbers.start, parser.separator))
