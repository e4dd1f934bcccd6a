import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from overparam.cli._groups import with_option_groups
from typer.testing import CliRunner

from overparam import read_table
from overparam.cli._table_options import TableOptions
from overparam.splits import label_duplicates
from overparam.store import write_csv

DATA = """id,site,a,b,spare,y
s1,north,1,10,,0.5
s2,south,2,NA,,1.5
s3,north,6,30,,2.5
s4,east,1,10,,3.5
s5,west,5,90,,
"""


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("data.csv", DATA)


def save(name, content):
    Path(name).write_text(content, encoding="utf-8")
    return name


def test_the_description_accounts_for_every_column_and_row():
    table = read_table("data.csv", "y", index="id", missing="drop")
    assert str(table).splitlines() == [
        "File:     data.csv, 3 rows",
        "Target:   y",
        "Features: a, b",
        "Index:    id",
        "Ignored:  site (text; one_hot= encodes it); spare (empty)",
        "Note:     Dropped 2 rows (3, 6): row 3, column 'b' has a missing value.",
        "Note:     1 row with the features of an earlier row.",
    ]
    assert table.to_frame().loc["s3"].tolist() == [6, 30, 2.5]
    assert_array_equal(table.groups, [0, 1, 0])


@pytest.mark.parametrize(("missing", "value"), [("mean", 50 / 3), ("median", 10)])
def test_features_are_imputed_and_targets_never(missing, value):
    table = read_table("data.csv", "y", missing=missing)
    assert_allclose(table.X[:, 1], [10, value, 30, 10])
    assert "Imputed 1 cell" in str(table)


def test_a_test_file_follows_the_training_file():
    train = read_table("data.csv", "y", one_hot="site", missing="median", last_row=5)
    assert train.feature_names == ("a", "b", "site=east", "site=north", "site=south")
    assert_array_equal(train.frozen, [0, 0, 1, 1, 1])
    rows = "7;south;;3;0\n8;mars;500;4;0\n" * 3
    test = train.read_matching(save("test.csv", "Y;Site;b;a;new\n" + rows))
    assert_array_equal(test.X, [[3, 10, 0, 0, 1], [4, 500, 0, 0, 0]] * 3)
    assert test.feature_names == train.feature_names
    assert "'mars'" in str(test)
    with pytest.raises(ValueError, match=r"short.csv: There is no column 'b'"):
        train.read_matching(save("short.csv", "y,site,a\n1,north,2\n"))


def test_unnamed_training_and_test_files_with_their_target_files():
    train = read_table(save("X.txt", "1 2\n3 5\n4 1\n"), target_file=save("y.txt", "7\n8\n9\n"))
    test = train.read_matching(save("Xt.txt", "6 1\n2 2\n"), save("yt.txt", "0.5\n4\n"))
    assert (train.y.tolist(), test.y.tolist()) == ([7, 8, 9], [0.5, 4])
    with pytest.raises(ValueError, match="3 numbered columns"):
        train.read_matching(save("wide.txt", "6 1 3\n2 2 1\n"), "yt.txt")


def test_a_target_file_is_matched_by_labels():
    features = save("X.csv", "id,a\np,1\nq,2\nr,4\n")
    targets = save("y.csv", "id,y,z\nr,30,0\np,10,0\nq,20,0\n")
    table = read_table(features, "y", target_file=targets)
    assert (table.y.tolist(), table.feature_names) == ([10, 20, 30], ("a",))
    with pytest.raises(ValueError, match="target=, from: y, z"):
        read_table(features, target_file=targets)
    table = read_table(features, target_file=save("y.csv", "id,y\nr,30\np,10\nx,20\n"))
    assert table.y.tolist() == [10, 30]


def test_a_target_file_with_decimal_commas_is_not_split():
    features = save("X.csv", "a;b\n1,5;2\n2,5;3\n4;1\n")
    targets = save("y.csv", "y\n85,3\n88,15\n90,2\n")
    assert read_table(features, target_file=targets).y.tolist() == [85.3, 88.15, 90.2]


def test_groups_and_duplicates_are_joined():
    table = read_table("data.csv", "y", groups="site", drop="b", missing="drop")
    assert_array_equal(table.groups, [0, 1, 0, 0])


def test_suspicious_features_are_pointed_out():
    rows = "".join(f"{i},{i * i},{7 - i},{i * i}\n" for i in range(1, 7))
    notes = read_table(save("t.csv", "no,copy,x,y\n" + rows), "y").description.notes
    assert [note.split(";")[0] for note in notes] == [
        "The feature copy equals the target",
    ]


