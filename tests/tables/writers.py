"""Small files in each format, written without the libraries that read them where possible."""

import bz2
import gzip
import io
import lzma
import struct
import zipfile
from dataclasses import dataclass, field

import h5py
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.io import savemat
from scipy.io.matlab import MatlabObject

X = np.random.default_rng(0).normal(size=(6, 4)).round(6)
Y = np.random.default_rng(1).normal(size=(6, 2)).round(6)
y = Y[:, 0]
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(kind=list("uvuvuv"), y=y)
SAMPLES = [f"GSM{number}" for number in range(11, 17)]


def lines(*rows, separator="\t"):
    """Return text with a line for each row, which is a string or a list of cells."""
    joined = (row if isinstance(row, str) else separator.join(map(str, row)) for row in rows)
    return "".join(f"{line}\n" for line in joined)


def in_memory(write):
    write(file := io.BytesIO())
    return file.getvalue()


# R, in the XDR form that "R Internals" describes under "Serialization Formats".

R_NA = struct.unpack(">d", bytes.fromhex("7ff80000000007a2"))[0]


@dataclass
class R:
    """A vector or list with attributes. ``class_`` stands for ``class``, and ``_`` for a dot."""

    values: object
    attributes: dict = field(default_factory=dict)


def r(values, **attributes):
    return R(values, {name.strip("_").replace("_", "."): a for name, a in attributes.items()})


def r_matrix(matrix, **attributes):
    return r(matrix.ravel("F"), dim=np.array(matrix.shape), **attributes)


def r_frame(*columns, rows=None):
    """Return a data frame of six rows from pairs of a name and a column."""
    names, values = zip(*columns, strict=True)
    rows = rows or np.array([-(2**31), -6])
    return r(values, names=list(names), class_=["data.frame"], row_names=rows)


def _r_integers(*numbers):
    return struct.pack(f">{len(numbers)}i", *numbers)


def _r_string(text):
    return _r_integers(0x8009, len(text.encode())) + text.encode()


def _r_pairs(entries):
    tagged = (_r_integers(0x402, 1) + _r_string(tag) + _r_item(v) for tag, v in entries.items())
    return b"".join(tagged) + _r_integers(254)


def _r_item(item):
    """Serialize None as NULL, a tuple as a list, a list as strings and an array as numbers."""
    if item is None:
        return _r_integers(254)
    values, attributes = (item.values, item.attributes) if isinstance(item, R) else (item, {})
    if isinstance(values, tuple):
        kind, body = 19, b"".join(map(_r_item, values))
    elif isinstance(values, list):
        kind, body = 16, b"".join(map(_r_string, values))
    else:
        kind, dtype = (14, ">f8") if values.dtype.kind == "f" else (13, ">i4")
        body = values.astype(dtype).tobytes()
    flags = kind | 0x100 * ("class" in attributes) | 0x200 * bool(attributes)
    return _r_integers(flags, len(values)) + body + (_r_pairs(attributes) if attributes else b"")


_R_VERSIONS = b"X\n" + _r_integers(2, 0x40300, 0x20300)


def rds(item):
    return _R_VERSIONS + _r_item(item)


def rdata(**variables):
    return b"RDX2\n" + _R_VERSIONS + _r_pairs(variables)


# MATLAB


def matlab(**variables):
    return in_memory(lambda file: savemat(file, variables))


def matlab_hdf5(**variables):
    """Return version 7.3: HDF5 after a header of 512 bytes, with every array transposed."""

    def add(group, name, value):
        if isinstance(value, dict):
            item, kind = group.create_group(name), "struct"
            for entry in value.items():
                add(item, *entry)
        elif isinstance(value, str):
            codes = np.array([[ord(letter)] for letter in value], dtype=np.uint16)
            item, kind = group.create_dataset(name, data=codes), "char"
        else:
            item, kind = group.create_dataset(name, data=np.atleast_2d(value.T)), "double"
        item.attrs["MATLAB_class"] = np.bytes_(kind)

    with h5py.File(file := io.BytesIO(), "w", userblock_size=512) as root:
        for entry in variables.items():
            add(root, *entry)
    return b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + file.getvalue()[128:]


def dataset_object(data, **fields):
    """Return a DataSet; ``label``, ``axisscale`` and ``include`` have an entry for each axis."""
    names = ("label", "axisscale", "include")
    record = np.empty((1, 1), dtype=[(name, object) for name in ("data", *names)])
    record["data"][0, 0] = data
    for name in names:
        cell = np.empty((2, 1 if name == "include" else 2), dtype=object)
        cell.fill(np.empty((0, 0)))
        for axis, entry in enumerate(fields.get(name, ())):
            cell[axis, 0] = np.array(entry)
        record[name][0, 0] = cell
    return MatlabObject(record, "dataset")


# Text formats

