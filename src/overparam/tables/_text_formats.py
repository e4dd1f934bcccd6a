"""Text formats that say what their rows and columns are: PLINK, GCT, CLS, GEO, ARFF and libsvm.

Each is known by its content, since such files often end in ``.txt`` or have no extension.
"""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from overparam.tables._cells import Cells, as_cells, loosely, object_array, transpose
from overparam.tables._format import FileFormat, import_extra, reading_as, require_table
from overparam.tables._text import read_text

_ARFF = re.compile(rb"(?:\s*+%.*+)*+\s*+@relation\s", re.IGNORECASE)
# Weka reads integers as any numbers, where liac-arff truncates them; and it knows no dates.
_ARFF_TYPE = re.compile(
    r"""^([ \t]*@attribute\s+(?:"[^"\n]*"|'[^'\n]*'|\S+)\s+)(integer|date)\b.*""",
    re.IGNORECASE | re.MULTILINE,
)
_ARFF_BYTES_PER_CELL = 64  # a Python float in a list, then in two arrays

# After comments and rows of zeros, a label and two pairs, unless those look like times of day.
_LIBSVM = re.compile(
    rb"(?:(?:#.*|[-+\d.eE]*+(?:[ \t]+\d+:\S+)?[ \t]*)\n)*?"
    rb"[ \t]*[-+\d.,eE]++(?![ \t]+\d\d?:[0-5]\d[ \t]+\d\d?:[0-5]\d\s)"
    rb"(?:[ \t]+(?:\d+|qid):[-+\d.eE]+){2,}+[ \t]*(?:#.*)?\n"
)
_LIBSVM_SUFFIXES = (".libsvm", ".svm", ".svmlight")

_GCT = re.compile(rb"#1\.[23]\s*\n\d+\t\d+(?:\t(\d+)\t(\d+))?\s*?\n")
_CLS = re.compile(rb"(\d+)[ \t]+\d+[ \t]+1[ \t]*\n#(.*)\n(.*)\s*")
_GEO_START = re.compile(rb"(?:\s*+#.*+)*+\s*+[!^]")
_GEO_TABLE = re.compile(rb"^!(\w+)_table_begin.*\n", re.IGNORECASE | re.MULTILINE)
_GEO_SAMPLE = re.compile(r"GSM\d+")

_PLINK_HEADER = re.compile(rb'\s*(?:"?#?FID"?[ \t,]+"?IID|#IID|IID[ \t]+PAT)\b')
_PLINK_TRANSPOSED = re.compile(rb"CHR\tSNP\t\(C\)M\tPOS\tCOUNTED\tALT\t")
_PLINK_SUFFIXES = (".fam", ".psam", ".phe", ".phen", ".pheno", ".cov", ".covar")
_PLINK_PEDIGREE = ("FID", "IID", "SID", "PAT", "MAT", "SEX")
_PLINK_MISSING = -9

_SIGNATURE_BYTES = 2**20  # a row of libsvm can be long


def read_text_format(
    text: bytes,
    suffix: str,
    file_format: FileFormat,
    asked: Sequence[str],
    labels: Sequence[str],
    plink: bool,
) -> Cells:
    """Return the table in any text file, with a row for each sample."""
    # Whoever names the header's row reads the file as a plain table.
    is_plain = file_format.header_row is not None
    if _ARFF.match(text) and not is_plain:
        cells = _read_arff(text)
    elif not is_plain and (suffix in _LIBSVM_SUFFIXES or _LIBSVM.match(text[:_SIGNATURE_BYTES])):
        cells = _read_libsvm(text)
    elif not is_plain and (gct := _GCT.match(text)):
        return _by_sample(*_read_gct(text, gct, file_format), file_format, asked)
    elif not is_plain and _GEO_START.match(text) and _GEO_TABLE.search(text):
        return _by_sample(*_read_geo(text), file_format, asked)
    elif not is_plain and _PLINK_TRANSPOSED.match(text):
        markers = read_text(text, replace(file_format, separator="tab", header_row=1))
        return _by_sample(
            markers.select([1, *range(6, len(markers.names))]), {}, file_format, asked
        )
    elif not is_plain and (labels_of_samples := _CLS.fullmatch(text)):
        return _read_cls(labels_of_samples)
    elif _PLINK_HEADER.match(text):
        cells = _as_plink(read_text(text, file_format, asked, [*labels, "FID,#FID,IID,#IID"]))
    else:
        cells = read_text(text, file_format, asked, labels)
        is_phenotypes = cells.header is None or cells.header[0] == "IID"
        if (plink or suffix in _PLINK_SUFFIXES) and is_phenotypes and not file_format.transpose:
            cells = _as_plink(read_text(text, file_format, asked, [*labels, "1,2,IID"]), suffix)
    return transpose(cells) if file_format.transpose else cells


