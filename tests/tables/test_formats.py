import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.io import savemat

from overparam import read_table
from overparam.tables import read_columns

X = np.random.default_rng(0).normal(size=(6, 4)).round(6)
Y = np.random.default_rng(1).normal(size=(6, 2)).round(6)
y = Y[:, 0]
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(kind=list("uvuvuv"), y=y)


def check(table, targets=y):
    assert_array_equal(table.X, X)
    assert_array_equal(table.y, targets)
    return table


def test_workbook_with_a_title_margins_and_other_sheets(tmp_path):
    path = tmp_path / "book.XLSX"
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame({"Read me": ["Spectra of May"]}).to_excel(
            book, sheet_name="Notes", index=False
        )
        FRAME.to_excel(book, sheet_name="Data", startrow=3, startcol=2)
        book.sheets["Data"]["A1"] = "Results"
    assert "sheet 'Data'" in str(check(read_table(path, "y")))
    with pd.ExcelWriter(path, engine="openpyxl", mode="a") as book:
        FRAME.assign(y=["1", "2", "x", "4", "5", "6"]).to_excel(
            book, sheet_name="More", index=False
        )
    with pytest.raises(ValueError, match=r"\(Data, More\).* sheet=.Data."):
        read_table(path, "y")
    check(read_table(path, "y", sheet="data"))
    with pytest.raises(ValueError, match="row 4, column 'y' has 'x'"):
        read_table(path, "y", sheet="More")


def test_parquet(tmp_path):
    frame = FRAME.astype({"kind": "category", "a": "Float64"}).set_axis(list("pqrstu"))
    frame.assign(day=pd.Timestamp("2024-01-01")).to_parquet(tmp_path / "t.parquet")
    table = check(read_table(tmp_path / "t.parquet", "y"))
    assert list(table.index) == list("pqrstu")
    assert list(table.description.ignored) == ["kind", "day"]


def test_npy(tmp_path):
    np.save(tmp_path / "both.npy", np.column_stack([X, y]))
    np.save(tmp_path / "X.npy", X.T)
    np.save(tmp_path / "y.npy", y)
    np.save(tmp_path / "records.npy", FRAME.drop(columns="kind").to_records(index=False))
    check(read_table(tmp_path / "both.npy", "last"))
    check(read_table(tmp_path / "records.npy", "y"))
    check(read_table(tmp_path / "X.npy", target_file=tmp_path / "y.npy", transpose=True))
    with pytest.raises(ValueError, match=r"6 rows for 4 .* transpose=True"):
        read_table(tmp_path / "X.npy", target_file=tmp_path / "y.npy")


@pytest.fixture(params=["npz", "mat", "RData"])
def save(request, tmp_path):
    def write(**variables):
        path = tmp_path / f"data.{request.param}"
        if request.param == "npz":
            np.savez(path, **variables)
        elif request.param == "mat":
            savemat(path, variables)
        else:
            pytest.importorskip("rdata").write_rda(path, variables)
        return path

    return write


def test_variables(save):
    table = check(read_table(save(X=X, y=y, weight=y + 1, nm=np.arange(4.0)), "Y"))
    assert list(table.description.ignored) == ["weight"]
    assert "not used: nm" in str(table)
    assert check(read_table(save(X=X, Y=Y), "Y"), Y).target_names == ("Y.1", "Y.2")
    check(read_table(save(X=X.T, Y=Y.T), "Y", transpose=True), Y)
    check(read_table(save(a=X[:, 0], b=X[:, 1], c=X[:, 2], d=X[:, 3], y=y), "y"))


def test_variables_that_need_an_option(save):
    with pytest.raises(ValueError, match="use transpose=True"):
        read_table(save(X=X.T, y=y), "y")
    path = save(raw=X + 1, smooth=X, y=y)
    with pytest.raises(ValueError, match=r"variable=.raw., from: raw \(6, 4\), smooth"):
        read_table(path, "y")
    check(read_table(path, "y", variable="smooth"))


