"""A curve on disk: its tables as CSV, and its settings as JSON with a format version."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from overparam.store import (
    check_version,
    describe_change,
    expanded,
    make_folder,
    read_json,
    read_saved_table,
    refuse_loss,
    write_tables,
)

FORMAT, FORMAT_VERSION = "overparam-curve", 1
RECORD, TABLE, THEORY = "curve.json", "curve.csv", "theory.csv"


def write(
    folder: str | os.PathLike[str],
    table: pd.DataFrame,
    settings: dict[str, Any],
    theory: pd.DataFrame | None,
    *,
    overwrite: bool,
) -> Path:
    """Save a curve. Unless ``overwrite``, it may replace only a part of itself."""
    path = make_folder(folder)
    tables = {TABLE: table} | ({} if theory is None else {THEORY: theory})
    rows = theory if table.empty and theory is not None else table
    record = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "settings": settings,
        "sizes": rows[["n_samples", "n_features"]].drop_duplicates().to_numpy().tolist(),
    }
    if not overwrite:
        _check_nothing_is_lost(path, record, tables)
    if theory is None and THEORY in (stored_record(path) or {}).get("tables", ()):
        (path / THEORY).unlink(missing_ok=True)
    write_tables(path / RECORD, record, tables)
    return path


def read(
    folder: str | os.PathLike[str],
) -> tuple[pd.DataFrame, dict[str, Any], pd.DataFrame | None]:
    """Return the table, settings and theory of a saved curve."""
    path = expanded(folder)
    if path.name in (RECORD, TABLE) and path.is_file():
        path = path.parent
    record = stored_record(path)
    if record is None and ((path.parent if path.is_file() else path) / "narx.json").is_file():
        raise ValueError(
            f"{path} is a sweep of NARX models; open it with NARXCurve.load, from "
            "overparam.dynamics."
        )
    if record is None:
        raise ValueError(
            f"{path} holds no saved curve (no valid {RECORD}); give the folder that Curve.save "
            "or --out wrote. If that run was interrupted, repeat it to finish it."
        )
    check_version(path / RECORD, record, FORMAT_VERSION)
    tables = {
        name: read_saved_table(path / name, **record["tables"][name])
        for name in (TABLE, THEORY)
        if name in record["tables"]
    }
    return tables[TABLE], record["settings"], tables.get(THEORY)


def stored_record(folder: Path) -> dict[str, Any] | None:
    """Return the record of the curve saved in ``folder``, or None if there is none."""
    record = read_json(folder / RECORD) if folder.is_dir() else None
    return record if isinstance(record, dict) and record.get("format") == FORMAT else None


def refuse_foreign_files(folder: Path, names: Iterable[str], remedy: str) -> None:
    """Raise ValueError if one of ``names`` is taken and is no part of a saved curve."""
    record = stored_record(folder)
    ours = [] if record is None else [RECORD, *record["tables"]]
    for name in names:
        if name not in ours and os.path.lexists(folder / name):
            raise ValueError(f"{folder / name} exists and would be overwritten; {remedy}.")


def _check_nothing_is_lost(
    folder: Path, record: dict[str, Any], tables: dict[str, pd.DataFrame]
) -> None:
    remedy = "use another folder (Curve.save also takes overwrite=True)"
    refuse_foreign_files(folder, [RECORD, *tables], remedy)
    if stored := stored_record(folder):
        old, new = (
            found["settings"] | {"sizes": found["sizes"], "labels": None}
            for found in (stored, record)
        )
        old["repeats"] = max(old.get("repeats", 0), new.setdefault("repeats", 0))
        if change := describe_change(old, new):
            raise ValueError(f"{folder} holds another curve ({change}); {remedy}.")
        refuse_loss(folder, stored, tables, remedy)
