from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from overparam import read_table

WAVELENGTHS = [str(w) for w in range(1100, 1124, 2)]
PLANT = "id,site,a,b,y\ns1,01,1.5,10,0.5\ns2,02,2.5,20,1.5\ns3,01,6.5,90,2.5\ns4,True,1.5,40,3.5\n"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, content, encoding="utf-8"):
    Path(name).write_text(content, encoding=encoding)
    return name


@pytest.fixture
def spectra():
    rng = np.random.default_rng(0)
    values = (np.linspace(0.1, 0.9, 12) + 0.01 * rng.normal(size=(20, 12))).round(4)
    frame = pd.DataFrame(values, pd.Index([f"s{k}" for k in range(20)], name="sample"), WAVELENGTHS)
    frame.assign(oil=rng.normal(size=20)).to_csv("train.csv")
    return frame


@pytest.fixture
def plant():
    return read_table(save("plant.csv", PLANT), "y", one_hot="site", index="id").schema


WRITERS = {
    "plain.csv": lambda f, path: f.to_csv(path),
    "bare.csv": lambda f, path: f.to_csv(path, index=False),
    "backwards.csv": lambda f, path: f.iloc[:, ::-1].to_csv(path),
    "floats.csv": lambda f, path: f.rename(columns=float).to_csv(path, index=False),
    "numpy.csv": lambda f, path: np.savetxt(path, [list(map(float, f)), *f.to_numpy()]),
    "extra.tsv": lambda f, path: f.assign(oil=1.5, note="x", t=3.5).to_csv(path, sep="\t"),
    "german.csv": lambda f, path: f.to_csv(path, sep=";", decimal=","),
    "titled.csv": lambda f, path: save(path, "Monday's run\n\n" + f.to_csv()),
    "book.xlsx": lambda f, path: f.rename(columns=int).to_excel(path),
    "frame.parquet": lambda f, path: f.to_parquet(path),
    "headless.csv": lambda f, path: f.to_csv(path, header=False, index=False),
}


@pytest.mark.parametrize("n_rows", [1, 2, 7])
@pytest.mark.parametrize("name", WRITERS)
def test_any_layout_gives_the_same_features(spectra, name, n_rows):
    WRITERS[name](new := spectra[:n_rows], name)
    rows = read_table("train.csv", "oil").schema.read(name)
    assert_array_equal(rows.X, new)
    if name not in ("bare.csv", "floats.csv", "numpy.csv", "headless.csv"):
        assert rows.labels.tolist() == new.index.tolist()
    assert list(rows.y) == ["oil"] * (name == "extra.tsv")


@pytest.mark.parametrize("n_rows", [1, 5])
def test_a_transposed_training_file_takes_new_files_either_way_round(spectra, n_rows):
    pd.read_csv("train.csv", index_col=0).T.rename_axis("nm").to_csv("turned.csv")
    schema, new = read_table("turned.csv", "oil", transpose=True).schema, spectra[:n_rows]
    new.T.rename_axis("nm").to_csv("columns.csv")
    new.to_csv("rows.csv")
    for name in ("columns.csv", "rows.csv"):
        assert_array_equal(schema.read(name).X, new)
        assert schema.read(name).labels.tolist() == new.index.tolist()
    upright = read_table("train.csv", "oil").schema
    with pytest.raises(ValueError, match="use transpose=True"):
        upright.read("columns.csv")
    assert_array_equal(upright.read("columns.csv", transpose=True).X, new)


def test_the_training_rows_numbers_never_skip_new_data():
    text = "a,b,y\nlow,high,none\n1.5,2,3\n4.5,5,7\n7.5,9,9\nend,,\n"
    schema = read_table(save("t.csv", text), "y", header_row=1, first_row=3, last_row=5).schema
    rows = "".join(f"{k}.5,{k * k}\n" for k in range(6))
    for top in ("a,b\n", "a,b\nlow,high\n"):
        assert_array_equal(schema.read(save("n.csv", top + rows)).X[:, 0], np.arange(6) + 0.5)


@pytest.mark.parametrize("given", [{}, {"decimal": ","}])
def test_decimal_commas_settle_a_doubt_but_do_not_misread_points(given):
    schema = read_table(save("t.csv", "a;b;y\n0,5;2;3\n4,5;5;7\n7,5;9;9\n"), "y", **given).schema
    for text in ("a;b\n1,234;5,678\n", "a,b\n1.234,5.678\n"):
        assert_array_equal(schema.read(save("n.csv", text)).X, [[1.234, 5.678]])


def test_levels_survive_other_spellings_and_an_unseen_one_is_marked(plant):
    rows = plant.read(save("n.csv", "b,a,site\n1,2,1\n3,4,2.0\n5,6,TRUE\n7,8,9\n"))
    assert plant.feature_names == ("a", "b", "site=01", "site=02", "site=True")
    assert rows.X.tolist() == [[2, 1, 1, 0, 0], [4, 3, 0, 1, 0], [6, 5, 0, 0, 1], [8, 7, 0, 0, 0]]
    assert rows.unseen["site"].tolist() == [False, False, False, True]
    assert (rows.labels.tolist(), rows.has_labels) == ([2, 3, 4, 5], False)


