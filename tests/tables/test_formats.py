import gzip
import pickle
import struct
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.io import savemat

from overparam import load, read_table
from overparam.tables import read_columns
from tests.tables import writers
from tests.tables.writers import FILES, FRAME, SAMPLES, X, Y, lines, r, r_frame, r_matrix, y


def check(table, targets=y):
    assert_array_equal(table.X, X)
    assert_array_equal(table.y, targets)
    return table


@pytest.fixture
def file(tmp_path):
    def write(name, content=None):
        content = FILES[name][1]() if content is None else content
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.mark.parametrize("name", FILES)
def test_every_format_needs_only_its_target(name, file):
    # Imputing writes to the numbers, which some libraries hand over as read-only.
    table = check(read_table(file(name), FILES[name][0], missing="mean"))
    unnamed = ("data.dat", "data.npy", "data.npz", "data.mat", "hdf5.mat", "data.RData")
    names = "1 2 3 4" if name in unnamed else "x1 x2 x3 x4" if name == "data_scale" else "a b c d"
    assert table.feature_names == tuple(names.split())


def test_text_under_the_extension_of_a_workbook(file):
    check(read_table(file("export.xls", FRAME.to_csv(sep="\t")), "y"))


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


def test_one_column_of_a_matrix_of_targets(save):
    path = save(X=X, Y=Y)
    assert list(check(read_table(path, "Y.1")).description.ignored) == ["Y.2"]
    check(read_table(path, "y.2"), Y[:, 1])
    check(read_table(path, ["Y.2", "Y.1"]), Y[:, ::-1])
    check(read_table(save(X=X, Y=Y.T), "Y.2"), Y[:, 1])


def test_other_targets_do_not_replace_a_single_feature(save):
    path = save(x=X[:, 0], Y=Y)
    with pytest.raises(ValueError, match="variable='x'"):
        read_table(path, "Y.1")
    assert_array_equal(read_table(path, "Y.1", variable="x").X, X[:, :1])


def test_training_and_test_variables_in_one_file(save):
    path = save(Xcal=X[:4] + 1, ycal=y[:4] + 1, Xtest=X, ytest=y)
    check(read_table(path, "ycal").read_matching(variable="Xtest", target="ytest"))


def test_the_command_names_test_variables(file, cli):
    rng = np.random.default_rng(0)
    A, B = rng.normal(size=(30, 2)), rng.normal(size=(9, 2))
    path = file("split.mat", writers.matlab(A=A, a=A @ [1, 2], B=B, b=B @ [1, 2] + 7))
    names = ["--target", "a", "--test-variable", "B", "--test-target", "b"]
    result = cli("sweep", path, *names, "--repeats", "1", "--out", "curve")
    assert result.status == 0, result.err
    assert load("curve").table["risk"].iloc[-1] == pytest.approx(7**2)


def test_signals_as_variables(save):
    read = read_columns(save(u1=y, u2=y[:4], Ts=np.array([0.1])), {"Inputs": ["u2", "u1"]})
    assert_array_equal(read.columns["Inputs"]["u2"], y[:4])


def test_matlab_structure_and_sparse_matrix(tmp_path):
    savemat(tmp_path / "s.mat", {"s": {"X": sparse.csc_array(X), "y": y[:, None], "by": "Kim"}})
    check(read_table(tmp_path / "s.mat", "s.y"))


def test_matlab_objects_that_scipy_cannot_read_are_passed_over(file):
    def element(kind, content):
        return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)

    names = b"".join(element(1, name) for name in (b"T", b"MCOS", b"table"))
    pointers = writers.matlab(a=np.arange(6, dtype=np.uint32))[128:]
    table = element(14, element(6, struct.pack("<II", 17, 0)) + names + pointers)
    check(read_table(file("both.mat", writers.matlab(X=X, y=y) + table), "y"))
    with pytest.raises(ValueError, match="writetable"):
        read_table(file("table.mat", writers.matlab() + table), "y")


def test_dataset_objects_keep_their_labels_and_exclusions(file):
    spectra = writers.dataset_object(
        X, label=[SAMPLES], axisscale=[[], [900, 902, 904, 906]], include=[[1, 2, 4, 5], [1, 2, 4]]
    )
    values = writers.dataset_object(Y[::-1], label=[SAMPLES[::-1], ["Oil", "Starch"]])
    table = read_table(file("corn.mat", writers.matlab(m5=spectra, values=values)), "starch")
    assert table.feature_names == ("900", "902", "906")
    assert list(table.index) == ["GSM11", "GSM12", "GSM14", "GSM15"]
    assert_array_equal(table.X, X[[0, 1, 3, 4]][:, [0, 1, 3]])
    assert_array_equal(table.y, Y[[0, 1, 3, 4], 1])


def r_table(file, *columns, **options):
    return read_table(file("d.rds", writers.rds(r_frame(*columns))), "y", **options)


def test_r_integer64(file):
    numbers = np.array([3_100_000_000, -2, 0, 77, 5, np.iinfo(np.int64).min])
    columns = ("n", r(numbers.view(np.float64), class_=["integer64"])), ("y", y)
    assert_array_equal(r_table(file, *columns, missing="drop").X[:, 0], numbers[:5])


