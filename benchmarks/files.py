"""Reading a table with nothing but its target named, against pandas told everything."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Row, best_time, overhead
from overparam import read_table


def _write(
    path: Path, n_rows: int, n_columns: int, separator: str, decimal: str, digits: int
) -> None:
    rng = np.random.default_rng(0)
    # Drawing from a stock of numbers makes the file quick to write.
    stock = [f"{value:.{digits}f}".replace(".", decimal) for value in rng.normal(size=100_000)]
    cells = np.array(stock, dtype=object)[rng.integers(len(stock), size=(n_rows, n_columns))]
    with path.open("w") as file:
        print("id", "y", *(f"x{j}" for j in range(1, n_columns)), sep=separator, file=file)
        for number, row in enumerate(cells):
            file.write(f"s{number}{separator}{separator.join(row)}\n")


def _compare(
    n_rows: int, n_columns: int, separator: str = ",", decimal: str = ".", digits: int = 6
) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        _write(path, n_rows, n_columns, separator, decimal, digits)

        def with_pandas() -> np.ndarray:
            # Reading in one piece is the faster way for a wide file.
            options = {"sep": separator, "decimal": decimal, "low_memory": n_columns < 100}
            return pd.read_csv(path, index_col=0, **options).to_numpy()

        ours, theirs = best_time(lambda: read_table(path, "y")), best_time(with_pandas)
    notation = "CSV" if decimal == "." else "semicolons and decimal commas"
    return overhead(
        f"Read {n_rows:,} x {n_columns:,} ({notation}, {digits} decimals, text IDs) against pandas",
        ours,
        theirs,
        2,
    )


def bench_wide() -> Iterator[Row]:
    yield _compare(500, 50_000)


def bench_other_shapes() -> Iterator[Row]:
    yield _compare(200, 6_000, ";", ",")
    yield _compare(200, 20_000, digits=16)
    yield _compare(200_000, 20)
    yield _compare(60, 400)
