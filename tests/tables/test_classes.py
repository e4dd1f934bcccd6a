from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from overparam import read_table


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_target(values, name="data.csv"):
    x = np.random.default_rng(len(values)).normal(size=len(values)).round(3)
    pd.DataFrame({"x": x, "y": values}).to_csv(name, index=False)
    return name


@pytest.mark.parametrize(
    ("values", "task", "labels"),
    [
        (["sick", "well"], None, None),
        ([True, False], None, ["True", "False"]),
        (["pass", "fail"], None, None),
        (["AA", "Aa", "aa"], None, None),
        (["low", "high", "3"], None, None),
        (["yes", "yes", "Yes ", "YES", "no", "no", "No"], None, ["yes"] * 4 + ["no"] * 3),
        (["+1", "-1", "1.0"], "classify", ["1", "-1", "1"]),
        (["<50K", ">50K"], "classify", None),
    ],
)
def test_classes_are_the_files_words(values, task, labels):
    table, labels = read_table(with_target(values * 3), "y", task=task), labels or values
    assert table.y.tolist() == table.to_frame()["y"].tolist() == labels * 3
    assert table.classes == tuple(sorted(set(labels)))
    assert f"{labels[0]} ({3 * labels.count(labels[0])})" in str(table)


def test_two_numbers_stay_a_regression_with_a_note():
    table = read_table(with_target([0, 1] * 4), "y")
    assert (table.classes, table.y.dtype) == (None, float)
    assert "task='classify'" in str(table)
    assert "classify" not in str(read_table("data.csv", "y", task="regress"))


@pytest.mark.parametrize(
    ("values", "task", "message"),
    [
        ([1.5, 2.5, "3,5x", 4.5, "oops", 6.5], None, "'3,5x', not a finite number"),
        (["<LOD"] * 7 + [1.5, 2.5], None, "The target is text .*'<LOD'"),
        ([f"sample {k}x" for k in range(8)], None, "8 different values.*name another"),
        (np.arange(8) / 3, "classify", "8 different values.*leave out task="),
        (["a", "b"] * 4, "regress", "The target is text"),
        (["+", "-"] * 4, None, "only the class '\\+'.*'-'"),
        (["a", "b", ""] * 3, None, "row 4, column 'y' has a missing value"),
        (["a", "b"] * 4, "sort", "task='sort' is not known"),
    ],
)
def test_what_is_not_classes_is_named(values, task, message):
    with pytest.raises(ValueError, match=message):
        read_table(with_target(values), "y", task=task)


def test_classes_are_one_target_and_are_never_imputed():
    name = with_target(["a", "b", "?"] * 3)
    assert read_table(name, "y", missing="mean").y.tolist() == ["a", "b"] * 3
    pd.read_csv(name).assign(z=np.arange(9) ** 0.5).to_csv(name, index=False)
    with pytest.raises(ValueError, match="'y' holds classes"):
        read_table(name, ["z", "y"])


def test_test_rows_and_new_rows_have_the_training_classes():
    table = read_table(with_target(["cat", "dog", "fox"] * 2), "y")
    test = table.read_matching(with_target(["FOX", "fox", "dog"], "test.csv"))
    assert (test.y.tolist(), test.classes) == (["fox", "fox", "dog"], table.classes)
    with_target(["dog", "owl", ""], "test.csv")
    with pytest.raises(ValueError, match="row 3 has the class 'owl'"):
        table.read_matching("test.csv")
    np.testing.assert_array_equal(table.schema.read("test.csv").y["y"], [1, -1, np.nan])


def test_classes_of_a_gct_file_come_from_its_names_or_a_second_file():
    names = ["ALL_1", "AML2", "ALL_3_T", "AML-4", "ALL 5", "ALL_6"]
    classes = [name[:3] for name in names]
    genes = pd.DataFrame(np.random.default_rng(0).normal(size=(4, 6)), list("pqrs"), names)
    genes.insert(0, "Description", "a gene")
    Path("g.gct").write_text("#1.2\n4\t6\n" + genes.rename_axis("Name").to_csv(sep="\t"))
    Path("g.cls").write_text("6 2 1\n# ALL AML\n0 1 0 1 0 0\n")
    pd.DataFrame({"sample": names, "kind": classes})[::-1].to_csv("kinds.csv", index=False)
    with pytest.raises(ValueError, match="use target='prefix'"):
        read_table("g.gct", "class")
    for given in ({"target": "prefix"}, {"target_file": "g.cls"}, {"target_file": "kinds.csv"}):
        table = read_table("g.gct", **given)
        assert (table.y.tolist(), table.feature_names) == (classes, tuple("pqrs"))


def test_plinks_unknown_status_is_no_class():
    rows = [f"f{k} {k} 0 0 1 {status} {k % 3} {k % 2}" for k, status in enumerate("1212012")]
    Path("d.raw").write_text("\n".join(["FID IID PAT MAT SEX PHENOTYPE a_A b_C", *rows]))
    table = read_table("d.raw", "PHENOTYPE", task="classify", missing="drop")
    assert "".join(table.y) == "121212"


def test_a_column_that_tells_the_rows_apart_labels_them():
    Path("d.csv").write_text("site,name,x,y\nn,S0,0.5,1\nn,S1,2.5,4\ns,S2,1.5,2\n")
    assert read_table("d.csv", "y").index.tolist() == ["S0", "S1", "S2"]
    assert read_table("d.csv", "y", drop="name").index.tolist() == ["2", "3", "4"]