GENES = [[name, *row] for name, row in zip("abcdy", [*X.T, y], strict=True)]
DESCRIBED_GENES = [[name, f"protein {name}, human", *row] for name, *row in GENES]
GCT = lines("#1.2", [5, 6], ["Name", "Description", *SAMPLES], *DESCRIBED_GENES)
GCT_WITH_TRAITS = lines(
    "#1.3",
    [4, 6, 2, 2],
    ["id", "symbol", "entrez", *SAMPLES],
    ["y", "na", "na", *y],
    ["dose", "na", "na", *range(6)],
    *([name, name.upper(), 100 + ord(name), *row] for name, *row in GENES[:4]),
)
SERIES_MATRIX = lines(
    ["!Series_title", '"Ageing, in "the" liver"'],
    "",
    ["!Sample_title", *(f'"mouse {number}"' for number in range(6))],
    ["!Sample_characteristics_ch1", *(f'"y: {value}"' for value in y)],
    ["!Sample_characteristics_ch1", *(f'"age: {age}"' for age in (3, 9, 4, 4, 8, 1))],
    "!series_matrix_table_begin",
    ['"ID_REF"', *(f'"{sample}"' for sample in SAMPLES)],
    *([f'"{name}"', *row] for name, *row in GENES[:4]),
    "!series_matrix_table_end",
)
SOFT_DATASET = lines(
    "^DATABASE = Geo",
    "^SUBSET = GDS1_1",
    "!subset_description = young",
    f"!subset_sample_id = {','.join(SAMPLES[:3])}",
    "!subset_type = age",
    "^DATASET = GDS1",
    "#ID_REF = Platform reference identifier",
    "!dataset_table_begin",
    ["ID_REF", "IDENTIFIER", *SAMPLES, "Gene ID"],
    *([*row, 7] for row in DESCRIBED_GENES),
    "!dataset_table_end",
)
SOFT_FAMILY = "^DATABASE = GeoMiame\n" + "".join(
    lines(
        f"^SAMPLE = {sample}",
        f"!Sample_characteristics_ch1 = y: {target}",
        "#VALUE = log ratio",
        "!sample_table_begin",
        ["ID_REF", "VALUE", "P"],
        *([name, value, 0.5] for name, value in zip("abcd", row, strict=True)),
        "!sample_table_end",
    )
    for sample, row, target in zip(SAMPLES, X, y, strict=True)
)
ARFF = lines(
    "% Made for a test",
    "@RELATION 'a table'",
    *(f"@attribute {entry}" for entry in ("a real", "'b' NUMERIC", "c integer", "d real")),
    "@attribute kind {u, v}",
    "@attribute y real",
    "@data",
    *FRAME.to_numpy(),
    separator=",",
)
LIBSVM = lines(
    *([t, *(f"{j}:{v}" for j, v in enumerate(row, 1))] for t, row in zip(y, X, strict=True)),
    separator=" ",
)
PLINK = lines(
    "FID IID PAT MAT SEX PHENOTYPE a b c d",
    *([7 + i // 2, 90 - 7 * i, 0, 0, 1 + i % 2, y[i], *X[i]] for i in range(6)),
    separator=" ",
)


def _zip(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo("folder/data.csv"), FRAME.to_csv(), zipfile.ZIP_DEFLATED)
        archive.writestr(zipfile.ZipInfo("__MACOSX/._data.csv"), "")


def _dataset_objects():
    spectra = dataset_object(X, label=[SAMPLES, list("abcd")])
    return matlab(spectra=spectra, values=dataset_object(Y, label=[SAMPLES, ["y", "z"]]))


_CSV = FRAME.to_csv().encode()
_R_COLUMNS = [*zip("abcd", X.T, strict=True), ("kind", list("uvuvuv")), ("y", y)]

# Each holds the features X and, under the name given, the target y.
FILES = {
    "data.csv": ("y", lambda: _CSV),
    "data.txt": ("y", lambda: ("Run 3\n" + FRAME.to_csv(sep=";", decimal=",")).encode("utf-16")),
    "data.dat": ("last", lambda: lines(*np.column_stack([X, y]), separator="  ").encode()),
    "data.csv.gz": ("y", lambda: gzip.compress(_CSV, mtime=0)),
    "data.csv.bz2": ("y", lambda: bz2.compress(_CSV)),
    "data.csv.xz": ("y", lambda: lzma.compress(_CSV)),
    "data.zip": ("y", lambda: in_memory(_zip)),
    "data.xlsx": ("y", lambda: in_memory(FRAME.to_excel)),
    "data.parquet": ("y", FRAME.to_parquet),
    "data.npy": ("last", lambda: in_memory(lambda file: np.save(file, np.column_stack([X, y])))),
    "data.npz": ("Y.1", lambda: in_memory(lambda file: np.savez(file, X=X, Y=Y))),
    "data.mat": ("s.y", lambda: matlab(s={"X": sparse.csc_array(X), "y": y, "by": "Kim"})),
    "objects.mat": ("y", _dataset_objects),
    "hdf5.mat": ("Y.1", lambda: matlab_hdf5(s={"X": X, "by": "Kim"}, Y=Y)),
    "data.rds": ("y", lambda: rds(r_frame(*_R_COLUMNS))),
    "data.RData": ("Y.1", lambda: gzip.compress(rdata(X=r_matrix(X), Y=r_matrix(Y)), mtime=0)),
    "data.gct": ("y", GCT.encode),
    "traits.gct": ("y", GCT_WITH_TRAITS.encode),
    "GSE1_series_matrix.txt": ("y", SERIES_MATRIX.encode),
    "GDS1.soft": ("y", SOFT_DATASET.encode),
    "GSE1_family.soft": ("y", SOFT_FAMILY.encode),
    "data.arff": ("y", ARFF.encode),
    "data_scale": ("label", LIBSVM.encode),
    "chr1.raw": ("PHENOTYPE", PLINK.encode),
}
