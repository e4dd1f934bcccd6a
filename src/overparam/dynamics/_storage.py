"""A sweep of NARX models on disk: its tables as CSV, and its settings as JSON."""

import os
from collections.abc import Iterable, Sequence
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

FORMAT, FORMAT_VERSION = "overparam-narx", 1
RECORD = "narx.json"
TABLES = ("narx.csv", "baseline.csv", "simulation.csv")


def write(
    folder: str | os.PathLike[str],
    tables: Sequence[pd.DataFrame],
    settings: dict[str, Any],
    *,
    overwrite: bool,
) -> Path:
    """Save the `TABLES`. Unless ``overwrite``, a sweep may replace only a part of itself."""
    path, named = make_folder(folder), dict(zip(TABLES, tables, strict=True))
    remedy = "use another folder (NARXCurve.save also takes overwrite=True)"
    if not overwrite and (stored := stored_record(path, (), remedy)):
        repeats = max(stored["settings"]["repeats"], settings["repeats"])
        if change := describe_change(stored["settings"] | {"repeats": repeats}, settings):
            raise ValueError(f"{path} holds another sweep ({change}); {remedy}.")
        refuse_loss(path, stored, named, remedy)
    record = {"format": FORMAT, "format_version": FORMAT_VERSION, "settings": settings}
    write_tables(path / RECORD, record, named)
    return path


def read(folder: str | os.PathLike[str]) -> tuple[list[pd.DataFrame], dict[str, Any]]:
    """Return the `TABLES` and the settings of a saved sweep."""
    path = expanded(folder)
    if path.name in (RECORD, *TABLES) and path.is_file():
        path = path.parent
    if (record := _read_record(path)) is None:
        raise ValueError(
            f"{path} holds no saved NARX sweep (no valid {RECORD}); give the folder that "
            "NARXCurve.save or --out wrote. If that run was interrupted, repeat it to finish it."
        )
    check_version(path / RECORD, record, FORMAT_VERSION)
    tables = [read_saved_table(path / name, **record["tables"][name]) for name in TABLES]
    # In the file, a name that a spreadsheet would run has an apostrophe in front.
    guarded = {f"'{name}": name for name in record["settings"]["outputs"]}
    tables[-1]["output"] = tables[-1]["output"].replace(guarded)
    return tables, record["settings"]


def stored_record(folder: Path, others: Iterable[str], remedy: str) -> dict[str, Any] | None:
    """Return the record of the sweep saved in ``folder``.

    If there is none, raise ValueError when a sweep's files or ``others`` would replace something.
    """
    if record := _read_record(folder):
        return record
    for name in (RECORD, *TABLES, *others):
        if os.path.lexists(folder / name):
            raise ValueError(f"{folder / name} exists and would be overwritten; {remedy}.")
    return None


def _read_record(folder: Path) -> dict[str, Any] | None:
    record = read_json(folder / RECORD) if folder.is_dir() else None
    return record if isinstance(record, dict) and record.get("format") == FORMAT else None