def _read_arff(text: bytes) -> Cells:
    arff = import_extra("arff", "liac-arff")
    source = _ARFF_TYPE.sub(
        lambda found: found[1] + ("string" if found[2].lower() == "date" else "numeric"),
        text.decode(),
    )
    width = len(re.findall(r"@attribute", source, re.IGNORECASE))
    require_table(text.count(b"\n") - width, width, _ARFF_BYTES_PER_CELL)
    with reading_as("ARFF"):
        loaded = arff.loads(source)
    if not loaded["data"]:
        raise ValueError("There are no rows of data; check the file.")
    return as_cells(pd.DataFrame(loaded["data"], columns=[n for n, _ in loaded["attributes"]]))


def _read_libsvm(text: bytes) -> Cells:
    """Return the label, then the features under the numbers that they have in the file."""
    from sklearn.datasets import load_svmlight_file

    with reading_as("libsvm data with one label in each row"):
        X, y = load_svmlight_file(io.BytesIO(text), zero_based=True)
    if not X.nnz:
        raise ValueError("There are no rows of data; check the file.")
    first = min(int(X.indices.min()), 1)
    # Beside two copies of its numbers, each column has a name, which costs as much as eight rows.
    require_table(X.shape[0] + 8, X.shape[1], 16)
    return Cells(
        values=np.column_stack([y, X[:, first:].toarray()]),
        texts={},
        header=["label", *(f"x{number}" for number in range(first, X.shape[1]))],
        rows=np.arange(1, len(y) + 1),
        extras={"y": [0], "target": [0]},
        target=0,
        implicit_zeros=True,
    )


Traits = dict[str, list[str]]  # what a file says about its samples, with a cell for each


def _read_gct(text: bytes, sizes: re.Match[bytes], form: FileFormat) -> tuple[Cells, Traits]:
    """Return the genes, named in the first column, and the samples' traits of version 1.3."""
    n_descriptions, n_traits = map(int, sizes.groups()) if sizes[1] else (1, 0)
    header_row = sizes[0].count(b"\n") + 1
    first_row = form.first_row or header_row + 1 + n_traits
    form = replace(
        form, separator="tab", header_row=header_row, first_row=first_row, transpose=True
    )
    genes = _with_names(read_text(text, form))
    genes.notes.clear()
    start, width = 1 + n_descriptions, len(genes.names)
    lines = text.split(b"\n", header_row + n_traits)[header_row:-1]
    rows = [[*row, *[""] * width] for row in _split_at_tabs(lines)]
    return genes.select([0, *range(start, width)]), {row[0]: row[start:width] for row in rows}


def _read_cls(parts: re.Match[bytes]) -> Cells:
    """Return the classes that go with a GCT file: a count, names, and one for each sample."""
    names, labels = parts[2].decode().split(), parts[3].decode().split()
    if len(labels) != int(parts[1]):
        raise ValueError(f"It announces {int(parts[1])} samples but has {len(labels)}; correct it.")
    if not set(labels) <= set(names):
        # Numbers count the names from 0, and other labels meet them in order of appearance.
        numbers = list(map(str, range(len(names))))
        order = numbers if set(labels) <= set(numbers) else dict.fromkeys(labels)
        named = dict(zip(order, names, strict=False))
        labels = [named.get(label, label) for label in labels]
    return as_cells(pd.DataFrame({"class": labels}))


def _read_geo(text: bytes) -> tuple[Cells, Traits]:
    """Return the probes, named in the first column, and the samples' traits."""
    tables = list(_GEO_TABLE.finditer(text))
    samples = [table for table in tables if table[1].lower() == b"sample"]
    if samples:
        return _read_soft_family(text, samples)
    begin = tables[-1]
    first = text.count(b"\n", 0, begin.end()) + 1
    table = _geo_table(text, begin)
    form = FileFormat("tab", ".", header_row=first, transpose=True)
    # The blank lines keep the numbers of the rows.
    probes = _with_names(read_text(b"\n" * (first - 1) + table, form))
    if columns := [c for c, name in enumerate(probes.names) if c and _GEO_SAMPLE.fullmatch(name)]:
        probes = probes.select([0, *columns])

    names, metadata = probes.names[1:], text[: begin.start()]
    entries: list[tuple[str, str, str]] = []
    for key, *cells in _split_at_tabs(
        re.findall(rb"(?m)^!Sample_(?:title|charac|source).*", metadata)
    ):
        entries += [_trait(sample, key, cell) for sample, cell in zip(names, cells, strict=False)]
    # A data set lists its samples under each value of each trait.
    for subset in metadata.decode().split("^SUBSET")[1:]:
        said = dict(re.findall(r"(?m)^!subset_(\w+) = (.*)", subset))
        for sample in said.get("sample_id", "").split(","):
            entries.append((sample, said.get("type", ""), said.get("description", "")))
    return probes, _as_traits(entries, names)