def test_gaps_and_blank_rows_move_no_row(plant):
    name = save("n.csv", "id,site,a,b,y\n007,01,<LOD,1,\n\n007,,2,3,4\n1.10,02,5,6,7\n\n")
    with pytest.raises(ValueError, match=r"n\.csv: row 2, column 'a' has '<LOD'.*2 rows with gaps"):
        plant.read(name)
    kept = plant.read(name, missing="drop")
    assert np.isnan(kept.X).any(axis=1).tolist() == [True, True, False]
    assert kept.labels.tolist() == ["007", "007", "1.10"]
    assert "Skipped 1 blank row: 3." in kept.notes
    assert_array_equal(kept.y["y"], [np.nan, 4, 7])
    assert_allclose(
        plant.read(name, missing="mean").X[:2], [[3, 1, 1, 0, 0], [2, 3, 0.5, 0.25, 0.25]]
    )
    assert plant.read(name, missing="median").X[0, 0] == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("site,a,bb\n01,1,2\n", "lacks the column 'b'.*among 'bb'"),
        ("site,a,b,b\n01,1,2,3\n", "Several columns are called 'b'"),
        ("u,v,w\n1,2,3\n", "lacks 3 columns 'a', 'b', 'site'"),
        ("site,a,b\n", "no rows of data"),
        ("7,1.5,2.5\n8,3.5,0.5\n", "has no header"),
    ],
)
def test_what_cannot_be_matched_is_named(plant, text, message):
    with pytest.raises(ValueError, match=message):
        plant.read(save("n.csv", text))


def test_other_wavelengths_above_one_row_are_not_taken_for_data(spectra):
    spectra[:1].rename(columns=lambda name: int(name) + 1).to_csv("new.csv", index=False)
    with pytest.raises(ValueError, match=r"lacks 12 columns '1100'.*its columns are '1101'"):
        read_table("train.csv", "oil").schema.read("new.csv")
    np.savez("train.npz", X=spectra, y=np.arange(20.0))
    assert_array_equal(read_table("train.npz", "y").schema.read("new.csv").X, spectra[:1])


def test_a_category_is_no_label():
    text = "site,x,y\n" + "".join(f"{'nsn'[k % 3]},{k * k}.5,{k % 4}\n" for k in range(9))
    rows = read_table(save("t.csv", text), "y").schema.read("t.csv")
    assert rows.labels.tolist() == list(range(2, 11))


def test_one_column_never_stands_for_two():
    schema = read_table(save("t.csv", "t,T,y\n0.5,2,3\n4.5,5,7\n7.5,1,9\n"), "y").schema
    with pytest.raises(ValueError, match="lacks the column 'T'"):
        schema.read(save("n.csv", "t,u\n1,2\n"))


def test_without_a_header_columns_go_by_position_with_or_without_the_target():
    data = np.random.default_rng(0).normal(size=(12, 4)).round(3)
    np.savetxt("t.csv", data, delimiter=",")
    schema = read_table("t.csv", "first").schema
    for rows in (data[:1], data):
        for new, targets in ((rows, ["1"]), (rows[:, 1:], [])):
            np.savetxt("n.csv", new, delimiter=",")
            assert_array_equal(schema.read("n.csv").X, rows[:, 1:])
            assert list(schema.read("n.csv").y) == targets
    assert_array_equal(schema.read(pd.DataFrame(data[:, 1:])).X, data[:, 1:])
    np.savetxt("n.csv", data[:, 2:], delimiter=",")
    with pytest.raises(ValueError, match="2 columns where the model needs 4 or 3"):
        schema.read("n.csv")


def test_another_variable_is_not_compared_with_the_training_targets():
    X, other, (y, z, *_) = np.random.default_rng(0).normal(size=(3, 8, 8))
    savemat("d.mat", {"X": X, "y": y, "other": other, "z": z})
    schema = read_table("d.mat", "y", variable="X").schema
    assert_array_equal(schema.read("d.mat").y["y"], y)
    assert schema.read("d.mat", variable="other").y == {}
    rows = schema.read("d.mat", variable="other", target=["z"])
    assert_array_equal(rows.X, other)
    assert_array_equal(rows.y["y"], z)
    np.save("one.npy", other[:1])
    assert_array_equal(schema.read("one.npy").X, other[:1])


def test_libsvm_rows_may_lack_features():
    text = "1 1:0.5 2:1.5 3:2\n2 1:2.5 3:4\n3 2:1 3:7\n"
    schema = read_table(save("t.svm", text)).schema
    assert schema.read(save("n.svm", "0 1:3 2:4\n")).X.tolist() == [[3, 4, 0]]


def test_rows_in_memory(plant):
    row, expected = {"b": 2, "site": "02", "a": 1.5, "other": "x"}, [[1.5, 2, 0, 1, 0]]
    as_lists = {name: [value] for name, value in row.items()}
    for data in (row, [row], as_lists, pd.Series(row), pd.DataFrame([row]), expected, expected[0]):
        assert plant.read(data).X.tolist() == expected
    assert plant.read(pd.DataFrame([row], ["mine"])).labels.tolist() == ["mine"]
    with pytest.raises(ValueError, match=r"shape \(1, 3\) but the model has 5 features"):
        plant.read([1.5, 2, 2])
    with pytest.raises(ValueError, match="lacks the column 'b'"):
        plant.read(pd.DataFrame([row]).drop(columns="b"))
    with pytest.raises(ValueError, match="no rows"):
        plant.read(pd.DataFrame([row])[:0])