def test_r_columns_of_one_name(file):
    table = check(r_table(file, *zip("aaba", X.T, strict=True), ("y", y)))
    assert table.feature_names == ("a (1)", "a (2)", "b", "a (3)")


def test_r_matrices_in_a_data_frame(file):
    spectra = r_matrix(X, class_=["AsIs"], dimnames=(None, list("pqrs")))
    scaled = r_matrix(y[:, None], **{"scaled:center": np.zeros(1)})
    table = check(r_table(file, ("NIR", spectra), ("y", scaled)))
    assert (table.feature_names[0], table.target_names) == ("NIR.p", ("y",))


DAYS = np.array([3, 4, 5, 6, 8, writers.R_NA])  # of January 1970, counted from 0
ZEROS = np.zeros(6, dtype=int)
R_TIMES = {
    "Date": r(DAYS, class_=["Date"]),
    "POSIXct": r(86_400 * DAYS, class_=["POSIXct", "POSIXt"]),
    "POSIXlt": r(
        (1.0 * ZEROS, ZEROS, ZEROS, np.array([4, 5, 6, 7, 9, -(2**31)]), ZEROS, ZEROS + 70, ZEROS),
        names=["sec", "min", "hour", "mday", "mon", "year", "isdst"],
        class_=["POSIXlt", "POSIXt"],
    ),
}


@pytest.mark.parametrize("kind", R_TIMES)
def test_r_times_with_a_gap_are_one_column_and_no_feature(kind, file):
    table = check(r_table(file, ("X", r_matrix(X)), ("when", R_TIMES[kind]), ("y", y)))
    assert list(table.description.ignored) == ["when"]
    assert_array_equal(table.times[:5], 86_400 * DAYS[:5])


def test_r_names_decide_which_rows_belong_together(file):
    matrix = r_matrix(X, dimnames=(SAMPLES, None))
    content = writers.rdata(X=matrix, y=r(y[::-1], names=SAMPLES[::-1]))
    check(read_table(file("named.RData", content), "y"))
    content = writers.rdata(X=matrix, y=r(y, names=list("pqrstu")))
    with pytest.raises(ValueError, match="rows of y are not named like those of X"):
        read_table(file("named.RData", content), "y")


def test_r_data_frame(tmp_path):
    rdata = pytest.importorskip("rdata")
    frame = FRAME.astype({"kind": "category"}).assign(n=pd.array([1, None, 3, 4, 5, 6], "Int32"))
    rdata.write_rds(tmp_path / "t.rds", frame)
    assert "kind" in check(read_table(tmp_path / "t.rds", "y", drop="n")).description.ignored
    with pytest.raises(ValueError, match=r"row 2.*column 'n' has a missing value"):
        read_table(tmp_path / "t.rds", "y")


