"""Files of typed variables: Parquet, NumPy, MATLAB and R.

A loader gives a file's variables. One of them is the table of features, and the others that
match its rows are added to it as further columns.
"""

import faulthandler
import io
import math
import multiprocessing
import os
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd

from overparam._memory import require_memory
from overparam._options import option
from overparam.tables._cells import Cells, as_cells, loosely, transpose
from overparam.tables._description import abridge
from overparam.tables._format import (
    SMALLER_FILE,
    FileFormat,
    import_extra,
    reading_as,
    require_table,
)

_BYTES_PER_NUMBER = 16  # as the library gives it, and as a float in the table
_MOST_TARGETS = 20  # a matrix up to this width is offered as columns without being named
_R_MISSING_INTEGER64 = np.iinfo(np.int64).min


def read_variables(
    name: PurePath, data: bytes, file_format: FileFormat, asked: Sequence[str]
) -> Cells:
    """Return the file's one table of features, with the variables that match its rows."""
    loaded = LOADERS[name.suffix.lower()](data)
    with reading_as("vectors, matrices and tables"):
        variables = dict(_flatten(loaded if isinstance(loaded, Mapping) else {name.stem: loaded}))
    stacks = {key: variables.pop(key) for key in list(variables) if variables[key].ndim > 2}
    if stacks and len(variables) < 2 and all(value.ndim == 1 for value in variables.values()):
        raise ValueError(
            f"Its arrays have more than two axes: {_shapes(stacks)}; "
            "reshape the features to a row for each sample."
        )
    if not variables:
        raise ValueError(
            "It holds no vector, matrix or data frame. Save the data as one, or as CSV "
            "(with writetable, for a MATLAB table)."
        )
    parts = [part.strip() for given in asked for part in dict.fromkeys((given, *given.split(",")))]
    named = [owner for part in parts if (owner := _owner(part, variables))]
    main = _choose(variables, file_format, named)
    if main is None:
        vectors = {key: pd.Series(np.asarray(value)) for key, value in variables.items()}
        return as_cells(pd.DataFrame(vectors))

    table = variables.pop(main)
    cells = _table_cells(table)
    if file_format.transpose:
        cells = transpose(cells, names_in_first_column=cells.index is None and cells.is_text(0))
    if variables:
        cells.notes.append(f"The table is the variable {main}.")
    extras, unused, n = [], list(stacks), len(cells.values)
    for key, value in variables.items():
        if key in named and value.ndim == 2 and len(value) != n:
            value = value.T
        is_narrow = value.ndim == 1 or value.shape[1] <= _MOST_TARGETS
        if len(value) == n and (key in named or is_narrow):
            try:
                extras.append((key, _in_order_of(cells, as_cells(value), key, main)))
                continue
            except ValueError:
                if key in named:
                    raise
        elif key in named and not any(_has_column(table, part) for part in parts):
            raise _mismatch(key, main, variables[key].shape, cells, variables)
        unused.append(key)
    if unused:
        cells.notes.append(f"Variables not used: {abridge(unused, 12)}.")
    cells = cells.with_extras(extras) if extras else cells
    _add_qualified_names(cells, parts, main)
    used = [table, *(variables[key] for key, _ in extras if key in named)]
    return cells if file_format.transpose else _without_excluded_rows(cells, used)