def test_signals_as_variables(save):
    read = read_columns(save(u1=y, u2=y[:4], Ts=np.array([0.1])), {"Inputs": ["u2", "u1"]})
    assert_array_equal(read.columns["Inputs"]["u2"], y[:4])


def test_matlab_structure_and_sparse_matrix(tmp_path):
    savemat(tmp_path / "s.mat", {"s": {"X": sparse.csc_array(X), "y": y[:, None], "by": "Kim"}})
    check(read_table(tmp_path / "s.mat", "s.y"))


def test_r_data_frame(tmp_path):
    rdata = pytest.importorskip("rdata")
    frame = FRAME.astype({"kind": "category"}).assign(n=pd.array([1, None, 3, 4, 5, 6], "Int32"))
    rdata.write_rds(tmp_path / "t.rds", frame)
    assert "kind" in check(read_table(tmp_path / "t.rds", "y", drop="n")).description.ignored
    with pytest.raises(ValueError, match=r"row 2.*column 'n' has a missing value"):
        read_table(tmp_path / "t.rds", "y")


class Alarm:
    def __reduce__(self):
        return pytest.fail, ("a file was unpickled",)


def test_nothing_is_unpickled(tmp_path):
    objects = np.array([Alarm(), Alarm()], dtype=object)
    np.save(tmp_path / "objects.npy", objects)
    for name in ("data.pkl", "renamed.npz"):
        (tmp_path / name).write_bytes(pickle.dumps(Alarm()))
    for name in ("objects.npy", "data.pkl", "renamed.npz"):
        with pytest.raises(ValueError, match="pickle"):
            read_table(tmp_path / name, "y")
    np.savez(tmp_path / "mixed.npz", X=X, y=y, names=objects)
    with pytest.warns(UserWarning, match="names is a pickled object"):
        check(read_table(tmp_path / "mixed.npz", "y"))


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "npz", "mat", "rds", "csv.gz"])
def test_a_damaged_file_is_a_message(suffix, tmp_path):
    (path := tmp_path / f"data.{suffix}").write_text("PK\x03\x04 and no more")
    with pytest.raises(ValueError, match=f"data.{suffix}: It cannot be read as"):
        read_table(path, "y")


@pytest.mark.parametrize(
    ("suffix", "module", "package"),
    [("parquet", "pyarrow.parquet", "pyarrow"), ("rds", "rdata", "rdata")],
)
def test_a_missing_extra_gives_the_install_command(suffix, module, package, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    (path := tmp_path / f"data.{suffix}").touch()
    with pytest.raises(ImportError, match=f"pip install {package}$"):
        read_table(path, "y")


@pytest.mark.parametrize(
    ("name", "target", "drop", "shape", "first"),
    [
        ("gasoline.csv", "octane", None, (60, 401), (85.3, -0.050193)),
        ("peach_spectra_brix.csv", "Brix", None, (50, 600), (15.5, -1.03235521535276)),
        ("NIRplums_brix_firmness.csv", "Brix", "Firmness", (40, 600), (22.3, 1.13254956084615)),
        ("octane.xlsx", "Octane number", None, (39, 226), (88.6000061035156, -0.0018345300341025)),
        ("winequality-red.csv", "quality", None, (1599, 11), (5, 7.4)),
    ],
)
def test_published_tables(name, target, drop, shape, first, public_data):
    table = read_table(public_data(name), target, drop=drop)
    assert (table.X.shape, (table.y[0], table.X[0, 0])) == (shape, first)
    duplicates = 0 if table.groups is None else shape[0] - len(set(table.groups))
    assert duplicates == (240 if name.startswith("wine") else 0)


@pytest.mark.parametrize(
    ("name", "column"),
    [("DATAUNIF.csv", "z12"), ("DATAPRBS.csv", "u3"), ("cascaded_tanks.csv", "yVal")],
)
def test_published_signals(name, column, public_data):
    read = read_columns(public_data(name), {"Signal": [column]})
    expected = pd.read_csv(public_data(name))[column]
    assert_array_equal(read.columns["Signal"][column], expected)