PEDIGREE = [(7 + row // 2, 90 - 7 * row) for row in range(6)]


@pytest.mark.parametrize("header", [["FID IID height"], ["#FID IID height"], []])
def test_plink_markers_with_a_file_of_phenotypes(header, file):
    rows = [[*ids, value] for ids, value in zip(PEDIGREE, [-9, *y[1:]], strict=True)]
    phenotypes = file("traits.txt", lines(*header, *rows[::-1], separator=" "))
    with pytest.raises(ValueError, match="has a missing value"):
        read_table(file("chr1.raw"), target_file=phenotypes)
    table = read_table(file("chr1.raw"), target_file=phenotypes, drop="IID", missing="drop")
    assert_array_equal(table.X, X[1:])
    assert_array_equal(table.y, y[1:])
    assert list(table.index) == [str(iid) for _, iid in PEDIGREE[1:]]


def test_minus_nine_is_missing_only_in_plink_files(file):
    content = writers.PLINK.replace(str(y[0]), "-9")
    assert_array_equal(read_table(file("a.raw", content), "phenotype", missing="drop").y, y[1:])
    plain = content.replace("FID IID", "family subject")
    assert read_table(file("a.txt", plain), "phenotype").y[0] == -9


def test_plink_markers_in_rows(file):
    header = ["CHR", "SNP", "(C)M", "POS", "COUNTED", "ALT", *SAMPLES]
    rows = ([1, name, 0, 100 * ord(name), "A", "G", *row] for name, *row in writers.GENES)
    check(read_table(file("chr1.traw", lines(header, *rows)), "y"))


@pytest.mark.parametrize("name", [name for name in FILES if name.endswith(("gct", "soft"))])
def test_formats_with_genes_in_rows_also_take_transpose(name, file):
    packed = file(f"{name}.gz", gzip.compress(FILES[name][1]().replace(b"\n", b"\r\n")))
    assert list(check(read_table(packed, "y", transpose=True)).index) == SAMPLES


@pytest.mark.parametrize("n_times", [0, 1, 30])
def test_metadata_and_descriptions_above_and_beside_genes(n_times, file):
    metadata = ["^SERIES = GSE1", '!Series_summary\t"5" tall', ["!Sample_taxid", *[9606] * 7]]
    rows = [*metadata * n_times, "#VALUE = ratio", ["ID", "Title", *SAMPLES]]
    path = file("genes.txt", lines(*rows, *writers.DESCRIBED_GENES))
    assert list(check(read_table(path, "y", transpose=True)).index) == SAMPLES


def test_arff_with_sparse_rows_dates_and_gaps(file):
    attributes = ["'a b' real", 'day date "yyyy-MM-dd"', "y numeric"]
    rows = ["{0 1.5, 1 2024-01-01, 2 3}", "{1 2024-01-02, 2 4}", "?,2024-01-03,5"]
    content = lines("@relation r", *(f"@attribute {each}" for each in attributes), "@data", *rows)
    table = read_table(file("sparse.arff", content), "y", missing="drop")
    assert (table.feature_names, table.X.tolist()) == (("a b",), [[1.5], [0]])


def test_libsvm_leaves_out_zeros_also_in_a_test_file(file):
    table = read_table(file("train", "+1 1:0.5\n-1 2:0.25 3:2 # a comment\n2\n"))
    assert (table.X.tolist(), table.y.tolist()) == (
        [[0.5, 0, 0], [0, 0.25, 2], [0] * 3],
        [1, -1, 2],
    )
    test = table.read_matching(file("test", "1 1:4 2:5\n3 2:6\n"))
    assert test.X.tolist() == [[4, 5, 0], [0, 6, 0]]


def test_times_of_day_are_not_libsvm(file):
    path = file("log.txt", "1.5 09:15 11:45\n2.5 10:30 12:20\n0.5 12:00 12:30\n")
    assert list(read_columns(path, {"Signal": ["1"]}).columns["Signal"]["1"]) == [1.5, 2.5, 0.5]


JCAMP = "##JCAMP-DX=4.24\n##XYDATA=(X++(Y..Y))\n900 1 2\n902 3 5\n904 2 2\n##END=\n"


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("scan.jdx", "##TITLE=scan\n" + JCAMP, "JCAMP-DX"),
        ("scan.txt", "$$ exported\n" + JCAMP, "JCAMP-DX"),
        ("scan.spc", b"\0K\x01\x80" + bytes(500), "Galactic SPC"),
        ("chr1.bed", b"\x6c\x1b\x01\xff", "binary PLINK"),
        ("chr1.txt", "##fileformat=VCFv4.2\n", "VCF"),
        ("data.h5", b"\x89HDF\r\n\x1a\n", "HDF5"),
        ("data.json", FRAME.to_json(), "JSON"),
        ("export.xls", FRAME.to_html(), "XML or HTML"),
    ],
    ids=lambda value: value[:12],
)
def test_a_format_that_is_not_read_is_named(name, content, kind, file):
    with pytest.raises(ValueError, match=f"This is the {kind} format, which is not read"):
        read_table(file(name, content), "last")


def test_a_file_that_must_be_saved_otherwise_says_how(file, tmp_path):
    np.savez(tmp_path / "cube.npz", X=X.reshape(6, 2, 2), y=y)
    with pytest.raises(ValueError, match=r"X \(6, 2, 2\); reshape"):
        read_table(tmp_path / "cube.npz", "y")
    np.save(tmp_path / "complex.npy", 1j * X)
    with pytest.raises(ValueError, match="Column '1' holds complex numbers"):
        read_table(tmp_path / "complex.npy", "last")
    with zipfile.ZipFile(path := file("data.zip"), "a") as archive:
        archive.writestr("more.csv", "")
    with pytest.raises(ValueError, match=r"'more.csv'; unpack it"):
        read_table(path, "y")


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
    ("name", "module", "package"),
    [
        ("data.parquet", "pyarrow.parquet", "pyarrow"),
        ("data.rds", "rdata", "rdata"),
        ("data.arff", "arff", "liac-arff"),
        ("hdf5.mat", "pymatreader", "pymatreader"),
    ],
)
def test_a_missing_extra_gives_the_install_command(name, module, package, file, monkeypatch):
    path = file(name)
    monkeypatch.setitem(sys.modules, module, None)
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


def test_published_files_in_other_formats(public_data):
    markers = read_table(
        public_data("chr1.raw"), target_file=public_data("chr1_pheno.txt"), missing="mean"
    )
    assert (markers.X.shape, markers.index[0], markers.y[0]) == ((194, 300), "5837", 57)
    genes = read_table(public_data("all_aml_train.gct"), "first")
    assert (genes.X.shape, genes.index[0], genes.y[0]) == ((38, 7128), "ALL_19769_B-cell", -214)
    assert read_table(public_data("triazines.arff"), "activity").feature_names[0] == "p1_polar"
    assert read_table(public_data("heart_scale")).X.shape == (270, 13)
    corn = read_table(public_data("corn_dataset_objects.mat"), "Oil", variable="m5spec")
    assert (corn.X.shape, corn.feature_names[0], corn.y[0]) == ((80, 700), "1100", 3.687)
