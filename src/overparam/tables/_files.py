"""Opening a file, unpacking it and choosing its reader."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path, PurePath
from typing import IO, Any

from overparam._memory import require_memory
from overparam._validation import UnknownColumnError
from overparam.tables._cells import Cells
from overparam.tables._description import abridge
from overparam.tables._format import SMALLER_FILE, FileFormat, reading_as
from overparam.tables._text import as_utf8
from overparam.tables._text_formats import read_text_format
from overparam.tables._variables import LOADERS, read_variables
from overparam.tables._workbook import WORKBOOKS, read_workbook

_COPIES = 2  # reading holds at least a file's bytes and what they mean
_UNPACKED_BYTES = 2**24  # at a time, between looks at the free memory
_COMPRESSIONS: dict[str, tuple[re.Pattern[bytes], Callable[..., Any]]] = {
    ".gz": (re.compile(rb"\x1f\x8b"), gzip.open),
    ".bz2": (re.compile(rb"BZh\d1AY&SY"), bz2.open),
    ".xz": (re.compile(rb"\xfd7zXZ\0"), lzma.open),
}
_ZIP = b"PK\x03\x04"
_OLE = b"\xd0\xcf\x11\xe0"
_PICKLES = (".pkl", ".pickle", ".joblib", ".pt", ".pth")

# Formats that are not read, by how they start, or else by their extensions.
_UNREAD = {
    "JCAMP-DX": (rb"(?s)\s*##TITLE\s*=|.*##JCAMP-?DX\s*=", ".jdx .dx .jcamp .jcm"),
    "Bruker OPUS": (rb"\n\n\xfe\xfe", ".0 .opus"),
    "Thermo OMNIC": (rb"Spectral (?:Data|Exte) File", ".spa .spg"),
    "Galactic SPC": (None, ".spc"),
    "PerkinElmer": (rb"PEPE2D", ".sp"),
    "Renishaw WiRE": (rb"WDF1", ".wdf"),
    "ASD": (None, ".asd"),
    "LabVIEW TDMS": (rb"TDSm", ".tdms"),
    "SAS": (rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}", ".sas7bdat .xpt"),
    "SPSS": (rb"\$FL[23]@", ".sav .zsav .por"),
    "Stata": (rb"<stata_dta>", ".dta"),
    "HDF5": (rb"\x89HDF\r\n", ".h5 .hdf5 .h5ad .loom"),
    "netCDF": (rb"CDF[\1\2\5]", ".nc .cdf"),
    "Arrow": (rb"ARROW1\0|FEA1", ".feather .arrow"),
    "SQLite": (rb"SQLite format 3\0", ".sqlite .db"),
    "Matrix Market": (rb"%%MatrixMarket", ".mtx"),
    "VCF": (rb"##fileformat=VCF", ".vcf .bcf"),
    "binary PLINK": (rb"\x6c\x1b[\0-\x11]", ".bed .pgen"),
    "JSON": (rb'\s*(?:\{\s*"[^"]*"\s*:|\[\s*[\[{])', ".json .jsonl"),
    "XML or HTML": (rb"(?i)\s*<(?:\?xml|!doctype|html|table)\b", ".xml .html"),
    "PDF": (rb"%PDF-", ".pdf"),
    "Word": (None, ".doc .docx"),
    "Apple Numbers": (None, ".numbers"),
    "tar": (rb"(?s).{257}ustar[\0 ]", ".tar .tgz"),
    "7-Zip": (rb"7z\xbc\xaf", ".7z"),
    "RAR": (rb"Rar!\x1a", ".rar"),
    "Zstandard": (rb"\x28\xb5\x2f\xfd", ".zst"),
}
_INSTEAD = {
    "binary PLINK": "write a .raw file with: plink --recode A",
    "VCF": "write a .raw file with: plink --vcf FILE --recode A",
    **dict.fromkeys(("tar", "7-Zip", "RAR", "Zstandard"), "unpack it"),
}
_SIGNATURE_BYTES = 512


def read_cells(
    path: Path,
    file_format: FileFormat,
    asked: Sequence[str],
    labels: Sequence[str] = (),
    *,
    plink: bool = False,
) -> Cells:
    """Return the file's table with a row for each sample.

    ``asked`` are the names that users gave, and ``labels`` those of columns that hold labels.
    ``plink`` says that it goes with a PLINK file: without a header, it starts with FID and IID.
    """
    if not path.exists() or path.is_dir():
        problem = "is a folder" if path.exists() else "does not exist"
        error = IsADirectoryError if path.exists() else FileNotFoundError
        raise error(f"{path} {problem}; give the path of a data file.")
    with _refusing_what_does_not_fit(path):
        name, data = _unpack(path)
        suffix = name.suffix.lower()
        if suffix in _PICKLES:
            raise ValueError(
                "Loading a pickle can run any code; save the data as CSV, npz or Parquet."
            )
        if suffix in LOADERS:
            return read_variables(name, data, file_format, asked)
        # Instruments give the extension .xls to text with tabs, so that Excel opens it.
        if suffix in WORKBOOKS and (suffix != ".xls" or data.startswith((_ZIP, _OLE))):
            return read_workbook(data, file_format, asked, labels)
        start = data[:_SIGNATURE_BYTES].removeprefix(b"\xef\xbb\xbf")
        for kind, (signature, _) in _UNREAD.items():
            if signature and re.match(signature, start) and file_format.header_row is None:
                raise _unread(kind)
        try:
            data = as_utf8(data, file_format.encoding)
            return read_text_format(data, suffix, file_format, asked, labels, plink)
        except ValueError:
            # Instruments also give these extensions to plain tables, so those were tried first.
            for kind, (_, suffixes) in _UNREAD.items():
                if suffix in suffixes.split() and b"\0" in start:
                    raise _unread(kind) from None
            raise


def read_rows(path: str | PathLike[str]) -> list[tuple[str, ...]]:
    """Return every row of a small file as text, with a header as a row like any other."""
    path = Path(path)
    with naming_the_file(path):
        cells = read_cells(path, FileFormat(header_row=0), asked=())
    return list(zip(*map(cells.labels, range(len(cells.names))), strict=True))


@contextmanager
def naming_the_file(path: Path) -> Iterator[None]:
    """Put the file's name before the message of a ValueError."""
    try:
        yield
    except ValueError as error:
        kind = UnknownColumnError if isinstance(error, UnknownColumnError) else ValueError
        raise kind(f"{path.name}: {error}") from None