def _flatten(variables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the arrays and tables, also those inside structures and lists."""
    for name, value in variables.items():
        if isinstance(value, Mapping) and {"data", "label", "axisscale"} <= value.keys():
            value = _eigenvector_dataset(value)
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
            continue
        value = _as_table(value)
        if isinstance(value, np.ndarray) and value.ndim > 1:
            value = value.squeeze()
        if getattr(value, "ndim", 0) and value.size > 1:
            yield f"{prefix}{name}", value


def _as_table(value: Any) -> Any:
    """Return a variable as an array or a pandas object."""
    if hasattr(value, "to_pandas") and value.ndim <= 2:  # an R array with names
        table = value.to_pandas().rename_axis(index=None)
        return _numbered(table) if table.ndim == 2 and value.dims[1] not in value.coords else table
    if hasattr(value, "toarray"):
        require_table(*value.shape)
        # A damaged index would make SciPy write outside the array.
        value.tocsc().check_format()
        return value.toarray()
    if np.ma.isMaskedArray(value):
        return _numbered(pd.DataFrame(value)) if value.ndim == 2 else pd.Series(value.ravel())
    if isinstance(value, np.ndarray) and value.dtype.names:
        return pd.DataFrame(value.ravel())
    return pd.Series(value) if isinstance(value, pd.Categorical | list) else value


def _numbered(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with its columns called 1, 2, ..., as those of a plain matrix are."""
    return table.set_axis(range(1, table.shape[1] + 1), axis=1)


def _has_column(value: Any, name: str) -> bool:
    return loosely(name) in (loosely(str(column)) for column in getattr(value, "columns", ()))


def _owner(name: str, variables: dict[str, Any]) -> str | None:
    """Return the variable that a name stands for, as in ``Y``, or is a column of: ``Y.1``."""
    for key in sorted(variables, key=lambda key: (key != name, -len(key))):
        if f"{name}.".casefold().startswith(f"{key}.".casefold()):
            return key
    owners = [key for key, value in variables.items() if _has_column(value, name)]
    widths = [value.shape[1] for value in variables.values() if value.ndim == 2]
    # A column of the widest table is more likely beside its features than apart from them.
    is_apart = len(owners) == 1 and variables[owners[0]].shape[1] < max(widths)
    return owners[0] if is_apart and not name.isdigit() else None


def _choose(variables: dict[str, Any], file_format: FileFormat, named: list[str]) -> str | None:
    """Return the name of the table of features, or None if the variables are its columns."""
    if (asked := file_format.variable) is not None:
        for name in sorted(variables, key=lambda name: name != asked):
            if str(asked).casefold() in (name.casefold(), f"{name}.data".casefold()):
                return name
        raise ValueError(f"There is no variable {asked!r}; use one of: {_shapes(variables)}.")
    tables = [name for name, value in variables.items() if value.ndim == 2]
    tables = [name for name in tables if name not in named] or tables
    if named:
        axis, sizes = int(file_format.transpose), variables[named[0]].shape
        tables = [name for name in tables if variables[name].shape[axis] in sizes] or tables
        if tables == named[:1]:
            # The rest of the target's matrix may be further targets, beside a single feature.
            shape = (sizes[axis],)
            tables += [
                key for key in variables if key not in named and variables[key].shape == shape
            ]
    if len(tables) > 1:
        likeliest = max(tables, key=lambda n: (n not in named, -n.count("."), variables[n].size))
        raise ValueError(
            f"It holds several tables; choose the features, as in {option('variable', likeliest)}, "
            f"from: {_shapes({name: variables[name] for name in tables})}."
        )
    return tables[0] if tables else None


def _shapes(variables: dict[str, Any]) -> str:
    return abridge((f"{name} {value.shape}" for name, value in variables.items()), 20)


def _mismatch(
    name: str, main: str, shape: tuple[int, ...], cells: Cells, variables: dict[str, Any]
) -> ValueError:
    n, width = cells.values.shape
    fitting = {key: value for key, value in variables.items() if len(value) == n}
    advice = f"those with as many are: {_shapes(fitting)}" if fitting else "none has as many"
    if width in shape:
        change = "leave out" if cells.transposed else "use"
        advice = f"if its samples are the other way round, {change} {option('transpose', True)}"
    return ValueError(f"{name} has shape {shape} but {main} has {n:,} samples; {advice}.")


def _table_cells(table: Any) -> Cells:
    """Return a variable as cells, with what its loader noted in a DataFrame's ``attrs``."""
    cells, noted = as_cells(table), getattr(table, "attrs", {})
    for name, columns in noted.get("matrices", {}).items():
        cells.extras[name] = [c for c, column in enumerate(cells.header or ()) if column in columns]
    cells.annotations = dict.fromkeys(noted.get("excluded_columns", ()), "excluded in the file")
    return cells


def _in_order_of(cells: Cells, other: Cells, name: str, main: str) -> Cells:
    """Return another variable with its rows in the table's order, if both name their rows."""
    if cells.index is None or other.index is None or np.array_equal(cells.index, other.index):
        return other
    ours, theirs = set(cells.index), set(other.index)
    if ours == theirs and len(theirs) == len(other.index):
        return other.take(pd.Index(other.index).get_indexer(cells.index))
    # R numbers the rows of a table that has no names for them.
    if any(all(map(str.isdigit, labels)) for labels in (ours, theirs)) and ours.isdisjoint(theirs):
        return other
    row = int(np.argmax(cells.index != other.index))
    raise ValueError(
        f"The rows of {name} are not named like those of {main} ({other.index[row]!r} against "
        f"{cells.index[row]!r}); give both the same names, once each."
    )


def _add_qualified_names(cells: Cells, asked: list[str], main: str) -> None:
    """Let ``X.3`` name a column of the table ``X``, and ``Y.data`` a whole DataSet."""
    columns = {name: [column] for column, name in enumerate(cells.names)} | cells.extras
    for name in asked:
        for short in (name.removeprefix(f"{main}."), name.removesuffix(".data")):
            if name not in columns and short in columns:
                cells.extras[name] = columns[short]


def _without_excluded_rows(cells: Cells, tables: list[Any]) -> Cells:
    excluded = {row for t in tables for row in getattr(t, "attrs", {}).get("excluded_rows", ())}
    if not 0 < len(excluded) < len(cells.rows):
        return cells
    listed = abridge(row + 1 for row in sorted(excluded))
    cells.notes.append(f"Left out the rows that the file marks as excluded: {listed}.")
    return cells.take(np.setdiff1d(np.arange(len(cells.rows)), list(excluded)))


def _load_parquet(data: bytes) -> Any:
    parquet = import_extra("pyarrow.parquet", "pyarrow")
    with reading_as("Parquet"):
        file = parquet.ParquetFile(io.BytesIO(data))
        require_table(file.metadata.num_rows, file.metadata.num_columns, 2 * _BYTES_PER_NUMBER)
        frame = file.read(use_threads=False).to_pandas(use_threads=False)
    frame.attrs.clear()
    return frame


def _load_numpy(data: bytes) -> Any:
    with reading_as("plain NumPy arrays; pickled objects are never loaded"):
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else dict(_plain_members(loaded))


def _plain_members(archive: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name in archive:
        try:
            yield name, archive[name]
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            warnings.warn(f"{name} is a pickled object and was not loaded.", stacklevel=2)


def _load_matlab(data: bytes) -> Any:
    """Load in a forked process where possible, since one wrong byte can crash SciPy or HDF5."""
    from scipy.io.matlab import matfile_version

    with reading_as("a MATLAB file"):
        load = _load_matlab_hdf5 if matfile_version(io.BytesIO(data))[0] > 1 else _load_matlab_5
    if load is _load_matlab_hdf5:
        import_extra("pymatreader", "pymatreader")
    with reading_as("a MATLAB file"):
        if not hasattr(os, "fork") or multiprocessing.current_process().daemon:
            return load(data)
        context = multiprocessing.get_context("fork")
        with ProcessPoolExecutor(1, context, initializer=faulthandler.disable) as child:
            try:
                return child.submit(load, data).result()
            except BrokenExecutor:
                raise ValueError("its reader crashed") from None


def _load_matlab_5(data: bytes) -> Any:
    """Load any version before 7.3."""
    from scipy.io import matlab

    with suppress(TypeError):  # SciPy cannot list a file that holds an opaque object
        listed = matlab.whosmat(io.BytesIO(data))
        _require_numbers(sum(math.prod(size) for _, size, kind in listed if kind != "sparse"))
    loaded = matlab.loadmat(io.BytesIO(data), simplify_cells=True)
    # Tables, strings and dates are opaque: their content is in a part that SciPy cannot read.
    return {
        name: value
        for name, value in loaded.items()
        if not name.startswith("__") and not isinstance(value, matlab.MatlabOpaque)
    }


def _load_matlab_hdf5(data: bytes) -> Any:
    """Load version 7.3."""
    import h5py
    from pymatreader import read_mat

    with h5py.File(io.BytesIO(data)) as file:
        sizes: list[int] = []
        file.visititems(lambda _, item: sizes.append(getattr(item, "size", 0)))
        # Tables, strings and dates are stored as numbers that point to their content.
        names = [n for n in file if n[0] != "#" and file[n].attrs.get("MATLAB_object_decode") != 3]
    _require_numbers(sum(sizes))
    # The reader takes only a path, and the file may have come out of an archive.
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Complex objects|pymatreader cannot import")
        (path := Path(folder, "data.mat")).write_bytes(data)
        return _sorted(read_mat(path, names)) if names else {}


def _sorted(value: Any) -> Any:
    """Put variables and fields in the order of their names; the reader's differs between runs."""
    return {key: _sorted(value[key]) for key in sorted(value)} if isinstance(value, dict) else value


def _require_numbers(n_numbers: int) -> None:
    job = f"Reading the file's {n_numbers:,} numbers"
    require_memory(_BYTES_PER_NUMBER * n_numbers, job, SMALLER_FILE)


def _eigenvector_dataset(fields: Mapping[str, Any]) -> Any:
    """Return a DataSet object of PLS_Toolbox as a table with its labels."""
    if np.ndim(fields["data"]) not in (1, 2):
        return None
    table = _numbered(pd.DataFrame(fields["data"]))

    def entry(field: str, axis: int) -> Any:
        # These fields are cell arrays with a row for each axis; the first column holds the values.
        cell = fields.get(field, [[], []])
        return np.atleast_1d((cell.ravel("F") if isinstance(cell, np.ndarray) else cell)[axis])

    excluded = []
    for axis, size in enumerate(table.shape):
        included = entry("include", axis).astype(int) - 1
        excluded.append(np.setdiff1d(np.arange(size), included).tolist() if len(included) else [])
        if len(labels := entry("label", axis)) == size:
            table = table.set_axis([str(label).strip() for label in labels], axis=axis)
        elif axis == 1 and len(scale := entry("axisscale", axis)) == size:
            table = table.set_axis(scale.tolist(), axis=axis)
    table.attrs = {"excluded_rows": excluded[0], "excluded_columns": excluded[1]}
    return table


def _load_r(data: bytes) -> Any:
    rdata = import_extra("rdata", "rdata")
    classes = {
        **rdata.conversion.DEFAULT_CLASS_MAP,
        "data.frame": _r_data_frame,
        **dict.fromkeys(("factor", "ordered"), _r_factor),
        "ts": lambda values, _: values,
        # R stores these as floats, which would pass for measurements.
        "integer64": _r_integer64,
        "Date": lambda days, _: _r_times(days, "D"),
        "POSIXct": lambda seconds, _: _r_times(seconds, "s"),
        "POSIXlt": _r_calendar_times,
    }
    with (
        reading_as("an R file of data alone, without functions or models"),
        warnings.catch_warnings(),
        np.errstate(invalid="ignore"),
    ):
        # Classes such as AsIs and tbl_df wrap plain data, which is what we want.
        warnings.filterwarnings("ignore", "Missing constructor|Unknown encoding")
        parsed = rdata.parser.parse_data(data, extension=".rda" if data[:2] == b"RD" else ".rds")
        _keep_names_apart(parsed.object)
        return rdata.conversion.convert(parsed, classes)


def _keep_names_apart(node: Any) -> None:
    """Pad the repeated names in R's lists with spaces, since rdata makes them keys of a dict."""
    if node is None or node.info.type.name not in ("LIST", "VEC"):
        return
    attribute = node.attributes if node.info.type.name == "VEC" else None
    while attribute is not None and attribute.tag is not None:
        if (attribute.tag.referenced_object or attribute.tag).value.value == b"names":
            seen: Counter[bytes] = Counter()
            for name in attribute.value[0].value:
                text = name.value or b""
                name.value = text + b" " * seen[text]
                seen[text] += 1
        attribute = attribute.value[1]
    for child in node.value:
        _keep_names_apart(child)


def _r_data_frame(columns: Mapping[str, Any], attributes: Mapping[str, Any]) -> pd.DataFrame:
    """Build a data frame whose columns may be matrices, as spectra often are in R."""
    labels = attributes.get("row.names")
    is_numbered = labels is None or np.ma.is_masked(labels)
    parts, matrices = [], {}
    for name, column in dict(columns).items():
        if isinstance(column, list | dict):
            column = ["a list"] * len(column)
        column = _as_table(column)
        part = pd.DataFrame(column).reset_index(drop=True)
        part = part if isinstance(column, pd.DataFrame) else _numbered(part)
        if part.shape[1] > 1:
            matrices[name] = [f"{name}.{label}" for label in part]
        parts.append(part.set_axis(matrices.get(name, [name] * part.shape[1]), axis=1))
        if len(part) != len(parts[0]):
            raise ValueError(f"its column {name!r} is a matrix of text")
    frame = pd.concat(parts, axis=1) if parts else pd.DataFrame()
    frame = frame if is_numbered or not parts else frame.set_axis(labels)
    frame.attrs = {"matrices": matrices}
    return frame


def _r_factor(codes: Any, attributes: Mapping[str, Any]) -> pd.Series:
    """Return a factor's labels; rdata refuses one that has NA as a level."""
    return pd.Series(np.ma.filled(codes, 0)).map(dict(enumerate(attributes["levels"], 1)))


def _r_integer64(bits: Any, _: Mapping[str, Any]) -> Any:
    table = _as_table(bits)
    numbers = np.asarray(table).view(np.int64)
    frame = pd.DataFrame(numbers, getattr(table, "index", None)).astype("Int64")
    frame = frame.mask(frame == _R_MISSING_INTEGER64)
    if numbers.ndim == 1:
        return frame[0]
    return frame.set_axis(table.columns, axis=1) if hasattr(table, "columns") else _numbered(frame)


def _r_floats(values: Any) -> Any:
    return np.ma.filled(np.ma.asarray(values, dtype=np.float64), np.nan).ravel()


def _r_times(values: Any, unit: str) -> pd.Series:
    return pd.Series(pd.to_datetime(_r_floats(values), unit=unit, errors="coerce"))


def _r_calendar_times(fields: Mapping[str, Any], _: Mapping[str, Any]) -> pd.Series:
    """Return POSIXlt, which is a list of the parts of each time, as times."""
    year, month, day, hour, minute, second = (
        _r_floats(fields[name]) for name in ("year", "mon", "mday", "hour", "min", "sec")
    )
    dates = pd.to_datetime({"year": year + 1900, "month": month + 1, "day": day}, errors="coerce")
    return dates + pd.to_timedelta(3600 * hour + 60 * minute + second, unit="s")


LOADERS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys((".parquet", ".pq"), _load_parquet),
    **dict.fromkeys((".npy", ".npz"), _load_numpy),
    ".mat": _load_matlab,
    **dict.fromkeys((".rdata", ".rda", ".rds"), _load_r),
}
