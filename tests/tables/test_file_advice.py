"""What an error about a file advises is followed, in Python and on the command line."""

import ast
import re
import shlex

import numpy as np
import pandas as pd
import pytest

from overparam import read_table
from tests.tables.writers import FRAME, X, in_memory, lines, matlab, y

HEADER, ROWS = [*"abcd", "y"], np.column_stack([X, y]).tolist()
LABELLED = [["", *HEADER], *([label, *row] for label, row in zip("pqrstu", ROWS, strict=True))]
GROUPED = [[f"{value:,}" for value in row] for row in (1000 * X + 5000).astype(int).tolist()]


def csv(*rows, separator=",", encoding="utf-8"):
    return "a.csv", lines(*rows, separator=separator).encode(encoding)


def arrays(**variables):
    return "a.npz", in_memory(lambda file: np.savez(file, **variables))


def two_sheets(file):
    with pd.ExcelWriter(file, engine="openpyxl") as book:
        FRAME.to_excel(book, sheet_name="Run 1")
        FRAME[:3].to_excel(book, sheet_name="Run 2")


CLEAN, WORKBOOK = csv(HEADER, *ROWS), ("a.xlsx", in_memory(two_sheets))

# A file, its target, and the number of rows after each piece of advice in its error.
SPELLED_OUT = {
    "two headers": (csv(list("vwxyz"), HEADER, *ROWS), "last", [None, 6, None]),
    "numeric header": (csv([900, 902, 904, 906, 908], *ROWS), "last", [6, 7]),
    "repeated names": (csv(list("xxxyy"), *ROWS), "last", [6, None]),
    "total": (csv(*LABELLED, ["Total", *np.sum(ROWS, axis=0)]), "y", [6, 7]),
    "footnote": (csv(HEADER, *ROWS, "Source: the laboratory"), "y", [6]),
    "subtitle": (csv(HEADER, "Measured in May", *ROWS), "y", [6]),
    "decimal mark": (csv(list("abcy"), *GROUPED, separator=";"), "y", [6, 6]),
    "split decimals": (csv("1,5 2,5", "3,5 4,25", "2,5 1,5", "7,5 0,5"), "last", [4, 4]),
    "features in rows": (csv(*zip(*LABELLED, strict=True)), "y", [6]),
    "sheets": (WORKBOOK, "y", [6]),
    "tables": (("a.mat", matlab(raw=X, smooth=X[:, :3], y=y)), "y", [6]),
    "turned matrix": (arrays(X=X.T, y=y), "y", [6]),
}
ARGUMENT = re.compile(r"\b([a-z_]+)=('[^']*'|\w+)")
FLAG = re.compile(r'--transpose|--[a-z-]+ (?:"[^"]*"|\w+|[,.])')


@pytest.fixture
def save(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return write


@pytest.mark.parametrize("case", SPELLED_OUT)
def test_arguments_in_an_error_work_as_typed(case, save):
    """None stands for advice that keeps a row of words as data, which is then dropped."""
    file, target, counts = SPELLED_OUT[case]
    with pytest.raises(ValueError, match=ARGUMENT) as refusal:
        read_table(save(*file), target)
    assert "--" not in str(refusal.value)
    for (name, value), count in zip(ARGUMENT.findall(str(refusal.value)), counts, strict=True):
        options = {name: ast.literal_eval(value), "missing": "error" if count else "drop"}
        assert len(read_table(save(*file), target, **options).y) == (count or 6)


@pytest.mark.parametrize("case", SPELLED_OUT)
def test_flags_in_an_error_work_as_typed(case, save, cli):
    file, target, counts = SPELLED_OUT[case]
    command = ["sweep", save(*file), "--target", target, "--repeats", "1", "--json"]
    refusal = cli(*command)
    assert (refusal.status, refusal.out) == (2, "")
    flags = FLAG.findall(" ".join(refusal.err.split()))
    flag, count = next(pair for pair in zip(flags, counts, strict=True) if pair[1])
    result = cli(*command, *shlex.split(flag))
    assert result.status == 0, result.err
    assert f"{file[0]}, {count} rows" in result.err


# A file, the arguments that fail, the advice, and the arguments that follow it.
TO_FILL_IN = [
    (CLEAN, {"separator": "::"}, "use one character", {"separator": ","}),
    (CLEAN, {"decimal": "point"}, r"decimal='\.'", {"decimal": "."}),
    (CLEAN, {"encoding": "ansi-1"}, "encoding='cp1252'", {"encoding": "cp1252"}),
    (CLEAN, {"header_row": 1, "first_row": 1}, ">= 2", {"header_row": 1, "first_row": 2}),
    (CLEAN, {"first_row": 70}, "check the file and any row numbers", {"first_row": 2}),
    (csv("", HEADER, *ROWS), {"header_row": 1}, "with header_row= ", {"header_row": 2}),
    (
        csv("May", HEADER, *ROWS),
        {"header_row": 1},
        "give separator= or header_row=",
        {"header_row": 2},
    ),
    (
        csv(["µg", *HEADER[1:]], *ROWS, encoding="cp1252"),
        {"encoding": "utf-8"},
        "leave that out",
        {},
    ),
    (
        csv(["Ѓорче", *HEADER[1:]], *ROWS, encoding="cp1251"),
        {},
        "name its encoding",
        {"encoding": "cp1251"},
    ),
    (csv(*LABELLED), {"transpose": True}, "leave out transpose=True", {}),
    (csv(*ROWS), {}, "columns go by their position", {"target": 5}),
    (
        csv(["Y_1", *"bcd", "y 1"], *ROWS),
        {"target": "y_1"},
        "'y 1'; spell it out",
        {"target": "y 1"},
    ),
    (WORKBOOK, {"sheet": "Run"}, "use one of: Run 1, Run 2", {"sheet": "Run 1"}),
    (arrays(X=X, y=y), {"variable": "Z"}, r"use one of: X \(6, 4\)", {"variable": "X"}),
    (arrays(X=X, y=y), {"transpose": True}, "leave out transpose=True", {}),
    (arrays(X=X, y=y[:5], z=y), {}, r"those with as many are: z \(6,\)", {"target": "z"}),
    (arrays(X=X, Y=X[:, :2] * 0 + y[:, None]), {"target": "Y.0"}, "'Y.1'", {"target": "Y.1"}),
]


@pytest.mark.parametrize(("file", "wrong", "advice", "right"), TO_FILL_IN)
def test_advice_that_leaves_a_choice(file, wrong, advice, right, save):
    with pytest.raises(ValueError, match=advice):
        read_table(save(*file), **{"target": "y"} | wrong)
    assert read_table(save(*file), **{"target": "y"} | right).y.tolist() == y.tolist()


def test_a_path_that_is_no_file(tmp_path):
    with pytest.raises(IsADirectoryError, match="is a folder; give the path of a data file"):
        read_table(tmp_path, "y")
    with pytest.raises(FileNotFoundError, match="does not exist; give the path of a data file"):
        read_table(tmp_path / "a.csv", "y")