def _unread(kind: str) -> ValueError:
    advice = _INSTEAD.get(kind, "export the data as CSV, with a row for each sample")
    return ValueError(f"This is the {kind} format, which is not read; {advice}.")


@contextmanager
def _refusing_what_does_not_fit(path: Path) -> Iterator[None]:
    """Give the remedy also where a file's size in memory only shows as a library reads it."""
    try:
        yield
    except MemoryError as error:
        if SMALLER_FILE in str(error):
            raise
        raise MemoryError(
            f"Reading {path.name} needs more memory than is available; {SMALLER_FILE}."
        ) from None


def _unpack(path: Path) -> tuple[PurePath, bytes]:
    """Return the name and content of a file, or of the one that is packed in it."""
    job, name = f"Reading {path.name}", PurePath(path)
    require_memory(_COPIES * path.stat().st_size, job, SMALLER_FILE)
    data = path.read_bytes()
    for suffix, (signature, open_packed) in _COMPRESSIONS.items():
        # R compresses its files without saying so in their names.
        if (is_named := path.suffix.lower() == suffix) or signature.match(data):
            with reading_as(f"a {suffix} file"), open_packed(io.BytesIO(data)) as packed:
                data = _read_within_memory(packed, job)
            name = name.with_suffix("") if is_named else name
            break
    if data.startswith(_ZIP) and name.suffix.lower() in (".zip", ".npz", *WORKBOOKS):
        with reading_as("a zip archive"), zipfile.ZipFile(io.BytesIO(data)) as archive:
            files = [file for file in archive.infolist() if _is_visible_file(file)]
            require_memory(_COPIES * sum(file.file_size for file in files), job, SMALLER_FILE)
            if name.suffix.lower() == ".zip" and len(files) == 1:
                return PurePath(files[0].filename), archive.read(files[0])
        if name.suffix.lower() == ".zip":
            names = abridge(repr(file.filename) for file in files) or "no file"
            raise ValueError(f"The archive holds {names}; unpack it, and give one file.")
    return name, data


def _read_within_memory(file: IO[bytes], job: str) -> bytes:
    """Read a stream whose size is not known beforehand."""
    content = io.BytesIO()
    while content.write(file.read(_UNPACKED_BYTES)):
        require_memory(_COPIES * content.tell(), f"{job}, even in part,", SMALLER_FILE)
    return content.getvalue()


def _is_visible_file(file: zipfile.ZipInfo) -> bool:
    """Leave out folders, and the dot files that macOS adds."""
    return not file.is_dir() and not PurePath(file.filename).name.startswith(".")