def _read_soft_family(text: bytes, tables: list[re.Match[bytes]]) -> tuple[Cells, Traits]:
    """Put side by side the tables of a file that has one for each sample."""
    values, entries = {}, []
    for begin in tables:
        metadata = text[max(text.rfind(b"^SAMPLE", 0, begin.start()), 0) : begin.start()].decode()
        sample = metadata.partition("\n")[0].rpartition("=")[2].strip()
        said = re.findall(r"(?m)^(!Sample_(?:title|charac|source)\w*) = (.*)", metadata)
        entries += [_trait(sample, key, cell) for key, cell in said]
        form = FileFormat("tab", ".", header_row=1, transpose=True)
        cells = read_text(_geo_table(text, begin), form, labels=["ID_REF"])
        values[sample] = pd.Series(cells.numbers(cells.find(["VALUE"]))[:, 0], cells.labels(0))
    with reading_as("a SOFT file"):
        frame = pd.concat(values, axis=1).rename_axis("ID_REF").reset_index()
    return as_cells(frame), _as_traits(entries, list(values))


def _geo_table(text: bytes, begin: re.Match[bytes]) -> bytes:
    end = text.find(b"\n!", begin.end() - 1)
    return text[begin.end() : end + 1 or None]


def _trait(sample: str, key: str, cell: str) -> tuple[str, str, str]:
    """Return the sample, name and value of a trait, which GEO writes as ``age: 45``."""
    name, colon, value = cell.partition(":")
    if colon and "characteristics" in key:
        return sample, name.strip(), value.strip()
    return sample, key.removeprefix("!Sample_"), cell


def _as_traits(entries: list[tuple[str, str, str]], samples: list[str]) -> Traits:
    by_name: dict[str, dict[str, str]] = {}
    for sample, name, value in entries:
        if name and value:
            by_name.setdefault(name, {})[sample.strip()] = value
    return {name: [found.get(sample, "") for sample in samples] for name, found in by_name.items()}


def _split_at_tabs(lines: list[bytes]) -> list[list[str]]:
    with reading_as("lines of metadata"):
        return [next(csv.reader([line.decode()], delimiter="\t")) for line in lines if line]


def _with_names(cells: Cells) -> Cells:
    """Return the table with the names of its rows in the first column, also if that has no name."""
    if cells.index is None:
        return cells
    names = as_cells(pd.DataFrame({"name": cells.index}))
    return replace(names.with_extras([(None, cells)]), n_own=None, rows=cells.rows)


def _by_sample(features: Cells, traits: Traits, form: FileFormat, asked: Sequence[str]) -> Cells:
    """Turn a table whose format has features in rows, unless a sample is asked for as a column."""
    if not form.transpose and not set(map(loosely, asked)).isdisjoint(
        map(loosely, features.names[1:])
    ):
        return features
    features.annotations.clear()
    cells = transpose(features, names_in_first_column=True)
    if not traits or cells.index is None or features.header is None:
        return cells
    described = as_cells(pd.DataFrame(traits, features.names[1:]))
    described = described.take(np.flatnonzero(np.isin(features.header[1:], cells.index)))
    described.annotations = dict.fromkeys(range(len(described.names)), "describes the samples")
    return replace(cells.with_extras([(None, described)]), n_own=None)


def _as_plink(cells: Cells, suffix: str = "") -> Cells:
    """Tell the pedigree from markers and phenotypes, in which -9 is a missing value."""
    width = cells.values.shape[1]
    if cells.header is not None:
        header = [cells.header[0].removeprefix("#"), *cells.header[1:]]
    elif width < 3:
        return cells
    else:
        header = ["FID", "IID", *(["PAT", "MAT", "SEX"] if suffix == ".fam" else [])][:width]
        n_phenotypes = width - len(header)
        header += (
            ["PHENOTYPE"] if n_phenotypes == 1 else [str(c + 1) for c in range(len(header), width)]
        )
    n_pedigree = next((c for c, name in enumerate(header) if name not in _PLINK_PEDIGREE), width)
    annotations = dict.fromkeys(range(n_pedigree), "PLINK's pedigree")
    if "PAT" in header[:n_pedigree] and header[n_pedigree:-1][:1] == ["PHENOTYPE"]:
        annotations[n_pedigree] = "PLINK's phenotype"
    measured = cells.values[:, n_pedigree:]
    is_missing = measured == _PLINK_MISSING
    measured[is_missing] = np.nan
    for column, texts in cells.texts.items():
        if column >= n_pedigree:
            texts[is_missing[:, column - n_pedigree]] = None

    ids = tuple(c for c in range(n_pedigree) if header[c] in ("FID", "IID"))
    if not ids:
        return cells
    index = cells.labels(ids[-1])
    if len(set(index)) < len(index):
        index = object_array(list(map(" ".join, zip(*map(cells.labels, ids), strict=True))))
    return replace(
        cells,
        header=header,
        index=index,
        index_name="IID",
        annotations=annotations,
        id_columns=ids,
        extras={} if cells.header else {str(c + 1): [c] for c in range(width)},
        notes=[*cells.notes, f"This is a PLINK file, so {_PLINK_MISSING} is a missing value."],
    )