def test_scales_of_constant_and_extreme_columns():
    table = read_table(save("t.csv", "a,b,c,y\n0.1,1e200,1,1\n0.1,3e200,2,2\n0.1,2e200,6,0\n"), "y")
    assert_allclose(table.scales, [1, 1e200 * np.std([1, 3, 2]), np.std([1, 2, 6])])
    assert table.deviations[0] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "target="),
        ({"target": "y", "drop": "Y"}, "both target= and drop="),
        ({"target": "y", "groups": "id,site"}, "name one"),
        ({"target": "spare", "missing": "drop"}, "Every row has a gap"),
        ({"target": "y", "missing": "zero"}, "missing="),
        ({"target": "y", "separator": "::"}, "separator="),
        ({"target": "y", "encoding": "klingon"}, "encoding="),
        ({"target": "y", "header_row": 3, "first_row": 2}, "first_row="),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        read_table("data.csv", **options)


def test_command_line_options():
    def command(data: TableOptions):
        table = data.load()
        print(data.scales(table).tolist(), len(data.load_test(table).y))

    app = typer.Typer()
    app.command()(with_option_groups(command))
    arguments = "data.csv --target y --drop b --missing drop --no-scale --test data.csv"
    result = CliRunner().invoke(app, arguments)
    assert result.stdout == "[1.0] 4\n"
    assert "b (dropped)" in result.stderr


@given(
    arrays(
        float,
        st.tuples(st.integers(1, 12), st.sampled_from([1, 2, 40])),
        elements=st.sampled_from([0.0, -0.0, 1.0]),
    ),
    st.data(),
)
def test_labels_are_the_connected_sets_of_equal_rows_and_groups(X, data):
    groups = data.draw(st.none() | arrays(int, len(X), elements=st.integers(0, 9)))
    linked = (X[:, None] == X).all(axis=2)
    if groups is not None:
        linked |= groups[:, None] == groups
    labels = label_duplicates(np.asfortranarray(X), groups)
    assert_array_equal(labels[:, None] == labels, np.linalg.matrix_power(linked, len(X)))


def test_written_text_is_no_formula_and_numbers_keep_their_digits():
    names = ["=1+1", "@x", " +a", "-2.5", "ℓ∞", "a\r=b"]
    write_csv(pd.DataFrame({"-name": names, "value": -1 / 3}), "out.csv")
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'-name", "value"]
    assert [row[0] for row in rows] == ["'=1+1", "'@x", "' +a", "-2.5", "ℓ∞", "a\r=b"]
    assert {float(row[1]) for row in rows} == {-1 / 3}


def test_what_cannot_fit_in_memory_is_refused(monkeypatch):
    monkeypatch.setattr("overparam._memory.available_memory", lambda: 10**8)
    with Path("huge.csv").open("wb") as file:
        file.truncate(10**9)
    with pytest.raises(MemoryError, match=r"huge.csv needs about 2.0 GB"):
        read_table("huge.csv", "y")
    rows = "".join(f"s{i},{i % 7},{i % 5}\n" for i in range(5000))
    with pytest.raises(MemoryError, match="5,000 levels of 'id'"):
        read_table(save("ids.csv", "id,x,y\n" + rows), "y", one_hot="id")


def test_a_flaw_far_down_a_long_file_is_found():
    rows = [f"é{i};{i},5;{i % 7}" for i in range(100_000)]
    rows[95_000] = "late;1.5;3"
    with pytest.raises(ValueError, match=r"row 95002, column 'x' has '1.5'"):
        read_table(save("long.csv", "\n".join(["id;x;y", *rows])), "y", missing="drop")


@pytest.mark.parametrize("name", ["long.csv", "long.parquet"])
def test_long_identifiers_stay_apart(name):
    frame = pd.DataFrame({"lot": 2**60 + np.arange(6) // 2, "x": np.arange(6) / 3, "y": 1.5})
    frame.to_csv(name, index=False) if name.endswith("csv") else frame.to_parquet(name)
    assert_array_equal(read_table(name, "y", groups="lot").groups, [0, 0, 1, 1, 2, 2])


def test_levels_keep_their_spelling():
    path = save("levels.csv", "lot,x,y\n1.1,1,2\n1.10,3,4\n01,5,7\n1,2,2\n1.0,4,1\n")
    names = read_table(path, "y", one_hot="LOT").feature_names
    assert names == ("x", "lot=01", "lot=1", "lot=1.1", "lot=1.10")


@pytest.mark.parametrize(
    "targets",
    ["ID,y\n9,30\n4,10\n7,20\n", "y,id\n30,9\n10,4\n20,7\n", "key,y\n9,30\n4,10\n7,20\n"],
)
def test_a_target_file_is_matched_by_numeric_identifiers(targets):
    features = save("X.csv", "a,id\n0.5,4\n2.5,7\n1.5,9\n")
    table = read_table(features, "y", target_file=save("y.csv", targets), index="id")
    assert table.y.tolist() == [10, 20, 30]


def test_a_shuffled_row_counter_is_pointed_out():
    frame = pd.DataFrame(np.random.default_rng(0).random((30, 2)), columns=["x", "y"])
    frame.sample(frac=1, random_state=0).to_csv("shuffled.csv", index_label="no")
    assert "no (an identifier" in str(read_table("shuffled.csv", "y"))


def test_an_unknown_option_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"'sep' is not known.*'separator'"):
        read_table("data.csv", "y", sep=",")
